"""Scored, crashed, unmeasured or not applicable, and what each does to the verdict."""

import pytest

FLOOR = {"type": "floor", "metric": "correct", "min": 0.8}


def agent(project, trouble, condition="True", right="True"):
    project.write(
        "agent.py",
        f"""
        import time, noslip
        def run(i):
            if {condition}:
                {trouble}
            return 'yes' if {right} else 'no'
        """,
    )


def test_crashes_count_as_failures_and_are_grouped(project):
    project.cases(100)
    agent(project, "raise KeyError(i)", "i >= 90", "i < 80")
    project.configure()
    suite = project.run(repeats=1).suites[0]
    assert (suite.metrics["correct"].mean, suite.samples.crashed) == (0.8, 10)
    (group,) = suite.failures
    assert group.count == 10 and "agent.py" in group.detail and "noslip/" not in group.detail


@pytest.mark.parametrize(
    ("trouble", "code"),
    [
        ("1 / 0", 1),
        ("raise SystemExit(0)", 1),
        ("time.sleep(5)", 3),
        ("raise noslip.Unavailable", 3),
    ],
)
def test_when_no_sample_is_scored_it_is_never_green(project, trouble, code):
    project.cases(4)
    agent(project, trouble)
    project.configure(agent={"python": "agent:run", "timeout": 0.3 if "sleep" in trouble else 60})
    assert project.cli("run", "--repeats", 1).code == code


@pytest.mark.parametrize(
    ("lost", "right", "verdict"),
    [(3, 100, "pass"), (30, 100, "error"), (3, 40, "fail"), (45, 70, "error")],
)
def test_a_verdict_must_survive_the_unmeasured_samples(project, lost, right, verdict):
    project.cases(100)
    agent(project, "raise noslip.Unavailable('no database')", f"i < {lost}", f"i < {right}")
    project.configure(gates=[FLOOR])
    result = project.run(repeats=1)
    assert result.verdict == verdict
    metric = result.suites[0].metrics["correct"]
    assert (metric.cases, metric.unmeasured) == (100 - lost, lost)
    assert verdict != "error" or "no database" in result.reason


@pytest.mark.parametrize("tier", ["nightly", "merge"])
def test_an_outage_is_not_a_regression(project, tier):
    project.cases(100)
    project.passing("True")
    project.configure()
    project.baseline()
    agent(project, "raise noslip.Unavailable('down')", "i % 3 == 0")
    assert project.run(tier=tier).exit_code == 3


def test_unmeasured_samples_are_tried_again(project):
    project.cases(40)
    project.write(
        "agent.py",
        """
        import noslip
        tried = set()
        def run(i):
            if i not in tried:
                tried.add(i)
                raise noslip.Unavailable
            return 'yes'
        """,
    )
    project.configure(gates=[FLOOR])
    suite = project.run(repeats=1).suites[0]
    assert (suite.verdict, suite.samples.total, suite.samples.unmeasured) == ("pass", 40, 0)


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize("body", ["float('nan')", "1 / 0", "'fine'", "7"])
def test_a_broken_grader_is_an_error(project, body, negate):
    project.cases(4)
    project.passing("True")
    project.write("grade.py", f"def grade(input): return True if input == 0 else {body}")
    project.configure(graders={"g": {"type": "python", "value": "grade:grade", "negate": negate}})
    result = project.run(repeats=1)
    assert result.verdict == "error" and "3 of 4" in result.reason


def test_a_case_without_expected_is_left_out_and_shown(project):
    rows = project.cases(50)
    project.jsonl("cases.jsonl", rows + [{"input": 100 + i} for i in range(5)])
    agent(project, "1 / 0", "i == 100")
    project.configure(gates=[FLOOR])
    metric = project.run(repeats=1).suites[0].metrics["correct"]
    assert (metric.mean, metric.cases, metric.not_applicable) == (1, 50, 5)


def test_a_crash_is_not_a_violation_but_a_missing_check_is_not_a_pass(project):
    project.cases(20)
    project.configure(gates=[{"type": "never", "metric": "correct"}])
    agent(project, "1 / 0", "i == 0")
    assert "None in 19 of 20" in project.run().suites[0].gates[0].reason
    agent(project, "raise noslip.Unavailable", "i == 0")
    assert project.run().verdict == "error"


def test_sampling_goes_on_until_a_pass_survives_a_few_lost_samples(project):
    project.cases(500)
    project.passing("True")
    project.configure()
    project.baseline(2)
    agent(project, "raise noslip.Unavailable('refused')", "i % 250 == 0")
    suites = [project.run(tier="merge", seed=seed).suites[0] for seed in range(8)]
    assert any(suite.samples.unmeasured for suite in suites)
    assert {suite.verdict for suite in suites} == {"pass"}


@pytest.mark.parametrize(
    ("trouble", "verdict"), [("time.sleep(5)", "fail"), ("raise noslip.Unavailable", "error")]
)
def test_answers_that_never_came_do_not_pass_a_latency_ceiling(project, trouble, verdict):
    project.cases(200)
    agent(project, trouble, "i % 2")
    options = {"python": "agent:run", "timeout": 0.5, "concurrency": 200}
    gate = {"type": "ceiling", "metric": "latency", "quantile": 0.95, "max": 4}
    project.configure(agent=options, gates=[gate])
    assert project.run(repeats=1).verdict == verdict


def test_a_cost_that_most_answers_lack_is_not_proved(project):
    project.cases(100)
    agent(project, "return noslip.Output('yes', cost_usd=0.01)", "i < 40")
    project.configure(gates=[{"type": "ceiling", "metric": "cost", "max": 0.02}])
    result = project.run(repeats=1)
    assert result.verdict == "inconclusive" and "60 of 100 answers" in result.reason


def test_an_outage_does_not_use_up_the_tier(project):
    project.cases(400)
    project.passing("True")
    project.configure()
    project.baseline()
    agent(project, "raise noslip.Unavailable")
    suite = project.run(tier="merge").suites[0]
    assert suite.verdict == "error" and suite.samples.total < 50
