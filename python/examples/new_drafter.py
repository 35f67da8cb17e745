"""A drafter with no C: linear heads, fitted to the target's states, that guess its next ones.

NumPy keeps it small. In PyTorch, `torch.from_numpy` takes the states, and `Drafts` takes tensors.
"""

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

import specsim

Floats = NDArray[np.float32]
MODEL = specsim.bundled("experiments/model")
TRACES = specsim.bundled("traces/data/mixed.jsonl")
HEADS, TAP, HELD_OUT = 3, 1, 4

weights = load_file(MODEL / "model.safetensors")
embedding = weights["model.embed_tokens.weight"].astype(np.float32)
target_head = weights["lm_head.weight"].astype(np.float32)


def features(trace: specsim.TraceStates) -> Floats:
    """Row n: what an engine has once the target has sampled tokens[n + 1]."""
    return np.hstack([trace.hidden, trace.taps[TAP], embedding[trace.tokens[1:]]])


def fit(traces: list[specsim.TraceStates], ahead: int) -> Floats:
    inputs = np.vstack([features(trace)[:-ahead] for trace in traces])
    later = np.vstack([trace.hidden[ahead:] for trace in traces])
    ridge = np.eye(inputs.shape[1], dtype=np.float32)
    return np.asarray(np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ later), np.float32)


def propose(trace: specsim.TraceStates, heads: list[Floats]) -> specsim.Drafts:
    inputs = features(trace)[trace.draft_rows]
    logits = np.stack([inputs @ head @ target_head.T for head in heads], axis=1)
    q = np.exp((logits - logits.max(axis=2, keepdims=True)) / trace.temperature)
    q /= q.sum(axis=2, keepdims=True)
    # The tokens that each list should hold. Past the trace's end any will do.
    following = np.pad(trace.tokens[trace.prompt_length + 1 :], (0, HEADS))
    recorded = np.lib.stride_tricks.sliding_window_view(following, HEADS)
    return specsim.Drafts(
        trace.id,
        drafts=q.argmax(axis=2),
        probabilities=q.max(axis=2),
        recorded_probabilities=np.take_along_axis(q, recorded[..., None], axis=2)[..., 0],
    )


traces = specsim.states(MODEL, TRACES, "results/states", taps=[TAP], max_traces=32)
heads = [fit(traces[HELD_OUT:], ahead) for ahead in range(1, HEADS + 1)]
drafts = specsim.write_drafts(
    "results/drafts.jsonl", (propose(trace, heads) for trace in traces[:HELD_OUT])
)

print("Acceptance, from a scan that needs no target")
scan = specsim.run(
    traces=TRACES,
    max_traces=HELD_OUT,
    mode="scan",
    drafter="recorded",
    drafts=drafts,
    draft_length=range(1, HEADS + 1),
    output="results/new-drafter",
)
print(scan.runs[["draft_length", "acceptance_length"]])

print("Rejection sampling and speed-up, if drafting took 50 us a round")
replay = specsim.run(
    model=MODEL,
    traces=TRACES,
    max_traces=HELD_OUT,
    drafter="recorded",
    drafts=drafts,
    draft_cost_us=50,
    draft_length=[0, HEADS],
    acceptance=["exact", "rejection"],
    time_kernels=False,
    output="results/new-drafter",
)
print(replay.runs[["draft_length", "acceptance", "acceptance_length", "speedup", "device_name"]])
