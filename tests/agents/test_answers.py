"""The shapes in which agents give their answers and figures."""

import sys

import pytest

from noslip import NoslipError
from noslip.agents import recorded
from noslip.runner.sampling import execute
from noslip.usercode import calling
from support.harness import FLOOR, samples

PYTHON = {"python": "agent:run"}


def take(project, agent, source="", cases=1, **tier):
    project.cases(cases)
    project.write("agent.py", source)
    project.configure({"tiers": {"nightly": {"repeats": 1} | tier}}, agent=agent, gates=FLOOR)
    return project.run()


@pytest.mark.parametrize(
    "source",
    [
        "def run(i): yield from ['y', None, 'es']",
        "async def run(i):\n yield 'y'\n yield 'es'",
        "async def pieces():\n yield 'yes'\nasync def run(i): return pieces()",
        "async def run(i): return (letter for letter in 'yes')",
        "def run(i): yield {'role': 'assistant', 'content': 'yes'}",
        "def run(i): return b'yes'",
    ],
)
def test_a_streamed_answer_is_read_to_its_end(project, source):
    take(project, PYTHON, source)
    assert samples(project)[0].output.value == "yes"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_endless_stream_is_a_crash(project, monkeypatch, kind):
    monkeypatch.setattr(calling, "_MOST_PIECES", 100)
    assert "over 100 pieces" in take(project, PYTHON, f"{kind} run(i):\n while 1: yield 'y'").reason


@pytest.mark.parametrize(("printed", "answer"), [("3.50", "3.50"), ("NaN", "NaN"), ("3.5", 3.5)])
def test_a_printed_number_keeps_its_spelling(project, printed, answer):
    take(project, {"command": [sys.executable, "-Sc", f"print('{printed}')"]})
    assert samples(project)[0].output.value == answer


def test_a_command_with_an_open_quote_is_bad_config(project):
    with pytest.raises(NoslipError, match=r"line \d+: No closing quotation"):
        take(project, {"command": "node 'agent.js"})


def test_a_cost_of_nan_is_a_gap_and_the_budget_still_holds(project):
    source = (
        "import noslip\ndef run(i): return noslip.Output('yes', cost_usd=float(i % 2 or 'nan'))"
    )
    result = take(project, PYTHON | {"concurrency": 1}, source, cases=40, budget={"usd": 3})
    assert (result.verdict, result.suites[0].cost_usd) == ("error", 3)


@pytest.mark.parametrize("figure", ["cost_usd=1e999", "tokens=-4"])
def test_an_impossible_figure_is_a_crash(project, figure):
    source = f"import noslip\ndef run(i): return noslip.Output('yes', {figure})"
    assert "cannot be" in take(project, PYTHON, source).reason


def test_recorded_answers_that_outgrow_the_memory_keep_their_case_and_order(project, monkeypatch):
    monkeypatch.setattr(recorded, "_BYTES_IN_MEMORY", 100)
    rows = "".join(f"c{i % 2},answer {i},0.{i}\n" for i in range(4))
    project.write("answers.csv", f"Id,Output,Cost USD\n{rows}")
    take(project, {"recorded": "answers.csv"}, cases=2, repeats=2)
    stored = [(s.output.value, s.usage["cost"]) for s in samples(project)]
    assert stored == [(f"answer {i}", i / 10) for i in (0, 2, 1, 3)]


def test_a_long_run_tries_each_unmeasured_sample_again_as_it_goes(project, monkeypatch):
    monkeypatch.setattr(execute, "_BATCH", 4)
    source = """
        import noslip
        calls = []
        def run(i):
            calls.append(i)
            if calls.count(i) == 1:
                raise noslip.Unavailable
            return "yes"
        """
    result = take(project, PYTHON | {"concurrency": 1}, source, cases=10)
    calls = sys.modules["agent"].calls
    assert (result.verdict, len(calls), calls[:4]) == ("pass", 20, calls[4:8])


def test_a_mocked_tool_may_return_nothing(project):
    source = "def run(i, trial): return [trial.tools.notify(to='me')]"
    take(project, PYTHON | {"tools": {"notify": {"result": None}}}, source)
    assert samples(project)[0].output.value == [None]


@pytest.mark.parametrize(
    ("tool", "answer"),
    [
        ({"python": "agent:find"}, "Oslo"),
        ({"parameters": {"properties": {"city": {}}}, "result": "cold"}, "cold"),
        ({"result": "cold"}, "call find with named arguments, or list its `parameters`"),
    ],
)
def test_a_mocked_tool_names_positional_arguments(project, tool, answer):
    source = """
        def find(state, city): return city
        def run(i, trial): return trial.tools.find("Oslo")
        """
    take(project, PYTHON | {"tools": {"find": tool}}, source)
    [sample] = samples(project)
    if sample.failure:
        assert sample.failure.message == f"TypeError: {answer}"
    else:
        assert sample.output.value == answer
        assert sample.output.trace.tool_calls[0].arguments == {"city": "Oslo"}


def test_a_malformed_path_to_an_http_agents_answer_is_bad_config(project):
    with pytest.raises(NoslipError, match=r'"choices\[0" is not a path'):
        take(project, {"http": {"url": "http://127.0.0.1:9", "answer": "choices[0"}})


def test_a_failure_says_where_its_printed_output_starts(project):
    take(project, PYTHON, "def run(i):\n print('It printed:\\nthis')\n raise ValueError")
    failure = samples(project)[0].failure
    lines = failure.detail.split("\n")
    assert lines[failure.printed_at :] == ["It printed:", "It printed:", "this"]
