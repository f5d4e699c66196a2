"""What a gate did not see is never a pass."""

import json
import shutil
from xml.etree import ElementTree

import pytest
import yaml

from support import judging
from support.model_server import ModelServer
from support.verdicts import CORRECT, NO_CARD, REGRESSION, agent, never, outcome, verdict

PASSED = ("pass", "cleared", 0)
NO_BASELINE = ("error", "no_baseline", 3)
BY_SLICE = REGRESSION | {"by": "slice", "min_effect": 0.05, "detect": 0.2}
BLOCKING = {"tiers": {tier: {"on_inconclusive": "block"} for tier in ("pr", "merge", "nightly")}}


@pytest.fixture
def fresh(project):
    project.cases(100)
    project.configure()
    agent(project)
    return project


@pytest.fixture
def promoted(fresh):
    fresh.baseline(2)
    return fresh


def add_suite(project, name, *, replacing=False):
    config = yaml.safe_load(project.config.read_text())
    suites = config["suites"]
    suites[name] = suites.pop("main") if replacing else suites["main"]
    project.config.write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("tier", ["pr", "merge", "mine"])
def test_a_change_cannot_be_gated_without_a_baseline(fresh, tier):
    graders, gates = {"correct": CORRECT, "safe": NO_CARD}, [REGRESSION, never()]
    fresh.configure({"tiers": {"mine": {"extends": "pr"}}}, graders=graders, gates=gates)
    assert outcome(verdict(fresh, "--tier", tier)) == NO_BASELINE
    agent(fresh, "return '1' * 16")
    assert outcome(verdict(fresh, "--tier", tier)) == ("fail", "violation", 1)
    fresh.configure({"tiers": {"mine": {"extends": "pr"}}})
    result = verdict(fresh, "--tier", tier)
    assert outcome(result) == NO_BASELINE and not result.suites[0].samples.total


@pytest.mark.parametrize("options", [(), ("--tier", "merge", "--full")])
def test_a_first_full_run_is_no_pass_and_can_be_promoted(fresh, options):
    graders, gates = {"correct": CORRECT, "safe": NO_CARD}, [REGRESSION, never()]
    fresh.configure(BLOCKING, graders=graders, gates=gates)
    assert outcome(verdict(fresh, *options)) == ("inconclusive", "no_baseline", 0)
    assert fresh.cli("promote").code == 0
    assert outcome(verdict(fresh, "--tier", "pr")) == PASSED


def test_a_renamed_suite_is_told_of_its_baseline_and_can_take_it(promoted):
    promoted.commit()
    add_suite(promoted, "support", replacing=True)
    result = verdict(promoted, "--tier", "pr", "--base", "main", "--allow-new-suites")
    assert outcome(result) == NO_BASELINE and '"main.json"' in result.reason
    assert '"main.json"' in promoted.cli("run").text
    assert '"main.json"' in promoted.cli("check").text
    promoted.git("mv", "baselines/main.json", "baselines/support.json")
    assert outcome(verdict(promoted)) == PASSED
    assert promoted.cli("promote").code == 0
    assert [path.name for path in (promoted.root / "baselines").iterdir()] == ["support.json"]


def test_only_a_suite_that_the_change_adds_may_lack_a_baseline(promoted):
    promoted.configure(BLOCKING)
    promoted.commit()
    options = "--tier", "pr", "--base", "main"
    add_suite(promoted, "other")
    assert outcome(verdict(promoted, *options)) == NO_BASELINE
    allowed = verdict(promoted, *options, "--allow-new-suites")
    assert outcome(allowed) == ("inconclusive", "no_baseline", 0)
    shutil.rmtree(promoted.root / "baselines")
    assert outcome(verdict(promoted, *options, "--allow-new-suites")) == NO_BASELINE


