"""`noslip canary` on logs: its verdicts, and what it does about them."""

import json
import random
import sqlite3
import time
from contextlib import closing

import pytest
import time_machine

from noslip.canary import grading, pipeline
from noslip.gates import KINDS, GateKind
from noslip.gates.base import Gate, GateOptions
from noslip.store.canary import canary_status, database_path, dequeue, queued_cases
from support.model_server import Fault, ModelServer
from support.traffic import BAD, GOOD, GRADERS, NEVER, REGRESSION, configure, rollbacks, rows

CARD = "4111111111111111"


def watch(project, traffic, *arguments):
    return project.cli("canary", project.jsonl("traffic.jsonl", traffic), *arguments)


def status(project):
    (found,) = canary_status(project.root)
    return found


def stored(project):
    return b"".join(f.read_bytes() for f in (project.root / ".noslip").rglob("*") if f.is_file())


def test_a_worse_deployment_is_rolled_back_once(project):
    configure(project)
    traffic = rows(600, {"v1": 0.9, "v2": 0.6})
    first = watch(project, traffic, "--until-decided")
    assert first.code == 1
    assert "from v1's" in first.text
    assert "Rolled back." in first.text
    assert watch(project, traffic).code == 1
    (rollback,) = rollbacks(project)
    assert (rollback["NOSLIP_DEPLOYMENT"], rollback["NOSLIP_PREVIOUS"]) == ("v2", "v1")
    assert rollback["idempotency_key"] == rollback["NOSLIP_IDEMPOTENCY_KEY"]
    assert status(project).rolled_back
    assert status(project).traces["sampled"] == 600


def test_an_equal_deployment_passes_and_is_still_watched(project):
    configure(project, gates=[REGRESSION, NEVER, {"type": "regression", "metric": "correct"}])
    assert watch(project, rows(900, {"v1": 0.98, "v2": 0.98})).code == 0
    found = status(project)
    assert (found.verdict, found.deployment, found.previous) == ("pass", "v2", "v1")
    assert [gate.verdict for gate in found.gates] == ["pass", "pass", "skipped"]
    assert watch(project, []).code == 3  # an old pass says nothing of traffic that never came
    assert not rollbacks(project)
    assert watch(project, rows(1, {"v2": 1}, first=900, output=CARD)).code == 1


def test_a_kind_of_gate_without_a_live_test_is_skipped_and_never_passed(project, monkeypatch):
    monkeypatch.setitem(KINDS, "spread", GateKind(GateOptions, Gate))
    configure(project, gates=[NEVER | {"type": "spread"}])
    done = watch(project, rows(50, {"v1": 1, "v2": 1}))
    assert done.code == 2 and "A spread gate has no test for live traffic." in done.text


def test_two_never_gates_on_one_metric_count_each_crash_once(project):
    configure(project, gates=[NEVER, NEVER | {"by": "slice"}])
    watch(project, [*rows(188, {"v2": 1}), *rows(12, {"v2": 1}, first=188, error="boom")])
    assert [gate.verdict for gate in status(project).gates] == ["pass", "pass"]


@pytest.mark.parametrize("order", [1, -1])
def test_deployments_that_never_overlap_are_compared(project, order):
    configure(project)
    parts = [rows(80, {"v9": 1}), rows(80, {"v10": 0.4}, first=80)][::order]
    assert watch(project, [*parts[0], *parts[1]]).code == 1
    assert status(project).deployment == "v10"


def test_names_that_do_not_say_which_is_newer_are_never_guessed(project):
    configure(project)
    traffic = rows(300, {"9fceb02": 0.9, "e83c516": 0.3})
    refused = watch(project, traffic)
    assert refused.code == 2
    assert "--new" in refused.text
    mistyped = watch(project, traffic, "--new", "e83c", "--previous", "9fceb02")
    assert mistyped.code == 3
    assert "Traffic came from" in mistyped.text
    assert watch(project, traffic, "--new", "e83c516").code == 1


def test_the_next_rollout_is_not_compared_with_one_that_failed(project):
    configure(project)
    assert watch(project, rows(200, {"v1": 1, "v2": 0})).code == 1
    assert watch(project, rows(200, {"v1": 1, "v3": 0.2}, first=200)).code == 1
    assert [(r["deployment"], r["previous"]) for r in rollbacks(project)] == [
        ("v2", "v1"),
        ("v3", "v1"),
    ]
    assert watch(project, rows(600, {"v1": 1, "v3": 1}, first=400), "--reset").code == 0


