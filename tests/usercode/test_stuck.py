"""C code that holds the GIL, where no time limit or signal handler can run."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from noslip.store.runs import Store
from support.killing import start, wait_until
from support.project import Project

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the watchdog needs signals")

SOURCE = """
    import ctypes, os, re
    def hold(seconds):
        open("stuck", "w").close()
        ctypes.PyDLL(None).sleep(seconds)
    def power(i): return str(eval("9**9**9")) if i == 5 and not os.path.exists("mended") else "yes"
    def held(i):
        while True: hold(600)
    def recovers(i): return i != 5 or hold(5)
    def run(i): return "yes"
    def regex(output): return bool(re.match("(a+)+$", "a" * 99 + "!"))
    """


def prepare(root, function, grader=None, **agent):
    project = Project(root)
    project.cases(12)
    project.write("agent.py", SOURCE)
    project.configure(
        {"tiers": {"nightly": {"repeats": 1}}},
        agent={"python": f"agent:{function}", "timeout": 0.5, "concurrency": 1} | agent,
        graders={"correct": grader or {"type": "equals"}},
        gates=[{"type": "floor", "metric": "correct", "min": 0.1}],
    )
    return project


def python(project, *arguments):
    words = [sys.executable, *arguments]
    return subprocess.run(words, cwd=project.root, capture_output=True, text=True, timeout=120)


def an_agent_ends_the_command_and_resumes_in_workers(root):
    project = prepare(root, "power")
    done = project.process("run", "--seed", 1, "-o", "out.json")
    assert (done.code, "isolation: process" in done.err) == (3, True)
    assert json.loads((root / "out.json").read_text())["verdict"] == "error"
    with Store(root) as store:
        assert list(store.samples(store.find().id, "main"))
    prepare(root, "power", isolation="process").write("mended", "")
    done = project.process("run", "--resume")
    assert (done.code, "Carried on" in done.text) == (0, True)


def a_grader_ends_pytest(root):
    project = prepare(root, "run", {"type": "python", "value": "agent:regex", "timeout": 0.5})
    done = python(project, "-m", "pytest", "noslip.yaml")
    assert (done.returncode, "grader agent:regex is stuck" in done.stderr) == (3, True)


def sigterm_ends_the_command_before_the_time_limit(root):
    with start(prepare(root, "held", timeout=600)) as process:
        wait_until((root / "stuck").exists, process)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.terminate()
        assert process.wait(60) == 3


def a_calling_program_lives(root):
    done = python(prepare(root, "recovers"), "-c", "import noslip; noslip.run(); print('alive')")
    assert (done.returncode, done.stdout) == (0, "alive\n")


def a_timed_out_call_does_not_limit_a_later_one(root):
    project = prepare(root, "run", {"type": "python", "value": "agent:slow"}, timeout=0.2)
    project.cases(2)
    source = """
        import ctypes, time
        def run(i): return i or time.sleep(0.4)
        def slow(output): return not ctypes.PyDLL(None).usleep(4_000_000)
        """
    project.write("agent.py", source)
    assert "is stuck" not in project.process("run").text


def a_paused_command_lives(root):
    project = prepare(root, "run", timeout=0.5)
    pause = f"os.kill(os.getpid(), {signal.SIGSTOP:d})"
    project.write("agent.py", f"import os\ndef run(i): return i != 5 or {pause}")
    with start(project) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(4.5)
        process.send_signal(signal.SIGCONT)
        assert "is stuck" not in process.communicate()[0]


@pytest.mark.slow
def test_a_stuck_interpreter(tmp_path):
    """Side by side, since each mostly waits."""
    stories = [
        an_agent_ends_the_command_and_resumes_in_workers,
        a_grader_ends_pytest,
        sigterm_ends_the_command_before_the_time_limit,
        a_calling_program_lives,
        a_paused_command_lives,
        a_timed_out_call_does_not_limit_a_later_one,
    ]
    with ThreadPoolExecutor(len(stories)) as pool:
        list(pool.map(lambda story: story(tmp_path / story.__name__), stories))
