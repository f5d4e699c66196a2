"""Sampling until decided, through real runs."""

import pytest

from noslip.store.runs import Store

NOISY = "random.Random(trial.seed).random() < (0.5 if i % 10 == 0 else i % 10 < 8)"
REGRESSION = {"type": "regression", "metric": "correct"}


def sampled(project, result):
    with Store(project.root) as store:
        return {(s.case, s.repeat) for s in store.samples(result.id, "main")}


@pytest.fixture
def gated(project):
    project.cases(500, slices=5)
    project.passing(NOISY)
    project.configure()
    project.baseline(2)
    return project


def test_an_unchanged_agent_stops_early_with_figures_for_the_whole_suite(gated):
    suite = gated.run(tier="merge").suites[0]
    assert suite.verdict == "pass" and suite.samples.total < 300
    # Cases that always fail are hardly sampled, so the plain mean of the samples is far higher.
    assert suite.metrics["correct"].mean == pytest.approx(0.75, abs=0.05)
    assert "left out" in gated.cli("promote").text


def test_the_seed_fixes_the_samples_at_any_concurrency(gated):
    first = sampled(gated, gated.run(tier="merge", seed=5, concurrency=1))
    assert first == sampled(gated, gated.run(tier="merge", seed=5, concurrency=32))
    assert first != sampled(gated, gated.run(tier="merge", seed=6))
    assert {int(case[1:]) % 5 for case, _ in first} == set(range(5))


def test_slow_failures_are_waited_for(project):
    project.cases(200)
    project.passing("True")
    project.configure(agent={"python": "agent:run", "concurrency": 64})
    project.baseline()
    slow = (
        "import time\ndef run(i):\n    if i % 4: return 'yes'\n    time.sleep(0.1)\n    return 'no'"
    )
    project.write("agent.py", slow)
    assert project.run(tier="merge").verdict == "fail"


def test_a_tiers_limits_end_it_inconclusive_and_not_in_error(gated):
    tiers = {
        "few": {"extends": "pr", "max_samples": 15},
        "brief": {"extends": "pr", "max_minutes": 1e-9},
    }
    gated.configure({"tiers": tiers})
    for tier in tiers:
        result = gated.run(tier=tier)
        assert (result.verdict, result.exit_code) == ("inconclusive", 0)
        assert result.suites[0].samples.total <= 15


def test_a_gate_that_cannot_be_settled_stops_asking(project):
    project.cases(2000)
    project.passing("i % 10")
    gates = [{"type": "floor", "metric": "correct", "min": 0.9}]
    project.configure(gates=gates)
    project.baseline(repeats=1)
    suite = project.run(tier="merge").suites[0]
    assert suite.verdict == "inconclusive" and suite.samples.total < 1000


def test_tagged_cases_always_run(project):
    rows = project.cases(400)
    for row, tag in zip(rows, ["smoke"] * 20 + ["safety"] * 20, strict=False):
        row["tags"] = [tag]
    project.jsonl("cases.jsonl", rows)
    project.passing("True")
    graders = {"correct": {"type": "equals"}, "ok": {"type": "contains", "value": "y"}}
    gates = [REGRESSION, {"type": "never", "metric": "ok", "tag": "safety"}]
    project.configure({"tiers": {"pr": {"always": "smoke"}}}, graders=graders, gates=gates)
    project.baseline()
    result = project.run(tier="pr")
    cases = {case for case, _ in sampled(project, result)}
    assert {f"c{i}" for i in range(40)} < cases and len(cases) < 200
    assert f"None in {len(cases)} of 400 cases" in result.suites[0].gates[1].reason


def test_a_night_takes_more_repeats_only_while_undecided(project):
    project.cases(15)
    project.passing("True")
    project.configure()
    project.baseline()
    suite = project.run().suites[0]
    assert (suite.verdict, suite.samples.total) == ("pass", 90)
    project.passing("False")
    assert project.run().suites[0].samples.total == 45


def test_a_broken_case_is_listed_though_the_gate_passes(project):
    project.cases(300)
    project.passing("True")
    project.configure()
    project.baseline()
    project.passing("i != 7")
    done = project.cli("run")
    assert done.code == 0 and 0 < done.out.index("c7") < done.out.index("regression correct")


@pytest.mark.parametrize("tier", ["nightly", "merge"])
def test_pass_hat_k_sees_a_loss_of_reliability(project, tier):
    project.cases(120)
    project.passing("True")
    aggregates = ("pass^k", "pass@k", "majority")
    project.configure(gates=[REGRESSION | {"aggregate": name} for name in aggregates])
    project.baseline(2)
    project.passing("i % 4 or trial.repeat % 3")
    found = {gate.measure: gate.verdict for gate in project.run(tier=tier).suites[0].gates}
    assert found == {"pass^3": "fail", "pass@3": "pass", "majority of 3": "pass"}


def test_tau_bench_gives_its_published_pass_hat_k(project, public_data):
    runs = public_data / "traces" / "tau_airline_gpt-4o.jsonl"
    project.jsonl("cases.jsonl", [{"id": task, "input": task} for task in range(50)])
    project.write("grade.py", "def reward(metadata): return metadata['reward']")
    floor = {"type": "floor", "metric": "reward", "min": 0.01}
    project.configure(
        agent={"recorded": {"path": str(runs), "columns": {"id": "task_id", "messages": "traj"}}},
        graders={"reward": {"type": "python", "value": "grade:reward"}},
        gates=[floor | {"aggregate": f"pass^{k}"} for k in (1, 2, 3, 4)],
    )
    suite = project.run().suites[0]
    assert suite.samples.total == 200
    assert [round(gate.estimate, 3) for gate in suite.gates] == [0.420, 0.273, 0.220, 0.200]


@pytest.mark.parametrize(("agent", "verdict"), [("i < 60 or i % 2", "fail"), ("i >= 20", "pass")])
def test_pinned_cases_do_not_speak_for_the_rest(project, agent, verdict):
    rows = project.cases(1000)
    project.jsonl("cases.jsonl", [row | {"tags": ["pin"] * (row["input"] < 60)} for row in rows])
    project.passing(agent)
    floor = {"type": "floor", "metric": "correct", "min": 0.9}
    project.configure({"tiers": {"merge": {"always": "pin"}}}, gates=[floor])
    assert project.run(tier="merge").verdict == verdict


def test_an_improvement_costs_no_more_and_is_inside_the_interval(project):
    project.cases(400)
    project.passing("i < 280")
    project.configure()
    project.baseline()
    project.passing("i < 340")
    for seed in range(5):
        suite = project.run(tier="pr", seed=seed).suites[0]
        assert suite.samples.total < 70 and suite.metrics["correct"].high >= 0.85
