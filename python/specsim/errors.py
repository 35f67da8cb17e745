"""The program's exit statuses as exceptions, whose text is its messages."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from specsim.results import Results


class SpecsimError(Exception):
    output = ""
    """What the program had printed on standard output."""


class ExpectationError(SpecsimError):
    """Status 1: a line of [expect] failed, or a command found what it looks for."""

    results: "Results | None" = None
    """From `run`: the sweep, which is complete and stored."""


class InputError(SpecsimError, ValueError):
    """Status 2: bad usage or input. Nothing was computed."""


class RunError(SpecsimError, RuntimeError):
    """Status 3, or a signal: a failure while running."""
