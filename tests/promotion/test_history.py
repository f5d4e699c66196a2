"""No history of promotions, and no cached night, can blunt a gate or turn it red."""

import errno
import json
import os

import numpy as np
import pytest

from latency_study import Provider
from noslip.store.runs import Store
from support import judging
from support.model_server import ModelServer
from support.traffic import configure as configure_canary
from support.verdicts import REGRESSION, agent, outcome, verdict

DROPPED = ("fail", "drop", 1)


@pytest.fixture
def steady(project, monkeypatch):
    """`wrong(n)` makes the first n cases fail with no change to the code, as a provider can."""
    project.cases(400)
    project.configure()
    agent(project, "import os", "if i < int(os.environ['WRONG']): return 'no'")
    project.wrong = lambda count: monkeypatch.setenv("WRONG", str(count))
    project.wrong(0)
    return project


@pytest.mark.parametrize("merges", [1, 3])
def test_a_merged_gain_is_defended_on_the_same_day(steady, merges):
    steady.wrong(120)
    steady.baseline(3, repeats=1)
    steady.wrong(20)
    steady.baseline(merges, tier="merge", full=True)
    assert verdict(steady, "--tier", "merge").verdict == "pass"
    steady.wrong(120)
    result = verdict(steady, "--tier", "merge")
    assert outcome(result) == DROPPED and result.suites[0].gates[0].reference == "latest"


def test_one_better_night_of_the_same_code_withholds_green_and_makes_no_red(steady):
    steady.wrong(60)
    steady.baseline(3, repeats=1)
    steady.wrong(0)
    steady.baseline(repeats=1)
    steady.wrong(60)
    assert outcome(verdict(steady, "--repeats", 1)) == ("inconclusive", "unconfirmed_gain", 0)
    assert steady.cli("promote").code == 0
    assert verdict(steady, "--tier", "merge").verdict == "pass"


def test_a_gain_from_an_edited_prompt_is_defended_after_one_night(project):
    project.cases(200)
    project.configure()
    source = (
        "from pathlib import Path\nWRONG = int(Path(__file__).with_name('p.txt').read_text())\n"
    )
    project.write("agent.py", f"{source}def run(i): return 'no' if i < WRONG else 'yes'")
    for wrong in ("30", "30", "0"):
        project.write("p.txt", wrong)
        project.baseline(repeats=1)
    project.write("p.txt", "30")
    assert outcome(verdict(project)) == DROPPED


def test_a_ruined_first_night_does_not_excuse_a_later_change(steady):
    steady.wrong(390)
    steady.baseline(repeats=1)
    steady.wrong(0)
    steady.baseline(repeats=1)
    steady.wrong(300)
    assert outcome(verdict(steady, "--tier", "merge")) == DROPPED


@pytest.mark.parametrize(("nights", "repeats"), [(1, 3), (3, 3), (3, 1)])
def test_a_promoted_step_is_not_taken_for_noise(steady, nights, repeats):
    steady.baseline(nights, repeats=repeats)
    steady.wrong(7)
    steady.baseline(repeats=repeats)
    steady.wrong(14)
    assert outcome(verdict(steady)) == DROPPED


def broken(project, *options):
    return [move.name for move in verdict(project, *options).suites[0].broken]


def test_a_broken_case_is_listed_until_it_is_mended_or_accepted(steady):
    steady.baseline(repeats=2)
    steady.wrong(2)
    steady.baseline(2, repeats=2)
    assert broken(steady, "--repeats", 1) == broken(steady, "--tier", "pr") == ["c0", "c1"]
    steady.wrong(1)
    assert broken(steady, "--repeats", 1) == ["c0"]
    assert steady.cli("promote").code == 0
    assert broken(steady, "--tier", "pr") == ["c0"]
    assert '"c0"' in steady.cli("accept", "no longer supported").text
    for _ in range(2):
        assert broken(steady, "--repeats", 1) == []
        assert steady.cli("promote").code == 0


@pytest.mark.parametrize("kind", ["whole answers", "model calls"])
def test_a_red_night_in_the_cache_does_not_turn_a_change_red(project, monkeypatch, kind):
    project.cases(60)
    monkeypatch.setenv("ANSWER", "yes")
    agent(project, "import os", "return os.environ['ANSWER']")
    with ModelServer(lambda seen: os.environ["ANSWER"]) as server:
        cached = {"python": "agent:run", "cache": {"version": 1}}
        kinds = {"whole answers": cached, "model calls": {"model": "main"}}
        project.configure({"models": {"main": server.model()}}, agent=kinds[kind])
        project.baseline(2)
        assert verdict(project, "--tier", "pr").suites[0].samples.cached
        monkeypatch.setenv("ANSWER", "no")
        assert outcome(verdict(project)) == DROPPED
        assert outcome(verdict(project, "--tier", "pr")) == DROPPED  # and that is live
        monkeypatch.setenv("ANSWER", "yes")
        result = verdict(project, "--tier", "pr")
    (suite,) = result.suites
    assert result.verdict == "pass" and judging.notice(result, "replays_retaken")
    with Store(project.root) as store:
        stored = [sample.output.value for sample in store.samples(result.id, "main")]
    assert stored == ["yes"] * suite.samples.total