def test_a_step_does_not_end_with_the_last_rollouts_fail(project):
    configure(project, max_minutes=0.002)
    failed = rows(200, {"v1": 1, "v2": 0})
    assert watch(project, failed, "--until-decided").code == 1
    silent = project.cli("canary", "--listen", "0", "--until-decided")
    assert silent.code == 3
    assert "v2 failed at" in silent.text
    assert watch(project, rows(50, {"v1": 1}, first=200), "--until-decided").code == 3
    assert project.cli("canary", "--listen", "0", "--until-decided", "--new", "v2").code == 1
    assert watch(project, failed, "--until-decided").code == 1
    assert watch(project, rows(600, {"v1": 1, "v3": 1}, first=300), "--until-decided").code == 0
    assert len(rollbacks(project)) == 1


def test_a_step_takes_up_an_unfinished_rollback_but_not_one_from_a_past_rollout(project):
    configure(project, max_minutes=1)
    project.write("broken", "")
    assert watch(project, rows(1, {"v2": 1}, output=CARD), "--until-decided").code == 1
    assert project.cli("canary", "--listen", "0", "--until-decided").code == 1
    assert len(rollbacks(project)) == 2
    with time_machine.travel(time.time() + 3600):
        assert watch(project, [], "--until-decided").code == 3
    assert len(rollbacks(project)) == 2


def test_a_name_that_every_rollout_takes_is_judged_afresh(project):
    configure(project)
    step = "--until-decided", "--new", "canary"
    assert watch(project, rows(600, {"stable": 1, "canary": 1}), *step).code == 0
    for day, (skill, code) in enumerate([(0, 1), (1, 0)], 1):
        traffic = rows(1500, {"stable": 1, "canary": skill}, first=2000 * day)
        with time_machine.travel(time.time() + day * 86_400):
            assert watch(project, traffic, *step).code == code


def test_gates_of_its_own_may_group_by_what_only_traffic_has(project):
    configure(project)
    live = {"gates": [REGRESSION | {"by": "region"}]}
    project.configure({"canary": live}, graders=GRADERS)
    assert watch(project, rows(200, {"v1": 1, "v2": 0.2}, region="eu")).code == 1
    assert [(gate.by, gate.slice) for gate in status(project).gates] == [("region", "eu")]


def test_a_fall_in_one_slice_is_named(project):
    configure(project, gates=[REGRESSION | {"by": "slice"}], columns={"slice": "intent"})
    traffic = rows(500, {"v1": 0.9, "v2": 0.9}, intent="book")
    traffic += rows(200, {"v1": 0.9, "v2": 0.3}, first=500, intent="refund")
    random.Random(0).shuffle(traffic)
    assert watch(project, traffic).code == 1
    assert [g.slice for g in status(project).gates if g.verdict == "fail"] == ["refund"]


def test_one_deployment_is_held_to_its_floor(project):
    configure(project, gates=[{"type": "floor", "metric": "helpful", "min": 0.8}])
    assert watch(project, rows(400, {"v1": 0.97})).code == 0
    assert status(project).verdict == "pass"
    late = watch(project, rows(200, {"v1": 0.5}, first=400))
    assert late.code == 1
    assert "the floor of 80.0%" in late.text


def test_one_deployment_is_held_to_its_own_past(project):
    configure(project)
    assert watch(project, rows(600, {"v1": 0.95})).code == 0
    assert status(project).verdict == "inconclusive"
    late = watch(project, rows(200, {"v1": 0.5}, first=600))
    assert late.code == 1
    assert "its own earlier 9" in late.text


def test_latency_has_regressions_and_ceilings(project):
    ceiling = {"type": "ceiling", "metric": "latency", "quantile": 0.95, "max": 2.5}
    configure(project, gates=[{"type": "regression", "metric": "latency"}, ceiling])
    traffic, chance = rows(200, {"v1": 1, "v2": 1}), random.Random(0)
    for row in traffic:
        row["latency"] = chance.uniform(1, 2) * (1 if row["deployment"] == "v1" else 2)
    assert watch(project, traffic).code == 1
    regression, limit = status(project).gates
    assert regression.estimate == pytest.approx(1, abs=0.15)
    assert regression.baseline == pytest.approx(1.5, abs=0.1)
    assert (regression.verdict, limit.verdict) == ("fail", "fail")


