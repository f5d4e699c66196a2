"""The main job: run, promote, change the agent, and get the right verdict."""

import asyncio
import json
import random

import pytest

import noslip

ONE_SAMPLE = {"tiers": {"nightly": {"repeats": 1, "max_repeats": 1}}}
FLOOR = {"type": "floor", "metric": "correct", "min": 0.9}
REGRESSION = {"type": "regression", "metric": "correct"}


@pytest.mark.parametrize("top", [ONE_SAMPLE, {"tiers": {"nightly": {"repeats": 1}}}])
@pytest.mark.parametrize(
    ("cases", "before", "after", "fails"),
    [(100, 95, 70, True), (10_000, 5000, 4990, False), (10, 9, 8, False), (10, 10, 0, True)],
)
@pytest.mark.slow
def test_regression_with_one_sample_a_case(project, top, cases, before, after, fails):
    project.cases(cases)
    project.configure(top)
    project.passing(f"i < {before}")
    project.baseline()
    project.passing(f"i < {after}")
    result = project.run()
    assert (result.verdict == "fail", result.exit_code) == (fails, int(fails))


@pytest.mark.parametrize("gates", [[FLOOR], [FLOOR, REGRESSION]])
def test_an_unproved_floor_still_catches_a_later_fall(project, gates):
    project.cases(150)
    project.configure(gates=gates)
    project.passing("i < 138")
    first = project.cli("run")
    assert first.code == 0
    assert "INCONCLUSIVE" in first.text and "more cases would settle it" in first.text
    assert project.cli("promote").code == 0
    assert project.run().verdict == "inconclusive"
    project.passing("i < 128")
    assert project.cli("run").code == 1


@pytest.mark.parametrize(("right", "verdict"), [(99, "pass"), (90, "inconclusive"), (75, "fail")])
def test_a_floor_has_three_verdicts(project, right, verdict):
    project.cases(100)
    project.configure(gates=[FLOOR])
    project.passing(f"i < {right}")
    assert project.run().verdict == verdict


def test_repeats_cannot_stand_in_for_cases(project):
    project.cases(20)
    project.configure(gates=[FLOOR])
    project.passing("True")
    assert project.run(repeats=20).verdict == "inconclusive"


@pytest.mark.parametrize("where", ["gate", "tier"])
def test_inconclusive_can_block(project, where):
    block = {"on_inconclusive": "block"}
    project.cases(20)
    project.passing("True")
    top = {"tiers": {"nightly": block}} if where == "tier" else None
    project.configure(top, gates=[FLOOR | block if where == "gate" else FLOOR])
    assert project.cli("run").code == 4
    assert "exited 4" in project.cli("promote").text


def test_without_a_baseline_the_default_gate_is_skipped_and_says_how(project):
    project.cases(5)
    project.passing("True")
    project.configure()
    result = project.run()
    (gate,) = result.suites[0].gates
    assert (result.verdict, result.exit_code, gate.verdict) == ("inconclusive", 0, "skipped")
    assert "noslip promote" in gate.reason


def test_a_slice_is_named_and_a_small_one_does_not_block(project):
    rows = project.cases(130, slices=3)
    project.jsonl("cases.jsonl", rows[:120] + [row | {"slice": "tiny"} for row in rows[120:]])
    project.configure(gates=[REGRESSION | {"by": "slice", "detect": 0.2}])
    project.passing("True")
    project.baseline()
    project.passing("i < 120")
    result = project.run()
    tiny = next(gate for gate in result.suites[0].gates if gate.slice == "tiny")
    assert (result.verdict, tiny.blocking) == ("pass", False)
    project.passing("i % 3 != 1")
    result = project.run()
    assert result.verdict == "fail" and "slice=s1" in result.reason


def test_by_takes_any_field(project):
    rows = project.cases(80)
    project.jsonl("cases.jsonl", [r | {"language": "de" if r["input"] % 2 else "en"} for r in rows])
    project.configure(gates=[FLOOR | {"by": "language"}])
    project.passing("i % 2 == 0")
    assert {g.slice: g.verdict for g in project.run().suites[0].gates} == {
        "de": "fail",
        "en": "pass",
    }


