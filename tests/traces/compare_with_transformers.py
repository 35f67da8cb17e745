"""Compares specsim's tokenizer and chat format with Hugging Face's, for any model folder.

    python tests/traces/compare_with_transformers.py build/specsim MODEL [TEXT_FILE...]

Needs `tokenizers`, `transformers` and `jinja2`, and only the model's tokenizer files.
"""

import copy
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerBase

DATA = Path(__file__).parent.parent / "data" / "text"
Record = dict[str, Any]


def import_records(specsim: str, model: str, records: list[Record]) -> list[Record]:
    result = subprocess.run(
        [specsim, "import", "-", "--model", model, "--strict", "-o", "-"],
        input="".join(json.dumps(record) + "\n" for record in records),
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
    )
    return [json.loads(line) for line in result.stdout.split("\n") if line]


def count_text_differences(specsim: str, model: str, texts: list[str]) -> int:
    reference = Tokenizer.from_file(str(Path(model) / "tokenizer.json"))
    traces = import_records(specsim, model, [{"prompt": "a", "completion": t} for t in texts])
    differences = 0
    for text, trace in zip(texts, traces, strict=True):
        if trace["output_token_ids"] != reference.encode(text, add_special_tokens=False).ids:
            print(f"ids differ for {text[:80]!a}")
            differences += 1
    print(f"{len(texts)} texts, {differences} differ")
    return differences


def render(tokenizer: PreTrainedTokenizerBase, chat: Record) -> str:
    messages = copy.deepcopy(chat["messages"])
    if "_args.items()" in str(tokenizer.chat_template):  # GLM takes arguments as an object
        for call in (call for message in messages for call in message.get("tool_calls", [])):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    text = tokenizer.apply_chat_template(
        messages, tools=chat.get("tools"), add_generation_prompt=True, tokenize=False
    )
    return str(text)


def count_chat_differences(specsim: str, model: str) -> int:
    tokenizer: Any = AutoTokenizer.from_pretrained(model)
    if not tokenizer.chat_template:
        return 0
    reference = Tokenizer.from_file(str(Path(model) / "tokenizer.json"))
    chats = json.loads((DATA / "chats.json").read_text(encoding="utf-8"))
    if "tool_calls" not in tokenizer.chat_template:
        chats = {name: chat for name, chat in chats.items() if "tools" not in chat}
    records = [{**chat, "choices": [{"token_ids": [0]}]} for chat in chats.values()]
    traces = import_records(specsim, model, records)
    differences = 0
    for (name, chat), trace in zip(chats.items(), traces, strict=True):
        expected = render(tokenizer, chat)
        if trace["prompt_token_ids"] != reference.encode(expected, add_special_tokens=False).ids:
            ours = reference.decode(trace["prompt_token_ids"], skip_special_tokens=False)
            print(f"chat {name} differs:\n  specsim:      {ours!r}\n  transformers: {expected!r}")
            differences += 1
    print(f"{len(chats)} chats, {differences} differ")
    return differences


def main() -> int:
    if len(sys.argv) < 3:
        print(__doc__, file=sys.stderr)
        return 2
    specsim, model, *files = sys.argv[1:]
    texts = json.loads((DATA / "tokens.json").read_text(encoding="utf-8"))["texts"]
    texts += [Path(file).read_text(encoding="utf-8") for file in files]
    differences = count_text_differences(specsim, model, texts)
    return int(differences + count_chat_differences(specsim, model) > 0)


if __name__ == "__main__":
    sys.exit(main())