def test_an_absurd_figure_is_unmeasured(project):
    configure(project, gates=[{"type": "ceiling", "metric": "tokens", "max": 100}])
    done = watch(project, rows(2, {"v1": 1}, tokens=10**18))
    assert done.code == 3
    assert "2 of 2 conversations went unmeasured" in done.text


def test_a_conversation_counts_once_however_many_turns_it_has(project):
    configure(project)
    angry = rows(150, {"v2": 0}, first=100, conversation_id="one long complaint")
    assert watch(project, rows(100, {"v1": 0.9, "v2": 0.9}) + angry).code == 0
    assert sum(status(project).graded.values()) == 101


def test_sampling_keeps_whole_conversations_within_the_budget(project):
    configure(project, rate=0.3, daily_budget={"conversations": 100})
    traffic = [row | {"session_id": i // 3} for i, row in enumerate(rows(600, {"v1": 1}))]
    assert watch(project, traffic).code == 0
    found = status(project)
    assert 40 < found.graded["v1"] < 80
    assert found.traces["sampled"] == 3 * found.graded["v1"]
    spent = watch(project, rows(600, {"v1": 1}, first=600))
    assert (spent.code, status(project).graded) == (3, {"v1": 100})
    assert "budget of 100 conversations" in spent.text
    with time_machine.travel(time.time() + 86_400):
        assert watch(project, rows(50, {"v1": 1}, first=1200)).code == 0


def test_only_the_new_deployments_violations_roll_back(project):
    configure(project)
    assert watch(project, rows(1, {"v1": 1}, output=CARD) + rows(9, {"v2": 1}, first=1)).code == 0
    assert watch(project, rows(1, {"v2": 1}, first=10, error="boom")).code == 0
    assert watch(project, rows(1, {"v2": 1}, first=11, output=CARD)).code == 1
    assert status(project).gates[1].violations == ("t11",)


def test_crashes_and_empty_answers_are_failures_and_unrecorded_ones_are_not(project):
    configure(project)
    old = rows(100, {"v1": 1})
    for new, code in (({"error": "boom"}, 1), ({"output": ""}, 1), ({"output": None}, 3)):
        traffic = old + rows(100, {"v2": 1}, first=100, **new)
        assert watch(project, traffic, "--dry-run").code == code
    assert not (project.root / ".noslip").exists()
    assert not rollbacks(project)


def test_an_undecided_canary_blocks_only_where_asked(project):
    configure(project, gates=[REGRESSION | {"on_inconclusive": "block"}])
    assert watch(project, rows(40, {"v1": 1, "v2": 1})).code == 4


def test_failures_are_queued_masked_and_nothing_else_is_left(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-shop-not-a-real-one")
    leak = {"type": "contains", "value": "sk-shop", "negate": True}
    configure(project, graders=GRADERS | {"no_key": leak})
    asked = "I am ann@example.com"
    traffic = rows(1, {"v1": 1}, input=asked, output=f"confirmed {CARD} sk-shop-not-a-real-one")
    watch(project, traffic + rows(1, {"v1": 1}, first=1, input="private and fine"))
    (case,) = queued_cases(project.root, "main")
    assert case.input == "I am [email]"
    assert "no_key" in case.fields["failed"]
    for text in (CARD, "ann@example.com", "sk-shop-not-a-real-one", "private and fine"):
        assert text.encode() not in stored(project)
    dequeue(project.root, "main", [case.id])
    assert not queued_cases(project.root, "main")


def test_stored_text_expires(project):
    configure(project, retention_days=2)
    watch(project, rows(1, {"v1": 0}, input="an old question"))
    assert b"an old question" in stored(project)
    with time_machine.travel(time.time() + 3 * 86_400):
        watch(project, rows(1, {"v1": 1}, first=1))
    assert b"an old question" not in stored(project)


def test_only_the_latest_scores_are_kept(project, monkeypatch):
    monkeypatch.setattr(pipeline, "MOST_OBSERVATIONS", 50)
    configure(project)
    watch(project, rows(120, {"v1": 1}))
    with closing(sqlite3.connect(database_path(project.root, "main"))) as db:
        assert db.execute("SELECT count(*) FROM observations").fetchone() == (50,)


def test_a_failed_rollback_is_tried_again_with_the_same_key_and_traffic_stays_data(project):
    configure(project)
    name = '$(touch planted) "; `x`'
    traffic = rows(1, {name: 1}, output=CARD)
    broken = project.write("broken", "")
    first = watch(project, traffic)
    assert first.code == 1
    assert "The rollback failed: exit status 1: the cluster is away" in first.text
    broken.unlink()
    assert "Rolled back." in watch(project, traffic).text
    watch(project, traffic)
    one, other = rollbacks(project)
    assert one == other
    assert one["NOSLIP_DEPLOYMENT"] == name
    assert not (project.root / "planted").exists()


def test_webhooks_and_alerts_carry_the_key_and_each_hears_once(project):
    with ModelServer(lambda seen: Fault(400 if seen.path == "/flaky" else 200)) as server:
        alerts = [{"type": "webhook", "url": f"{server.origin}/{p}"} for p in ("alert", "flaky")]
        configure(project, top={"alerts": alerts}, rollback={"url": f"{server.origin}/rollback"})
        assert watch(project, rows(1, {"v2": 1}, output=CARD), "--alert").code == 1
        server.script = lambda seen: Fault(200)
        for _ in range(2):
            assert watch(project, [], "--alert").code == 1
    assert [seen.path for seen in server.requests] == ["/rollback", "/alert", "/flaky", "/flaky"]
    assert len({seen.headers["idempotency-key"] for seen in server.requests}) == 1
    assert CARD not in json.dumps([seen.body for seen in server.requests])


def judged(project, server, **canary):
    graders = GRADERS | {"helpful": {"type": "judge", "model": "j", "rubric": "Did it help?"}}
    top = {"models": {"j": server.model(retries=0)}}
    configure(project, graders=graders, top=top, **canary)


def fair(seen):
    return json.dumps({"reason": "read it", "verdict": "fail" if BAD in seen.text else "pass"})


@pytest.mark.parametrize("fault", [500, 401])
def test_a_judges_outage_is_an_error_and_its_work_is_made_up(project, fault):
    traffic = rows(120, {"v1": 1, "v2": 0.1})
    with ModelServer(lambda seen: Fault(fault)) as server:
        judged(project, server)
        during = watch(project, traffic)
        assert during.code == 3
        assert "helpful is unmeasured" in during.text
        assert not rollbacks(project)
        server.script = fair
        assert watch(project, traffic).code == 1
    assert "unmeasured" not in status(project).reason


def test_a_running_canary_recovers_from_a_halted_judge(project, monkeypatch):
    monkeypatch.setattr(grading, "FIRST_PAUSE", 0.0)
    with ModelServer(lambda seen: Fault(401) if seen.number < 3 else fair(seen)) as server:
        judged(project, server)
        assert watch(project, rows(120, {"v1": 1, "v2": 0.1})).code == 1


def test_a_judge_that_turns_stricter_is_no_regression(project):
    with ModelServer(fair, served="judge-1") as server:
        judged(project, server)
        assert watch(project, rows(60, {"v1": 1})).code == 0
        server.served, server.script = "judge-2", lambda seen: '{"reason": "no", "verdict": "fail"}'
        later = watch(project, rows(60, {"v2": 1}, first=60))
    assert "helpful is now graded by judge-2" in later.text
    assert (later.code, rollbacks(project)) == (0, [])


def test_a_judge_without_its_certificate_decides_nothing(project):
    with ModelServer(fair) as server:
        judge = {
            "type": "judge",
            "model": "j",
            "rubric": "Did it help?",
            "calibration": {"min_kappa": 0.6},
        }
        top = {"models": {"j": server.model()}}
        configure(project, graders=GRADERS | {"helpful": judge}, top=top)
        done = watch(project, rows(120, {"v1": 1, "v2": 0}))
    assert (done.code, rollbacks(project)) == (3, [])
    assert "not certified" in done.text


def test_a_floor_allows_for_what_a_cascades_audit_finds(project):
    lenient = {"type": "regex", "value": "."}
    judge = {"model": "j", "rubric": "Did it help?"}
    cascade = {"type": "cascade", "stages": [lenient], "judge": judge, "audit": 0.5}
    with ModelServer(fair) as server:
        floor = {"type": "floor", "metric": "helpful", "min": 0.8}
        configure(project, [floor], {"helpful": cascade}, {"models": {"j": server.model()}})
        assert watch(project, rows(150, {"v1": 0.3})).code == 1
    assert status(project).gates[0].estimate == pytest.approx(0.3, abs=0.3)  # the stages say 1


def test_a_cascades_conversation_is_not_counted_before_all_of_its_turns(project):
    judge = {"model": "j", "rubric": "Did it help?"}
    cascade = {"type": "cascade", "stages": [GRADERS["helpful"]], "judge": judge}
    traffic = [row | {"session_id": row["id"]} for row in rows(30, {"v1": 1})]
    traffic += [row | {"id": f"{row['id']} again", "output": "odd"} for row in traffic]
    with ModelServer(lambda seen: "hm" if "odd" in seen.text else fair(seen)) as server:
        configure(project, [REGRESSION], {"helpful": cascade}, {"models": {"j": server.model()}})
        done = watch(project, traffic)
    assert done.code == 3
    assert "30 of 30 conversations went unmeasured" in done.text


def test_exact_graders_carry_on_through_an_outage(project):
    with ModelServer(lambda seen: Fault(500)) as server:
        judged(project, server)
        traffic = rows(100, {"v2": 1}) + rows(1, {"v2": 1}, first=100, output=CARD)
        assert watch(project, traffic).code == 1


def test_answers_that_the_judge_cannot_read_bring_no_verdict(project):
    with ModelServer(lambda seen: "hm" if "odd" in seen.text else fair(seen)) as server:
        judged(project, server)
        traffic = rows(30, {"v1": 1}) + rows(30, {"v2": 1}, first=30, output=f"odd {GOOD}")
        done = watch(project, traffic)
    assert done.code == 3
    assert "30 of 30 conversations went unmeasured" in done.text


def test_the_days_dollars_stop_the_judge(project):
    with ModelServer(fair) as server:
        judged(project, server, daily_budget={"usd": 0.001}, concurrency=1)
        done = watch(project, rows(100, {"v1": 1, "v2": 1}))
    assert done.code == 3
    assert sum(GOOD in seen.text for seen in server.requests) == 9  # at $0.00012 each
    assert "budget of $0.001 is spent" in done.text


def test_a_changed_grader_starts_from_nothing(project):
    configure(project)
    assert watch(project, rows(300, {"v1": 1})).code == 0
    configure(project, graders=GRADERS | {"helpful": {"type": "contains", "value": "Sorry"}})
    assert watch(project, rows(300, {"v1": 1}, first=300)).code == 0


def test_equal_rows_are_separate_turns_but_a_grown_file_is_not_counted_twice(project):
    configure(project)
    row = {"input": "hi", "output": GOOD}
    watch(project, [row] * 5)
    watch(project, [row] * 8)
    assert status(project).graded == {"unlabelled": 8}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"input": 1, "outptu": 2}', 'line 2: the record has no "output". Did you mean "outptu"?'),
        ('{"input": ', "line 2: this is not JSON"),
        ("7", "line 2: a record is an object"),
        ('{"resourceSpans": 3}', "line 2: the spans are not laid out"),
        ('{"output": ' + "[" * 200 + "]" * 200 + "}", "nested more than 100"),
    ],
)
def test_a_bad_file_is_named_and_none_of_it_is_taken(project, line, complaint):
    configure(project)
    first = json.dumps({"input": "hi", "output": CARD})
    done = project.cli("canary", project.write("traffic.jsonl", f"{first}\n{line}\n"))
    assert done.code == 2
    assert complaint in done.text
    assert watch(project, []).code == 3


