"""`noslip plan` on a promoted baseline."""

import json

import pytest

NOISY = "random.Random(trial.seed).random() < (0.5 if i % 10 == 0 else i % 10 < 8)"
REGRESSION = {"type": "regression", "metric": "correct"}


def test_plan_reports_without_calling_the_agent(project):
    project.cases(40)
    agent = "import noslip, random\ndef run(i, trial):\n    return noslip.Output({}, cost_usd=0.01)"
    project.write("agent.py", agent.format(f"'yes' if {NOISY} else 'no'"))
    project.configure(gates=[REGRESSION, {"type": "floor", "metric": "correct", "min": 0.5}])
    project.baseline(2)
    project.write("agent.py", "raise SystemExit('the agent must not even load')")
    project.configure(gates=[REGRESSION, {"type": "floor", "metric": "correct", "min": 0.95}])
    done = project.cli("plan", "--tier", "nightly", "-o", "plan.json")
    assert "needs 73 cases" in done.text and "is below the noise" in done.text
    (tier,) = json.loads((project.root / "plan.json").read_text())["suites"][0]["tiers"]
    assert 0.05 < tier["reach"][0]["smallest_drop"] < 0.25
    assert 120 <= tier["per_run"]["calls"] <= 240
    assert tier["per_month"]["usd"] == pytest.approx(30 * 0.01 * tier["per_run"]["calls"])
