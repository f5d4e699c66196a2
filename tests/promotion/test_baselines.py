"""Promotion, the ruler, the anchor, accepted drops, quarantine and the held-out split."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

REGRESSION = {"type": "regression", "metric": "correct"}
BY_SLICE = REGRESSION | {"by": "slice", "min_effect": 0.05, "detect": 0.2}


def stored(project, name="main.json"):
    return json.loads((project.root / "baselines" / name).read_text())


def notices(result):
    return {notice.kind for notice in result.suites[0].notices}


@pytest.fixture
def promoted(project):
    project.rows = project.cases(100, slices=2)
    project.passing("i < 90")
    project.configure()
    project.baseline()
    return project


def test_the_baseline_has_one_sorted_line_a_case_and_no_outputs(promoted):
    lines = (promoted.root / "baselines/main.json").read_text().splitlines()
    ids = [line.split('"')[1] for line in lines if '"hash"' in line]
    assert ids == sorted(row["id"] for row in promoted.rows)
    assert not any("yes" in line for line in lines)


def test_promote_refuses_what_would_spoil_the_baseline(promoted, monkeypatch):
    def refusal():
        done = promoted.cli("promote")
        assert done.code == 2
        return done.text

    assert "already promoted" in refusal()
    promoted.run(cases=["c1"])
    assert "chosen cases" in refusal()
    monkeypatch.setenv("GITLAB_CI", "true")
    monkeypatch.setenv("CI_DEFAULT_BRANCH", "main")
    monkeypatch.setenv("CI_COMMIT_BRANCH", "feature")
    promoted.run()
    assert "not on the default branch" in refusal()
    monkeypatch.setenv("CI_COMMIT_BRANCH", "main")
    promoted.baseline()
    promoted.passing("False")
    promoted.run()
    assert "exited 1" in refusal()
    assert len(stored(promoted)["runs"]) == 2


@pytest.mark.parametrize("edit", ["expected", "removal"])
def test_an_edited_case_changes_the_ruler_until_it_is_acknowledged(promoted, edit):
    before = stored(promoted)
    rows = promoted.rows
    rows[3:4] = [rows[3] | {"expected": "maybe"}] if edit == "expected" else []
    promoted.jsonl("cases.jsonl", rows)
    done = promoted.cli("run")
    assert done.code == 3 and "ruler changed" in done.text and '"c3"' in done.text
    assert promoted.cli("rebaseline").code == 0
    assert stored(promoted) == before
    gate = promoted.run().suites[0].gates[0]
    assert (gate.verdict, gate.cases) == ("pass", 99)
    assert promoted.cli("promote").code == 0
    assert [path.name for path in (promoted.root / "baselines").iterdir()] == ["main.json"]
    assert promoted.run().verdict == "pass"


def test_a_second_edit_needs_its_own_acknowledgement(promoted):
    for expected in ("maybe", "perhaps"):
        promoted.jsonl(
            "cases.jsonl", [promoted.rows[0] | {"expected": expected}, *promoted.rows[1:]]
        )
        assert promoted.run().verdict == "error"
        promoted.cli("rebaseline")


@pytest.mark.parametrize("answers_at_hand", [True, False])
def test_a_changed_grader_is_regraded_or_unguarded(promoted, answers_at_hand):
    if not answers_at_hand:
        (promoted.root / ".noslip").rename(promoted.root / "elsewhere")
    promoted.configure(graders={"correct": {"type": "icontains"}})
    assert 'grader edited ("correct")' in promoted.run().reason
    promoted.cli("rebaseline")
    promoted.passing("i < 60")
    result = promoted.run()
    assert (result.verdict == "fail") == answers_at_hand == ("unguarded" not in notices(result))


def test_only_a_python_graders_own_logic_is_in_the_ruler(project):
    source = (
        "LIMIT = {}\ndef run(i): return {}\ndef grade(output):\n    {}\n    return output < LIMIT"
    )
    project.cases(60)
    project.configure(graders={"ok": {"type": "python", "value": "agent:grade"}})
    project.write("agent.py", source.format(100, "i", "# a comment"))
    project.baseline()
    project.write("agent.py", source.format(100, "i + 1", "'''A docstring.'''"))
    assert project.run().verdict == "pass"
    project.write("agent.py", source.format(200, "i", ""))
    assert project.run().verdict == "error"


def test_the_window_keeps_seven_runs_and_merges_do_not_flush_it(promoted):
    promoted.configure({"tiers": {"merged": {"repeats": 1}}})
    promoted.baseline(8)
    promoted.baseline(8, tier="merged")
    assert [run["tier"] for run in stored(promoted)["runs"]] == ["nightly"] * 6 + ["merged"]
    assert stored(promoted)["cases"]["c0"]["scores"]["correct"] == "1,1,1 " * 6 + "1"


def test_a_slow_slide_is_stopped_by_the_anchor(project):
    project.cases(400)
    project.configure({"tiers": {"nightly": {"repeats": 1}}})
    project.passing("True")
    project.baseline(7)
    for lost in range(1, 20):
        project.passing(f"i >= {lost}")
        result = project.run()
        if result.verdict == "fail":
            break
        project.cli("promote")
    assert lost <= 10 and result.suites[0].gates[0].reference == "anchor"


@pytest.mark.parametrize(("good_nights", "anchor"), [(1, 0.9), (2, 1.0)])
def test_the_anchor_rises_on_two_better_nights_and_not_on_one(promoted, good_nights, anchor):
    promoted.baseline(3)
    promoted.passing("True")
    promoted.baseline(good_nights)
    assert promoted.run().suites[0].metrics["correct"].anchor == pytest.approx(anchor)


@pytest.mark.parametrize("tier", ["nightly", "merge"])
def test_an_accepted_drop_passes_and_a_further_one_does_not(promoted, tier):
    promoted.configure(gates=[REGRESSION, BY_SLICE])
    promoted.passing("i < 90 and (i % 2 or i >= 40)")
    assert promoted.run(tier=tier).verdict == "fail"
    assert promoted.cli("accept", "cheaper model").code == 0
    result = promoted.run()
    assert result.verdict == "pass" and "accepted" in notices(result)
    promoted.passing("i < 90 and i >= 60")
    assert promoted.run().verdict == "fail"
    promoted.passing("i < 90 and (i % 2 or i >= 40)")
    promoted.baseline()
    result = promoted.run()
    assert result.verdict == "pass" and not notices(result)
    assert result.suites[0].metrics["correct"].anchor == pytest.approx(0.7)


def test_a_floor_cannot_be_waived(promoted):
    promoted.configure(gates=[REGRESSION, {"type": "floor", "metric": "correct", "min": 0.8}])
    promoted.passing("i < 50")
    promoted.run()
    assert "cannot be waived" in promoted.cli("accept", "why not").text
    assert promoted.run().verdict == "fail"


def test_a_stale_baseline_is_called_out(promoted):
    with time_machine.travel(datetime.now(UTC) + timedelta(days=30)):
        assert "stale_baseline" in notices(promoted.run())


def test_a_quarantined_case_is_reported_and_blocks_only_through_never(promoted):
    ids = [f"c{i}" for i in range(10)]
    promoted.passing("10 <= i < 90")
    assert promoted.cli("quarantine", "add", *ids, "--reason", "vendor bug").code == 0
    assert "vendor bug" in promoted.cli("quarantine", "list").text
    result = promoted.run()
    assert result.verdict == "pass" and "quarantine_overgrown" in notices(result)
    assert {move.name for move in result.suites[0].quarantined} == set(ids)
    promoted.configure(gates=[{"type": "never", "metric": "correct"}])
    assert "c0" in promoted.run().suites[0].gates[0].violations
    promoted.configure()
    assert promoted.cli("quarantine", "remove", *ids).code == 0
    assert promoted.run().verdict == "fail"
    assert promoted.cli("quarantine", "add", "nobody", "--reason", "x").code == 2


def test_flaky_cases_enter_quarantine_up_to_a_limit_and_leave_again(project):
    rows = project.cases(100)
    project.configure()
    project.passing("i >= 8 or trial.repeat")
    project.baseline(2)
    assert not (project.root / "baselines/main.quarantine.json").exists()
    project.run()
    assert "3 more flaky cases" in project.cli("promote").text
    assert len(stored(project, "main.quarantine.json")["cases"]) == 5
    project.jsonl("cases.jsonl", [rows[0] | {"input": 500}, *rows[1:]])
    project.cli("rebaseline")
    project.passing("True")
    project.baseline()
    assert "c0" not in stored(project, "main.quarantine.json")["cases"]
    project.baseline(10)
    assert stored(project, "main.quarantine.json")["cases"] == {}


@pytest.mark.parametrize("code_changes", [True, False])
def test_a_flip_that_a_code_change_explains_does_not_count(project, code_changes):
    project.cases(100)
    project.configure(watch=["prompt.txt"] if code_changes else [])
    project.write(
        "agent.py",
        """
        from pathlib import Path
        def run(i):
            return 'yes' if i else Path(__file__).with_name('prompt.txt').read_text()
        """,
    )
    for night in range(5):
        project.write("prompt.txt", "yes" if night % 2 else "no")
        project.baseline()
    assert (project.root / "baselines/main.quarantine.json").exists() != code_changes


def test_held_out_cases_show_only_as_an_aggregate(project):
    rows = [
        {"id": f"c{i}", "input": f"question-{i}-", "expected": "yes"}
        | ({"split": "holdout"} if i >= 100 else {})
        for i in range(160)
    ]
    project.jsonl("cases.jsonl", rows)
    project.configure()
    agent = "def run(q):\n    i = int(q.split('-')[1])\n    return 'yes' if {} else 'no to ' + q"
    project.write("agent.py", agent.format("i % 2"))
    project.baseline()
    project.write("agent.py", agent.format("i % 2 or i < 100"))
    done = project.cli("run", "-o", "out.json")
    suite = json.loads((project.root / "out.json").read_text())["suites"][0]
    assert (suite["holdout"]["correct"]["mean"], suite["visible"]["correct"]["mean"]) == (0.5, 1)
    assert "holdout_gap" in {notice["kind"] for notice in suite["notices"]}
    written = [p.read_bytes() for p in project.root.rglob("*") if p.suffix in (".db", ".json")]
    assert not any(b"question-102-" in data for data in [*written, done.out.encode()])


def test_a_suddenly_perfect_score_is_suspect(promoted):
    promoted.passing("True")
    assert "suddenly_perfect" in notices(promoted.run())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace('"cases"', '<<<<<<< HEAD\n"cases"'), "merge conflict"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "newer noslip"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace("1,1,1", "1,x,1", 1), "damaged"),
    ],
)
def test_a_spoiled_baseline_is_an_error_and_never_a_pass(promoted, spoil, message):
    path = promoted.root / "baselines/main.json"
    path.write_text(spoil(path.read_text()))
    done = promoted.cli("run")
    assert done.code == 2 and message in done.text


def test_one_better_run_on_a_young_baseline_does_not_blind_the_gate(project):
    project.cases(400)
    project.configure({"tiers": {"nightly": {"repeats": 1}}})
    for right in (320, 360):
        project.passing(f"i < {right}")
        project.baseline()
    project.passing("i < 300")
    assert project.run().verdict == "fail"


def test_gains_elsewhere_do_not_let_a_gated_slice_slide(project):
    project.cases(400, slices=4)
    project.configure({"tiers": {"nightly": {"repeats": 2}}}, gates=[BY_SLICE])
    for step in (0, 0, 1, 1, 2):
        project.passing(f"(i >= {16 * step} if i % 4 == 0 else i < {240 + 32 * step})")
        result = project.run()
        project.cli("promote")
    (gate,) = (gate for gate in result.suites[0].gates if gate.verdict == "fail")
    assert (gate.slice, gate.reference) == ("s0", "anchor")


def test_accepting_one_slices_drop_waives_no_other(promoted):
    promoted.configure(gates=[REGRESSION, BY_SLICE])
    promoted.passing("i < 90 and (i % 2 or i >= 60)")
    promoted.run()
    promoted.cli("accept", "dropped a feature")
    assert promoted.run().verdict == "pass"
    promoted.passing("i < 90 and (i % 2 == 0 or i >= 24)")
    assert {g.slice for g in promoted.run().suites[0].gates if g.verdict == "fail"} == {"s1"}
