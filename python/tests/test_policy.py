import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import specsim

ROUND = ["trace_id", "position", "drafted", "accepted"]


def in_order(rounds):
    return (
        rounds[ROUND]
        .astype({"position": int, "drafted": int, "accepted": int})
        .sort_values(ROUND, ignore_index=True)
    )


def assert_same_decoding(walked, results):
    assert_frame_equal(in_order(walked.rounds), in_order(results.rounds.query("repeat == 0")))
    figures = walked.runs.drop(columns=["id", "draft_tokens_per_round"])
    assert_frame_equal(figures, results.runs[figures.columns], check_dtype=False)


@pytest.fixture(scope="module")
def scan(small, tmp_path_factory):
    store = tmp_path_factory.mktemp("scan")
    return specsim.run(**small, mode="scan", draft_length=4, keep_confidences=True, output=store)


@pytest.mark.parametrize("length", [1, 3])
def test_a_fixed_length_gives_the_program_s_rounds(small, scan, length):
    fixed = specsim.run(**small, mode="scan", draft_length=length)
    assert_same_decoding(specsim.walk(scan, lambda now: length), fixed)


@pytest.mark.parametrize("drafter", ["mtp", "eagle3"])
def test_a_threshold_gives_the_rounds_of_a_replay_with_draft_confidence(small, drafter):
    shared = {**small, "drafter": drafter, "draft_length": 4, "time_kernels": False}
    shared["draft_model"] = specsim.bundled("experiments/eagle3")
    scan = specsim.run(**shared, mode="scan", keep_confidences=True)
    walked = specsim.walk(scan, lambda now: np.cumprod(now.confidences >= 0.4).sum())
    assert set(walked.rounds.drafted) >= {0, 1, 2}
    assert_same_decoding(walked, specsim.run(**shared, draft_confidence=0.4))


def test_each_scan_is_walked_once_and_no_further_than_it_offers(text):
    scans = specsim.run(**text, mode="scan", drafter="ngram", draft_length=[2, 5], repeats=2)
    walked = specsim.walk(scans, lambda now: 99)
    assert list(walked.runs.draft_length) == [2, 5]
    assert_same_decoding(walked, scans)


def test_a_policy_sees_its_own_trace_s_earlier_rounds(scan):
    seen = []

    def policy(now):
        seen.append((now.trace_id, list(now.drafted), list(now.accepted)))
        return len(seen) % 4

    rounds = specsim.walk(scan, policy).rounds
    assert len(seen) == len(rounds) > 0
    for index, (trace_id, drafted, accepted) in enumerate(seen):
        earlier = rounds[:index][rounds.trace_id[:index] == trace_id]
        assert (drafted, accepted) == (list(earlier.drafted), list(earlier.accepted))


@pytest.mark.parametrize("length", [-1, 1.5, None, "2"])
def test_a_length_must_be_a_whole_number(scan, length):
    with pytest.raises(specsim.InputError, match="of trace code-000"):
        specsim.walk(scan, lambda now: length)


def test_what_a_policy_lacks_is_named(small):
    with pytest.raises(specsim.InputError, match="keep_confidences"):
        specsim.walk(specsim.run(**small, mode="scan"), lambda now: len(now.confidences))
    with pytest.raises(specsim.InputError, match="mode = scan"):
        specsim.walk(specsim.run(**small, time_kernels=False), lambda now: 1)
