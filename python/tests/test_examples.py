import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_sweep():
    runs = example("sweep")["stored"].runs.set_index("drafter")
    assert runs.tokens_per_round["mtp"] > runs.tokens_per_round["ngram"] > 1


def test_new_drafter():
    names = example("new_drafter")
    scan, replay = names["scan"].runs, names["replay"].runs
    assert scan.acceptance_length.min() > 1.1
    assert replay.num_accepted_tokens[1] == scan.num_accepted_tokens[2]
    assert replay.acceptance_length[2] > 1.1
    assert (replay.speedup[1:] > 0).all()


def test_draft_length_policy():
    table = example("draft_length_policy")["table"].droplevel(1)
    assert table.acceptance_rate["while_likely"] > table.acceptance_rate["always_three"]


def test_the_manual_s_page():
    page = (EXAMPLES.parents[1] / "docs/python.md").read_text()
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert len(names["results"].runs) == 2 and len(names["states"]) == 4
