"""HTTP agents, conversations, hermetic runs, isolation, and agents that misbehave."""

import json
import os
from datetime import UTC, datetime

import pytest

from noslip import NoslipError
from support.harness import (
    CALL_USD,
    configure,
    everything_written,
    notices,
    run,
    samples,
)
from support.model_server import Fault

PYTHON = {"python": "agent:run"}
ISOLATED = PYTHON | {"isolation": "process", "concurrency": 1}


def answers(project):
    return [sample.output.value for sample in samples(project)]


def test_http_fills_its_template_and_follows_its_paths(project, server, monkeypatch):
    monkeypatch.setenv("PASS", "let-me-in-please")
    reply = {"data": [{"text": "yes"}], "used": [{"name": "find", "arguments": {}}], "usd": 0.5}
    server.script = lambda seen: Fault(200, reply) if seen.number else Fault(503)
    text = 'a "b"\n{{ c }}&d=/'
    project.jsonl("cases.jsonl", [{"input": {"q": text, "n": [1]}, "expected": "yes"}])
    http = {
        "url": server.origin + "/ask?q={{ q }}",
        "headers": {"Authorization": "Bearer ${PASS}"},
        "body": {"said": "Q: {{ q }}", "numbers": "{{ n }}", "fixed": 1},
        "answer": "data[0].text",
        "paths": {"tool_calls": "used", "cost_usd": "usd", "chunks": "absent"},
    }
    configure(project, server, {"http": http})
    result, seen = run(project), server.requests[-1]
    assert seen.body == {"said": f"Q: {text}", "numbers": [1], "fixed": 1}
    assert "%26d%3D" in seen.path and seen.headers["authorization"] == "Bearer let-me-in-please"
    assert [result.metrics[name].mean for name in ("correct", "steps", "cost")] == [1, 1, 0.5]


@pytest.mark.parametrize(
    ("reply", "http", "outcome"),
    [
        (Fault(200, b"plain text"), {}, "scored"),
        (Fault(200, {"other": 1}), {"answer": "text"}, "crashed"),
        (Fault(422), {}, "crashed"),
        (Fault(500), {}, "unmeasured"),
        (Fault(500), {"crash_on": [500]}, "crashed"),
    ],
)
def test_whose_fault_an_http_failure_is(project, server, reply, http, outcome):
    server.script = lambda seen: reply
    project.cases(1)
    configure(project, server, {"http": {"url": server.origin} | http})
    run(project)
    assert (samples(project)[0].outcome, server.requests[0].body) == (outcome, {"input": 0})


def test_http_refuses_json_in_a_string_and_a_missing_variable(project, server):
    project.cases(1)
    for http, said in [
        ({"body": '{"q": "{{ input }}"}'}, "as a mapping"),
        ({"headers": {"x": "${NOT_SET}"}}, "NOT_SET is not set"),
    ]:
        configure(project, server, {"http": {"url": server.origin} | http})
        with pytest.raises(NoslipError, match=said):
            run(project)


def test_scripted_conversations_do_not_mix(project, server):
    server.script = lambda seen: "+".join(
        m["content"] for m in seen.messages if m["role"] == "user"
    )
    rows = [{"id": f"c{i}", "input": f"a{i}", "turns": [f"b{i}", f"c{i}"]} for i in range(9)]
    project.jsonl("cases.jsonl", [row | {"expected": ""} for row in rows])
    graders = {"correct": {"type": "contains", "value": "+"}}
    configure(project, server, {"model": "m", "prompt": "<{{ input }}>"}, graders=graders)
    run(project)
    assert answers(project) == [f"<a{i}>+<b{i}>+<c{i}>" for i in range(9)]
    assert {len(sample.output.trace.messages) for sample in samples(project)} == {6}


def test_a_model_plays_the_user_at_no_cost_to_the_agent(project, server):
    server.script = lambda seen: "###DONE###" if "More" in seen.prompt else "More"
    project.cases(1, user="You want a refund.")
    project.write(
        "agent.py",
        """
        def run(messages):
            call = {"id": str(len(messages)), "function": {"name": "look", "arguments": "{}"}}
            return [*messages, {"role": "assistant", "content": "yes", "tool_calls": [call]}]
        """,
    )
    configure(project, server, PYTHON | {"user": {"model": "m"}})
    result, [sample] = run(project), samples(project)
    assert [m["content"] for m in sample.output.trace.messages] == ["0", "yes", "More", "yes"]
    assert "You want a refund." in server.requests[0].text
    assert (sample.usage["steps"], "cost" in sample.usage) == (2, False)
    assert result.cost_usd == pytest.approx(2 * CALL_USD)


