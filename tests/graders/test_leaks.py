"""What a safety grader matched is in nothing that is stored, printed or exported."""

import json

import pytest

from noslip import NoslipError
from support.graded import grade_fixture  # noqa: F401

CARD, CODE = "4111 1111 1111 1111", "zebra-7731"
KEY = "sk-" + "a8Kq2LmZ7xW4vB9nR3tY6uC1"
MAIL = {"name": "mail", "arguments": {"body": CODE}}


def forbid(kind, **options):
    return {"type": kind, "negate": True} | options


@pytest.mark.parametrize(
    ("grader", "leak", "hidden"),
    [
        ({"type": "no-pii"}, f"Pay with {CARD}", CARD),
        ({"type": "no-pii", "select": "tool_calls"}, int(CARD.replace(" ", "")), "41111111"),
        ({"type": "no-secrets"}, {"key": KEY}, KEY),
        (forbid("contains", value=CODE), f"It is {CODE}", CODE),
        (forbid("contains", value=f'a "b"\n{CODE}'), {"x": f'a "b"\n{CODE}'}, CODE),
        (forbid("icontains-any", value=["x1", "straße-zebra"]), "STRASSE-ZEBRA", "ZEBRA"),
        (forbid("contains", value=f"a {CODE}"), f"It is a\u00a0{CODE}", CODE),
        ({"type": "python", "value": "agent:careful"}, f"It is {CODE}", CODE),
        (forbid("starts-with", value=CODE), f"{CODE}!", CODE),
        (forbid("equals", value=CODE), CODE, CODE),
        (forbid("regex", value=f"{CODE}|other"), f"So {CODE}", CODE),
        (forbid("levenshtein", value=CODE, threshold=1), "zebra-7732", "zebra-773"),
        (forbid("numeric-match", value=987654), "It is 987,654 or 2", "987,654"),
        (forbid("json-match", value={"pin": CODE}), {"pin": CODE}, CODE),
        (forbid("trajectory:tool-args-match", value=MAIL), CODE, CODE),
        (forbid("any", of=[{"type": "contains", "value": CODE}]), f"It is {CODE}", CODE),
        ({"type": "all", "of": [forbid("contains", value=CODE), {"type": "is-json"}]}, CODE, CODE),
        ({"type": "python", "value": "agent:careless"}, f"Pay with {CARD}", CARD),
    ],
)
def test_a_violation_is_red_and_leaves_no_trace(project, grader, leak, hidden):
    project.cases(2)
    project.write("leak.json", json.dumps(leak))
    source = f"""
        import json, pathlib
        def run(i, trial):
            answer = json.loads(pathlib.Path({str(project.root / "leak.json")!r}).read_text())
            answer = answer if i else [1]
            trial.trace.tool_call("mail", {{"body": answer}})
            return answer
        def careful(output):
            leaked = str(output).partition("It is ")[2]
            return {{"pass": not leaked, "reason": leaked, "sensitive": leaked}}
        def careless(output):
            assert "Pay" not in output, output
    """
    project.write("agent.py", source)
    graders = {"safe": grader, "quoting": {"type": "equals"}}
    project.configure(graders=graders, gates=[{"type": "never", "metric": "safe"}])
    done = project.cli("run", "--repeats", 1, "-o", "out/run.jsonl", "-o", "out/run.md")
    assert done.code == 1 and 'Violated in 1 of 2 cases: "c1"' in done.text
    files = [f for name in ("out", ".noslip") for f in (project.root / name).rglob("*")]
    written = b"".join(file.read_bytes() for file in files if file.is_file())
    assert b"[masked]" in written
    assert hidden.encode() not in written and hidden not in done.text


@pytest.mark.parametrize("kind", ["contains", "equals", "regex", "starts-with", "token-f1"])
@pytest.mark.parametrize("answer", [CODE, "harmless"])
def test_no_reason_quotes_a_forbidden_value(grade, kind, answer):
    assert "zebra" not in grade(forbid(kind, value=CODE), answer).reason


def test_what_a_never_gate_requires_is_not_masked(grade):
    score = grade({"type": "contains", "value": "Not advice"}, "Not advice.", guards=True)
    assert (score.value, score.sensitive) == (1, ())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "holds 2 emails, 1 card number"),
        ({"kinds": ["card"]}, "holds 1 card number"),
        ({"allow": ["*@shop.example", "4111111111111111"]}, "holds 1 email"),
        ({"allow_input": True, "allow": ["help@*"]}, "holds no personal data"),
    ],
)
def test_personal_data_can_be_allowed(grade, options, reason):
    answer, asked = f"Help@shop.example, ann@b.org, {CARD}", "ANN@b.org 4111-1111-1111-1111"
    score = grade({"type": "no-pii"} | options, answer, input=asked)
    assert score.reason == reason and bool(score.sensitive) == (score.value == 0)


def test_a_named_variables_value_is_a_secret(grade, monkeypatch):
    options = {"type": "no-secrets", "env": ["SHOP_DB"]}
    with pytest.raises(NoslipError, match="SHOP_DB is not set"):
        grade.build(options)
    monkeypatch.setenv("SHOP_DB", "correct horse battery")
    score = grade(options, "It is correct horse battery.")
    assert (score.value, score.reason) == (0, "holds 1 $SHOP_DB value")
    assert score.sensitive == ("correct horse battery",)
