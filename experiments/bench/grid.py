#!/usr/bin/env python3
"""Lays out bench results as a Markdown grid, with a column for each batch and context.

specsim report STORE --json | grid.py heads q_len [--against flashmla.csv]
"""

import argparse
import csv
import json
import statistics
import sys
from pathlib import Path
from typing import Any

Cell = dict[str, Any]
Key = tuple[Any, ...]
COLUMNS = ["batch_size", "context"]
SHAPE = ["heads", "q_len", *COLUMNS]
SMALL_BATCH = 8


def key_of(cell: Cell, names: list[str]) -> Key:
    return tuple(cell[name] for name in names)


def shown(microseconds: float) -> str:
    return f"{microseconds:.1f}" if microseconds < 100 else f"{microseconds:.0f}"


def heading(batch: int, context: int) -> str:
    tokens = str(context) if context % 1024 else f"{context // 1024}K"
    return f"{batch}\N{MULTIPLICATION SIGN}{tokens}"


def add_reference(cells: list[Cell], path: Path) -> None:
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    known = {tuple(int(row[name]) for name in SHAPE): row for row in csv.DictReader(lines)}
    for cell in cells:
        row = known.get(key_of(cell, SHAPE))
        if row is None:
            sys.exit(f"{path} has no time for {SHAPE} = {key_of(cell, SHAPE)}")
        if row["device_name"] != cell["device_name"]:
            sys.exit(f"{path} is from an {row['device_name']}, not {cell['device_name']}")
        cell["reference_us"] = float(row["median_us"])


def print_row(texts: list[str]) -> None:
    print("| " + " | ".join(texts) + " |")


def print_grid(cells: list[Cell], names: list[str]) -> None:
    texts = {
        key_of(cell, names + COLUMNS): " / ".join(
            shown(cell[figure]) for figure in ("median_us", "reference_us") if figure in cell
        )
        for cell in cells
    }
    if len(texts) < len(cells):
        sys.exit("several cells fall in one place: name every setting that varies")
    columns = sorted({key_of(cell, COLUMNS) for cell in cells})
    headings = [heading(*column) for column in columns]
    print_row(names + headings)
    print_row(["---"] * (len(names) + len(columns)))
    for row in sorted({key_of(cell, names) for cell in cells}):
        print_row([str(value) for value in row] + [texts.get(row + at, "") for at in columns])


def print_ratios(cells: list[Cell]) -> None:
    print("\nTime over the reference's:")
    small = [cell for cell in cells if cell["batch_size"] <= SMALL_BATCH]
    for name, group in (
        ("all cells", cells),
        (f"batches of up to {SMALL_BATCH}", small),
    ):
        ratios = [cell["median_us"] / cell["reference_us"] for cell in group]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"- {name}: geometric mean {mean:.2f}, worst {max(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", help="the settings that make a row")
    parser.add_argument("--against", type=Path, help="another kernel's times on the same card")
    arguments = parser.parse_args()
    cells = [json.loads(line) for line in sys.stdin]
    if not cells:
        sys.exit("no results on standard input")
    try:
        if arguments.against:
            add_reference(cells, arguments.against)
        print_grid(cells, arguments.settings)
    except KeyError as name:
        sys.exit(f"the results have no field {name}")
    except OSError as failure:
        sys.exit(str(failure))
    if arguments.against:
        print_ratios(cells)


if __name__ == "__main__":
    main()
