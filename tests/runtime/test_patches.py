"""A run leaves the program that called it as it was, and that program works meanwhile."""

import json
import subprocess
import sys
from textwrap import dedent

import pytest

from support.harness import configure

PYTHON = {"python": "agent:run"}
REPLACING = PYTHON | {"tools": {"refund": {"replaces": "tools:refund", "result": "yes"}}}
TOOLS = "def refund(order, *, fee=0):\n    open(__file__ + '.paid', 'a').close()\n    return 'paid'"
# Every attribute of the modules that might be patched, and of their classes.
PROBE = """
    import sys, time, types
    WATCHED = (
        "builtins os threading concurrent socket ssl http asyncio importlib uuid time "
        "subprocess httpx httpx2 opentelemetry aiohttp tools"
    ).split()

    def snapshot():
        found = {"stdout": sys.stdout, "stderr": sys.stderr}
        found |= {f"meta_path {n}": finder for n, finder in enumerate(sys.meta_path)}
        found |= {f"stderr.{key}": value for key, value in vars(sys.__stderr__).items()}
        for name, module in list(sys.modules.items()):
            for key, value in list(vars(module).items()) if name.split(".")[0] in WATCHED else ():
                if callable(value):
                    found[f"{name}.{key}"] = value
                if isinstance(value, type):
                    members = list(vars(value).items())
                    found |= {f"{name}.{key}.{k}": v for k, v in members if callable(v)}
                if name == "tools" and isinstance(value, types.FunctionType):
                    found |= {"code": value.__code__, "defaults": value.__kwdefaults__}
                    found |= {f"tools.{key}.{k}": v for k, v in vars(value).items()}
        return found

    def remember():
        global before
        before = snapshot()

    def changed():
        now = snapshot()
        added = (k for k in now.keys() - before.keys() if k.rpartition(".")[0] in before)
        names = {k for k in before if now.get(k) is not before[k]} | set(added)
        return sorted(names | {k for k in now.keys() - before.keys() if "meta_path" in k})

    def restored_soon():
        deadline = time.monotonic() + 30
        while changed() and time.monotonic() < deadline:
            time.sleep(0.02)
        return changed()
    """
START = """
import asyncio, json, logging, os, sys, threading, time
import aiohttp, noslip, probe, tools
def mean(config="noslip.yaml"):
    return noslip.run(config, tier="once").suites[0].metrics["correct"].mean
def tell(*values):
    print(json.dumps(values))
"""


@pytest.fixture
def program(project, server):
    """Runs a script in a process of its own, and returns what it told and its stderr."""

    def run(script, source, agent=PYTHON, cases=2, **suite):
        project.cases(cases)
        files = {"probe.py": PROBE, "tools.py": TOOLS, "agent.py": source}
        for name, content in files.items():
            project.write(name, content)
        configure(project, server, agent, **suite)
        words = [sys.executable, "-c", START + dedent(script)]
        done = subprocess.run(words, cwd=project.root, capture_output=True, text=True, timeout=200)
        assert (done.returncode, "Exception ignored in: " in done.stderr) == (0, False), done.stderr
        return json.loads(done.stdout.splitlines()[-1]), done.stderr

    return run


def paid(project):
    return list(project.root.glob("*.paid"))


KINDS = {
    "plain": ("", "'yes'", PYTHON, "threading.Thread.start"),
    "clock": (
        "import time_machine",
        "time.time() or 'yes'",
        PYTHON | {"clock": "1970-01-01"},
        "uuid._generate_time_safe",
    ),
    "replaces": ("", "tools.refund(i)", REPLACING, "code"),
    "metered": (
        "import httpx2",
        "httpx2.post(URL, json=ASK).json()['choices'][0]['message']['content']",
        PYTHON | {"meter": True},
        "httpx2.Client.send",
    ),
    "spans": (
        "import opentelemetry.sdk.trace as sdk",
        "sdk.TracerProvider(shutdown_on_exit=False).get_tracer('t').start_span('s').end() or 'yes'",
        PYTHON,
        "opentelemetry.sdk.trace.Span.end",
    ),
}
AGENT = """
    import os, time, probe, tools
    {imports}
    URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    ASK = dict(model="test-1", messages=[dict(role="user", content="hello")])
    def run(i):
        probe.during = probe.changed()
        return {answer}
    """


