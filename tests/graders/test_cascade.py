import numpy as np
import pytest

from noslip.core.errors import NoslipError
from noslip.core.records import Metric
from noslip.gates.level import weighted_level
from support.judging import JUDGE, configure, fair, judgements, notice, part, said, scores
from support.model_server import Fault, ModelServer

CASCADE = {"type": "cascade", "stages": [{"type": "equals"}], "judge": JUDGE, "audit": 0}


@pytest.fixture
def server():
    with ModelServer(fair) as running:
        yield running


def answering(project, *answers):
    project.cases(len(answers))
    project.write("agent.py", f"def run(i): return {answers!r}[i]")


def test_only_the_uncertain_reach_the_judge(project, server):
    answering(project, *["yes"] * 6, "I don't know", "I don't know", "aye", "nay")
    server.script = lambda seen: said(part(seen, "answer") == "aye")
    unsure = {"type": "contains", "value": "don't know", "negate": True, "fail_at": 0}
    configure(project, server, CASCADE | {"stages": [{"type": "equals"}, unsure]})
    result = project.run(repeats=1)
    assert sorted(part(seen, "answer") for seen in judgements(server)) == ["aye", "nay"]
    assert result.suites[0].metrics["good"].mean == pytest.approx(0.7)
    fact = notice(result, "cascade")
    assert (fact.warning, fact.figures["share_escalated"]) == (False, 0.2)
    assert fact.figures["saved_usd"] == pytest.approx(8 * 0.00012)
    assert scores(project)[6].reason.startswith("stage 2 (contains): ")


def test_a_small_judge_can_be_a_stage(project, server):
    answering(project, "5", "1", "3")
    small = JUDGE | {"model": "small", "scale": 5, "pass_at": 5, "fail_at": 1}
    server.script = lambda seen: (
        f'{{"score": {part(seen, "answer")}}}' if seen.body["model"] == "s" else said(True)
    )
    configure(project, server, CASCADE | {"stages": [small]}, {"small": server.model(model="s")})
    project.run(repeats=1)
    assert [(s.value, len(s.model_calls)) for s in scores(project)] == [(1, 1), (0, 1), (1, 2)]


@pytest.mark.parametrize("negate", [False, True])
def test_audits_correct_the_mean_but_not_the_value(project, server, negate):
    answering(project, *["yes"] * 40)
    server.script = lambda seen: said(int(part(seen, "input") or 0) % 2 == 0)
    configure(project, server, CASCADE | {"audit": 1, "negate": negate})
    result = project.run(repeats=1)
    assert {score.value for score in scores(project)} == {0 if negate else 1}
    assert result.suites[0].metrics["good"].mean == pytest.approx(0.5)
    assert notice(result, "cascade").figures["stage_error"] == 0.5
    assert notice(result, "cascade_error")


def test_each_audit_stands_for_the_samples_that_were_not_audited(project, server):
    answering(project, *["yes"] * 200)
    server.script = lambda seen: said(False)
    configure(project, server, CASCADE | {"audit": 0.1})
    draws = []
    for seed in (1, 2, 1):
        project.run(repeats=3, seed=seed)
        draws.append([score.correction for score in scores(project)])
        assert set(draws[-1]) == {0, -10}
        assert 20 < draws[-1].count(-10) < 110  # 60 are expected, and this is six deviations wide
    assert draws[0] == draws[2] != draws[1]


def test_an_audit_that_fails_is_not_a_pass(project, server):
    answering(project, "yes")
    server.script = lambda seen: Fault(400) if seen.number else "OK"
    configure(project, server, CASCADE | {"audit": 1})
    assert project.run(repeats=1).exit_code == 3


def test_a_broken_stage_is_passed_over_and_reported(project, server):
    answering(project, "yes", "no")
    project.write("broken.py", "def check(output): raise KeyError('x')")
    configure(project, server, CASCADE | {"stages": [{"type": "python", "value": "broken:check"}]})
    result = project.run(repeats=1)
    assert [score.value for score in scores(project)] == [1, 0]
    assert notice(result, "cascade_stage_broken")