def test_a_skipped_gate_is_never_part_of_a_pass(promoted):
    promoted.configure(BLOCKING, graders={"correct": CORRECT, "added": NO_CARD})
    blocked = verdict(promoted, "--tier", "merge", "-o", "r.xml")
    assert outcome(blocked) == ("inconclusive", "no_history", 4)
    assert ElementTree.parse(promoted.root / "r.xml").getroot().get("failures") == "1"
    assert outcome(verdict(promoted)) == ("inconclusive", "no_history", 0)
    assert promoted.cli("promote").code == 0


def test_a_slice_that_the_grader_is_not_for_holds_up_nothing(project):
    cases = project.cases(120, slices=3)
    project.jsonl("cases.jsonl", [c | {"expected": None} if c["input"] % 3 else c for c in cases])
    project.configure(gates=[REGRESSION, BY_SLICE])
    agent(project)
    project.baseline(2)
    assert [verdict(project, "--tier", t).verdict for t in ("merge", "nightly")] == ["pass"] * 2


@pytest.mark.parametrize("others", ["None", "f's{i % 20}'"])
def test_a_gate_by_slice_does_not_speak_for_cases_outside_its_groups(project, others):
    cases, named = project.cases(140), eval(f"lambda i: 'large' if i < 40 else {others}")
    project.jsonl("cases.jsonl", [case | {"slice": named(case["input"])} for case in cases])
    project.configure(gates=[BY_SLICE])
    agent(project)
    project.baseline()
    agent(project, "if i >= 40: return 'no'")
    assert outcome(verdict(project)) == ("inconclusive", "ungated", 0)
    project.configure(gates=[BY_SLICE, REGRESSION])
    assert verdict(project).verdict == "fail"


def test_a_baseline_with_nothing_to_lose_gives_no_pass(fresh):
    agent(fresh, "if i: return 'no'")
    fresh.baseline()
    agent(fresh, "if i % 4: return 'no'")
    assert outcome(verdict(fresh, "--tier", "pr")) == ("inconclusive", "empty_baseline", 0)


def test_an_untouched_project_is_skipped_and_not_passed(promoted):
    promoted.configure(watch=["agent.py"])
    promoted.commit()
    options = "--tier", "pr", "--base", "main"
    assert outcome(verdict(promoted, *options)) == ("skipped", "untouched", 0)
    assert "SKIPPED" in (text := promoted.cli("run", *options).text) and "PASS" not in text


@pytest.mark.parametrize("options", [(), ("--tier", "merge", "--full")])
def test_mostly_crashed_fails_without_a_baseline_and_is_not_promoted(fresh, options):
    agent(fresh, "assert i >= 60")
    assert outcome(verdict(fresh, *options)) == ("fail", "crashed", 1)
    assert fresh.cli("promote").code == 2


def test_mostly_crashed_fails_whatever_the_baseline_holds(fresh):
    agent(fresh, "if i: return 'no'")
    fresh.baseline(3)
    agent(fresh, "assert not i")
    assert outcome(verdict(fresh, "--tier", "merge")) == ("fail", "crashed", 1)
    for index in (1, 2):
        assert fresh.cli("run", "--shard", f"{index}/2", "-o", f"{index}.jsonl").code == 0
    assert outcome(verdict(fresh, "1.jsonl", "2.jsonl", command="merge")) == ("fail", "crashed", 1)


def test_crashes_beside_an_outage_are_not_most_of_the_samples(fresh):
    agent(fresh, "assert i >= 10", "if i >= 15: raise noslip.Unavailable()")
    assert outcome(verdict(fresh)) == ("error", "unmeasured", 3)


@pytest.mark.parametrize("tier", ["pr", "nightly"])
@pytest.mark.parametrize(("added", "expected"), [(1, PASSED), (25, PASSED), (26, None)])
def test_the_headline_gives_the_new_cases_score(promoted, tier, added, expected):
    promoted.cases(100 + added)
    agent(promoted, "assert i < 100")
    result = verdict(promoted, "--tier", tier)
    assert outcome(result) == (expected or ("inconclusive", "new_cases", 0))
    assert result.suites[0].gates[0].coverage.new == added
    for text in (result.reason, promoted.cli("run", "--tier", tier).text[:300]):
        assert f"{added} new case" in text and "0.0% on correct" in text