def test_a_night_of_unreadable_answers_in_the_cache_is_no_error_for_a_change(project, monkeypatch):
    project.cases(60)
    project.write("checks.py", "def right(output): return int(output) == 1")
    graders = {"correct": {"type": "python", "value": "checks:right"}}
    project.configure(agent={"python": "agent:run", "cache": {"version": 1}}, graders=graders)
    agent(project, "import os", "return os.environ.get('ANSWER', '1')")
    project.baseline()
    with monkeypatch.context() as night:
        night.setenv("ANSWER", "<html>")
        assert verdict(project).verdict == "error"
    assert verdict(project, "--tier", "pr").verdict == "pass"


def test_a_promoted_nights_answers_may_fail_a_stricter_gate_for_free(project):
    project.cases(60)
    agent(project, "if i % 2: return 'no'")
    cached = {"python": "agent:run", "cache": {"version": 1}}
    project.configure(agent=cached)
    project.baseline()
    project.configure(agent=cached, gates=[{"type": "floor", "metric": "correct", "min": 0.9}])
    (suite,) = verdict(project, "--tier", "pr").suites
    assert suite.verdict == "fail" and suite.samples.cached == suite.samples.total


CASCADE = {
    "type": "cascade",
    "stages": [{"type": "icontains", "value": "yes"}],
    "judge": {"type": "python", "value": "checks:truth"},
}
FOOLING = "if {}: return 'yes, but no'"


def cascaded(project, fooled="False"):
    project.cases(400)
    project.write("checks.py", "def truth(output): return output == 'yes'")
    project.configure(graders={"correct": CASCADE})
    agent(project, FOOLING.format(fooled))


@pytest.mark.parametrize("tier", ["pr", "merge", "nightly"])
def test_a_cascade_hides_no_drop(project, tier):
    cascaded(project)
    project.baseline(2)
    assert verdict(project, "--tier", tier).verdict == "pass"
    agent(project, FOOLING.format("i % 4 == 0"))
    assert outcome(verdict(project, "--tier", tier)) == DROPPED


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.slow
def test_stages_that_were_always_wrong_are_no_drop(project, recorded):
    cascaded(project, "i % 5 == 0")
    project.baseline(3)
    if not recorded:  # as the first release wrote it
        path = project.root / "baselines/main.json"
        baseline = json.loads(path.read_text())
        for holder, key in [(baseline, "first_audits"), *((r, "audits") for r in baseline["runs"])]:
            del holder[key]
        path.write_text(json.dumps(baseline))
    for tier in ("pr", "nightly"):
        result = verdict(project, "--tier", tier)
        assert result.verdict != "fail"
        assert result.suites[0].metrics["correct"].baseline == pytest.approx(0.8, abs=0.07)
    agent(project, FOOLING.format("i % 5 < 3"))
    assert outcome(verdict(project, "--tier", "merge")) == DROPPED


def test_compare_bisect_and_the_canary_see_through_a_cascade(project):
    cascaded(project)
    project.cases(200)
    verdict(project, "-o", "a.jsonl")
    good = project.commit()
    agent(project, FOOLING.format("i % 4"))
    culprit = project.commit()
    verdict(project, "-o", "b.jsonl")
    assert outcome(verdict(project, "a.jsonl", "b.jsonl", command="compare")) == DROPPED
    assert f"The loss came with {culprit[:10]}" in project.cli("bisect", good, "HEAD").text
    configure_canary(project, gates=[REGRESSION], graders={"correct": CASCADE})
    answers = {"v1": "yes", "v2": "yes, but no"}
    turns = [
        {"id": i, "deployment": (v := f"v{i % 2 + 1}"), "output": answers[v]} for i in range(300)
    ]
    assert project.cli("canary", project.jsonl("traffic.jsonl", turns)).code == 1


def test_a_providers_changing_speed_is_no_regression_and_a_slow_agent_is(project, monkeypatch):
    project.cases(40)
    project.configure(gates=[{"type": "regression", "metric": "latency"}])
    seconds = "float(os.environ['LOAD']) * trial.random.lognormvariate(2, 0.5)"
    agent(project, "import os", f"return noslip.Output('yes', latency={seconds})")
    for night, load in enumerate([1, 0.9, 1.05]):
        monkeypatch.setenv("LOAD", str(load))
        project.baseline(seed=night)
    for load, expected in [(1.15, "pass"), (1.5, "inconclusive"), (4, "fail")]:
        monkeypatch.setenv("LOAD", str(load))
        assert verdict(project).verdict == expected
    for load in (1.4, 1.65, 1.85, 2, 2.15):  # the anchor must not follow a ramp
        monkeypatch.setenv("LOAD", str(load))
        project.run()
        project.cli("promote")
    assert verdict(project).verdict != "pass"


@pytest.mark.parametrize("spread", [0.1, 0.32])
def test_the_latency_gate_holds_alpha_however_much_runs_vary(spread):
    rng = np.random.default_rng(0)
    worlds = [Provider(rng, spread, nights) for nights in (1, 3, 7) for _ in range(12)]
    assert sum(w.verdict(1, "nightly") == "fail" for w in worlds for _ in range(8)) <= 6


def test_promotion_writes_every_suite_or_none(project, monkeypatch):
    project.cases(10)
    agent(project)
    project.configure()
    project.config.write_text(
        project.config.read_text().replace("  main:", "  a: &a") + "  b: *a\n"
    )
    assert project.cli("run").code == 0
    sync, written = os.fsync, []

    def fill_up(file):
        if written:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append(sync(file))

    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", fill_up)
        done = project.cli("promote")
    assert done.code == 3 and "No space left" in done.text
    assert list((project.root / "baselines").iterdir()) == []
    assert project.cli("promote").code == 0
    assert sorted(p.name for p in (project.root / "baselines").iterdir()) == ["a.json", "b.json"]
