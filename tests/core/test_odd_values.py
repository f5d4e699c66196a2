"""Whatever a value is, it costs at most its own sample, and every report is written."""

import json
import sys
import urllib.request

import pytest

from support import peer_files, traffic
from support.harness import configure, everything_written, samples, summary
from support.model_server import Fault, ModelServer
from support.reports import ONCE, viewing

KINDS = ("html", "md", "xml", "json", "jsonl", "csv")
REPORTS = [f"-or.{kind}" for kind in KINDS]

VALUES = """
import dataclasses
from noslip import Output, Score
from noslip.core.records import Chunk, ModelCall, ToolCall, Trace

def deep(levels):
    value = 1
    for _ in range(levels):
        value = [value]
    return value

def circular():
    value = {}
    value["a"] = value["b"] = value
    return value

def doubling(value):
    for _ in range(60):
        value = [value, value]
    return value

class Unprintable:
    def __str__(self):
        raise RuntimeError

@dataclasses.dataclass
class Box:
    content: object

HALF = "Thanks \\ud83d"
KEPT = [HALF, {HALF: 1}, {(1, 2): 3, None: 4}, float("nan"), 10**4298, deep(150), {"a": b"\\xff"}]
LOST = [10**4300, -(10**4299), {10**5000: 1}, Box(10**5000), "x" * 2**25 + "x", deep(300)]
LOST += [deep(20_000), circular(), doubling("x" * 50_000), Unprintable()]
ODD = KEPT + LOST
"""
KEPT, LOST = 7, 10
PLACES = {
    "answer": "return value",
    "metadata": "return Output('yes', metadata={'a': value})",
    "own trace": "return Output('yes', Trace(tool_calls=[ToolCall('f', value)]))",
    "arguments": "trial.tools.f(a=value)",
    "result": "trial.trace.tool_call('f', {}, value)",
    "state": "trial.trace.state = value",
    "messages": "return [{'role': 'assistant', 'content': 'yes', 'extra': value}]",
}


@pytest.fixture(autouse=True)
def _values(project):
    project.write("values.py", VALUES)


def agent(project, statement, values="ODD", **options):
    source = f"from values import *\ndef run(i, trial):\n    value = {values}[i]\n"
    project.write("agent.py", f"{source}    {statement}\n    return 'yes'\n")
    return {"python": "agent:run", "tools": {"f": {"result": 1}}} | options


def run_and_report(project, *arguments):
    """The samples' outcomes in the order of the cases, once every report has been written."""
    done = project.cli("run", *REPORTS, *arguments)
    assert "fault in noslip" not in done.text and done.code != 2, done.text
    assert all((project.root / f"r.{kind}").stat().st_size for kind in KINDS)
    assert project.cli("report", "r.jsonl", "-o", "again.html").code == 0
    ordered = sorted(samples(project), key=lambda sample: int(sample.case[1:]))
    return [sample.outcome for sample in ordered]


@pytest.mark.parametrize(
    ("place", "isolation"),
    [*((place, "none") for place in PLACES), ("answer", "process"), ("result", "process")],
)
@pytest.mark.slow
def test_in_a_python_agent(project, place, isolation):
    project.cases(KEPT + LOST)
    project.configure(ONCE, agent=agent(project, PLACES[place], isolation=isolation, concurrency=1))
    assert run_and_report(project) == ["scored"] * KEPT + ["crashed"] * LOST
    assert all("cannot be stored" in s.failure.message for s in samples(project) if s.failure)


def test_through_resume_the_viewer_compare_and_merge(project):
    project.cases(KEPT + 4)
    project.configure(ONCE, agent=agent(project, "return value"))
    outcomes = run_and_report(project)
    assert run_and_report(project, "--resume") == outcomes
    assert project.cli("compare", "r.jsonl", "latest", "-o", "c.json").code in (0, 1)
    with viewing(project) as viewer:
        run = json.loads((project.root / "r.json").read_text())["id"]
        assert "Thanks \ufffd" in urllib.request.urlopen(f"{viewer.url}runs/{run}").read().decode()
    for index in (1, 2):
        project.cli("run", "--shard", f"{index}/2", "-o", f"{index}.jsonl")
    project.cli("merge", "1.jsonl", "2.jsonl", "-o", "out.json")
    assert summary(project)["samples"]["crashed"] == 4


def test_in_errors_figures_and_fields_of_the_wrong_type(project):
    statements = [
        "raise ValueError(HALF)",
        "raise KeyError(10**5000)",
        "raise ValueError('word ' * 2**20)",
        "return Output('yes', tokens=10**400)",
        "return Output('yes', latency=1e308)",
        "return Output('yes', Trace(model_calls=[ModelCall('m', 10**400)]))",
        "return Output('yes', Trace(model_calls=[ModelCall('m', 1, cost_usd=-5.0)]))",
        "trial.trace.tool_call(5)",
        "trial.trace.retrieved([Chunk(None)])",
    ]
    project.cases(len(statements))
    branches = "\n    ".join(f"if i == {i}: {each}" for i, each in enumerate(statements))
    project.configure(ONCE, agent=agent(project, branches))
    assert run_and_report(project) == ["crashed"] * len(statements)
    assert max(len(sample.failure.message) for sample in samples(project)) < 1_000_010