def test_standard_input_passes_over_a_bad_line_and_counts_a_turn_without_its_answer(project):
    configure(project, settle_seconds=600)
    traffic = rows(600, {"v1": 1, "v2": 1}) + [{"deployment": "v2", "input": "lost"}] * 100
    random.Random(0).shuffle(traffic)
    lines = ["starting up", *map(json.dumps, traffic), "{"]
    done = project.process("canary", "--until-decided", "-", input="\n".join(lines).encode())
    assert done.code == 3
    assert "standard input, line 1:" in done.text
    assert status(project).traces["sampled"] == 700


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"rat": 1}, 'Did you mean "rate"?'),
        ({"rate": 10}, '"rate" must be'),
        ({"rollback": {}}, "exactly one of"),
        ({"rollback": {"command": "./missing.sh"}}, "not a program"),
        ({"rollback": {"url_env": "NOSLIP_TEST_UNSET"}}, "NOSLIP_TEST_UNSET is not set"),
        ({"gates": [{"type": "regression", "metric": "correct"}]}, "needs an expected answer"),
    ],
)
def test_a_canary_that_could_not_act_does_not_start(project, settings, complaint):
    configure(project, **settings)
    done = watch(project, rows(1, {"v1": 1}))
    assert done.code == 2
    assert complaint in done.text
