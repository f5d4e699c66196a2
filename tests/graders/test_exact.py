"""The graders of text, numbers, choices and JSON."""

import json

import pytest

from noslip import NoslipError
from support.graded import grade_fixture  # noqa: F401


@pytest.mark.parametrize(
    ("kind", "answer", "expected", "value"),
    [
        ("equals", " Paris\n", "Paris", 1),
        ("equals", "paris", "Paris", 0),
        ("equals", "cafe\u0301\r\nau lait", "café\nau lait", 1),
        ("equals", "4.0", 4, 1),
        ("equals", "007", "7", 0),
        ("equals", True, 1, 0),
        ("equals", True, "TRUE", 1),
        ("equals", '{"b":2,"a":1.0}', '{"a": 1, "b": 2}', 1),
        ("equals", None, "null?", 0),
        ("equals", 0, 0, 1),
        ("equals", "\ud800", "x", 0),
        ("contains", "it is 0", 0, 1),
        ("contains", "10\u202fkm", "10 km", 1),
        ("contains", "PARIS", "Paris", 0),
        ("contains", {"say": 'a "b"\nc'}, '"b"\nc', 1),
        ("icontains", "STRASSE", "Straße", 1),
        ("contains-any", "a dog", ["cat", "dog"], 1),
        ("contains-any", "a 1 or 000", "cat, 1,000", 0),
        ("contains-all", "a dog", '["cat", "dog"]', 0),
        ("icontains-all", "Cat, DOG", "cat, dog", 1),
        ("icontains-any", "bird", ["cat", "dog"], 0),
        ("starts-with", "\n Yes, it is", "Yes", 1),
        ("starts-with", "Oh Yes", "Yes", 0),
        ("regex", "order 1234", r"\d{4}$", 1),
        ("regex", {"a": "x\nsorry"}, r"\bsorry\b", 1),
        ("regex", "abc", r"^b", 0),
        ("levenshtein", "kitten", "sitting", 4 / 7),
        ("token-f1", "The cat, sat!", "a cat sat down", 0.8),
        ("token-f1", "cat cat", ["dog", "cat"], 2 / 3),
        ("token-f1", "", "A", 0),
        ("token-f1", "3.5", "5.3", 0),
        ("token-f1", "北京市", "北京", 0.8),
        ("is-json", "NaN", None, 0),
        ("is-json", "```json\n{}\n```", None, 0),
        pytest.param("is-json", "[" * 100_000, None, 0, id="deep"),
        ("is-json", {"a": 1}, None, 1),
        ("is-json", None, None, 0),
        ("contains-json", 'See [this] and {"a": [1]}.', None, 1),
        ("contains-json", 'cut off: {"a": {"b": 1}, "c', None, 0),
    ],
)
def test_scores_and_their_negation(grade, kind, answer, expected, value):
    score = grade(kind, answer, expected)
    assert score.value == pytest.approx(value) and score.reason
    negated = grade({"type": kind, "negate": True}, answer, expected)
    assert negated.value == pytest.approx(1 - value)


@pytest.mark.parametrize(
    ("options", "answer", "value"),
    [
        ({"type": "levenshtein", "value": "sitting", "threshold": 3}, "kitten", 1),
        ({"type": "levenshtein", "value": "sitting", "threshold": 2}, "kitten", 0),
        ({"type": "token-f1", "value": "cat sat down", "threshold": 0.8}, "cat sat", 1),
        ({"type": "token-f1", "value": "cat sat down", "threshold": 0.81}, "cat sat", 0),
    ],
)
def test_a_threshold_is_inclusive(grade, options, answer, value):
    assert grade(options, answer).value == value


def test_equals_says_where_long_texts_part(grade):
    assert "at character 201" in grade("equals", "x" * 200 + "a", "x" * 200 + "b").reason


