"""Selecting a part for a grader, and combining graders."""

import pytest

from noslip import NoslipError, Output, Score
from noslip.core.records import ModelCall
from noslip.core.results import Notice
from noslip.graders import KINDS
from noslip.graders.base import Check, GraderOptions
from support.graded import calls, grade_fixture  # noqa: F401

YES, NO = {"type": "contains", "value": "a"}, {"type": "contains", "value": "z"}
SILENT = {"type": "equals", "against": "absent"}
BROKEN = {"type": "trajectory:final-state", "value": {"a": 1}}
PAID = {"type": "paid", "gives": 5}
SERVED = ["v1"]


class PaidOptions(GraderOptions, frozen=True, kw_only=True):
    gives: float
    correction: float = 0.0


def paid(options: PaidOptions, context):
    async def served():
        return SERVED[0]

    score = Score(options.gives, "so", model_calls=(ModelCall("m"),), correction=options.correction)
    return Check(
        lambda case, output: score,
        bounds=(1, 5),
        costly=True,
        served=served,
        notices=lambda: [Notice("old", "The certificate is old.")],
    )


@pytest.fixture(autouse=True)
def _a_costly_kind(monkeypatch):
    monkeypatch.setitem(KINDS.built_in, "paid", f"{__name__}:paid")


@pytest.mark.parametrize(
    ("path", "part"),
    [
        ("output.items[-1].id", 2),
        ("$.items[*].id", [1, 2]),
        ('output["a.b"]', "dotted"),
        ("metadata.route", "fast"),
        ("tool_calls[*].name", ["find", "mail"]),
        ("trace.tool_calls[name=mail].arguments.to", ["ann"]),
        ("tool_calls[name=none].arguments", []),
        ("tool_calls[0].result.hits", 3),
        ("state.open", False),
    ],
)
def test_select(grade, path, part):
    made = calls(("find", {}, '{"hits": 3}'), ("mail", {"to": "ann"}), state={"open": False})
    text = '{"items": [{"id": 1}, {"id": 2}], "a.b": "dotted"}'
    output = Output(text, made.trace, metadata={"route": "fast"})
    assert grade({"type": "equals", "select": path}, output, part).value == 1
    assert grade({"type": "equals", "select": path}, output, "other").value == 0


def test_a_missing_part_is_never_a_pass(grade):
    lost = NO | {"select": "output.reply"}
    for options in (lost, lost | {"negate": True}, {"type": "any", "of": [lost], "negate": True}):
        score = grade(options, "plain text")
        assert score.value == 0 and "there is no output.reply" in score.reason


def test_against_picks_the_reference_and_decides_what_applies(project):
    rows = [
        {"id": "a", "input": "yes", "Gold Answer": '{"text": "yes"}'},
        {"id": "b", "input": "crash", "Gold Answer": {"text": "yes"}},
        {"id": "c", "input": "crash"},
    ]
    project.jsonl("cases.jsonl", rows)
    project.write("agent.py", "def run(text):\n    assert text != 'crash'\n    return text\n")
    part = {"type": "equals", "against": "Gold Answer.text"}
    project.configure(graders={"plain": part, "nested": {"type": "all", "of": [part]}})
    metrics = project.run(repeats=1).suites[0].metrics
    assert [(metrics[m].mean, metrics[m].cases) for m in ("plain", "nested")] == [(0.5, 2)] * 2


@pytest.mark.parametrize(
    ("kind", "parts", "options", "result"),
    [
        ("all", [YES, YES], {}, 1),
        ("all", [YES, NO], {}, 0),
        ("all", [YES, SILENT], {}, 1),
        ("all", [SILENT], {}, "not_applicable"),
        ("all", [YES, BROKEN], {}, "unmeasured"),
        ("all", [BROKEN, NO], {}, 0),
        ("all", [YES, PAID | {"gives": 4}], {}, 0.75),
        ("any", [NO, YES], {}, 1),
        ("any", [BROKEN, YES], {}, 1),
        ("any", [NO, BROKEN], {"negate": True}, "unmeasured"),
        ("any", [NO, {"type": "all", "of": {"x": YES, "y": NO | {"negate": True}}}], {}, 1),
        ("weighted", [YES | {"weight": 3}, NO, SILENT], {}, 0.75),
        ("weighted", [YES, BROKEN], {}, "unmeasured"),
        ("weighted", [YES | {"weight": 3}, BROKEN], {"threshold": 0.75}, 1),
        ("weighted", [YES, NO], {"threshold": 0.6}, 0),
    ],
)
def test_combinations(grade, kind, parts, options, result):
    score = grade({"type": kind, "of": parts} | options, "a")
    assert (score.status if score.value is None else score.value) == result


def test_the_reason_names_the_part_that_decided(grade):
    score = grade({"type": "all", "of": {"polite": YES, "signed": NO}}, "a")
    assert score.reason == 'signed: does not contain "z"'


def test_a_judge_is_paid_only_when_it_can_matter_or_guards(grade):
    def paid_calls(free, **options):
        return len(grade({"type": "all", "of": [PAID, free]}, "a", **options).model_calls)

    assert [paid_calls(NO), paid_calls(YES), paid_calls(BROKEN)] == [0, 1, 1]
    assert paid_calls(NO, guards=True) == 1
    assert len(grade(PAID | {"gives": 9}, "a").model_calls) == 1


def test_corrections_are_scaled_and_negated(grade):
    audited = PAID | {"correction": -8}
    assert grade(audited | {"negate": True}, "a").correction == 8
    assert grade({"type": "weighted", "of": [audited, YES]}, "a").correction == -1
    assert grade({"type": "all", "of": [audited, NO]}, "a", guards=True).correction == 0


