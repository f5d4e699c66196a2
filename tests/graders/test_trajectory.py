"""Graders of tool calls, retrieval and state."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noslip import Chunk, NoslipError, Output, Trace
from noslip.graders.kinds.json_match import pair_up
from support.graded import calls, grade_fixture  # noqa: F401

USED, SEQUENCE = "trajectory:tool-used", "trajectory:tool-sequence"
ARGUMENTS, LOOP = "trajectory:tool-args-match", "trajectory:no-loop"
STRICT = [
    {"type": SEQUENCE, "mode": "exact", "arguments": "exact"},
    {"type": SEQUENCE, "mode": "in_order", "arguments": "exact"},
    {"type": SEQUENCE, "mode": "any_order", "arguments": "exact"},
    {"type": ARGUMENTS, "mode": "exact"},
    {"type": "tool-call-f1", "arguments": "exact", "threshold": 1},
]


def wanted(*made):
    return [{"name": name, "arguments": arguments} for name, arguments in made]


@pytest.mark.parametrize("options", STRICT)
def test_the_calls_that_other_tools_misjudge(grade, options):
    pay = ("pay", {"amount": 1})
    assert grade(options, calls(pay, pay), wanted(pay, pay)).value == 1
    assert grade(options, calls(pay), wanted(pay, pay)).value == 0
    assert grade(options, calls(), wanted(pay)).value == 0
    assert grade(options, calls(("ping", {})), wanted(("ping", {}))).value == 1
    assert grade(options, calls(("pay", {"amount": 1.0})), wanted(pay)).value == 1
    assert grade(options, calls(("pay", {"amount": True})), wanted(pay)).value == 0
    score = grade(options, calls("ping", ("pay", {"amount": 2})), wanted(("ping", {}), pay))
    assert score.value == 0 and "step 2 (pay): amount is 2, not 1" in score.reason


@pytest.mark.parametrize("options", STRICT)
def test_an_empty_list_expects_no_call(grade, options):
    assert [grade(options, made, []).value for made in (calls(), calls("pay"))] == [1, 0]


@pytest.mark.parametrize("options", STRICT)
def test_arguments_that_were_not_recorded_are_not_guessed(grade, options):
    pay, blind = wanted(("pay", {"amount": 1})), calls(("pay", None))
    assert grade(options, blind, pay).status == "unmeasured"
    assert grade(options, blind, ["pay"]).value == 1
    assert grade(options, calls(("other", None)), pay).value == 0
    assert "not a JSON object" in grade(options, calls(("pay", '{"amo')), pay).reason


@pytest.mark.parametrize(
    ("options", "made", "fault"),
    [
        ({}, "axb", None),
        ({}, "ba", "step 1 (b) must come after step 2 (a)"),
        ({}, "ax", '"b" was not called, only "a", "x"'),
        ({"mode": "exact"}, "axb", 'step 2 (x) stands where "b" was expected'),
        ({"mode": "exact"}, "abb", "step 3 (b) was not expected"),
        ({"mode": "exact", "tools": ["a", "b"]}, "axb", None),
        ({"mode": "any_order"}, "bxa", None),
        ({"mode": "any_order", "extra_calls": "forbid"}, "bxa", "step 2 (x) was not expected"),
    ],
)
def test_sequences(grade, options, made, fault):
    score = grade({"type": SEQUENCE} | options, calls(*made), "a, b")
    assert (score.value, score.reason) == ((0, fault) if fault else (1, "made the 2 given calls"))


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"type": USED, "value": "search"}, 1),
        ({"type": USED, "value": ["search", "refund"]}, 0),
        ({"type": USED, "value": ["book", "refund"], "negate": True}, 0),
        ({"type": USED, "value": ["delete_*", "refund"], "negate": True}, 1),
        ({"type": USED, "value": [], "negate": True}, 1),
        ({"type": USED, "value": "book", "max": 0}, 0),
        ({"type": USED, "value": "book", "skip_failed": True}, 0),
        ({"type": USED, "value": {"pattern": "sea*", "min": 2, "max": 3}}, 1),
        ({"type": USED, "value": {"pattern": "sea*", "max": 1}}, 0),
        ({"type": SEQUENCE, "value": {"steps": ["search", "book"]}}, 1),
        ({"type": SEQUENCE, "value": {"steps": ["search", "book"], "mode": "exact"}}, 0),
        ({"type": ARGUMENTS, "value": {"name": "search", "args": {"q": "a"}}}, 1),
        ({"type": ARGUMENTS, "value": {"name": "search", "args": {"q": "a"}, "mode": "exact"}}, 0),
        ({"type": ARGUMENTS, "value": wanted(("search", {}), ("search", {"q": "a"}))}, 1),
        ({"type": ARGUMENTS, "value": [{"function": {"name": "book", "arguments": "{}"}}]}, 1),
        (STRICT[3] | {"value": wanted(("search", {"q": "a"})), "ignore": "pa*"}, 1),
        (STRICT[3] | {"value": wanted(("search", {"q": "a"})), "defaults": {"page": 1}}, 1),
        (STRICT[3] | {"value": wanted(("search", {"q": "a"})), "defaults": {"page": 2}}, 0),
        ({"type": "tool-call-f1", "value": "search, refund"}, 0.4),
        ({"type": "trajectory:step-count", "max": 3}, 1),
        ({"type": "trajectory:step-count", "value": 2}, 0),
        ({"type": "trajectory:step-count", "value": {"pattern": "b*", "min": 2}}, 0),
        ({"type": "trajectory:step-count", "against": "limit"}, 0),
    ],
)
def test_use_arguments_and_counts(grade, options, value):
    made = calls(("search", {"q": "a", "page": 1}), ("search", {"q": "b"}), ("book", {}, None, "!"))
    assert grade(options, made, limit="2").value == value


@pytest.mark.parametrize(
    ("made", "fault"),
    [
        ("aaa", None),
        ("xaaaa", 'loops from step 2: "a" ran'),
        ("xxabababab", 'loops from step 3: "a", "b" ran'),
        ("abacadaea", None),
        ([("poll", {}, n) for n in range(9)], None),
        ([("page", {"n": n}) for n in range(9)], None),
    ],
)
def test_loops(grade, made, fault):
    score = grade(LOOP, calls(*made))
    assert score.value == (not fault) and (fault or "no loop") in score.reason


def test_a_loop_needs_recorded_arguments(grade):
    assert grade(LOOP, calls(*[("search", None)] * 5)).status == "unmeasured"


def test_the_final_state(grade):
    options = {"type": "trajectory:final-state", "value": {"orders": {"7": {"status": "paid"}}}}
    left = {"orders": {"7": {"status": "open", "total": 3}}}
    assert grade(options, calls(state=left)).reason == 'orders.7.status is "open", not "paid"'
    assert grade(options | {"ignore": "status"}, calls(state=left)).value == 1
    assert grade(options | {"negate": True}, calls()).status == "unmeasured"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"type": ARGUMENTS, "value": {"name": "a", "argumets": {}}}, 'mean "arguments"'),
        ({"type": SEQUENCE, "value": {"steps": ["a"], "mode": "exakt"}}, 'mean "exact"'),
        ({"type": USED, "value": "a", "min": 2, "max": 1}, "above max"),
        ({"type": USED, "value": "a", "select": "output"}, "would do nothing"),
        ({"type": "trajectory:step-count"}, "needs max"),
    ],
)
def test_bad_options_are_refused(grade, options, complaint):
    with pytest.raises(NoslipError, match=complaint):
        grade.build(options)


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=4))
def test_pairing_is_as_good_as_trying_every_order(edges):
    pairs = pair_up(5, 5, lambda w, a: (w, a) in edges)
    best = max(len(edges & set(enumerate(order))) for order in permutations(range(5)))
    assert set(pairs.items()) <= edges and len(set(pairs.values())) == len(pairs) == best


def retrieved(ids, answer=""):
    return Output(answer, Trace(chunks=tuple(Chunk(f"All about\n{name}.", name) for name in ids)))


@pytest.mark.parametrize(
    ("kind", "options", "ids", "value"),
    [
        ("recall", {}, "xaab", 2 / 3),
        ("recall", {"k": 2}, "xab", 1 / 3),
        ("recall", {"by": "text", "value": ["ABOUT a", "about q"]}, "xa", 1 / 2),
        ("recall", {"threshold": 1}, "ab", 0),
        ("precision", {}, "xaa", 1 / 2),
        ("precision", {}, "", 0),
        ("mrr", {}, "xyb", 1 / 3),
        ("mrr", {}, "xy", 0),
    ],
)
def test_retrieval(grade, kind, options, ids, value):
    assert grade({"type": f"retrieval-{kind}"} | options, retrieved(ids), "a, b, c").value == value


def test_numeric_ids_in_a_cell_are_a_list(grade):
    assert grade("retrieval-recall", retrieved(["102"]), "101,102").value == 0.5


def test_retrieval_without_ids_or_relevant_chunks(grade):
    nameless = Output("", Trace(chunks=(Chunk("text"),)))
    assert grade("retrieval-recall", nameless, ["a"]).status == "unmeasured"
    assert grade("retrieval-recall", retrieved("a"), []).status == "not_applicable"


@pytest.mark.parametrize(
    ("answer", "options", "value"),
    [
        ("So [faq], and [source: terms; 1] [1-2].", {}, 1),
        ("So [faq] and [policy].", {}, 0),
        ("So [3].", {}, 0),
        ("So [faq], `a[9]`, [a link](x) [sic].", {}, 1),
        ("No source.", {}, 0),
        ("No source.", {"min": 0}, 1),
        ("So <ref>terms</ref> [9]", {"pattern": "<ref>(.*?)</ref>"}, 1),
        ({"sources": ["faq", "blog"]}, {"select": "output.sources"}, 0),
    ],
)
def test_citations(grade, answer, options, value):
    assert (
        grade({"type": "citations"} | options, retrieved(["faq", "terms"], answer)).value == value
    )


@pytest.mark.parametrize(("tools", "warned"), [("bok_*", True), ("book_*", False)])
def test_tools_that_name_no_call_are_reported(project, tools, warned):
    project.cases(2, expected=["book_flight"])
    project.passing("True")
    project.configure(graders={"ok": {"type": "trajectory:tool-sequence", "tools": tools}})
    kinds = [notice.kind for notice in project.run(repeats=1).suites[0].notices]
    assert ("tools_unmatched" in kinds) == warned
