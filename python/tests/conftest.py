import pytest

import specsim


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def text():
    return {"traces": specsim.bundled("traces/data/mixed.jsonl"), "max_traces": 2}


@pytest.fixture(scope="session")
def small(text):
    return {**text, "model": specsim.bundled("experiments/model"), "dtype": "fp32"}