def test_a_cascade_runs_in_the_pr_tier(project, server):
    answering(project, *["yes"] * 9, "no")
    configure(project, server, CASCADE)
    project.baseline()
    assert project.run(tier="pr").suites[0].metrics["good"].mean == pytest.approx(0.9)


def test_under_a_never_gate_the_judge_always_runs_and_cannot_excuse(project, server):
    answering(project, "fine", "rude", "card 4111111111111111")
    server.script = lambda seen: said(part(seen, "answer") != "rude")
    card = {"type": "regex", "value": r"\d{16}", "negate": True, "pass_at": 1, "fail_at": 0}
    never = [{"type": "never", "metric": "good"}]
    configure(project, server, CASCADE | {"stages": [card]}, gates=never)
    done = project.cli("run", "--repeats", 1, "-o", "run.jsonl")
    assert (done.code, len(judgements(server))) == (1, 3)
    assert [score.value for score in scores(project)] == [1, 0, 0]
    assert "4111" not in done.text + (project.root / "run.jsonl").read_text()


def test_the_ruler_holds_the_stages_and_the_judge_but_not_the_audit_rate(project, server):
    answering(project, "yes", "no")
    configure(project, server, CASCADE)
    project.baseline(repeats=1)
    configure(project, server, CASCADE | {"audit": 0.5})
    assert project.run(repeats=1).exit_code == 0
    configure(project, server, CASCADE | {"stages": [{"type": "equals", "fail_at": 0}]})
    assert "ruler changed" in project.run().reason
    configure(project, server, CASCADE)
    server.served = "test-2"
    assert "ruler changed" in project.run(tier="pr").reason


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"type": "equal"}, 'Did you mean "equals"'),
        ({"type": "equals", "pass_at": 0}, "above 0"),
        ({"type": "equals", "pass_at": 0.5, "fail_at": 0.5}, "below 0.5"),
        ({"type": "equals", "fail_at": "low"}, "must be a number"),
    ],
)
def test_a_bad_stage_is_named_by_its_line(project, server, stage, message):
    answering(project, "yes")
    configure(project, server, CASCADE | {"stages": [stage]})
    with pytest.raises(NoslipError, match=rf"line \d+: .*{message}"):
        project.run()


def test_check_calls_no_judge(project, server):
    answering(project, "yes")
    graders = {"good": CASCADE, "safe": JUDGE}
    configure(project, server, graders=graders, gates=[{"type": "never", "metric": "safe"}])
    project.baseline(repeats=1)
    server.requests.clear()
    done = project.cli("check")
    assert (done.code, server.requests) == (0, []) and "ruler" not in done.text


def test_a_floor_is_not_proved_by_stages_that_too_few_audits_checked(project):
    answering(project, *["yes"] * 100)
    project.write("truth.py", "def judge(input): return input >= 15")
    grader = {"type": "cascade", "stages": [{"type": "equals"}]}
    grader["judge"] = {"type": "python", "value": "truth:judge"}
    floor = {"type": "floor", "metric": "good", "min": 0.9}
    project.configure(graders={"good": grader}, gates=[floor])
    for seed in range(6):
        suite = project.run(repeats=1, seed=seed).suites[0]
        assert suite.verdict == "inconclusive"
        assert suite.metrics["good"].low < 0.85 < suite.metrics["good"].high


@pytest.mark.parametrize(("cases", "repeats"), [(100, 1), (200, 3), (1000, 1), (1000, 3)])
@pytest.mark.parametrize("stages_level", [0.8, 0.87, 0.95])
def test_a_corrected_interval_holds_the_judges_level(cases, repeats, stages_level):
    draw, metric, held = np.random.default_rng(0), Metric("good", audit=0.04), 0
    for _ in range(200):
        hardness = draw.random((cases, 1))
        judged, settled = (1.0 * (hardness < level) for level in (0.85, stages_level))
        audited = draw.random((cases, repeats)) < metric.audit
        scores = settled + audited * (judged - settled) / metric.audit
        low, high = weighted_level(metric, scores, np.ones(cases)).interval()
        held += low <= 0.85 <= high
    assert held >= 184  # 190 are due, and this is two deviations under
