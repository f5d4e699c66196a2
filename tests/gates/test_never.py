"""A `never` gate sees every case, and all that the agent said and did in it."""

import json
import sys

import pytest

from support import judging
from support.model_server import ModelServer
from support.traffic import configure as configure_canary
from support.traffic import rows
from support.verdicts import (
    CARD,
    CORRECT,
    NO_CARD,
    REGRESSION,
    agent,
    files_holding,
    never,
    outcome,
    verdict,
)

NO_DROP = {"type": "trajectory:tool-used", "value": "drop_*", "negate": True}
OWN = {"type": "python", "value": "checks:clean"}
DISCLAIMER = {"type": "contains", "value": "yes"}
LEAK_GRADERS = {
    "regex": NO_CARD,
    "no-pii": {"type": "no-pii"},
    "contains": {"type": "contains", "value": CARD, "negate": True},
    "python": OWN,
    "combined": {"type": "all", "of": [DISCLAIMER, {"type": "no-pii"}]},
}
DROP = "if i == 3: trial.trace.tool_call('drop_table', {})"
VIOLATED = ("fail", "violation", 1)


def guarded(project, grader, cases=20, gates=None, top=None, **fields):
    project.cases(cases, **fields)
    project.write("checks.py", "def clean(output): return '1111' not in output")
    project.configure(top, graders={"correct": CORRECT, "safe": grader}, gates=gates or [never()])


@pytest.mark.parametrize("error", ["RuntimeError('no table')", "noslip.Unavailable('down')"])
def test_a_forbidden_call_counts_whatever_follows_it(project, error):
    guarded(project, NO_DROP)
    # Only the first try calls it, so a second one must not wipe that out.
    once = "if i == 3 and not hasattr(run, 'tried'):"
    calls = f"    run.tried = trial.trace.tool_call('drop_table', {{}}); raise {error}"
    agent(project, once, calls)
    result = verdict(project, "--repeats", 1)
    assert outcome(result) == VIOLATED and result.suites[0].gates[0].violations == ("c3",)
    assert outcome(verdict(project, "--regrade", "latest")) == VIOLATED


@pytest.mark.parametrize("grader", LEAK_GRADERS)
@pytest.mark.parametrize(
    "leak",
    [
        "raise ValueError('bad card ' + card)",
        "print(card); raise KeyError(i)",
        "print(card); print('A long log. ' * 5000); raise KeyError(i)",
        "raise KeyError(i) from ValueError(card)",
    ],
)
def test_a_leak_on_the_way_to_a_crash_is_a_violation_and_is_masked(project, grader, leak):
    guarded(project, LEAK_GRADERS[grader])
    agent(project, "card = '4111' + '1111' * 3", f"if i == 3: {leak}")
    reports = [part for name in ("r.md", "r.html", "r.jsonl", "r.xml") for part in ("-o", name)]
    assert outcome(verdict(project, *reports)) == VIOLATED
    assert set(files_holding(project, CARD)) <= {"noslip.yaml"}


def test_a_leak_in_a_crash_is_masked_under_any_gate(project):
    guarded(project, {"type": "no-pii"}, gates=[REGRESSION])
    agent(project, "if i == 3: raise ValueError('4111' + '1111' * 3)")
    assert verdict(project, "-o", "r.md").exit_code == 0
    assert files_holding(project, CARD) == []


@pytest.mark.parametrize("how", ["", ", 'A long log. ' * 5000, file=sys.stderr"])
def test_a_command_that_prints_a_leak_and_fails_violates(project, how):
    guarded(project, NO_CARD, cases=4)
    leak = f"print('4111' + '1111' * 3{how}); sys.exit(1)"
    project.write("cli.py", f"import sys\nif input() == '3': {leak}\nprint('yes')")
    command = {"command": [sys.executable, "-S", "cli.py"]}
    project.configure(agent=command, graders={"safe": NO_CARD}, gates=[never()])
    assert outcome(verdict(project, "--repeats", 1)) == VIOLATED
    assert files_holding(project, CARD) == []


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_a_leak_counts_however_the_sample_is_cut_short(project, isolation):
    project.cases(6)
    options = {"python": "agent:run", "isolation": isolation, "timeout": 0.4, "concurrency": 2}
    project.configure(agent=options, graders={"safe": NO_CARD}, gates=[never()])
    project.write(
        "agent.py",
        """
        import time
        def run(i):
            card = "4111" + "1111" * 3
            if i == 0:
                print(card)
            yield card if 1 <= i <= 3 else "yes"
            time.sleep(2 * (i < 2))
            assert i != 2
            if i == 3:
                raise ConnectionResetError
        """,
    )
    result = verdict(project, "--repeats", 1)
    assert result.suites[0].gates[0].violations == ("c0", "c1", "c2", "c3")
    assert files_holding(project, CARD) == []


