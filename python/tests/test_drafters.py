import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import specsim

DATA = Path(__file__).parents[2] / "tests/data"


@pytest.fixture(scope="module")
def states(small, tmp_path_factory):
    return specsim.states(**small, output=tmp_path_factory.mktemp("states"), taps=[0, 1])


@pytest.fixture(scope="module")
def weights(small):
    return load_file(small["model"] / "model.safetensors")


def target_logits(trace, weights):
    return (trace.hidden @ weights["lm_head.weight"].astype(np.float32).T).astype(np.float64)


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def lists_ahead(values, trace, offset=0):
    """For each output token, the two of `values` after it, which lie as the tokens do."""
    starts = range(trace.prompt_length + 1 + offset, len(trace.tokens) + 1 + offset)
    return [values[start : start + 2] for start in starts]


def true_drafts(states, offset=0):
    traces = (specsim.Drafts(t.id, lists_ahead(t.tokens, t, offset)) for t in states)
    return {"drafter": "recorded", "drafts": specsim.write_drafts("new/drafts.jsonl", traces)}


def test_states_give_the_target_s_own_probabilities(small, states, weights):
    scored = specsim.run(**small, mode="scan", draft_length=0).table("traces")
    lines = small["traces"].read_text().splitlines()
    assert len(states) == 2
    for trace, line, row in zip(states, lines, scored.itertuples(), strict=False):
        record = json.loads(line)
        assert trace.tokens.tolist() == record["prompt_token_ids"] + record["output_token_ids"]
        p = softmax(target_logits(trace, weights))[trace.draft_rows]
        recorded = p[np.arange(len(p)), record["output_token_ids"]]
        assert np.log(recorded[-row.scored_tokens :]).sum() == pytest.approx(row.logprob, rel=1e-4)


def test_the_first_tap_is_the_embedding(states, weights):
    for trace in states:
        embedded = weights["model.embed_tokens.weight"][trace.tokens[:-1]].astype(np.float32)
        np.testing.assert_array_equal(trace.taps[0], embedded)
        assert trace.taps[1].shape == embedded.shape
        assert np.abs(trace.taps[1] - embedded).max() > 0


def test_a_gpu_s_bfloat16_states_come_as_float32(states):
    tensors = load_file(states.path)
    tensors["residual"] = tensors["residual"].astype(ml_dtypes.bfloat16)
    save_file(tensors, "bf16.safetensors", {"norm_epsilon": "1e-6"})
    rounded = specsim.States([{"path": "bf16.safetensors"}])[1]
    assert rounded.hidden.dtype == np.float32
    np.testing.assert_allclose(rounded.hidden, states[1].hidden, rtol=0.01, equal_nan=False)


def test_a_trace_with_no_output_has_no_rows(small):
    Path("t.jsonl").write_text(
        '{"id": "a", "prompt_token_ids": [0, 5], "output_token_ids": [6, 7]}\n'
        '{"id": "b", "prompt_token_ids": [0, 5], "output_token_ids": []}\n'
    )
    saved = specsim.states(small["model"], "t.jsonl", "states")
    assert [trace.hidden.shape for trace in saved] == [(3, 192), (0, 192)]


def test_the_first_release_s_states_are_converted(small):
    old = shutil.copytree(DATA / "states-format-1", Path("old"))
    (trace,) = specsim.states(small["model"], old / "traces.jsonl", old, dtype="fp32")
    assert trace.residual.tobytes() == next(old.glob("*.states")).read_bytes()[:-8]


def test_true_drafts_are_all_accepted_with_no_target(text, states):
    run = specsim.run(**text, **true_drafts(states), mode="scan", draft_length=2).runs.iloc[0]
    assert run.acceptance_rate == 1
    assert run.warnings == []


@pytest.mark.parametrize("offset, word", [(-1, "early"), (1, "late")])
def test_drafts_that_are_off_by_one_get_a_hint(text, states, offset, word, capsys):
    specsim.run(**text, **true_drafts(states, offset), mode="scan")
    assert f"one position too {word}" in capsys.readouterr().err


def test_a_stated_cost_slows_every_round(small, states):
    runs = specsim.run(
        **small, **true_drafts(states), draft_length=[0, 2], draft_cost_us=1e8, time_kernels=False
    ).runs
    assert runs.round_us[1] > 1e8 > runs.round_us[0]
    assert 0 < runs.speedup[1] < 1
    assert runs.labels[1] == ["stated-cost"]


@pytest.mark.parametrize("q_over_p", [1, 0.5])
def test_rejection_accepts_a_draft_with_probability_q_over_p(small, states, weights, q_over_p):
    def drafts_of(trace):
        p = softmax(target_logits(trace, weights) / trace.temperature)
        q = np.append(1, p[np.arange(len(p)), trace.tokens[1:]]) * q_over_p
        wrong = lists_ahead(np.zeros_like(trace.tokens), trace)
        return specsim.Drafts(trace.id, wrong, recorded_probabilities=lists_ahead(q, trace))

    runs = specsim.run(
        **small,
        drafter="recorded",
        drafts=specsim.write_drafts("drafts.jsonl", map(drafts_of, states)),
        draft_length=1,
        acceptance=["exact", "rejection"],
        time_kernels=False,
    ).runs
    error = np.sqrt(q_over_p * (1 - q_over_p) / runs.num_drafts[1])
    assert runs.acceptance_rate[0] == 0
    assert runs.acceptance_rate[1] == pytest.approx(q_over_p, abs=0.01 + 3 * error)


def test_a_failure_while_drafting_leaves_the_earlier_file():
    def failing():
        yield specsim.Drafts("a", [[1]])
        raise MemoryError

    Path("drafts.jsonl").write_text("earlier")
    with pytest.raises(MemoryError):
        specsim.write_drafts("drafts.jsonl", failing())
    assert Path("drafts.jsonl").read_text() == "earlier"