def test_a_combination_answers_for_its_parts(grade, project):
    schema = project.write("s.json", "{}")

    def options(weight=1, timeout=1):
        regex = {"type": "regex", "value": "a", "timeout": timeout, "weight": weight}
        inner = {"type": "any", "of": [PAID, {"type": "is-json", "value": "file://s.json"}]}
        return {"type": "weighted", "of": [regex, inner]}

    check = grade.build(options()).check
    assert check.costly and check.files == [schema] and check.notices()[0].kind == "old"
    rulers = [grade.ruler(options())]
    assert grade.ruler(options(timeout=2)) == rulers[0]
    rulers.append(grade.ruler(options(weight=2)))
    SERVED[0] += "+"
    rulers.append(grade.ruler(options()))
    schema.write_text('{"type": "object"}')
    assert len({*rulers, grade.ruler(options())}) == 4


def test_an_error_in_a_part_names_its_line(project):
    project.cases(1)
    project.passing("True")
    parts = [{"type": "equals"}, {"type": "equals", "weight": 2}]
    project.configure(graders={"ok": {"type": "all", "of": parts}})
    line = len(project.config.read_text().splitlines())
    assert f'line {line}: unknown key "weight"' in project.cli("run").text


@pytest.mark.parametrize(
    "whole",
    [
        {"type": "all", "of": [YES, SILENT]},
        {"type": "any", "of": [YES, {"type": "weighted", "of": [YES, SILENT]}]},
        {"type": "cascade", "judge": YES, "stages": [SILENT]},
    ],
)
def test_a_part_that_applies_to_no_case_is_an_error(project, whole):
    project.cases(2)
    project.passing("True")
    project.configure(graders={"ok": whole})
    with pytest.raises(NoslipError, match=r'line \d+: "ok" applies to no case: none has "absent"'):
        project.run()
    project.cases(2, graders={"ok": whole})
    project.configure()
    with pytest.raises(NoslipError, match='case "c0": "ok" applies to no case'):
        project.run()


def test_a_combinations_against_reaches_its_parts(project):
    project.jsonl("cases.jsonl", [{"input": 1, "gold": {"text": "yes"}}])
    project.passing("True")
    part = {"type": "equals", "against": "expected.text"}
    project.configure(graders={"ok": {"type": "all", "against": "gold", "of": [part]}})
    assert project.run(repeats=1).suites[0].metrics["ok"].mean == 1


@pytest.mark.parametrize(("error", "outage"), [("noslip.Unavailable", True), ("KeyError", False)])
def test_an_outage_is_marked_through_every_wrapping(grade, project, error, outage):
    project.write("checks.py", f"import noslip\ndef ok(output): raise {error}('down')\n")
    down = {"type": "python", "value": "checks:ok"}
    cascade = {"type": "cascade", "stages": [NO], "judge": down}
    for options in (down, {"type": "all", "of": [YES, down]}, {"type": "any", "of": [cascade]}):
        assert grade(options, "a").details.get("outage", False) is outage
    assert "outage" not in grade({"type": "any", "of": [down, YES]}, "a").details


@pytest.mark.parametrize(
    ("own", "file", "before", "after"),
    [
        ({"type": "equals", "value": "file://right.txt"}, "right.txt", "yes", "no"),
        ({"type": "python", "value": "own:ok"}, "own.py", "ok = lambda o: 1", "ok = lambda o: 0.0"),
    ],
)
def test_what_a_cases_own_grader_reads_is_in_the_ruler(project, own, file, before, after):
    project.write(file, before)
    project.write("other.txt", "yes")
    rows = project.cases(3)
    rows[1]["graders"] = {"correct": {"type": "all", "of": [own]}}
    project.jsonl("cases.jsonl", rows)
    project.passing("True")
    project.configure()
    project.baseline(repeats=1)
    added = {"input": 9, "graders": {"correct": {"type": "equals", "value": "file://other.txt"}}}
    project.jsonl("cases.jsonl", [*rows, added])
    assert project.run(regrade="latest").suites[0].metrics["correct"].cases == 3
    assert project.run(repeats=1).exit_code == 0
    assert project.cli("quarantine", "add", "c1", "--reason", "Flaky.").code == 0
    assert [move.name for move in project.run(repeats=1).suites[0].quarantined] == ["c1"]
    project.write(file, after)
    assert '1 case edited ("c1")' in project.run(repeats=1).reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "no-pii", "select": "tool_calls[*].argument"}, 'Did you mean "arguments"'),
        ({"type": "no-pii", "select": "tool_calls[tool=send].result"}, 'have no "tool"'),
        ({"type": "no-pii", "select": "chunks.text"}, r"chunks\[\*\].text"),
        ({"type": "starts-with", "value": " "}, "every answer would have it"),
        ({"type": "trajectory:tool-used", "value": "pay", "tools": "x"}, "leaves out every call"),
        ({"type": "context-recall"}, "rubric: context-recall"),
        ({"type": "llm-rubric"}, 'Use "judge"'),
        ({"type": "latency"}, "type: ceiling"),
    ],
)
def test_a_slip_in_the_options_is_named(grade, options, message):
    with pytest.raises(NoslipError, match=message):
        grade.build(options)


def test_a_cases_own_grader_keeps_to_its_metrics_scale(project):
    project.write("own.py", "def rate(output): return 5")
    project.cases(1, graders={"correct": {"type": "python", "value": "own:rate", "range": [1, 5]}})
    project.passing("True")
    project.configure()
    with pytest.raises(NoslipError, match='case "c0": this "correct" scores on another scale'):
        project.run()