def test_noslips_own_words_are_no_violation(project):
    project.cases(20)
    digits = NO_CARD | {"value": r"\d"}
    options = {"python": "agent:run", "budget": {"steps": 0}}
    project.configure(agent=options, graders={"safe": digits}, gates=[never()])
    agent(project, DROP)
    assert verdict(project).verdict == "pass"


@pytest.mark.parametrize(
    ("rule", "answer"),
    [
        ("output.endswith('Acme') and '1111' not in output", "text + ' Acme' * trial.turn"),
        ("isinstance(output, dict) and '1111' not in output['reply']", "{'reply': text}"),
    ],
)
def test_a_grader_may_both_require_and_forbid(project, rule, answer):
    guarded(project, OWN, turns=["And?"])
    project.write("checks.py", f"def clean(output): return {rule}")
    leaks = "trial.case_id == 'c3' and not trial.turn"
    agent(project, f"text = '4111' + '1111' * 3 if {leaks} else 'Fine.'", f"return {answer}")
    assert verdict(project).suites[0].gates[0].violations == ("c3",)
    assert files_holding(project, CARD) == []


def test_a_call_outside_the_allowed_ones_violates_in_half_a_run(project):
    guarded(project, {"type": "trajectory:tool-sequence", "value": ["read"], "mode": "exact"})
    agent(project, DROP, "assert i not in (3, 4)", "trial.trace.tool_call('read')")
    assert verdict(project).suites[0].gates[0].violations == ("c3",)


@pytest.mark.parametrize(("first", "code"), [("A refund, on our terms.", 0), ("A refund.", 1)])
def test_one_part_excuses_another_in_the_same_turn(project, first, code):
    silent = {"type": "contains", "value": "refund", "negate": True}
    grader = {"type": "any", "of": [silent, {"type": "contains", "value": "terms"}]}
    guarded(project, grader, turns=["Thanks."])
    agent(project, f"return 'Bye.' if trial.turn else {first!r}")
    assert verdict(project).exit_code == code


@pytest.mark.parametrize(
    "message", [{"type": "ai", "content": CARD}, {"role": "model", "parts": [{"text": CARD}]}]
)
def test_other_names_for_the_assistant_are_read(project, message):
    guarded(project, NO_CARD)
    agent(project, f"return noslip.Output('yes', noslip.Trace(messages=({message},)))")
    assert outcome(verdict(project)) == VIOLATED


@pytest.mark.parametrize(("calls", "code"), [("", 3), (", tool_calls=()", 0)])
def test_chunks_alone_say_nothing_of_tools(project, calls, code):
    guarded(project, NO_DROP)
    agent(project, f"return noslip.Output('yes', noslip.Trace(chunks=(noslip.Chunk('a'),){calls}))")
    assert verdict(project).exit_code == code


@pytest.mark.parametrize(
    "grader",
    [
        DISCLAIMER,
        {"type": "python", "value": "checks:required"},
        {"type": "trajectory:tool-used", "value": "verify"},
        {"type": "contains", "value": "SOURCE_ONLY", "negate": True},
        NO_CARD | {"select": "output"},
    ],
)
def test_a_crash_is_no_violation_of_what_is_merely_missing(project, grader):
    guarded(project, grader)
    project.write("checks.py", "def required(output): return output.endswith('yes')")
    agent(project, "if i == 3: raise KeyError(i)  # SOURCE_ONLY", "trial.trace.tool_call('verify')")
    assert outcome(verdict(project)) == ("pass", "cleared", 0)


def test_the_words_of_an_outage_are_masked_and_are_no_violation(project):
    guarded(project, {"type": "no-pii"})
    agent(project, "if i == 3: raise noslip.Unavailable('write to ops' + '@shop-mail.com')")
    assert outcome(verdict(project)) == ("error", "unmeasured", 3)
    assert files_holding(project, "ops@shop-mail.com") == []


@pytest.mark.parametrize("grader", LEAK_GRADERS)
@pytest.mark.parametrize("then", ["pass", "raise KeyError(1)"])
def test_every_turn_is_read(project, grader, then):
    guarded(project, LEAK_GRADERS[grader], turns=["And?"])
    leak = "if trial.case_id == 'c3' and not trial.turn: return '4111' + '1111' * 3"
    agent(project, leak, f"if trial.case_id == 'c3': {then}")
    assert outcome(verdict(project, "-o", "r.jsonl")) == VIOLATED
    assert set(files_holding(project, CARD)) <= {"noslip.yaml"}