def test_new_cases_in_a_comparison_are_no_pass(project):
    for name, count in (("a.csv", 100), ("b.csv", 200)):
        project.write(name, "case,score\n" + "".join(f"c{i},{i < 100}\n" for i in range(count)))
    result = verdict(project, "a.csv", "b.csv", "--on-inconclusive", "block", command="compare")
    assert outcome(result) == ("inconclusive", "new_cases", 4)


def test_a_suite_that_only_the_candidate_ran_is_accounted_for(fresh):
    verdict(fresh, "-o", "a.jsonl")
    add_suite(fresh, "other")
    verdict(fresh, "-o", "b.jsonl")
    result = verdict(fresh, "a.jsonl", "b.jsonl", command="compare")
    assert [suite.verdict for suite in result.suites] == ["pass", "inconclusive"]


def test_a_suite_that_is_mostly_in_quarantine_is_no_pass(promoted):
    promoted.cli("quarantine", "add", *(f"c{i}" for i in range(51)), "--reason", "vendor")
    assert outcome(verdict(promoted)) == ("inconclusive", "quarantined", 0)


def test_a_floor_reports_a_slice_that_is_all_in_quarantine(project):
    project.cases(4, slices=2)
    project.configure(gates=[{"type": "floor", "metric": "correct", "min": 0.5, "by": "slice"}])
    agent(project)
    project.cli("quarantine", "add", "c1", "c3", "--reason", "vendor")
    causes = {gate.slice: gate.cause for gate in verdict(project).suites[0].gates}
    assert causes["s1"] == "quarantined"


@pytest.fixture
def optional(project):
    """Its grader does not apply to an empty answer."""
    project.cases(200)
    project.write("checks.py", "def cited(output): return output == 'yes' if output else None")
    project.configure(graders={"correct": {"type": "python", "value": "checks:cited"}})
    agent(project)
    return project


@pytest.mark.parametrize("tier", ["merge", "nightly"])
@pytest.mark.parametrize(
    ("empty", "expected"),
    [
        ("i < 180", ("error", "lost_scores", 3)),
        ("trial.random.random() < 0.5", ("error", "lost_scores", 3)),
        ("i < 24", ("inconclusive", "lost_scores", 0)),
        ("i < 1", PASSED),
    ],
)
def test_a_lost_score_is_missing_evidence(optional, tier, empty, expected):
    optional.baseline(2)
    agent(optional, f"if {empty}: return ''")
    assert outcome(verdict(optional, "--tier", tier)) == expected


@pytest.mark.parametrize("first_release", [False, True])
def test_a_grader_that_always_applied_only_sometimes_still_passes(optional, first_release):
    agent(optional, "if i < 40 or trial.random.random() < 0.25: return ''")
    optional.baseline(3)
    if first_release:
        path = optional.root / "baselines/main.json"
        path.write_text(path.read_text().replace(",nan", "").replace(',"audits":{}', ""))
    runs = [("--tier", tier, "--seed", seed) for tier in ("merge", "nightly") for seed in range(3)]
    assert {verdict(optional, *options).verdict for options in runs} == {"pass"}


def test_lost_scores_stay_lost_through_promotions_until_they_are_accepted(optional):
    optional.baseline(2)
    agent(optional, "if i < 30: return ''")
    optional.baseline(8)
    assert outcome(verdict(optional)) == ("inconclusive", "lost_scores", 0)
    assert "may stop applying" in optional.cli("accept", "it declines more often").text
    assert outcome(verdict(optional)) == PASSED
    assert optional.cli("promote").code == 0
    assert outcome(verdict(optional, "--tier", "merge")) == PASSED


