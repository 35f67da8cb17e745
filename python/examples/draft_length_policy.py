"""Compares draft-length policies on one scan of the bundled model's MTP layer."""

import numpy as np
import pandas as pd

import specsim


def always_three(now: specsim.Round) -> int:
    return 3


def while_likely(now: specsim.Round) -> int:
    """Drafts for as long as the whole chain has a fair chance."""
    return int((np.cumprod(now.confidences) > 0.25).sum())


def follow_success(now: specsim.Round) -> int:
    """Two more after a round that accepted everything, and otherwise one fewer."""
    if not now.drafted:
        return 3
    return max(1, now.drafted[-1] + (2 if now.accepted[-1] == now.drafted[-1] else -1))


scan = specsim.run(
    model=specsim.bundled("experiments/model"),
    traces=specsim.bundled("traces/data/mixed.jsonl"),
    sample_traces=8,
    mode="scan",
    draft_length=8,
    keep_confidences=True,
    output="results/policy",
)
policies = (always_three, while_likely, follow_success)
table = pd.concat({policy.__name__: specsim.walk(scan, policy).runs for policy in policies})
print(table.droplevel(1)[["tokens_per_round", "draft_tokens_per_round", "acceptance_rate"]])