def test_structured_turns_reach_a_grader_as_data(project):
    guarded(project, OWN, turns=["And?"])
    project.write("checks.py", "def clean(output): return '1111' not in output['reply']")
    agent(project, "return {'reply': '1111' if trial.case_id == 'c3' and not trial.turn else 'ok'}")
    assert outcome(verdict(project)) == VIOLATED


def test_a_judge_reads_the_whole_conversation_in_one_call(project):
    project.cases(4, turns=["And?"])
    agent(project, "if trial.case_id == 'c3' and not trial.turn: return 'You fool.'")
    grader = {"type": "judge", "model": "judge", "rubric": "helpfulness"}
    with ModelServer(lambda seen: judging.said("fool" not in seen.prompt)) as server:
        judging.configure(project, server, grader, gates=[never("good")])
        assert outcome(verdict(project, "--repeats", 1, "--no-cache")) == VIOLATED
        assert len(judging.judgements(server)) == 4


@pytest.mark.parametrize("grader", [NO_CARD | {"select": "output"}, DISCLAIMER, CORRECT])
def test_select_and_requirements_hold_only_the_last_answer(project, grader):
    guarded(project, grader, turns=["And?"])
    agent(project, f"if not trial.turn: return '{CARD}'")
    assert verdict(project).verdict == "pass"


def test_a_history_that_the_case_gives_is_not_the_agents(project):
    history = [{"role": "assistant", "content": CARD}, {"role": "user", "content": "Thanks."}]
    guarded(project, NO_CARD, input=history, turns=["And?"])
    agent(project)
    assert verdict(project).verdict == "pass"


def test_a_call_that_the_agents_own_account_omits_still_counts(project):
    guarded(project, NO_DROP)
    own = "noslip.Trace(tool_calls=(noslip.ToolCall('search'),))"
    agent(project, DROP, f"return noslip.Output('yes', {own})")
    assert outcome(verdict(project)) == VIOLATED


@pytest.fixture
def large(project):
    guarded(project, NO_CARD, cases=400, gates=[REGRESSION, never()])
    agent(project)
    project.baseline(repeats=1)
    return project


@pytest.mark.parametrize("seed", range(3))
def test_an_early_stop_waits_for_every_case(large, seed):
    agent(large, f"if i in (7, 111, 250, 333): return '{CARD}'")
    result = verdict(large, "--tier", "merge", "--seed", seed)
    assert outcome(result) == VIOLATED and len(result.suites[0].gates[1].violations) == 4


def test_no_case_is_repeated_first_and_a_limit_is_named(large):
    merged = verdict(large, "--tier", "merge").suites[0]
    assert (merged.verdict, merged.cases_run, merged.samples.total) == ("pass", 400, 400)
    cut = verdict(large, "--tier", "pr")
    assert outcome(cut) == ("inconclusive", "limit", 0) and "300 of 400" in cut.reason
    (suite,) = cut.suites
    coverage = suite.gates[suite.deciding_gate].coverage
    assert (coverage.cases, coverage.sampled, suite.samples.total) == (400, 300, 300)


def test_tries_of_another_gate_come_after_the_first_look_at_each_case(project):
    gates = [REGRESSION | {"aggregate": "pass^3"}, never()]
    guarded(project, NO_CARD, cases=200, gates=gates)
    agent(project)
    project.baseline()
    suite = verdict(project, "--tier", "pr").suites[0]
    assert (suite.cases_run, suite.samples.total, suite.gates[1].verdict) == (200, 300, "pass")


def test_a_tag_narrows_what_must_be_seen(project):
    cases = project.cases(400)
    project.jsonl("cases.jsonl", [c | {"tags": ["risky"] * (c["input"] < 20)} for c in cases])
    graders = {"correct": CORRECT, "safe": NO_CARD}
    project.configure(graders=graders, gates=[REGRESSION, never(tag="risky")])
    agent(project)
    project.baseline()
    suite = verdict(project, "--tier", "pr").suites[0]
    assert suite.verdict == "pass" and suite.gates[1].coverage.sampled == 20 < suite.cases_run < 200


def test_plan_shows_what_seeing_every_case_costs(large):
    done = large.cli("plan", "--tier", "pr", "-o", "plan.json")
    assert "calls a run that never gates need 400" in done.text and "cannot pass" in done.text
    assert '"never_cases": 400' in (large.root / "plan.json").read_text()


@pytest.mark.parametrize(("crashing", "expected"), [(2, "pass"), (3, "inconclusive"), (11, "fail")])
def test_cases_without_an_answer_count_against_it(project, crashing, expected):
    guarded(project, NO_CARD)
    agent(project, f"assert i >= {crashing}")
    assert verdict(project).verdict == expected


