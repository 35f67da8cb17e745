"""Renders chat templates for specsim, with the settings that transformers gives Jinja2.

The program carries this file inside it. Each line of input is a JSON request and gets one line
back. The first brings the templates. An answer has "text", or "error" and perhaps "fatal".
"""

# ruff: noqa: E402

from __future__ import annotations

import sys

# `python -c` searches the working directory first, and that may be a stranger's model.
sys.path = [folder for folder in sys.path if folder]

import itertools
import json
import resource
import signal
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.exceptions
import jinja2.ext
import jinja2.sandbox
import jinja2.utils

SECONDS_PER_REQUEST = 10
MEMORY_BYTES = 2 << 30

Object = dict[str, Any]


class GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks text for training, and changes none."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


class PublicNamespace(jinja2.utils.Namespace):
    """Python itself looks up underscored names, and would do so outside the sandbox."""

    def __init__(self, /, *pairs: Object, **values: object) -> None:
        super().__init__()
        for name, value in dict(*pairs, **values).items():
            self[name] = value

    def __setitem__(self, name: str, value: object) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace may not hold {name}")
        super().__setitem__(name, value)


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def make_sandbox() -> jinja2.Environment:
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = tojson
    sandbox.globals.update(
        raise_exception=raise_exception,
        strftime_now=lambda layout: datetime.now().strftime(layout),
        namespace=lambda *pairs, **values: PublicNamespace(*pairs, **values),
        dict=lambda *pairs, **values: dict(*pairs, **values),
    )
    return sandbox


def is_tight(sandbox: jinja2.Environment) -> bool:
    """Whether it has 3.1.6's fix. Distributions add that to older versions, so no number tells."""
    try:
        return not sandbox.from_string('{{ ("{0.__class__}" | attr("format"))(1) }}').render()
    except jinja2.TemplateError:
        return True


def other_spelling(arguments: object) -> object:
    return json.loads(arguments) if isinstance(arguments, str) else tojson(arguments)


def spellings(messages: list[Object]) -> Iterator[list[Object]]:
    """As given first. Some templates need content in each message, and some need a call's
    arguments as text where others need an object."""
    yield messages
    for flip, fill in itertools.product((False, True), repeat=2):
        respelt = json.loads(json.dumps(messages))
        for message in respelt:
            if fill:
                message.setdefault("content", "")
            for call in message.get("tool_calls", []) if flip else []:
                call["function"]["arguments"] = other_spelling(call["function"]["arguments"])
        if respelt != messages:
            yield respelt


class Renderer:
    def __init__(self, sandbox: jinja2.Environment) -> None:
        self.sandbox = sandbox
        self.templates: dict[str, jinja2.Template] = {}

    def load(self, sources: Object) -> str:
        self.templates = {name: self.sandbox.from_string(text) for name, text in sources.items()}
        return ""

    def render(self, variables: Object) -> str:
        with_tools = variables["tools"] is not None and "tool_use" in self.templates
        template = self.templates["tool_use" if with_tools else "default"]
        failures = []
        for messages in spellings(variables["messages"]):
            try:
                return template.render({**variables, "messages": messages})
            except (jinja2.TemplateError, TypeError) as failure:
                failures.append(failure)
        raise failures[0]


def time_out(*_: object) -> NoReturn:
    raise TimeoutError(f"it ran longer than the limit of {SECONDS_PER_REQUEST} seconds")


def answer(work: Callable[[Object], str], request: Object) -> Object:
    signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_REQUEST)
    try:
        text = work(request)
        text.encode()  # refuses half a surrogate pair
        return {"text": text}
    except jinja2.TemplateSyntaxError as failure:
        return {"error": f"line {failure.lineno}: {failure.message}", "fatal": True}
    except Exception as failure:
        fatal = isinstance(failure, (TimeoutError, MemoryError, jinja2.exceptions.SecurityError))
        return {"error": str(failure) or type(failure).__name__, "fatal": fatal}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    signal.signal(signal.SIGPROF, time_out)
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    renderer = Renderer(make_sandbox())
    if not is_tight(renderer.sandbox):
        sys.exit(1)
    print(json.dumps({"text": f"Jinja2 {jinja2.__version__} in {sys.executable}"}), flush=True)
    for number, line in enumerate(sys.stdin.buffer):
        work = renderer.render if number else renderer.load
        print(json.dumps(answer(work, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
