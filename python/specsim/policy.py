"""A draft-length policy, walked over what a scan found at every position."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specsim.errors import InputError
from specsim.results import Results

Confidences = NDArray[np.float64]
ROUND_COLUMNS = ["trace", "trace_id", "category", "position", "drafted", "accepted"]


@dataclass(frozen=True)
class Round:
    """What an engine knows before it verifies."""

    trace_id: str
    category: str
    position: int
    """Of the newest token, counted from the prompt's first."""
    offered: int
    """How many drafts the drafter has from here: at most the scan's `draft_length`."""
    drafted: Sequence[int]
    """In each earlier round of this trace."""
    accepted: Sequence[int]
    """Likewise."""
    _confidences: Confidences | None = field(repr=False)

    @property
    def confidences(self) -> Confidences:
        """The drafter's probability of each offered draft."""
        if self._confidences is None:
            raise InputError(
                "this scan has no confidences: they need keep_confidences = on, and a drafter "
                "with weights or recorded drafts with probabilities"
            )
        return self._confidences


Policy = Callable[[Round], int | np.integer[Any]]


@dataclass(frozen=True)
class Walk:
    runs: pd.DataFrame
    """A row for each scan: its `id`, the settings that vary, and the policy's figures."""
    rounds: pd.DataFrame


def _draft_length(policy: Policy, now: Round) -> int:
    length = policy(now)
    if not isinstance(length, Integral) or int(length) < 0:
        raise InputError(
            f"the policy returned {length!r} at position {now.position} of trace {now.trace_id}; "
            "a draft length is a whole number from 0"
        )
    return min(int(length), now.offered)


def _walk_scan(
    policy: Policy, matches: pd.DataFrame, confidences: Confidences | None
) -> Iterator[tuple[object, ...]]:
    ends = matches["offered"].cumsum()  # of each position's confidences
    for trace, own in matches.assign(end=ends).groupby("trace"):
        names = own["trace_id"].iloc[0], own["category"].iloc[0]
        starts = own[["position", "offered", "matched", "end"]].to_numpy().tolist()
        drafted: list[int] = []
        accepted: list[int] = []
        index = 0
        while index < len(starts):
            position, offered, matched, end = starts[index]
            known = None if confidences is None else confidences[end - offered : end]
            length = _draft_length(
                policy, Round(*names, position, offered, drafted, accepted, known)
            )
            taken = min(length, matched)
            drafted.append(length)
            accepted.append(taken)
            yield trace, *names, position, length, taken
            index += taken + 1


def _figures(rounds: pd.DataFrame, tokens: int) -> dict[str, float]:
    """Under the names, and by the rules, of `specsim report`."""
    drafts = int((rounds["drafted"] > 0).sum())
    drafted, accepted = int(rounds["drafted"].sum()), int(rounds["accepted"].sum())
    return {
        "num_rounds": len(rounds),
        "num_drafts": drafts,
        "num_draft_tokens": drafted,
        "num_accepted_tokens": accepted,
        "acceptance_length": 1 + accepted / max(drafts, 1),
        "acceptance_rate": accepted / drafted if drafted else np.nan,
        "tokens_per_round": tokens / len(rounds),
        "draft_tokens_per_round": drafted / len(rounds),
    }


def walk(scans: Results, policy: Policy) -> Walk:
    """Decodes every trace of every scan, verifying as many drafts as `policy` returns each round.

    More than are offered means all of them, and 0 a plain step. Runs that are no scans are left
    out. The policy must not change the lists of its `Round`.
    """
    matches = scans.table("matches").query("repeat == 0")
    if matches.empty:
        raise InputError(
            "a policy is walked over a scan, and these runs hold none: set mode = scan"
        )
    kept = {
        run: own["confidence"].to_numpy()
        for run, own in scans.table("confidences").query("repeat == 0").groupby("run")
    }
    rows, frames = [], []
    for run, own in matches.groupby("run", sort=False):
        confidences = kept.get(run) if own["offered"].any() else np.empty(0)
        rounds = pd.DataFrame(_walk_scan(policy, own, confidences), columns=ROUND_COLUMNS)
        settings = {name: own[name].iloc[0] for name in scans.varying}
        rows.append({"id": run, **settings, **_figures(rounds, tokens=len(own))})
        frames.append(pd.DataFrame({"run": run, **settings, **rounds}))
    return Walk(pd.DataFrame(rows), pd.concat(frames, ignore_index=True))
