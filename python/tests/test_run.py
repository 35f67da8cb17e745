import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import specsim

DATA = Path(__file__).parents[2] / "tests/data"


@pytest.fixture(scope="module")
def sweep(small, tmp_path_factory):
    store = tmp_path_factory.mktemp("sweep") / "a 'store', #1"
    return specsim.run(**small, draft_length=[0, 2], repeats=2, output=store)


def test_runs_are_the_rows_of_the_report(sweep):
    printed = specsim.command("report", "--json", *sweep.stores)
    rows = pd.DataFrame(map(json.loads, printed.splitlines()))
    assert_frame_equal(specsim.load(*sweep.stores).runs, rows)
    assert_frame_equal(sweep.runs, rows)
    assert sweep.runs.speedup[1] > 0


def test_tables_add_up_to_the_figures_in_every_repeat(sweep):
    runs = sweep.runs.set_index("id")
    assert sweep.varying == ["draft_length"]
    assert sweep.rounds.groupby(["run", "repeat"]).ngroups == 4
    for (run, repeat), rounds in sweep.rounds.groupby(["run", "repeat"]):
        assert rounds.accepted.sum() == runs.num_accepted_tokens[run]
        assert set(rounds.draft_length) == {runs.draft_length[run]}
        assert set(zip(rounds.trace_id, rounds.category, strict=True)) == {
            ("code-000", "code"),
            ("prose-000", "prose"),
        }
        steps = sweep.steps[(sweep.steps.run == run) & (sweep.steps.repeat == repeat)]
        assert set(steps.set_index("step").kind[rounds.step]) == {"decode"}
    decode = sweep.steps.query("kind == 'decode'").groupby("run").total_us.mean()
    np.testing.assert_allclose(decode[runs.index], runs.round_us, rtol=1e-6, equal_nan=False)
    assert {"draft", "verify"} <= set(sweep.kernels.phase)


def test_every_form_of_a_store_reads_alike(sweep, capsys):
    store = shutil.copytree(sweep.stores[0], Path("copy"))
    first = sweep.runs.id[0]
    one = specsim.load(store / f"runs/{first}.h5").rounds
    assert len(one) == sweep.runs.num_rounds[0]
    assert_frame_equal(specsim.load(store / "results.h5").rounds, sweep.rounds)
    (store / f"runs/{first}.h5").rename(store / "runs/renamed.h5")
    (store / "runs/broken.h5").write_text("not HDF5")
    assert_frame_equal(specsim.load(store).rounds, sweep.rounds)
    assert "broken.h5" in capsys.readouterr().err
    shutil.rmtree(store / "runs")
    assert_frame_equal(specsim.load(store).rounds, sweep.rounds)


def test_where_narrows_the_tables_too(sweep):
    assert set(specsim.load(*sweep.stores, where="draft_length=0").rounds.drafted) == {0}


def test_the_first_release_s_store_opens(sweep):
    old = specsim.load(DATA / "store-format-1")
    assert len(old.rounds.query("repeat == 0")) == old.runs.num_rounds.sum() > 0
    assert "scheduler" not in specsim.load(DATA / "store-format-1", *sweep.stores).varying


def test_results_outlive_a_change_of_folder_and_a_pickle(text, monkeypatch):
    scan = specsim.run(**text, mode="scan", drafter="ngram")
    assert Path("results/python/results.h5").exists()
    monkeypatch.chdir("results")
    assert len(pickle.loads(pickle.dumps(scan)).rounds) == scan.runs.num_rounds[0]
    assert scan.steps.empty and scan.kernels.empty
    assert scan.runs.labels[0] == ["no-target"]


def test_run_returns_its_own_sweep_and_not_the_whole_store(text):
    specsim.run(**text, mode="scan", drafter="ngram", draft_length=1)
    later = specsim.run(**text, mode="scan", drafter="ngram", draft_length=2)
    assert list(later.runs.draft_length) == [2]
    assert len(specsim.load("results/python").runs) == 2


@pytest.mark.parametrize(
    "lengths", ["1..2", [1, 2], (1, 2), range(1, 3), np.arange(1, 3), ["1", "2"], iter([1, 2])]
)
def test_a_sweep_may_be_any_list(text, lengths):
    scan = specsim.run(**text, mode="scan", drafter="ngram", draft_length=lengths, seed=None)
    assert list(scan.runs.draft_length) == [1, 2]


def test_paths_stay_whole(text):
    names = ['a, b "c".jsonl', "[é] #1; $(x)'.jsonl"]
    for index, name in enumerate(names):
        Path(name).write_text(text["traces"].read_text().splitlines()[index])
    scan = specsim.run(traces=names, mode="scan", drafter="ngram", output=Path("none"))
    assert scan.rounds.groupby("traces").trace_id.first().tolist() == ["prose-000", "code-000"]
    assert specsim.run(traces=names[0], mode="scan", drafter="ngram").runs.num_traces[0] == 1


def test_a_list_of_rates_is_one_value_and_lists_of_them_sweep(small):
    scripted = {**small, "acceptance": "scripted", "draft_length": 2, "time_kernels": False}
    assert len(specsim.run(**scripted, accept_rates=[1, 1.0]).runs) == 1
    both = specsim.run(**scripted, accept_rates=[[1, 1], [0, 0]]).runs
    assert both.acceptance_length[0] > 2.9 and both.acceptance_length[1] == 1


def test_keywords_replace_an_ini_s_settings_and_a_failed_expectation_has_the_results(text):
    Path("gate.ini").write_text(
        "mode = scan\ndrafter = ngram\ndraft_length = 1\n"
        "[expect]\nlofty = acceptance_length is between 9 and 10\n"
    )
    with pytest.raises(specsim.ExpectationError, match="lofty") as raised:
        specsim.run("gate.ini", **text, draft_length=2)
    assert list(raised.value.results.runs.draft_length) == [2]
    assert raised.value.results.stores == [Path("results/gate").absolute()]


def test_errors_have_the_program_s_message(text, sweep):
    with pytest.raises(specsim.InputError, match="draft_length"):
        specsim.run(**text, draft_lenght=2)
    with pytest.raises(specsim.InputError, match="nowhere: no such store"):
        specsim.load("nowhere")
    with pytest.raises(specsim.InputError, match="the tables are rounds"):
        sweep.table("round")
    Path("file").touch()
    with pytest.raises(specsim.RunError, match="file"):
        specsim.command("export", *sweep.stores, "-o", "file/within")


def test_a_missing_program_is_named(monkeypatch):
    monkeypatch.setenv("SPECSIM", "/no/such/specsim")
    with pytest.raises(specsim.SpecsimError, match="/no/such/specsim was not found"):
        specsim.load("any")


def test_an_interrupt_from_the_progress_function_stops_the_program(small):
    def interrupt(done, line):
        assert 0 <= done <= 1 and "%" in line
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        specsim.run(**{**small, "max_traces": 0}, draft_length="1..16", progress=interrupt)
    assert len(list(Path("results/python/runs").glob("*.h5"))) < 16


@pytest.mark.parametrize("progress", [True, False])
def test_progress_is_a_bar_on_python_s_standard_error(progress, monkeypatch, capsys):
    mock = Path("mock").absolute()
    mock.write_text("#!/bin/sh\nprintf '\\0360.5 half way\\nspecsim: a note\\n' >&2\necho $1\n")
    mock.chmod(0o755)
    monkeypatch.setenv("SPECSIM", str(mock))
    assert specsim.command("word", progress=progress) == "word\n"
    shown = capsys.readouterr().err
    assert "a note" in shown and ("half way" in shown) == progress
