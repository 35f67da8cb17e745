"""Finds the program, and calls it."""

import json
import numbers
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from tqdm import tqdm

from specsim.errors import ExpectationError, InputError, RunError, SpecsimError

StrPath = str | os.PathLike[str]
Listener = Callable[[float, str], None]
Progress = bool | Listener
Row = dict[str, Any]

PROGRESS_MARK = "\x1e"  # starts a line of standard error under SPECSIM_PROGRESS=records
ERRORS_BY_STATUS = {1: ExpectationError, 2: InputError}


def program_path() -> Path:
    """$SPECSIM, or else the program that pip installed with this package, or the one on PATH."""
    above = list(Path(__file__).parents)
    prefixes = above[1:2] + above[4:5]  # of `pip --target`, and of lib/python3.N/site-packages
    folders = [*(str(prefix / "bin") for prefix in prefixes), sysconfig.get_path("scripts")]
    name = os.environ.get("SPECSIM") or "specsim"
    found = shutil.which(name, path=os.pathsep.join(folders + os.get_exec_path()))
    if not found:
        raise SpecsimError(f"the program {name} was not found; set SPECSIM to its path")
    return Path(found).resolve()


def bundled(path: StrPath) -> Path:
    """A file that comes with the program, by its path in the checkout, as in experiments/model."""
    for folder in program_path().parents[:3]:
        for root in (folder / "share/specsim", folder):
            if (root / "experiments/model").is_dir() and (root / path).exists():
                return root / path
    raise InputError(f"{path} does not come with {program_path()}")


@contextmanager
def _listening(progress: Progress) -> Iterator[Listener]:
    with ExitStack() as stack:
        bars: list[tqdm[Any]] = []

        def show(done: float, text: str) -> None:
            if not progress:
                return
            if not bars:  # not sooner, so that a quick command draws none
                bar = tqdm(total=1, bar_format="|{bar:20}| {desc}", leave=False)
                bars.append(stack.enter_context(bar))
            bars[0].n = done
            bars[0].set_description_str(text)

        yield progress if callable(progress) else show


def _relay(lines: Iterable[str], progress: Progress) -> str:
    """Passes the program's standard error on to Python's, which a notebook shows."""
    messages = []
    with _listening(progress) as listener:
        for line in lines:
            line = line.removesuffix("\n")
            if line.startswith(PROGRESS_MARK):
                done, _, text = line[1:].partition(" ")
                listener(float(done), text)
            else:
                tqdm.write(line, file=sys.stderr)
                messages.append(line.removeprefix("specsim: "))
    return "\n".join(messages)


def command(*arguments: StrPath | float, progress: Progress = True) -> str:
    """Runs `specsim ARGUMENTS`, and returns what it printed."""
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as printed:
        with subprocess.Popen(
            [program_path(), *(a if isinstance(a, os.PathLike) else str(a) for a in arguments)],
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=subprocess.PIPE,
            env={"SPECSIM_PYTHON": sys.executable, **os.environ, "SPECSIM_PROGRESS": "records"},
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                messages = _relay(process.stderr or (), progress)
            except BaseException:  # an interrupt: the program keeps the runs that it has finished
                process.terminate()
                process.communicate()
                raise
        printed.seek(0)
        output = printed.read()
    status = process.returncode
    if status == 0:
        return output
    if status < 0:
        messages += f"\nthe program was ended by signal {-status}"
    error = ERRORS_BY_STATUS.get(status, RunError)(messages.strip() or output)
    error.output = output
    raise error


def json_rows(output: str) -> list[Row]:
    return [json.loads(line) for line in output.split("\n") if line]


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and not np.isscalar(value)


def _word(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "on" if value else "off"
    if isinstance(value, os.PathLike):
        return str(Path(value).expanduser().absolute())  # so that a folder named none is a folder
    return " ".join(map(_word, value)) if _is_list(value) else str(value)


def _value_text(value: Any) -> str:
    if not _is_list(value) and not isinstance(value, os.PathLike):
        return _word(value)
    items = list(value) if _is_list(value) else [value]
    # With commas, numbers are a sweep of draft_length and one value of taps or accept_rates.
    if all(isinstance(item, numbers.Real) for item in items):
        return ",".join(map(_word, items))
    return json.dumps([_word(item) for item in items], ensure_ascii=False)


def setting_flags(settings: Mapping[str, object]) -> list[str]:
    return [f"--set={name}={_value_text(v)}" for name, v in settings.items() if v is not None]