def test_in_what_a_grader_gives(project):
    project.write(
        "grade.py",
        """
        from values import *
        def reason(input): return Score(1.0, [HALF, None, "word " * 2**20][input % 3])
        def details(input): return Score(1.0, details={"a": ODD[input]})
        def sensitive(input): return Score(1.0, sensitive=[HALF, 12345])
        def raises(input): raise KeyError([HALF, 10**5000, Unprintable()][input % 3])
        def wrong(input): return Score(1.0, details=[1]) if input else Score(1.0, correction=1e999)
        """,
    )
    names = ("reason", "details", "sensitive", "raises", "wrong")
    project.cases(KEPT + LOST)
    graders = {name: {"type": "python", "value": f"grade:{name}"} for name in names}
    project.configure(ONCE, agent=agent(project, "pass"), graders=graders)
    run_and_report(project)
    means = {name: summary(project, "r.json")["metrics"][name]["mean"] for name in names}
    assert means == {"reason": 1, "details": 1, "sensitive": 1, "raises": None, "wrong": None}


def test_a_lost_answer_fails_its_graders_and_keeps_its_tool_calls(project):
    project.cases(LOST)
    statement = "return Output(value, Trace(tool_calls=[ToolCall('refund', {'id': 7})]))"
    graders = {"polite": {"type": "contains", "value": "rude", "negate": True}}
    project.configure(ONCE, agent=agent(project, statement, "LOST"), graders=graders)
    assert project.run().suites[0].metrics["polite"].mean == 0
    assert {s.output.trace.tool_calls[0].name for s in samples(project)} == {"refund"}


@pytest.mark.parametrize(
    "answer",
    ["CARD + ' word' * 2**23", "'word ' * 2**23 + CARD", "{'card': CARD, 'n': 10**5000}"],
)
def test_a_leak_beside_a_value_that_is_lost_still_fails_and_is_masked(project, answer):
    card = "4111 1111 1111 1111"
    project.cases(20)
    project.configure(
        ONCE,
        agent=agent(project, f"CARD = {card!r}\n    if not i: return {answer}", "range(20)"),
        graders={"private": {"type": "no-pii"}},
        gates=[{"type": "never", "metric": "private"}],
    )
    assert project.cli("run", *REPORTS).code == 1
    assert card.encode() not in everything_written(project)


DOCUMENTS = {
    '"Thanks \\ud83d"': "scored",
    '{"output": %s, "tool_calls": [{"name": "refund"}]}' % ("9" * 5000): "scored",
    '{"output": %s}' % ("[" * 300 + "]" * 300): "crashed",
    '{"output": %s}' % ("[" * 100_000 + "]" * 100_000): "crashed",
    '{"output": "yes", "tokens": 1%s}' % ("0" * 400): "crashed",
}


@pytest.mark.parametrize("kind", ["command", "http"])
def test_in_what_a_program_or_a_server_sends(project, kind):
    project.cases(len(DOCUMENTS))
    for number, document in enumerate(DOCUMENTS):
        project.write(f"{number}.txt", document)
    printing = [sys.executable, "-S", "-c", "print(open(input() + '.txt').read())"]
    with ModelServer(
        lambda seen: Fault(200, list(DOCUMENTS)[seen.body["input"]].encode())
    ) as server:
        project.configure(ONCE, agent={kind: printing if kind == "command" else server.url})
        assert run_and_report(project) == list(DOCUMENTS.values())
    assert samples(project)[1].output.trace.tool_calls[0].name == "refund"


def test_in_recorded_answers(project):
    project.cases(3)
    answers = ['"\\ud83d"', "9" * 5000, '"yes", "tokens": 1' + "0" * 400]
    lines = (f'{{"id": "c{i}", "output": {answer}}}' for i, answer in enumerate(answers))
    project.write("answers.jsonl", "\n".join(lines))
    project.configure(ONCE, agent={"recorded": "answers.jsonl"})
    assert run_and_report(project) == ["scored", "scored", "crashed"]


def test_bisect_goes_on(project):
    project.cases(40)
    project.configure(agent=agent(project, "if i < 12: return value", "(ODD * 3)"))
    project.write(".gitignore", "__pycache__")
    good = project.commit()
    agent(project, "return value if i < 12 else 'no'", "(ODD * 3)")
    bad = project.commit()
    done = project.cli("bisect", good, bad, "--seed", 0, "-o", "found.json")
    assert f"The loss came with {bad[:10]}" in done.text


def test_in_what_a_model_replies(project):
    replies = [("Thanks \ud83d", "m", 1), ("yes", "m", 10**400), ("yes", "m", 10**19)]

    def reply(seen):
        text, model, tokens = replies[int(seen.prompt)]
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": tokens, "completion_tokens": 1}
        return Fault(200, {"model": model, "choices": [choice], "usage": usage})

    project.cases(len(replies))
    with ModelServer(reply) as server:
        configure(project, server, model={"retries": 0})
        first, *others = run_and_report(project, "--tier", "cached")
    assert first == "scored" and "scored" not in others


def test_in_another_tools_results(project):
    row = {"id": "a\ud83d", "input": "\ud83d", "output": "\ud83d", "score": 0, "slice": "\ud83d"}
    project.jsonl("table.jsonl", [row | {"reason": "\ud83d"}])
    text = json.dumps(peer_files.promptfoo([1, 0])).replace('"reason": "', '"reason": "\\ud83d')
    project.write("promptfoo.json", text)
    for name in ("table.jsonl", "promptfoo.json"):
        done = project.cli("compare", name, name, *REPORTS)
        assert done.code == 0, done.text


def test_in_the_canarys_traffic(project):
    traffic.configure(project)
    rows = traffic.rows(6, {"v1\ud83d": 1})
    for row, key in zip(rows, ("id", "input", "output", "slice", "error"), strict=False):
        row[key] = "Thanks \ud83d"
    rows[5] |= {"output": "x" * 2**25 + "x", "tokens": 10**400}
    log = project.jsonl("log.jsonl", rows)
    log.write_text(log.read_text() + '{"input": "q", "output": %s}' % ("9" * 5000))
    done = project.cli("canary", "log.jsonl")
    assert done.code == 0 and "fault in noslip" not in done.text, done.text
