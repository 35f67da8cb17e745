"""The table of docs/results/detection.md for vLLM's runs, each diagnosed with every fault.

    python3 tests/benchmarks/engines.py SPECSIM STORE      (from the project's root)

STORE keeps the replays. Exits with 1 if a correct run raises an alarm, or a faulty one is cleared
or misnamed.
"""

import json
import subprocess
import sys
from pathlib import Path

FP32_ENGINE = ["--engine-dtype", "fp32"]
# The run, its flags, and its true fault: "none", or None for one that the catalogue lacks.
SERVED = [
    ("bf16", [], "none"),
    ("sampled-drafts", ["--set", "acceptance=rejection"], "none"),
    ("gpu-glm-0.26", [], "draft_state_before_norm"),
    ("padded-stale", FP32_ENGINE, "padded_stale"),
    ("padded-stale", [], "padded_stale"),
    ("gpu-padded-stale", [], "padded_stale"),
    ("lengths-aliased", FP32_ENGINE, None),
    ("context-limit", [], None),
]


def cases():
    for folder in sorted(Path("tests/data/vllm").glob("*/")):
        model = folder / "model" if (folder / "model").is_dir() else "experiments/model"
        flags = [folder / "experiment.ini", "--set", f"model={model}", *FP32_ENGINE]
        yield folder.name, flags, "none"
    for name, flags, truth in SERVED:
        traces = f"traces=tests/data/engines/{name}.jsonl"
        ini = "tests/data/engines/engine.ini"
        yield " ".join([name, *flags]), [ini, "--set", traces, *flags], truth


def is_right(answer, truth):
    if truth == "none":
        return answer["consistent"]
    return not answer["consistent"] and answer["fault"] == truth


def main(specsim, store):
    print("| run | K | traces | change | rounds that differ | verdict |")
    print("|---|--:|--:|--:|--:|---|")
    wrong = 0
    for name, flags, truth in cases():
        settings = ["--set", "dtype=fp32", "--set", f"output={store}"]
        command = [specsim, "diagnose", *flags, *settings, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            sys.exit(done.stderr)
        answer = json.loads(done.stdout)
        correct = next(row for row in answer["ranking"] if row["fault"] == "none")
        change = answer["acceptance_length"] / answer["correct_acceptance_length"] - 1
        differing = f"{correct['distance']:.1%}" if answer["evidence"] == "rounds" else ""
        verdict = answer["fault"] or answer["verdict"]
        wrong += not is_right(answer, truth)
        print(
            f"| {name} | {answer['draft_length']} | {answer['num_traces']} | {change:+.1%} "
            f"| {differing} | {verdict}{'' if is_right(answer, truth) else ', WRONG'} |",
            flush=True,
        )
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
