"""Sample the bundled traces from the saved model, in fp32."""

import argparse
import json
import random
from itertools import cycle, islice
from pathlib import Path

import torch
from tokenizers import Tokenizer

from network import Network, load

TEMPERATURE = 0.7
PROMPT_TOKENS = (16, 96)
OUTPUT_TOKENS = (48, 200)  # the range of each trace's limit; <eos> may end it sooner
# A prompt is one of these, continued by the model.
OPENINGS = {
    "code": [
        "import os\nimport sys\n",
        "from collections import",
        "def parse_",
        "def get_",
        "def _check_",
        "class Base",
        "class Test",
        "    def __init__(self,",
        "    def write(self, data):\n",
        "    def test_",
        "    def close(self):\n",
        "    @property\n    def",
        "        for key, value in",
        "        try:\n",
        "        if not isinstance(",
        "        with open(",
    ],
    "prose": [
        "This chapter describes",
        "When a client connects to the server,",
        "The main difference between",
        "In most cases, you",
        "It is important to note that",
        "There are two ways to",
        "If the file does not exist,",
        "A transaction is",
        "By default, the",
        "For example, suppose that",
        "The compiler",
        "To improve performance,",
        "Each process has",
        "One common mistake is",
        "Before you upgrade,",
        "The purpose of this",
    ],
}


@torch.no_grad()
def generate(network: Network, openings: list[list[int]], length: int) -> list[list[int]]:
    """Continues each opening to `length` tokens. The model is small enough to need no cache."""
    padded = [opening + [-1] * (length - len(opening)) for opening in openings]
    tokens = torch.tensor(padded, device=network.lm_head.weight.device)
    for position in range(1, length):
        logits = network.lm_head(network.model(tokens[:, :position])[:, -1])
        sampled = torch.multinomial((logits / TEMPERATURE).softmax(-1), 1)[:, 0]
        tokens[:, position] = sampled.where(tokens[:, position] < 0, tokens[:, position])
    return tokens.tolist()


def sample_traces(network: Network, tokenizer: Tokenizer, category: str, count: int) -> list[str]:
    """`count` distinct traces, each as a line of JSON."""
    eos = network.config.eos_token_id
    openings = cycle(tokenizer.encode(text).ids for text in OPENINGS[category])
    lengths = random.Random(category)
    outputs: dict[tuple[int, ...], list[int]] = {}
    while len(outputs) < count:
        batch = list(islice(openings, count - len(outputs)))
        for tokens in generate(network, batch, PROMPT_TOKENS[1] + OUTPUT_TOKENS[1]):
            split = lengths.randint(*PROMPT_TOKENS)
            prompt, output = tokens[:split], tokens[split:][: lengths.randint(*OUTPUT_TOKENS)]
            if eos not in prompt:
                outputs[tuple(prompt)] = (
                    output[: output.index(eos) + 1] if eos in output else output
                )
    traces = (
        {
            "id": f"{category}-{index:03}",
            "category": category,
            "temperature": TEMPERATURE,
            "prompt_token_ids": prompt,
            "output_token_ids": output,
        }
        for index, (prompt, output) in enumerate(outputs.items())
    )
    return [json.dumps(trace, separators=(",", ":")) + "\n" for trace in traces]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("traces", type=Path, help="gets code.jsonl, prose.jsonl and mixed.jsonl")
    parser.add_argument("--count", type=int, default=256, help="traces per category")
    args = parser.parse_args()
    torch.manual_seed(0)
    network = load(args.model, "cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = Tokenizer.from_file(str(args.model / "tokenizer.json"))
    files = {name: sample_traces(network, tokenizer, name, args.count) for name in OPENINGS}
    files["mixed"] = [line for lines in zip(*files.values(), strict=True) for line in lines]
    args.traces.mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (args.traces / f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