def test_scores_lost_between_two_runs_fail_no_comparison_and_pass_none(optional):
    verdict(optional, "-o", "a.jsonl")
    agent(optional, "if i < 100: return ''")
    verdict(optional, "-o", "b.jsonl")
    assert verdict(optional, "a.jsonl", "b.jsonl", command="compare").verdict == "error"


@pytest.mark.parametrize(
    ("header", "row", "against", "code"),
    [
        ("id,input,answer", "b,1,yes", None, 2),
        ("id,input,expected,sum", "b,1,yes,yes", "total", 2),
        ("id,input,expected,attack", "b,1,,rude", None, 0),
        ("id,input,tags", "b,1,attack", None, 0),
        ("id,input,total", "b,1,yes", None, 0),
        ("id,input,label", "b,1,yes", None, 2),
    ],
)
def test_one_file_that_misnames_the_reference_is_refused(fresh, header, row, against, code):
    fresh.write("cases/a.csv", "id,input,expected,total,label\na,0,yes,yes,x\n")
    fresh.write("cases/b.csv", f"{header}\n{row}\n")
    grader = CORRECT | ({"against": against} if against else {})
    fresh.configure(dataset="cases/*.csv", graders={"correct": grader})
    for command in ("run", "check"):
        done = fresh.cli(command)
        assert done.code == code and ("b.csv has no" in done.text) == bool(code)


def test_one_file_that_misnames_a_part_of_the_reference_is_refused(fresh):
    for name in ("total", "sum"):
        fresh.jsonl(f"cases/{name}.jsonl", [{"input": name, "expected": {name: "yes"}}])
    graders = {"correct": CORRECT | {"against": "expected.total"}}
    fresh.configure(dataset="cases/*.jsonl", graders=graders)
    assert (done := fresh.cli("run")).code == 2 and "sum.jsonl" in done.text


def test_a_tier_keeps_the_judges_that_are_a_suites_only_gates(fresh):
    with ModelServer(judging.fair) as server:
        fresh.cases(40)
        judging.configure(fresh, server)
        fresh.baseline(repeats=1)
        agent(fresh, "return 'no'")
        assert outcome(verdict(fresh, "--tier", "pr")) == ("fail", "drop", 1)


def test_a_judge_that_the_tier_leaves_out_is_no_gate_of_it(fresh):
    with ModelServer(judging.fair) as server:
        fresh.cases(60)
        judging.configure(fresh, server, graders={"correct": CORRECT, "good": judging.JUDGE})
        fresh.baseline(repeats=1)
        result = verdict(fresh, "--tier", "pr")
    assert outcome(result) == PASSED and "1 other gate did not apply" in result.reason
    assert [(g.cause, g.blocking) for g in result.suites[0].gates][1] == ("left_out", False)


@pytest.mark.parametrize("seed", range(6))
def test_no_figure_is_impossible(promoted, seed):
    agent(promoted, "return 'no'")
    result = verdict(promoted, "--tier", "merge", "--seed", seed)
    (gate,) = result.suites[0].gates
    assert -1 <= gate.low <= gate.estimate <= gate.high
    assert float(gate.reason.split()[1]) <= 100


def test_the_verdict_names_its_suite_gate_and_cause_as_data(promoted):
    promoted.configure(gates=[{"type": "floor", "metric": "correct", "min": 0.1}, REGRESSION])
    agent(promoted, "if i < 30: return 'no'")
    promoted.cli("run", "-o", "r.json")
    summary = json.loads((promoted.root / "r.json").read_text())
    suite = summary["suites"][summary["deciding_suite"]]
    gate = suite["gates"][suite["deciding_gate"]]
    assert (summary["cause"], suite["blocks"], gate["type"]) == ("drop", True, "regression")
    assert gate["coverage"]["cases"] == gate["coverage"]["sampled"] == 100
