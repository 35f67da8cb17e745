"""Runs a sweep on the bundled model, and reads it as pandas frames."""

import specsim

results = specsim.run(
    model=specsim.bundled("experiments/model"),
    traces=specsim.bundled("traces/data/mixed.jsonl"),
    sample_traces=4,
    drafter=["mtp", "ngram"],
    draft_length=[0, 3],
    output="results/python-sweep",
)
print(results.runs[["drafter", "draft_length", "tokens_per_round", "speedup", "device_name"]])

stored = specsim.load("results/python-sweep", where="draft_length=3")
print(stored.rounds.groupby(["drafter", "category"])["accepted"].mean().unstack())
print(stored.steps.query("kind == 'decode'").groupby("drafter")[["draft_us", "verify_us"]].median())
print(stored.kernels.nlargest(3, "total_us")[["drafter", "phase", "operation", "total_us"]])
