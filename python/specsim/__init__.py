"""Drives the specsim program and reads its stores. See docs/python.md."""

from specsim.drafts import Drafts, write_drafts
from specsim.errors import ExpectationError, InputError, RunError, SpecsimError
from specsim.experiment import load, run
from specsim.policy import Policy, Round, Walk, walk
from specsim.program import bundled, command
from specsim.results import Results
from specsim.target_states import States, TraceStates, states

__all__ = [
    "Drafts",
    "ExpectationError",
    "InputError",
    "Policy",
    "Results",
    "Round",
    "RunError",
    "SpecsimError",
    "States",
    "TraceStates",
    "Walk",
    "bundled",
    "command",
    "load",
    "run",
    "states",
    "walk",
    "write_drafts",
]