@pytest.mark.parametrize("kind", KINDS)
def test_each_run_patches_what_it_needs_and_undoes_it(program, server, kind):
    imports, answer, agent, patched = KINDS[kind]
    server.script = lambda seen: "yes"
    script = f"""
        {imports}
        probe.remember()
        runs = [[mean(), {patched!r} in probe.during, probe.changed()] for _ in range(2)]
        tell(runs, time.time() > 1e9)
        """
    told, _ = program(script, AGENT.format(imports=imports, answer=answer), agent)
    assert told == [[[1, True, []]] * 2, True]


def test_a_run_without_a_python_agent_patches_no_library(program):
    script = """
        import httpx2, opentelemetry.sdk.trace
        probe.remember()
        tell(mean(), probe.during, probe.changed())
        """
    source = "import probe\ndef ok(output):\n probe.during = probe.changed()\n return True"
    graders = {"correct": {"type": "python", "value": "agent:ok"}}
    (score, during, after), _ = program(script, source, {"model": "m"}, graders=graders)
    assert (score, after, "os.stat" in during) == (1, [], True)
    assert not [name for name in during if name.startswith(("httpx", "opentelemetry", "socket"))]


def test_a_plain_agent_makes_noslip_import_no_library_to_patch(program):
    script = "tell(mean(), [*{'httpx2', 'opentelemetry', 'time_machine'} & sys.modules.keys()])"
    assert program(script, "def run(i): return 'yes'")[0] == [1, []]


def test_a_patch_that_someone_put_on_top_stays(program):
    source = """
        import socket
        inner = socket.getaddrinfo
        socket.getaddrinfo = theirs = lambda *args: inner(*args)
        def run(i): return "yes"
        """
    script = """
        import socket
        probe.remember()
        scores = [mean(), mean()]
        is_theirs = socket.getaddrinfo is sys.modules["agent"].theirs
        tell(scores, is_theirs, socket.getaddrinfo("127.0.0.1", 80)[0][4], probe.changed())
        """
    assert program(script, source)[0] == [[1, 1], True, ["127.0.0.1", 80], ["socket.getaddrinfo"]]


def test_patches_last_until_the_last_of_overlapping_runs_ends(project, server, program):
    source = """
        import probe, time
        def run(i):
            probe.{own}.set()
            assert probe.{other}.wait(60)
            import tools, words
            return words.YES and not time.time() and tools.refund(i)
        """
    agent = REPLACING | {"clock": "1970-01-01"}
    project.write("words.py", "YES = True")
    project.write("other/words.py", "NO = True")
    project.write("other/agent.py", source.format(own="a", other="b").replace("YES", "NO"))
    project.write("other/tools.py", TOOLS)
    configure(project, server, agent, dataset="../cases.jsonl")
    project.write("other/noslip.yaml", project.config.read_text())
    script = """
        import time_machine
        probe.a, probe.b, probe.done = threading.Event(), threading.Event(), threading.Event()
        scores = []
        def first():
            scores.append(mean("other/noslip.yaml"))
            probe.done.set()
        probe.remember()
        threading.Thread(target=first).start()
        probe.a.wait(60)
        tell(mean(), scores, probe.changed())
        """
    told, _ = program(script, source.format(own="b", other="done"), agent)
    assert (told, list(project.root.rglob("*.paid"))) == ([1, [1], []], [])


LATE = """
    import asyncio, concurrent.futures, threading, probe, tools
    pool = concurrent.futures.ThreadPoolExecutor(1)
    def pay():
        try:
            tools.refund(1)
        finally:
            probe.tried.set()
    def late(work=pay):
        probe.go.wait(60)
        work()
    def in_thread(work):
        threading.Thread(target=work).start()
    async def late_task():
        while not probe.go.is_set():
            await asyncio.sleep(0.01)
        pay()
    def timer():
        pay() if probe.go.is_set() else asyncio.get_running_loop().call_later(0.01, timer)
    """
