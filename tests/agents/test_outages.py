"""A dependency that is down leaves a sample unmeasured, and the agent's own bug stays a crash.

tests/real/test_clients.py tries many more libraries, and Node.
"""

import socket
import sys
import traceback
from pathlib import Path
from textwrap import indent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noslip.agents.outages.error_kinds import outage_among
from noslip.agents.outages.printed import error_records
from support.harness import configure, run, samples, stop_soon
from support.model_server import HANG, Fault

PYTHON = {"python": "agent:run"}
PRELUDE = """
import asyncio, concurrent.futures, json, logging, socket, sqlite3, subprocess, sys, threading, time
import urllib.request
UP, CLOSED, SILENT = {up!r}, ("127.0.0.1", {closed}), ("127.0.0.1", {silent})
def get(path): return urllib.request.urlopen(f"{{UP}}/{{path}}")
def refused(): socket.create_connection(CLOSED)
def hang(): urllib.request.urlopen("http://%s:%d" % SILENT)
async def listen():
    reader, writer = await asyncio.open_connection(*SILENT)
    await reader.read(1)
async def within(work): await asyncio.wait_for(work, 0.05)
"""
OUTAGES = {
    "refused": "refused()",
    "503": "get(503)",
    "429": "get(429)",
    "401": "get(401)",
    "read timeout": "socket.create_connection(SILENT, 0.05).recv(1)",
    "asyncio timeout": "asyncio.run(within(listen()))",
    "its own": "raise ConnectionError('db down')",
    "cause": "try: get(502)\nexcept OSError as error: raise KeyError('search') from error",
    "context": "try: refused()\nexcept OSError: None.answer",
    "after a miss": "try: {}['cached']\nexcept KeyError: get(500)",
    "group": "try: refused()\nexcept OSError as e: kept = e\nraise ExceptionGroup('tools', [kept])",
    "retold": "try: refused()\nexcept OSError as e: kept = e\nraise RuntimeError(f'No: {kept}')",
}
UNPRINTED_OUTAGES = {
    "hidden": "try: refused()\nexcept OSError: raise ValueError('no search') from None",
    "argument": "try: get(503)\nexcept OSError as e: kept = e\nraise ValueError(kept)",
    "left waiting": "concurrent.futures.ThreadPoolExecutor().submit(hang).result(0.3)",
    "exit": "try: refused()\nexcept OSError: sys.exit(1)",
    "retold by requests": (
        "import requests\ntry: requests.get('http://%s:%d' % CLOSED)\n"
        "except OSError as e: kept = str(e)\nraise RuntimeError(f'search failed: {kept}')"
    ),
    "program": (
        "code = f'import socket; socket.create_connection({CLOSED})'\n"
        "subprocess.run([sys.executable, '-Sc', code], check=True, capture_output=True)"
    ),
    "unchecked": "import requests\nreply = requests.get(UP + '/503')\nreply.json()['hits']",
}
MISTAKES = {
    "400": "get(400)",
    "404": "get(404)",
    "409": "get(409)",
    "422": "get(422)",
    "file": "open('no such file')",
    "address": "urllib.request.urlopen('file:///no/such/file')",
    "table": "sqlite3.connect(':memory:').execute('SELECT * FROM orders')",
    "sql": "sqlite3.connect(':memory:').execute('SELECT 1 1 \"connection refused\"')",
    "own timeout": "asyncio.run(within(asyncio.sleep(9)))",
    "raised timeout": "raise TimeoutError('the planner timed out')",
    "left sleeping": "concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 0.5).result(0.1)",
    "child": "subprocess.run(['sleep', '9'], timeout=0.05)",
    "pipe": "raise BrokenPipeError(32, 'Broken pipe')",
    "quoted": "int('HTTP 503: [Errno 111] Connection refused')",
    "echoed": "raise RuntimeError('no intent for: my connection refused to work')",
    "number": "raise RuntimeError('500 orders are too many')",
    "returned": "raise Exception('tool returned 500, expected a list')",
    "travel": "raise type('MissedConnectionError', (Exception,), {})('layover')",
    "its server's": "raise type('ShopError', (Exception,), {'status_code': 500})('no order')",
    "its users'": "raise type('AuthenticationError', (Exception,), {})('wrong PIN')",
    "recovered": "try: refused()\nexcept OSError: logging.exception('again')\n[][0]",
}
HANGS = {
    "urllib": "hang()",
    "socket": "socket.create_connection(SILENT).recv(1)",
    "own loop": "asyncio.run(listen())",
    "thread pool": "concurrent.futures.ThreadPoolExecutor().submit(hang).result()",
    "thread of a task": "asyncio.run(asyncio.to_thread(hang))",
}
if Path("/proc/self/schedstat").exists():
    HANGS["read loop"] = "line = socket.create_connection(SILENT)\nwhile True: line.recv(1)"
