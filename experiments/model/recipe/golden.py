"""Write the values that specsim's tests expect: logprobs.json and acceptance.json."""

import argparse
import json
from itertools import product
from pathlib import Path
from typing import TypedDict

import torch
from transformers import DeepseekV3ForCausalLM

from replay import Model, accepted_per_round

DECIMALS = 5
PADDINGS = ("padded", "padded_stale")


class Trace(TypedDict):
    id: str
    prompt_token_ids: list[int]
    output_token_ids: list[int]


@torch.no_grad()
def log_probabilities(model: DeepseekV3ForCausalLM, trace: Trace) -> list[float]:
    prompt, output = trace["prompt_token_ids"], trace["output_token_ids"]
    logits = model(torch.tensor([prompt + output])).logits[0, len(prompt) - 1 : -1]
    chosen = logits.log_softmax(-1)[range(len(output)), output]
    return [round(value, DECIMALS) for value in chosen.tolist()]


def counts(model: Model, traces: list[Trace], draft_length: int, padding: str) -> dict[str, object]:
    stale = padding == "padded_stale"
    rounds = [
        accepted
        for trace in traces
        for accepted in accepted_per_round(
            model, trace["prompt_token_ids"], trace["output_token_ids"], draft_length, stale
        )
    ]
    return {
        "draft_length": draft_length,
        "padding": padding,
        "num_drafts": len(rounds),
        "num_draft_tokens": len(rounds) * draft_length,
        "num_accepted_tokens": sum(rounds),
        "accepted_per_position": [sum(a > i for a in rounds) for i in range(draft_length)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("traces", type=Path, help="a JSON Lines file")
    parser.add_argument("output", type=Path, help="the folder to write to")
    parser.add_argument("--count", type=int, default=8, help="use this many traces from the top")
    parser.add_argument("--draft-lengths", type=int, nargs="+", default=[1, 2, 3, 5, 10])
    args = parser.parse_args()
    traces = [json.loads(line) for line in args.traces.read_text().splitlines()[: args.count]]
    args.output.mkdir(parents=True, exist_ok=True)

    target = DeepseekV3ForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    logprobs = {trace["id"]: log_probabilities(target, trace) for trace in traces}
    (args.output / "logprobs.json").write_text(json.dumps(logprobs) + "\n")

    model = Model(args.model)
    runs = [counts(model, traces, *run) for run in product(args.draft_lengths, PADDINGS)]
    lines = ",\n".join(f"  {json.dumps(run)}" for run in runs)
    (args.output / "acceptance.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
