"""Bad config and data exit 2 with the place and the fix, before any call."""

import json
from textwrap import dedent

import jsonschema_rs
import pytest
import yaml

GOOD = dedent("""\
    suites:
      main:
        dataset: cases.jsonl
        agent:
          python: agent:run
          timeout: 30
        graders:
          correct: {type: equals}
        gates:
          - {type: floor, metric: correct, min: 0.5}
          - {type: regression, metric: correct}
    tiers:
      nightly: {repeats: 2}
    """)


@pytest.fixture
def ready(project):
    project.cases(10)
    project.write("agent.py", "def run(i):\n    open('called', 'w').close()\n    return 'yes'")
    project.write("noslip.yaml", GOOD)
    return project


def refusal(project, command="run"):
    done = project.cli(command)
    assert done.code == 2 and "Traceback" not in done.text
    assert not (project.root / "called").exists()
    return done.text


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    ("old", "new", "line", "hint"),
    [
        ("suites:", "suits:", 1, 'Did you mean "suites"'),
        ("graders:", "grader:", 7, 'Did you mean "graders"'),
        ("timeout: 30", "timout: 30", 6, 'Did you mean "timeout"'),
        ("timeout: 30", "timeout: 30s", 6, "must be a number"),
        ("timeout: 30", "python: other:run", 6, "already set on line 5"),
        ("python: agent", "pyton: agent", 5, 'Did you mean "python"'),
        ("agent:run", "agnt:run", 5, "Cannot import agnt"),
        ("agent:run", "agent:rn", 5, 'Did you mean "run"'),
        ("agent:run", "agent", 5, "module:function"),
        ("cases.jsonl", "case.jsonl", 3, "case.jsonl"),
        ("type: equals", "type: equal", 8, 'Did you mean "equals"'),
        ("type: equals", "type: regex, value: '('", 8, "not a regular expression"),
        ("correct: {", "cost: {", 8, "built-in metric"),
        ("floor, metric: correct", "floor, metric: corect", 10, 'Did you mean "correct"'),
        ("min: 0.5", "min: 90", 10, "Write 90% as 0.9"),
        (", min: 0.5", "", 10, 'needs "min"'),
        ("min: 0.5", "min: 0.5, by: slise", 10, 'Did you mean "slice"'),
        ("min: 0.5", "min: 0.5, tiers: [nighty]", 10, 'Did you mean "nightly"'),
        ("min: 0.5", "min: 0.5, aggregate: best", 10, "pass^k"),
        ("regression, metric: correct", "regression, metric: correct, detect: 5", 11, "0.05"),
        ("repeats: 2", "repeats: 0", 13, ">= 1"),
        ("repeats: 2", "budget: {ussd: 3}", 13, 'Did you mean "usd"'),
        ("repeats: 2", "always: smoke", 13, 'no case has the tag "smoke"'),
        ("repeats: 2", "on_inconclusive: blok", 13, 'Did you mean "block"'),
        ("    graders:", "\tgraders:", 7, "not valid YAML"),
    ],
)
def test_a_mistake_names_its_line_and_its_fix(ready, command, old, new, line, hint):
    ready.write("noslip.yaml", GOOD.replace(old, new, 1).encode())
    message = refusal(ready, command)
    assert f"noslip.yaml, line {line}:" in message and hint in message


def test_an_empty_dataset_and_a_duplicate_id_are_refused(ready):
    ready.write("cases.jsonl", "\n")
    assert "no cases" in refusal(ready)
    ready.jsonl("cases.jsonl", [{"id": "a", "input": n, "expected": "yes"} for n in (1, 2)])
    assert 'line 2: the id "a" is already used on line 1' in refusal(ready)


def test_an_agent_that_fails_on_import_shows_only_its_own_frames(ready):
    ready.write("agent.py", "import os\nos.environ['NO_SUCH_SETTING']")
    message = refusal(ready)
    assert 'agent.py", line 2' in message and "usercode" not in message


@pytest.mark.parametrize(
    "arguments", [["--suite", "mian"], ["--tier", "weekly"], ["--case", "x"], ["-o", "a.pdf"]]
)
def test_a_filter_that_matches_nothing_is_never_green(ready, arguments):
    assert ready.cli("run", *arguments).code == 2
    assert not (ready.root / "called").exists()


def test_check_calls_no_agent(ready):
    assert ready.cli("check").code == 0
    assert not (ready.root / "called").exists()


def test_the_schema_accepts_a_good_config_and_rejects_a_misspelt_key(project):
    validator = jsonschema_rs.validator_for(json.loads(project.cli("schema").out))
    assert validator.is_valid(yaml.safe_load(GOOD))
    for old, new in [("timeout", "timout"), ("min:", "mni:"), ("equals", "equals, valeu: 1")]:
        assert not validator.is_valid(yaml.safe_load(GOOD.replace(old, new)))