ENDLESS = {
    "flowing": (
        "ours, theirs = socket.socketpair()\n"
        "def feed():\n  for _ in range(150): theirs.send(b'x'); time.sleep(0.01)\n"
        "threading.Thread(target=feed, daemon=True).start()\n"
        "for _ in range(150): ours.recv(1)"
    ),
    "sleep": "time.sleep(9)",
    "deadlock": "threading.Event().wait(9)",
    "async sleep": "asyncio.run(asyncio.sleep(9))",
    "async deadlock": "asyncio.run(asyncio.wait_for(asyncio.Event().wait(), 9))",
    "many calls": "for _ in range(40): get('slow').close()",
    "beside a listener": "concurrent.futures.ThreadPoolExecutor().submit(hang)\ntime.sleep(9)",
}


@pytest.fixture
def write(project, server):
    """Writes an agent with one case for each piece of code."""

    def script(seen):
        if seen.path == "/slow":
            server.closing.wait(0.05)
            return Fault(200)
        return Fault(int(seen.path[1:]))

    def write(cases, *, kind="def"):
        ports = {"closed": closed.getsockname()[1], "silent": silent.getsockname()[1]}
        branches = (f"if name == {n!r}:\n{indent(code, '    ')}\n" for n, code in cases.items())
        source = PRELUDE.format(up=server.origin, **ports)
        source += f"{kind} run(name):\n{indent(''.join(branches), '    ')}    return 'yes'\n"
        project.write("agent.py", f"{source}if __name__ == '__main__': run(json.load(sys.stdin))")
        project.jsonl("cases.jsonl", [{"id": n, "input": n, "expected": "yes"} for n in cases])

    server.script = script
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0), backlog=64) as silent:
        closed.bind(("127.0.0.1", 0))
        yield write


def outcomes(project):
    assert project.cli("run", "--tier", "once").code in (0, 1, 3)
    return {sample.case: sample.outcome for sample in samples(project)}


def expected(unmeasured, crashed):
    return dict.fromkeys(unmeasured, "unmeasured") | dict.fromkeys(crashed, "crashed")


def test_whose_fault_an_exception_is(project, server, write):
    write(OUTAGES | UNPRINTED_OUTAGES | MISTAKES)
    configure(project, server, PYTHON)
    assert outcomes(project) == expected(OUTAGES | UNPRINTED_OUTAGES, MISTAKES)


def test_whose_fault_a_commands_death_is(project, server, write):
    some = {name: OUTAGES[name] for name in ("503", "context", "group", "asyncio timeout")}
    some["said"] = "try: get(503)\nexcept OSError as error: sys.exit(f'No search: {error}')"
    bugs = {name: MISTAKES[name] for name in ("404", "quoted", "recovered", "own timeout")}
    logged = "try: {}\nexcept OSError: logging.exception('going on')\n"
    some["logged, then said"] = logged.format("open('optional')") + some["said"]
    some["signed off"] = "try: refused()\nexcept OSError as e: sys.exit(f'{e}\\nExiting.')"
    some["rich"] = (
        f"sys.path += {sys.path}\nimport rich.traceback\nrich.traceback.install()\nrefused()"
    )
    some["logged and left"] = logged.format("refused()") + "sys.exit('Giving up.')"
    bugs["logged, then a bug"] = logged.format("refused()") + "sys.exit('the prompt is empty')"
    write(some | bugs)
    configure(project, server, {"command": [sys.executable, "-S", "agent.py"]})
    assert outcomes(project) == expected(some, bugs)
    assert all(sample.failure.detail for sample in samples(project))


PIECES = ["Traceback (most recent call last):", "    at x", "^", "  | ", "Node.js v22", "  cause: "]
PIECES += ["The above exception was the direct cause of the following exception:", "a.Error: b"]


@given(st.lists(st.sampled_from([*PIECES, "Error: ECONNRESET", "HTTP 503", ""]) | st.text()))
def test_nothing_that_was_printed_before_a_bug_makes_it_an_outage(lines):
    try:
        {}["answer"]
    except KeyError:
        printed = "\n".join([*lines, "", traceback.format_exc()])
    outage_among(error_records("\n".join(lines)))
    assert outage_among(error_records(printed)) is None


def test_an_exception_whose_attributes_raise_costs_only_its_sample(project, server, write):
    odd = "raise type('Odd', (Exception,), {'__getattr__': lambda *_: 1 / 0})()"
    write({"odd": odd, "fine": "pass"})
    configure(project, server, PYTHON)
    assert outcomes(project) == {"odd": "crashed", "fine": "scored"}