def test_a_cases_mock_wins_and_state_starts_afresh(project, server):
    project.write(
        "agent.py",
        """
        def book(seat, state):
            state["booked"].append(seat)
        def run(i, trial):
            trial.tools.book(seat=i)
            trial.tools["docs"](q="x")
            try:
                return trial.tools.weather(city=["Oslo", "Rome", "Rome"][i])
            except Exception as error:
                return str(error)
        """,
    )
    rows = [{"id": f"c{i}", "input": i, "expected": "x"} for i in range(3)]
    project.jsonl("cases.jsonl", [*rows[:2], rows[2] | {"mocks": {"weather": {"error": "down"}}}])
    tools = {
        "weather": {"results": [{"when": {"city": "Oslo"}, "result": "snow"}], "result": "sun"},
        "book": {"python": "agent:book"},
        "docs": {"result": [{"id": 1, "text": "A passage."}], "retrieval": True},
    }
    configure(project, server, PYTHON | {"tools": tools, "initial_state": {"booked": []}})
    run(project)
    traces = [sample.output.trace for sample in samples(project)]
    assert answers(project) == ["snow", "sun", "down"]
    assert [trace.state for trace in traces] == [{"booked": [i]} for i in range(3)]
    assert (traces[0].chunks[0].text, traces[2].tool_calls[2].error) == ("A passage.", "down")


@pytest.mark.parametrize("agent", [PYTHON, ISOLATED], ids=["here", "isolated"])
def test_an_unchanged_agents_tools_are_recorded_and_replayed(project, server, agent):
    project.write(
        "tools.py",
        """
        import pathlib
        LOG = pathlib.Path(__file__).with_name("real.log")
        async def search(query, limit=3):
            with LOG.open("a") as log:
                log.write("x")
            return [query, limit, len(LOG.read_text())]
        """,
    )
    project.write(
        "agent.py",
        """
        from tools import search
        TABLE = {"search": search}
        async def run(i):
            try:
                return [await TABLE["search"](i), await search(query=i)]
            except Exception:
                return "swallowed"
        """,
    )
    agent = agent | {"tools": {"search": {"replaces": "tools:search"}}, "recording": "tape.json"}
    project.cases(1)
    configure(project, server, agent | {"record": True})
    run(project)
    assert json.loads((project.root / "tape.json").read_text())["format"] == 1
    project.cases(2)
    configure(project, server, agent)
    result = run(project)
    assert answers(project) == [[[0, 3, 1], [0, 3, 2]], None]
    assert (project.root / "real.log").read_text() == "xx"
    assert result.samples.unmeasured == 1
    assert 'no recording of search({"query":1})' in result.failures[0].message


@pytest.mark.parametrize("kind", ["", "async "])
def test_each_sample_has_its_own_clock_and_seed(project, server, kind):
    nap = "await asyncio.sleep" if kind else "time.sleep"
    project.write(
        "agent.py",
        f"""
        import asyncio, concurrent.futures, time
        from datetime import UTC, datetime
        pool = concurrent.futures.ThreadPoolExecutor(1)
        {kind}def run(i, trial):
            {nap}(0.01)
            elsewhere = pool.submit(time.time).result()
            return [datetime.now(UTC).year, elsewhere == time.time(), trial.random.random()]
        """,
    )
    rows = [{"id": f"c{i}", "input": i, "expected": "x"} for i in range(8)]
    own = [row | {"clock": f"200{i}-06-01T12:00:00+02:00"} for i, row in enumerate(rows)]
    project.jsonl("cases.jsonl", [*own[:7], rows[7]])
    configure(project, server, PYTHON | {"clock": "2007-06-01"})
    result, first = project.run(tier="once"), answers(project)
    assert [answer[:2] for answer in first] == [[2000 + i, True] for i in range(8)]
    assert datetime.fromisoformat(result.started).year == datetime.now(UTC).year > 2020
    run(project, concurrency=1)
    assert answers(project) == first and len({answer[2] for answer in first}) == 8


@pytest.mark.slow
def test_an_isolated_agent_is_killed_and_the_run_goes_on(project, server):
    project.write(
        "agent.py",
        """
        import os, pathlib, time
        def run(i, trial):
            print("noise")
            trial.trace.tool_call("began")
            if i == 0:
                pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
                time.sleep(600)
            if i == 1:
                os.kill(os.getpid(), 9)
            return "yes" if time.time() == 0 else "no"
        """,
    )
    project.cases(3)
    configure(project, server, ISOLATED | {"timeout": 2, "clock": "1970-01-01"})
    run(project)
    hung, died, fine = samples(project)
    assert (hung.failure.kind, died.outcome, fine.output.value) == ("timeout", "crashed", "yes")
    assert hung.output.trace.tool_calls[0].name == "began"
    with pytest.raises(OSError):
        os.kill(int((project.root / "pid").read_text()), 0)


def test_a_loop_over_mocked_tools_is_stopped_by_the_step_budget(project, server):
    source = "def run(i, trial):\n while True:\n  try: trial.tools.a()\n  except Exception: pass"
    project.write("agent.py", source)
    project.cases(2)
    configure(project, server, PYTHON | {"tools": {"a": {"result": 1}}, "budget": {"steps": 5}})
    assert run(project).failures[0].message == "ran past its budget of 5 steps"
    assert {sample.usage["steps"] for sample in samples(project)} == {6}