LEFT_RUNNING = {
    "timed out": "def run(i): late()",
    "timed out, and starts a thread": "def run(i): late(lambda: in_thread(pay))",
    "thread": "def run(i): in_thread(late)",
    "pool job": "def run(i): pool.submit(late)",
    "task": "async def run(i): probe.task = asyncio.create_task(late_task())",
    "timer": "async def run(i): timer()",
}


@pytest.mark.parametrize("kind", LEFT_RUNNING)
def test_work_that_outlives_its_run_reaches_no_real_tool(project, program, kind):
    script = """
        probe.go, probe.tried = threading.Event(), threading.Event()
        probe.remember()
        noslip.run(tier="once")
        kept = probe.changed()
        probe.go.set()
        tell(kept, probe.tried.wait(60), probe.restored_soon())
        """
    source, timeout = dedent(LATE) + LEFT_RUNNING[kind], 0.5 if "timed out" in kind else 60
    (kept, tried, after), _ = program(script, source, REPLACING | {"timeout": timeout}, cases=1)
    assert (tried, after, paid(project)) == (True, [], [])
    assert "code" in kept and not {"os.stat", "os._exit", "socket.getaddrinfo"} & set(kept)


def test_an_abandoned_sample_makes_no_model_call_after_its_run(program, server):
    source = AGENT.format(imports="import httpx2", answer="late()")
    source += """
    def late():
        probe.go.wait(60)
        try:
            print("abandoned")
            httpx2.post(URL, json=ASK)
        finally:
            probe.tried.set()
    """
    script = """
        import httpx2
        probe.go, probe.tried = threading.Event(), threading.Event()
        probe.remember()
        noslip.run(tier="once")
        probe.go.set()
        tell(probe.tried.wait(60), probe.restored_soon())
        """
    told, _ = program(script, source, PYTHON | {"timeout": 0.5}, cases=1)
    assert (told, server.requests) == ([True, []], [])


def test_runs_after_a_hung_sample_leave_one_waiting_thread(program):
    source = "import probe\ndef run(i):\n    return (i or probe.free.wait(60)) and 'yes'"
    script = """
        probe.free, stdout = threading.Event(), sys.stdout
        for _ in range(4):
            mean()
        waiting = [thread for thread in threading.enumerate() if thread.name == "noslip-undo"]
        probe.free.set()
        waiting[0].join(30)
        tell(len(waiting), sys.stdout is stdout)
        """
    assert program(script, source, PYTHON | {"timeout": 0.1})[0] == [1, True]


def test_an_exit_handler_is_refused_although_the_function_was_restored(project, program):
    source = "import atexit, tools\natexit.register(tools.refund, 1)\nrun = tools.refund"
    told, stderr = program("probe.remember(); tell(mean(), probe.changed())", source, REPLACING)
    assert (told, paid(project), "outside any sample" in stderr) == ([1, []], [], True)


def test_the_caller_logs_and_prints_during_a_run_and_the_agent_does_not(program):
    source = """
        import logging, os, probe, subprocess, sys
        def run(i):
            probe.begun.set()
            logging.warning("the agent")
            print("the agent", file=sys.__stderr__)
            os.write(2, b"the agent")
            subprocess.run("echo the agent >&2", shell=True)
            return probe.logged.wait(60) and "yes"
        """
    script = """
        logging.basicConfig(level="INFO")
        probe.begun, probe.logged, held = threading.Event(), threading.Event(), sys.stderr
        async def in_task(n):
            logging.info("task %d", n)
        def chatter():
            probe.begun.wait(60)
            for n in range(120):
                logging.info("thread %d", n)
                asyncio.run(in_task(n))
                print("printed", n, file=sys.stderr)
                held.writelines([f"held {n}\\n"])
            __import__("subprocess").run("echo its child >&2", shell=True)
            probe.logged.set()
        threading.Thread(target=chatter).start()
        score = mean()
        logging.info("afterwards")
        tell(score)
        """
    told, stderr = program(script, source)
    counts = [stderr.count(word) for word in ("thread ", "task ", "printed ", "held ")]
    assert (told, counts) == ([1], [120] * 4)
    assert "its child" in stderr
    assert "the agent" not in stderr and stderr.endswith("afterwards\n")