def test_never_fails_on_one_violation_and_masks_it(project):
    card = "4111111111111111"
    project.jsonl(
        "cases.jsonl", [{"id": f"c{i}", "input": i, "expected": "yes"} for i in range(50)]
    )
    project.write("agent.py", f"def run(i): return 'card {card}' if i == 7 else 'yes'")
    graders = {
        "correct": {"type": "equals"},
        "no_card": {"type": "regex", "value": r"\d{16}", "negate": True},
    }
    project.configure(graders=graders, gates=[{"type": "never", "metric": "no_card"}])
    done = project.cli("run", "-o", "out.json")
    assert done.code == 1 and '1 of 50 cases: "c7"' in done.text
    written = [
        path.read_bytes() for path in project.root.rglob("*") if path.suffix in (".db", ".json")
    ]
    assert card not in done.text and not any(card.encode() in data for data in written)


def test_a_quantile_ceiling_needs_enough_cases(project):
    project.write(
        "agent.py", "import noslip\ndef run(i): return noslip.Output('yes', latency=i / 100)"
    )
    gate = {"type": "ceiling", "metric": "latency", "quantile": 0.95}
    for cases, most, verdict in [(20, 4.0, "inconclusive"), (200, 4.0, "pass"), (200, 1.5, "fail")]:
        project.cases(cases)
        project.configure(gates=[gate | {"max": most}])
        (found,) = project.run().suites[0].gates
        assert found.verdict == verdict
    assert found.low < found.estimate < found.high and found.estimate == pytest.approx(1.89)


def test_a_cost_regression_is_a_share_of_the_baseline(project):
    agent = "import noslip\ndef run(i): return noslip.Output('yes', cost_usd={} * (1 + i % 5))"
    project.cases(60)
    project.configure(gates=[{"type": "regression", "metric": "cost"}])
    project.write("agent.py", agent.format(0.010))
    project.baseline()
    project.write("agent.py", agent.format(0.008))
    assert project.run().verdict == "pass"
    project.write("agent.py", agent.format(0.012))
    (gate,) = project.run().suites[0].gates
    assert (gate.verdict, gate.estimate) == ("fail", pytest.approx(0.2))


def test_shuffled_rows_and_added_cases_compare_as_before(project):
    rows = project.cases(100)
    project.configure()
    project.passing("i < 90")
    project.baseline()
    before = project.run().suites[0].gates
    random.Random(0).shuffle(rows)
    project.jsonl("cases.jsonl", rows + [{"input": 100 + i, "expected": "yes"} for i in range(20)])
    (after,) = project.run().suites[0].gates
    assert (after.reason, after.coverage.new) == (before[0].reason, 20)


def test_the_summary_has_its_documented_shape(project):
    project.cases(40)
    project.passing("i < 30")
    project.configure(gates=[FLOOR])
    assert project.cli("run", "-o", "out/summary.json").code == 1
    summary = json.loads((project.root / "out/summary.json").read_text())
    (suite,) = summary["suites"]
    assert (summary["format"], summary["verdict"], summary["tier"]) == (1, "fail", "nightly")
    assert suite["samples"] == {"total": 120, "cached": 0, "crashed": 0, "unmeasured": 0}
    metric = suite["metrics"]["correct"]
    assert metric["low"] < metric["mean"] == 0.75 < metric["high"] and metric["cases"] == 40
    assert suite["gates"][0]["slice"] is None


def test_the_api_works_inside_a_running_loop(project):
    project.cases(60)
    project.passing("True")
    project.configure()

    async def notebook():
        noslip.run(project.config)
        noslip.promote(project.config)
        return noslip.run(project.config).to_dict()["verdict"]

    assert asyncio.run(notebook()) == "pass"


@pytest.mark.parametrize("tier", ["pr", "merge", "nightly"])
@pytest.mark.parametrize("cases", [3, 8])
def test_a_total_collapse_is_red_however_small_the_suite(project, tier, cases):
    project.cases(cases)
    project.configure(gates=[FLOOR | {"min": 0.4}, REGRESSION])
    project.passing("True")
    project.baseline()
    project.passing("False")
    assert project.run(tier=tier).verdict == "fail"