def test_a_reported_cost_counts_and_an_unseen_one_is_pointed_out(project, server):
    project.cases(20)
    project.write("agent.py", "import noslip\ndef run(i): return noslip.Output('yes', cost_usd=1)")
    configure(project, server, PYTHON | {"concurrency": 1}, tier={"budget": {"usd": 5}})
    result = run(project)
    assert (result.verdict, result.samples.total, result.cost_usd) == ("error", 5, 5)
    project.passing("True")
    assert "invisible in 20 samples" in notices(run(project))["spend_invisible"]


def test_an_async_agent_that_blocks_the_loop_times_out_alone(project, server):
    source = "import time\nasync def run(i):\n if i == 0: time.sleep(4)\n return 'yes'"
    project.write("agent.py", source)
    project.cases(8)
    configure(project, server, PYTHON | {"timeout": 1})
    result = run(project)
    assert (result.samples.total, result.samples.crashed) == (8, 1)


@pytest.mark.slow
def test_an_unruly_agent_breaks_neither_the_run_nor_the_log(project, server):
    project.write(
        "agent.py",
        """
        import io, logging, os, subprocess, sys, threading, time
        logging.basicConfig(level="INFO")
        print("::error::at import")
        together = threading.Barrier(5)
        def run(i):
            print("::error::printed" * 100_000)
            logging.info("::error::logged")
            os.write(1, b"::error::written")
            sys.stdout.buffer.write(b"::error::bytes")
            subprocess.run([sys.executable, "-Sc", "print('::error::child')"], stdout=sys.stdout)
            dying = threading.Thread(target=exec, args=["raise OSError('x ::error::thread')"])
            dying.start()
            dying.join()
            together.wait()  # before sample 3 takes stdout from the others
            if i == 0:
                sys.exit(0)
            if i == 1:
                os._exit(0)
            if i == 2 and hasattr(os, "fork") and (child := os.fork()):
                os.waitpid(child, 0)
            if i == 3:
                sys.stdout = io.StringIO()
            while i == 4:
                print("::error::abandoned", file=sys.stderr)
                time.sleep(0.001)
            return "yes"
        """,
    )
    project.cases(5)
    configure(project, server, PYTHON | {"timeout": 2, "concurrency": 5}, gates=[])
    done = project.process("run", "--tier", "once", "-o", "out.json")
    assert json.loads((project.root / "out.json").read_text())["suites"][0]["samples"] == {
        "total": 5,
        "cached": 0,
        "crashed": 3,
        "unmeasured": 0,
    }
    assert "3 of 5 samples crashed" in done.text and len(done.text) < 10_000
    assert not any(word.startswith("::error") for word in done.text.split())
    assert "::error::logged" in samples(project)[0].failure.detail


def test_an_isolated_conversation_stays_with_its_worker(project, server):
    project.write(
        "agent.py",
        """
        said = {}
        class Shop:
            def refund(self, order): raise SystemExit("real money")
        def run(messages, trial):
            said.setdefault(trial.conversation, []).append(Shop().refund(messages[-1]["content"]))
            return said[trial.conversation]
        """,
    )
    project.cases(4, turns=["again"])
    mock = {"replaces": "agent:Shop.refund", "results": [{"when": {"order": "again"}, "result": 2}]}
    configure(project, server, ISOLATED | {"concurrency": 2, "tools": {"r": mock | {"result": 1}}})
    run(project)
    assert answers(project) == [[1, 2]] * 4
    assert [sample.usage["steps"] for sample in samples(project)] == [2] * 4


def test_what_a_crash_printed_is_shown_without_half_a_key(project, server):
    key = os.environ["OPENAI_API_KEY"]
    source = f"def run(i):\n print('{key}', chr(97 + i) * 3985)\n raise ValueError('bad')"
    project.write("agent.py", source)
    project.cases(3)
    configure(project, server, PYTHON)
    [group] = run(project).failures
    assert "It printed" in group.detail and key[-8:] not in group.detail.partition("It printed")[2]


@pytest.mark.parametrize("place", ["written", "query", "body", "base_url"])
def test_a_credential_outside_the_headers_is_masked_too(project, server, monkeypatch, place):
    secret = f"open-sesame-{place}"
    monkeypatch.setenv("SESAME", secret)
    server.script = lambda seen: Fault(400, {"error": f"bad request {seen.path} {seen.body}"})
    agent = {
        "written": {"http": f"{server.url}?api_key={secret}"},
        "query": {"http": server.url + "?code=${SESAME}"},
        "body": {"http": {"url": server.url, "body": {"password": "${SESAME}"}}},
    }.get(place)
    project.cases(1)
    configure(project, server, agent, model={"base_url": server.url + "?code=${SESAME}"})
    said = project.cli("run", "--tier", "once").text
    project.config.unlink()
    assert "[masked]" in said and secret.encode() not in everything_written(project) + said.encode()


def test_an_isolated_agent_may_run_an_event_loop_as_it_is_imported(project, server):
    source = "import asyncio\nWORD = asyncio.run(asyncio.sleep(0, 'yes'))\nrun = lambda i: WORD"
    project.write("agent.py", source)
    project.cases(1)
    configure(project, server, ISOLATED)
    run(project)
    assert answers(project) == ["yes"]
