"""`specsim run` and `specsim report`, as functions."""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from specsim.errors import ExpectationError
from specsim.program import Progress, Row, StrPath, command, json_rows, setting_flags
from specsim.results import Results


def load(*stores: StrPath, where: str | None = None, build: str | None = None) -> Results:
    """Reads stores: folders, results.h5 files or single runs. The options are `report`'s."""
    paths = [Path(store).expanduser().absolute() for store in stores]
    flags = [f"--{name}={value}" for name, value in (("where", where), ("build", build)) if value]
    return Results(json_rows(command("report", "--json", *flags, *paths)), paths)


def _sweep_results(rows: Iterable[Row]) -> Results:
    """Points that share a run give one row, as they do in the store."""
    runs: dict[str, Row] = {}
    stores: dict[Path, None] = {}
    for row in rows:
        runs.setdefault(row["id"], row)
        stores[Path(row["output"]).absolute()] = None
    return Results(list(runs.values()), list(stores))


def run(ini: StrPath | None = None, *, progress: Progress = True, **settings: object) -> Results:
    """Runs what the store lacks of a sweep, and returns the sweep's runs.

    Keywords are settings, and replace the ini's. A list or a range sweeps. Without an ini, the
    store is results/python unless `output` names one. `progress` may be a function of the share
    done and a line of text.
    """
    with TemporaryDirectory() as scratch:
        if ini is None:
            ini = Path(scratch, "python.ini")
            ini.touch()
        arguments = ["--json", *setting_flags(settings), "--", os.path.expanduser(ini)]
        try:
            return _sweep_results(json_rows(command("run", *arguments, progress=progress)))
        except ExpectationError as error:
            error.results = _sweep_results(json_rows(error.output))
            raise