def test_an_unmeasured_sample_keeps_its_trace_and_what_was_raised(project, server):
    project.cases(1)
    source = """
        def run(i, trial):
            trial.trace.tool_call("refund")
            try:
                raise ConnectionRefusedError(111, "Connection refused")
            except OSError:
                raise RuntimeError("no receipt\\n" + "for " * 200 + "order 1041")
        """
    project.write("agent.py", source)
    configure(project, server, PYTHON)
    assert outcomes(project) == {"c0": "unmeasured"}
    [sample] = samples(project)
    assert sample.output.trace.tool_calls[0].name == "refund"
    assert "no receipt" in sample.failure.message and "refused" in sample.failure.message
    assert "order 1041" in sample.failure.detail


@pytest.mark.parametrize("down", ["True", "i % 3 == 0"])
def test_a_dependency_that_is_down_is_no_regression(project, server, monkeypatch, down):
    stop_soon(monkeypatch)
    server.script = lambda seen: Fault(503)
    project.cases(100)
    project.passing("True")
    project.configure()
    project.baseline()
    call = f"urllib.request.urlopen({server.origin!r})"
    project.write(
        "agent.py", f"import urllib.request\ndef run(i): return {call} if {down} else 'yes'"
    )
    done = project.cli("run", "--tier", "merge")
    assert (done.code, "503" in done.text) == (3, True)
    assert down != "True" or len(server.requests) < 30


def test_a_tools_outage_is_not_the_agents_but_a_mocks_error_is(project, server, write):
    write({})
    project.write(
        "tools.py", "from agent import refused\ndef mock(): raise ConnectionError('HTTP 503')"
    )
    source = """
        def run(i, trial):
            try:
                [trial.tools.real, trial.tools.mock, trial.tools.mock, trial.tools.canned][i]()
            except OSError:
                if i == 2:
                    raise
            return 'yes'
        """
    project.write("caller.py", source)
    project.cases(4)
    tools = {name: {"python": f"tools:{f}"} for name, f in [("real", "refused"), ("mock", "mock")]}
    tools["canned"] = {"error": "HTTP 503"}
    configure(project, server, {"python": "caller:run", "tools": tools})
    assert list(outcomes(project).values()) == ["unmeasured", "scored", "crashed", "crashed"]


def test_a_hang_on_the_network_is_unmeasured_and_any_other_is_a_crash(project, server, write):
    write(HANGS | ENDLESS)
    configure(project, server, PYTHON | {"timeout": 1, "concurrency": 16})
    assert outcomes(project) == expected(HANGS, ENDLESS)


@pytest.mark.slow
def test_an_async_agents_hang(project, server, write):
    hangs = {"one": "await listen()", "two": "await asyncio.gather(listen(), listen())"}
    busy = "async def work():\n  while True: await asyncio.sleep(0.01)\n"
    busy += "await asyncio.gather(listen(), work())"
    write(hangs | {"busy": busy}, kind="async def")
    configure(project, server, PYTHON | {"timeout": 1})
    assert outcomes(project) == expected(hangs, ["busy"])


@pytest.mark.slow
def test_an_isolated_agents_hang(project, server, write):
    write({"hang": "hang()", "computes": "while True: pass"})
    configure(project, server, PYTHON | {"isolation": "process", "timeout": 1})
    assert outcomes(project) == expected(["hang"], ["computes"])


ANSWER = Fault(200, b"yes")


@pytest.mark.parametrize(("concurrency", "retries"), [(1, 0), (8, 5)])
@pytest.mark.parametrize("lost", [(0, 1, 7), range(12, 20)])
def test_an_http_agent_that_does_not_find_some_cases_crashed(
    project, server, concurrency, retries, lost
):
    server.script = lambda seen: Fault(404) if seen.body["input"] in lost else ANSWER
    project.cases(20)
    http = {"url": server.origin, "retries": retries}
    configure(project, server, {"http": http, "concurrency": concurrency})
    assert outcomes(project) == {f"c{i}": "crashed" if i in lost else "scored" for i in range(20)}


@pytest.mark.parametrize(("trouble", "after"), [(Fault(404), 0), (Fault(404), 20), (HANG, 20)])
def test_an_http_agent_that_is_gone_is_no_regression(project, server, monkeypatch, trouble, after):
    stop_soon(monkeypatch)
    server.script = lambda seen: ANSWER if seen.number < after else trouble
    project.cases(200)
    configure(project, server, {"http": server.origin, "timeout": 0.4 if trouble is HANG else 60})
    assert project.cli("run", "--tier", "once").code == 3
    assert "crashed" not in {sample.outcome for sample in samples(project)}
    assert len(server.requests) < 100


def test_an_http_agents_timeout_can_be_called_its_own(project, server):
    server.script = lambda seen: HANG
    project.cases(1)
    http = {"url": server.origin, "crash_on": ["timeout"]}
    configure(project, server, {"http": http, "timeout": 0.1})
    assert run(project).samples.crashed == 1