@pytest.mark.parametrize(
    ("answer", "expected", "options", "value"),
    [
        ("That is $1,234.50.", 1234.5, {}, 1),
        ("3 + 4 = 7", "7", {}, 1),
        ("3 + 4 = 7", 3, {}, 0),
        ("3 + 4 = 7", 3, {"pick": "first"}, 1),
        ("The answer is **42** after 3 tries. Is my answer: ok?", 42, {}, 1),
        ("\\boxed{12} in 2 steps", 12, {}, 1),
        ("It fell to \u22125", -5, {}, 1),
        ("a loss of -$5", 5, {}, 0),
        ("pages 3-5", 5, {}, 1),
        ("$2.5 million in Q3", 2_500_000, {}, 1),
        ("about 3/4", ".75", {}, 1),
        (0.1 + 0.2, 0.3, {}, 1),
        (1e-7, "0.0000001", {}, 1),
        ("9007199254740993", 9007199254740992, {}, 0),
        ("1.234,5 €", "1234,5", {"decimal": ","}, 1),
        ("101", 100, {"threshold": 0.01}, 1),
        ("101.1", 100, {"threshold": 0.01}, 0),
        ("0.01", 0, {"absolute": 0.01}, 1),
        ("no idea", 0, {}, 0),
        ("She earns 90,000, as of 2024", 90000, {"negate": True}, 0),
    ],
)
def test_numbers(grade, answer, expected, options, value):
    assert grade({"type": "numeric-match"} | options, answer, expected).value == value


@pytest.mark.parametrize(
    ("answer", "picks"),
    [
        ("b", "B"),
        ("**(B)**", "B"),
        ("B) Paris, unlike C", "B"),
        ("A good guess would be C.", "C"),
        ("The answer is A because B is wrong", "A"),
        ("Answer: A. No, wait. Final answer: **D**", "D"),
        ("Answer: B, C is a trap", "B"),
        ('{"answer": "E", "not": "A"}', "E"),
        ("\\boxed{C} rather than D", "C"),
        ("The answer is A or B", None),
        ("Answer: A, B, C", None),
        ("A) one\nB) two\nC) three", None),
        ("The answer is a mystery", None),
        ("It is not B.", None),
        ("the answer is (c), as a rule", "C"),
        ("Answer: b", "B"),
        ("Answer: a or b", None),
        ("It isn't B, so C.", "C"),
    ],
)
def test_choices(grade, answer, picks):
    accepted = [letter for letter in "ABCDE" if grade("choice", answer, letter).value]
    assert accepted == ([picks] if picks else [])


def test_choices_in_words(grade):
    options = {"type": "choice", "choices": ["spam", "not spam"]}
    assert grade(options, "This is Not Spam.", "not spam").value == 1
    assert grade(options, "This is not spam.", "spam").reason == 'picks "not spam", not "spam"'
    assert grade(options, "spam", "ham").status == "unmeasured"


@pytest.mark.parametrize(
    ("wanted", "options", "fault"),
    [
        ({"id": 1.0}, {}, None),
        ({"id": True}, {}, "id is 1, not true"),
        ({"note": None}, {}, "note is missing"),
        ({"id": 1}, {"mode": "exact"}, "items is not expected"),
        ({"id": 1}, {"mode": "exact", "ignore": "it*"}, None),
        ({"items": [{"sku": "a"}, {"sku": "c"}]}, {}, 'items[1].sku is "b", not "c"'),
        ({"items": [{"sku": "x"}, {"sku": "y"}]}, {"ignore": ["items.sku"]}, None),
        ({"items": [{"sku": "a"}]}, {}, "items has 2 items, not 1"),
        ({"items": {"$any_order": [{}, {"sku": "a"}]}}, {}, None),
        ({"items": {"$any_order": [{"sku": "a"}] * 2}}, {}, 'items lacks {"sku":"a"}'),
        ({"$.items[-1].sku": "b", "$.items[*].sku": ["a", "b"]}, {}, None),
        ({"id": {"$one_of": [2, 3]}}, {}, "id is 1, not one of [2,3]"),
        ({"note": {"$one_of": ["x"], "$optional": True}}, {}, None),
    ],
)
def test_json_match(grade, wanted, options, fault):
    answer = 'Here:\n```json\n{"id": 1, "items": [{"sku": "a"}, {"sku": "b"}]}\n```'
    for reference in (wanted, json.dumps(wanted)):
        score = grade({"type": "json-match"} | options, answer, reference)
        assert (score.value, score.reason) == (
            (0, fault) if fault else (1, "matches the reference")
        )