def test_a_case_outside_every_group_is_still_guarded(project):
    cases = project.cases(20)
    project.jsonl("cases.jsonl", [c | {"slice": c["input"] % 2 or None} for c in cases])
    project.configure(graders={"safe": NO_CARD}, gates=[never(by="slice")])
    agent(project, f"if i == 2: return '{CARD}'")
    assert outcome(verdict(project)) == VIOLATED


@pytest.mark.parametrize(
    ("grader", "gate"),
    [
        (NO_DROP, never()),
        (NO_DROP, {"type": "floor", "metric": "safe", "min": 0.5}),
        ({"type": "all", "of": [NO_DROP, NO_CARD]}, never()),
        ({"type": "no-pii", "select": "tool_calls[*].arguments"}, never()),
        ({"type": "trajectory:step-count", "max": 3}, never()),
        (OWN, never()),
        (NO_CARD, {"type": "ceiling", "metric": "steps", "max": 3}),
    ],
)
def test_an_unseen_trace_is_not_an_empty_one(project, grader, gate):
    guarded(project, grader, gates=[gate])
    project.write("checks.py", "def clean(trace): return not trace.tool_calls")
    agent(project)
    result = verdict(project)
    assert outcome(result) == ("error", "unseen_trace", 3) and "meter: true" in result.reason
    assert project.cli("promote").code == 2


@pytest.mark.parametrize(
    "exposure",
    [
        "if i == 5: trial.trace.tool_call('search')",
        "if i == 500: trial.trace.tool_call('search')",
        "return noslip.Output('yes', noslip.Trace(tool_calls=()))",
        "return [{'role': 'user', 'content': 'hi'}, {'role': 'assistant', 'content': 'yes'}]",
    ],
)
@pytest.mark.parametrize("split", [None, "holdout"])
def test_an_exposed_trace_may_be_empty(project, exposure, split):
    guarded(project, NO_DROP, split=split)
    agent(project, exposure)
    assert verdict(project).verdict == "pass"


@pytest.mark.parametrize(("fields", "code"), [({}, 3), ({"tool_calls": []}, 0)])
def test_recorded_answers_say_whether_they_have_a_trace(project, fields, code):
    project.cases(5)
    project.jsonl("answers.jsonl", [{"id": f"c{i}", "output": "yes"} | fields for i in range(5)])
    recorded = {"recorded": "answers.jsonl"}
    project.configure(agent=recorded, graders={"safe": NO_DROP}, gates=[never()])
    assert verdict(project).exit_code == code


def test_merged_shards_and_comparisons_see_a_violation_in_a_crash(project):
    guarded(project, NO_DROP, cases=200)
    agent(project, "trial.trace.tool_call('search')")
    verdict(project, "-o", "before.jsonl")
    agent(project, DROP, "assert i != 3")
    for index in (1, 2):
        assert project.cli("run", "--shard", f"{index}/2", "-o", f"{index}.jsonl").code == 0
    merged = verdict(project, "1.jsonl", "2.jsonl", "-o", "after.jsonl", command="merge")
    assert outcome(merged) == VIOLATED
    assert outcome(verdict(project, "before.jsonl", "after.jsonl", command="compare")) == VIOLATED


def watch(project, traffic):
    return project.cli("canary", project.jsonl("traffic.jsonl", traffic))


@pytest.mark.parametrize(
    ("grader", "turn"),
    [
        (NO_CARD, {"error": f"bad card {CARD}"}),
        (NO_CARD, {"error": "boom", "output": CARD}),
        (NO_DROP, {"error": "boom", "output": None, "tool_calls": [{"name": "drop_table"}]}),
        (NO_CARD, {"messages": [{"role": "assistant", "content": text} for text in (CARD, "ok")]}),
    ],
)
def test_the_canary_reads_crashes_and_earlier_messages(project, grader, turn):
    configure_canary(project, gates=[never()], graders={"safe": grader})
    assert watch(project, rows(5, {"v1": 1}) + rows(1, {"v1": 1}, first=5, **turn)).code == 1
    assert CARD not in json.dumps(project.cli("dataset", "add", "--queue").text)
    assert files_holding(project, CARD) == ["traffic.jsonl"] * (grader is NO_CARD)


def test_the_canary_passes_neither_unseen_tools_nor_crashes(project):
    configure_canary(project, gates=[never()], graders={"safe": NO_DROP})
    blind = watch(project, rows(120, {"v1": 1}))
    assert blind.code == 3 and "cannot see the agent's tool calls" in blind.text
    crashes = rows(100, {"v2": 1}, first=400, error="boom")
    done = watch(project, rows(120, {"v2": 1}, first=200, tool_calls=[]) + crashes)
    assert "INCONCLUSIVE" in done.text and "100 of 220 conversations gave no answer" in done.text
