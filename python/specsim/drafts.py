"""The file of `drafter = recorded`. The program checks it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specsim.program import StrPath


@dataclass(frozen=True)
class Drafts:
    """One trace's proposals: lists of lists, or arrays or tensors of [output tokens, drafts]."""

    id: str
    drafts: Any
    """drafts[i] continues the text when output token i, counted from 0, is the newest."""
    probabilities: Any = None
    """The confidence in each draft, for `draft_confidence` and for policies."""
    recorded_probabilities: Any = None
    """The drafter's probability of the trace's own token there, for `acceptance = rejection`."""


def write_drafts(path: StrPath, traces: Iterable[Drafts]) -> Path:
    """Returns the path, for the setting `drafts`. A failure leaves an earlier file as it was."""
    records = ({key: v for key, v in vars(trace).items() if v is not None} for trace in traces)
    lines = [json.dumps(record, default=lambda array: array.tolist()) for record in records]
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))
    return file
