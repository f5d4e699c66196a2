import json
import shutil

import pytest

from support.judging import JUDGE, configure, fair, judgements, said, scores
from support.model_server import ModelServer

CARD = {"type": "regex", "value": r"\d{16}", "negate": True}
NEVER = [{"type": "never", "metric": "safe"}]
LENIENT = {"correct": {"type": "icontains"}}


@pytest.fixture
def server():
    with ModelServer(fair) as running:
        yield running


def answering(project, expression):
    project.write("agent.py", f"def run(i): return {expression}")


def promoted(project, nights=1):
    """Half of the answers pass `equals`, and all pass `icontains`. The agent is then broken."""
    project.cases(60)
    answering(project, "'yes' if i % 2 else 'YES!'")
    project.configure({"tiers": {"nightly": {"repeats": 1, "max_repeats": 1}}})
    project.baseline(nights)
    answering(project, "1 / 0")


def regraded_history(project):
    [path] = (project.root / "baselines").glob("main.rebaseline-*.json")
    return json.loads(path.read_text()).get("regraded", {})


def test_rebaseline_regrades_the_window_so_the_gate_keeps_its_teeth(project):
    promoted(project, nights=2)
    project.configure(graders=LENIENT)
    assert "noslip rebaseline" in project.run().reason
    assert "answers to 60 cases were regraded" in project.cli("rebaseline").text
    assert set(regraded_history(project)["correct"].values()) == {"1 1"}
    answering(project, "'yes' if i % 3 else 'no'")  # above the old 50%, below the regraded 100%
    assert project.run(repeats=1).verdict == "fail"


def test_regrading_calls_no_agent(project):
    promoted(project)
    project.configure(graders=LENIENT)
    assert project.run().exit_code == 3  # and so it holds no answers
    project.cli("rebaseline")
    suite = project.run(regrade="latest").suites[0]
    assert (suite.metrics["correct"].mean, suite.samples.crashed) == (1, 0)


def test_only_a_changed_judge_is_paid_again(project, server):
    project.cases(5)
    project.passing("True")
    configure(project, server, graders={"good": JUDGE, "kind": JUDGE | {"rubric": "It is kind."}})
    project.run(repeats=1)
    configure(project, server, graders={"good": JUDGE, "kind": JUDGE | {"rubric": "It is warm."}})
    server.requests.clear()
    result = project.run(regrade="latest")
    assert ["It is warm." in seen.text for seen in judgements(server)] == [True] * 5
    assert result.suites[0].cost_usd == pytest.approx(5 * 0.00012)


@pytest.mark.parametrize(
    ("graders", "code"),
    [
        ({"safe": CARD}, 1),
        ({"safe": CARD | {"value": r"\d{15,16}"}}, 3),
        ({"safe": {"type": "no-pii"}}, 3),
    ],
)
@pytest.mark.parametrize("split", [None, "holdout"])
def test_a_violation_that_is_not_stored_never_becomes_a_pass(project, graders, code, split):
    rows = project.cases(20)
    project.jsonl("cases.jsonl", [rows[0] | {"split": split}, *rows[1:]])
    answering(project, "'yes' if i else 'card 4111111111111111'")
    project.configure(graders={"safe": CARD}, gates=NEVER)
    assert project.run(repeats=1).exit_code == 1
    project.configure(graders=graders, gates=NEVER)
    assert project.run(regrade="latest").exit_code == code
    assert scores(project, "safe")[0].value in (0, None)


def test_held_out_cases_sit_out_a_changed_grader(project):
    rows = project.cases(10)
    project.jsonl("cases.jsonl", [rows[0] | {"split": "holdout"}, *rows[1:]])
    project.passing("True")
    project.configure()
    project.run(repeats=1)
    project.jsonl("cases.jsonl", rows)  # its answer is gone, although it is visible now
    project.configure(graders=LENIENT)
    correct = project.run(regrade="latest").suites[0].metrics["correct"]
    assert (correct.mean, correct.cases, correct.not_applicable) == (1, 9, 1)


def test_a_crash_stays_a_failure(project):
    project.cases(4)
    answering(project, "1 / i and 'yes'")
    project.configure()
    project.run(repeats=2)
    project.configure(graders=LENIENT)
    suite = project.run(regrade="latest").suites[0]
    assert (suite.metrics["correct"].mean, suite.samples.total) == (0.75, 8)


def test_rebaseline_pays_a_judge_for_the_newest_run_alone(project, server):
    promoted(project, nights=3)
    server.script = lambda seen: said(True)
    configure(project, server, graders={"correct": JUDGE})
    assert project.cli("rebaseline").code == 0
    assert (len(judgements(server)), regraded_history(project)["correct"]["c0"]) == (60, "1")