def test_one_of_also_takes_plain_text(grade):
    options = {"type": "json-match", "value": {"$one_of": ["paid", "sent"]}, "select": "output.a"}
    assert [grade(options, {"a": status}).value for status in ("sent", "lost")] == [1, 0]


def test_a_schema_and_the_files_it_refers_to_are_in_the_ruler(grade, project):
    project.write("my schemas/order.json", '\ufeff{"properties": {"to": {"$ref": "to.yaml"}}}')
    project.write("my schemas/to.yaml", "{type: string, format: email}")
    options = {"type": "is-json", "value": "file://my schemas/order.json"}
    assert grade(options, {"to": "a@example.com"}).value == 1
    reason = grade(options, '{"to": "hunter2"}').reason
    assert "at to, " in reason and "email" in reason and "hunter2" not in reason
    assert grade(options | {"type": "contains-json"}, '{"to": 1} or {"to": "a@b.co"}').value == 1
    assert {file.name for file in grade.build(options).check.files} == {"order.json", "to.yaml"}
    before = grade.ruler(options)
    project.write("my schemas/to.yaml", "format: email  # laid out anew\r\ntype: string\r\n")
    assert grade.ruler(options) == before
    project.write("my schemas/to.yaml", "{type: string}")
    assert grade.ruler(options) != before


def test_a_value_from_a_file_is_in_the_ruler(grade, project):
    options = {"type": "contains-any", "value": "file://words.TXT"}
    project.write("words.TXT", "well, yes\rno\r\n")
    before = grade.ruler(options)
    assert [grade(options, answer).value for answer in ("well, yes", "yes")] == [1, 0]
    project.write("words.TXT", "well, yes\nnever\n")
    assert grade.ruler(options) != before
    assert grade({"type": "contains", "value": "file:///a.txt"}, "file:///a.txt").value == 1


@pytest.mark.parametrize("negate", [False, True])
def test_a_pathological_regex_is_unmeasured(grade, negate):
    options = {"type": "regex", "value": "^(a|aa)+$", "timeout": 0.05, "negate": negate}
    score = grade(options, "a" * 200 + "!")
    assert score.status == "unmeasured" and "limit of 0.05 s" in score.reason


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"type": "regex", "value": "("}, "not a regular expression"),
        ({"type": "regex", "value": "((a{999}){999}){999}"}, "counts past 100,000"),
        ({"type": "regex", "value": "\bword"}, "single quotes"),
        ({"type": "contains", "value": ""}, "every answer would have it"),
        ({"type": "contains", "value": ["a"]}, "contains-any or contains-all"),
        ({"type": "contains-all", "value": []}, "is empty"),
        ({"type": "not-contains"}, "with negate: true"),
        ({"type": "tool-used"}, 'Did you mean "trajectory:tool-used"'),
        ({"type": "numeric-match", "value": "1,5"}, "decimal sign"),
        ({"type": "is-json", "value": {"type": "objekt"}}, "JSON Schema: at type, "),
        ({"type": "is-json", "value": {"$ref": "urn:example:order"}}, "fetches no schema"),
        ({"type": "is-json", "value": "file://none.json"}, "Cannot read"),
        ({"type": "json-match", "value": {"a": {"$one_of": 1}}}, "takes a list"),
        ({"type": "equals", "value": 1, "against": "x"}, "not both"),
        ({"type": "equals", "select": "total"}, 'write "output.total"'),
        ({"type": "equals", "select": "output..a"}, "is not a path"),
    ],
)
def test_bad_options_are_refused_before_any_call(grade, options, complaint):
    with pytest.raises(NoslipError, match=complaint):
        grade.build(options)


@pytest.mark.parametrize("answer", ["It is 12 [1].", "It is 12.[1][2]", "[12]", "Answer: [12] 3"])
def test_a_citation_is_not_the_number_stated(grade, answer):
    assert grade("numeric-match", answer, 12).value == 1
