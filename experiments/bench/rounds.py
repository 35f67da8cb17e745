#!/usr/bin/env python3
"""Sets the steps of round-floor.ini beside vLLM's, and exits with 1 if a target is missed.

specsim report results/round-floor --json | rounds.py
"""

import csv
import json
import statistics
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]
REFERENCE = Path(__file__).with_name("vllm-rounds.csv")
MEAN_TARGET, WORST_TARGET = 0.72, 0.90
HEADINGS = ["shape", "K", "batch", "floor", "specsim", "with `fp8`", "vLLM", "÷ floor", "÷ vLLM"]


def runs_of(cell: Row, rows: list[Row]) -> dict[str, Row]:
    """The cell's runs on the reference's card, by their activations."""
    runs = {
        row["activations"]: row
        for row in rows
        if Path(row["model"]).stem == cell["model"]
        and all(str(row[key]) == cell[key] for key in ("device_name", "draft_length", "batch_size"))
    }
    if not runs:
        sys.exit("no run matches " + ", ".join(f"{key}={value}" for key, value in cell.items()))
    return runs


def print_row(texts: list[str]) -> None:
    print("| " + " | ".join(texts) + " |")


def compare(cell: Row, runs: dict[str, Row]) -> float:
    """Prints the cell's line, and returns the faster run's time over vLLM's."""
    best = min(runs.values(), key=lambda run: run["round_us"])
    ratio = float(best["round_us"]) / 1000 / float(cell["step_ms"])
    ours = [f"{runs[key]['round_us'] / 1000:.2f}" if key in runs else "" for key in ("auto", "fp8")]
    place = [cell["model"], cell["draft_length"], cell["batch_size"]]
    ratios = [f"{best['floor_ratio']:.2f}", f"{ratio:.2f}"]
    print_row([*place, f"{best['floor_us'] / 1000:.2f}", *ours, cell["step_ms"], *ratios])
    return ratio


def main() -> None:
    lines = [line for line in REFERENCE.read_text().splitlines() if not line.startswith("#")]
    try:
        rows = [json.loads(line) for line in sys.stdin]
        cells = [(cell, runs_of(cell, rows)) for cell in csv.DictReader(lines)]
        print_row(HEADINGS)
        print_row(["---"] * len(HEADINGS))
        ratios = [compare(cell, runs) for cell, runs in cells]
    except json.JSONDecodeError:
        sys.exit("standard input must be the output of specsim report --json")
    except KeyError as name:
        sys.exit(f"the results have no field {name}")
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    print(f"\nOver vLLM's time: geometric mean {mean:.3f}, worst {worst:.3f}")
    if not (mean <= MEAN_TARGET and worst <= WORST_TARGET):
        sys.exit(f"the targets are {MEAN_TARGET} and {WORST_TARGET}")


if __name__ == "__main__":
    main()