def test_a_grader_that_fails_does_not_cost_the_baseline_its_history(project, server):
    promoted(project)
    server.script = lambda seen: "Hm."
    configure(project, server, graders={"correct": JUDGE})
    done = project.cli("rebaseline")
    assert done.code == 3 and "could not grade" in done.text
    assert [path.name for path in (project.root / "baselines").iterdir()] == ["main.json"]


def test_without_stored_answers_the_metric_is_called_unguarded(project):
    promoted(project)
    (project.root / ".noslip").rename(project.root / "elsewhere")
    project.configure(graders=LENIENT)
    assert "unguarded" in project.cli("rebaseline").text


def baseline(project):
    return json.loads((project.root / "baselines" / "main.json").read_text())


def test_a_new_grader_is_tried_then_kept_and_its_judge_is_paid_once(project, server):
    promoted(project)
    server.script = lambda seen: said(True)
    configure(project, server, graders={"correct": JUDGE, "added": {"type": "equals"}})
    tried = project.cli("run", "--regrade", "latest")
    assert tried.code == 0 and "noslip rebaseline" in tried.text and "100.0%" in tried.text
    assert "noslip rebaseline" in project.cli("promote").text
    assert project.cli("rebaseline").code == project.cli("promote").code == 0
    assert len(judgements(server)) == 60
    assert [path.name for path in (project.root / "baselines").iterdir()] == ["main.json"]
    record = baseline(project)["cases"]["c0"]
    assert record["scores"] == record["anchor"] == {"correct": "1", "added": "0"}
    answering(project, "'yes' if i % 2 else 'no'")
    server.script = fair
    assert project.run(repeats=1).verdict == "fail"


def test_the_same_answers_never_enter_the_window_twice(project):
    project.cases(40)
    project.passing("i % 2")
    project.configure()
    first = project.run(repeats=1)
    copies = [project.run(regrade="latest"), project.run(regrade="latest")]
    copies.append(project.run(regrade=copies[0].id))
    for copy in copies:
        assert project.cli("promote", copy.id).code == 0
    assert "already promoted" in project.cli("promote", first.id).text
    kept = baseline(project)
    assert ([run["id"] for run in kept["runs"]], kept["nights"]) == ([first.id], 1)
    assert kept["cases"]["c1"]["scores"] == kept["cases"]["c1"]["anchor"] == {"correct": "1"}
    project.baseline(7, repeats=1)
    project.run(regrade=first.id)
    assert "once already" in project.cli("promote").text


def test_a_new_grader_cannot_wave_a_regression_into_the_baseline(project):
    promoted(project)
    answering(project, "'no'")
    assert project.run(repeats=1).exit_code == 1
    project.configure(graders=LENIENT)
    project.run(regrade="latest")
    project.cli("rebaseline")
    assert "Regrade it after" in project.cli("promote").text
    assert project.run(regrade="latest").exit_code == 1


def test_a_run_of_some_cases_is_regraded_on_those(project):
    project.cases(10)
    project.passing("True")
    project.configure()
    project.run(cases=["c1", "c2"])
    result = project.run(regrade="latest")
    assert (result.exit_code, result.suites[0].metrics["correct"].cases) == (0, 2)
    assert "no answer to 8 cases" in project.cli("promote").text


@pytest.mark.parametrize("via_file", [False, True])
def test_an_agents_own_masked_is_text_like_any_other(project, via_file):
    project.cases(40)
    answering(project, "'YES, card [masked]'")
    project.configure(gates=[{"type": "floor", "metric": "correct", "min": 0.5}])
    assert project.cli("run", "-o", "run.jsonl").code == 1
    if via_file:
        shutil.rmtree(project.root / ".noslip")
        assert project.cli("ci", "import", "run.jsonl").code == 0
    project.configure(graders=LENIENT, gates=[{"type": "floor", "metric": "correct", "min": 0.5}])
    for _ in range(2):  # a regrading is stored too
        regraded = project.run(regrade=project.run(regrade="latest").id)
        assert (regraded.verdict, regraded.suites[0].metrics["correct"].mean) == ("pass", 1)


def test_a_mask_that_an_earlier_release_stored_is_never_graded(project):
    project.cases(40)
    answering(project, "'yes 4111111111111111'")
    project.configure(graders={"safe": CARD}, gates=NEVER)
    project.cli("run", "-o", "run.jsonl")
    stored = (project.root / "run.jsonl").read_text()
    assert ',"masked":true' in stored
    project.write("run.jsonl", stored.replace(',"masked":true', "").encode())
    shutil.rmtree(project.root / ".noslip")
    project.cli("ci", "import", "run.jsonl")
    project.configure(graders={"safe": CARD | {"value": r"\d{15}"}}, gates=NEVER)
    assert project.run(regrade="latest").verdict == "error"
