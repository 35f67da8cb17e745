"""The calibration table of docs/results/serving.md: `advise` is given three of a shape's six vLLM
steps, and predicts the others.

    python3 tests/benchmarks/calibration.py SPECSIM STORE      (from the project's root)

STORE holds the runs of experiments/round-floor.ini. Exits with 1 if a step is missed by over 10%.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

VLLM_STEPS = Path("experiments/bench/vllm-rounds.csv")
# By draft length and batch size.
GIVEN = [(0, 8), (3, 1), (3, 32)]
PREDICTED = [(0, 1), (0, 32), (3, 8)]
MAX_ERROR = 0.1
# advise needs some acceptance, though none of it enters a step's time.
SCAN = f"""model = {Path("experiments/model").resolve()}
traces = {Path("traces/data/mixed.jsonl").resolve()}
mode = scan
max_traces = 2
draft_length = 3
"""


def rows_of(*command):
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def cell_of(row):
    return int(row["draft_length"]), int(row["batch_size"])


def vllm_steps_ms(shape):
    lines = [line for line in VLLM_STEPS.read_text().splitlines() if not line.startswith("#")]
    rows = csv.DictReader(lines)
    return {cell_of(row): float(row["step_ms"]) for row in rows if row["model"] == shape}


def main(specsim, store, work):
    (work / "scan.ini").write_text(SCAN)
    rows_of(specsim, "run", work / "scan.ini", "--set", f"output={work / 'scan'}")
    runs = rows_of(specsim, "report", store)
    headings = " | ".join(f"K = {length}, batch {batch}" for length, batch in PREDICTED)
    print(f"| shape | `activations` | scale | step, ms | draft, ms | {headings} |")
    print("|---|---|" + "--:|" * (3 + len(PREDICTED)))
    met = True
    for model, activations in sorted({(Path(run["model"]), run["activations"]) for run in runs}):
        steps = vllm_steps_ms(model.stem)
        lines = [f"{length},{batch},{steps[length, batch]}\n" for length, batch in GIVEN]
        (work / "steps.csv").write_text("".join(["draft_length,batch_size,step_ms\n", *lines]))
        flags = ["--latency", f"model={model.name} activations={activations}"]
        flags += ["--calibrate", work / "steps.csv", "--all"]
        advice = rows_of(specsim, "advise", work / "scan", store, *flags)
        predicted_ms = {cell_of(row): row["predicted_round_us"] / 1e3 for row in advice}
        errors = [predicted_ms[cell] / steps[cell] - 1 for cell in PREDICTED]
        met &= all(abs(error) <= MAX_ERROR for error in errors)
        fit = advice[0]
        print(
            f"| {model.stem} | {activations} | {fit['calibration_scale']:.2f} "
            f"| {fit['calibration_step_us'] / 1e3:.2f} | {fit['calibration_draft_us'] / 1e3:.2f} "
            f"| {' | '.join(f'{error:+.1%}' for error in errors)} |"
        )
    return int(not met)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(*sys.argv[1:], Path(folder)))
