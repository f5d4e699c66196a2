"""Whatever a config or a baseline holds, it is read or refused with a message."""

import copy
import json
import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from noslip.baseline.score_text import read_runs
from noslip.core.errors import NoslipError
from support.project import Project

GOOD = {
    "alpha": 0.01,
    "tiers": {"pr": {"repeats": 2, "budget": {"usd": 1}}},
    "models": {"m": {"provider": "openai", "model": "x", "base_url": "http://127.0.0.1:9/v1"}},
    "suites": {
        "main": {
            "dataset": {"path": "cases.jsonl", "columns": {"input": "input"}},
            "watch": ["agent.py"],
            "agent": {"python": "agent:run", "timeout": 5},
            "graders": {"ok": {"type": "regex", "value": "y", "select": "output"}},
            "gates": [
                {"type": "floor", "metric": "ok", "min": 0.5, "by": "slice", "aggregate": "pass@2"},
                {"type": "never", "metric": "ok"},
            ],
        }
    },
}
WORDS = st.sampled_from(["", " ", "/", "**", "..", "a:b", ":", "[", "ok", "equals", "\0"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


def places(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for key, child in children:
        yield (*path, key)
        if isinstance(child, dict | list):
            yield from places(child, (*path, key))


@settings(max_examples=100)
@example(("suites", "main", "watch", 0), "/")
@example(("suites", "main", "watch", 0), "src/**.py")
@example(("suites", "main", "watch", 0), ".")
@given(st.sampled_from(list(places(GOOD))), VALUES)
def test_any_value_anywhere_in_a_config(place, value):
    config = holder = copy.deepcopy(GOOD)
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        project.cases(2)
        project.passing("True")
        project.config.write_text(json.dumps(config))
        done = project.cli("check")
    assert done.code in (0, 2), done.text


@given(st.lists(st.text("01,. -enaif9\t", max_size=12), max_size=4))
def test_any_text_as_a_cases_scores(texts):
    try:
        values, rows = read_runs(texts)
    except NoslipError as error:
        assert "damaged" in str(error)
    else:
        assert len(values[rows]) == len(texts)
