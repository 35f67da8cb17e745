"""Stored runs as pandas frames."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from specsim.errors import InputError
from specsim.program import Row

# Other tables refer to a row of these by its number.
ROW_NUMBERS = {"rounds": "round", "steps": "step", "traces": "trace", "matches": "match"}
TABLES = (*ROW_NUMBERS, "kernels", "drafts", "confidences", "tokens", "samples")
RUN_COLUMNS = ("run", "repeat")


def _files(store: Path, ids: set[str]) -> Iterator[Path]:
    """Where those runs may be, the likeliest first: a run goes by the id inside its file."""
    if not (store / "runs").is_dir():
        return iter([store / "results.h5" if store.is_dir() else store])
    named = [store / "runs" / f"{run_id}.h5" for run_id in sorted(ids)]
    return chain(named, (store / "runs").glob("*.h5"))


def _stored_runs(stores: list[Path], ids: set[str]) -> Iterator[tuple[str, h5py.Group]]:
    missing = set(ids)
    for path in chain.from_iterable(_files(store, missing) for store in stores):
        if not missing:
            return
        try:
            file = h5py.File(path, "r", locking=False)
        except OSError:  # absent, or damaged and named by `report` already
            continue
        with file:
            for run in file["runs"].values() if "runs" in file else [file]:
                run_id = run["identity"].attrs["id"] if "identity" in run else None
                if run_id in missing:
                    missing.remove(run_id)
                    yield run_id, run
    if missing:
        raise InputError(f"run {min(missing)} is no longer in {', '.join(map(str, stores))}")


def _column(dataset: h5py.Dataset) -> Any:
    return (dataset.asstr() if dataset.dtype.kind == "S" else dataset)[:]


def _read_table(run: h5py.Group, name: str) -> pd.DataFrame:
    tables = run["tables"]
    frame = pd.DataFrame({key: _column(column) for key, column in tables.get(name, {}).items()})
    if "trace" in frame:
        for key, heading in (("id", "trace_id"), ("category", "category")):
            frame[heading] = _column(tables["traces"][key])[frame["trace"].to_numpy()]
    if name in ROW_NUMBERS and name in tables:
        frame.insert(0, ROW_NUMBERS[name], np.arange(len(frame)))
    return frame


class Results:
    """Runs and their tables, which are read on first use.

    A table's rows start with `run`, which is the `id` in `runs`, `repeat`, and the settings that
    vary. docs/store.md has the other columns.
    """

    def __init__(self, rows: list[Row], stores: list[Path]) -> None:
        self._rows = rows
        self.stores = stores
        self.runs = pd.DataFrame(rows)
        """The rows of `specsim report --json`."""

    def __repr__(self) -> str:
        return f"<specsim.Results: {len(self._rows)} runs in {', '.join(map(str, self.stores))}>"

    @cached_property
    def varying(self) -> list[str]:
        """The settings in which the runs differ, of those runs that have them."""
        by_kind = {(row["kind"], row["build"]): row["id"] for row in self._rows}
        stored = _stored_runs(self.stores, set(by_kind.values()))
        settings = {name for _, run in stored for name in run["settings"].attrs} - {"output"}
        return [
            name
            for name in self.runs.columns
            if name in settings and len({repr(row[name]) for row in self._rows if name in row}) > 1
        ]

    def table(self, name: str) -> pd.DataFrame:
        """One table over all runs and repeats. It is empty if no run has it."""
        if name not in TABLES:
            raise InputError(f"there is no table '{name}'; the tables are {', '.join(TABLES)}")
        owners = {
            run_id: (row, repeat)
            for row in self._rows
            for repeat, run_id in enumerate(row.get("repeat_ids", [row["id"]]))
        }
        read = {key: _read_table(run, name) for key, run in _stored_runs(self.stores, set(owners))}
        filled = [key for key in owners if len(read[key])]
        if not filled:
            return pd.DataFrame(columns=[*RUN_COLUMNS, *self.varying])
        table = pd.concat([read[key] for key in filled], ignore_index=True)
        fronts = pd.DataFrame(
            [[row["id"], repeat, *map(row.get, self.varying)] for row, repeat in owners.values()],
            columns=[*RUN_COLUMNS, *(f"run_{s}" if s in table else s for s in self.varying)],
        )
        fronts = fronts.loc[fronts.index.repeat([len(read[key]) for key in owners])]
        return pd.concat([fronts.reset_index(drop=True), table], axis="columns")

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """A row for each request and decode step."""
        return self.table("rounds")

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each pass of the engine. A scan has none."""
        return self.table("steps")

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """A row for each phase, operation and kernel."""
        return self.table("kernels")
