"""Trouble around a run: each works or ends in a clear message, loses nothing and is never green."""

import errno
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress

import pytest

from noslip.agents import command
from noslip.store.runs import Store
from support.harness import FLOOR, samples
from support.killing import start

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork or a shell")
ONCE = {"tiers": {"nightly": {"repeats": 1}}}
NOSLIP = shlex.join([sys.executable, "-m", "noslip"])


def prepare(project, source, cases=10, **agent):
    project.cases(cases)
    project.write("agent.py", source)
    graders = {"correct": {"type": "contains"}}
    project.configure(ONCE, agent=agent or {"python": "agent:run"}, graders=graders, gates=FLOOR)


def stored_counts(project):
    """The number of samples in each stored run, the newest first."""
    with Store(project.root) as store:
        return [len(list(store.samples(run.id, "main"))) for run in store.runs()]


@pytest.fixture
def with_own_mounts(project):
    """Runs a shell script whose mounts nobody else sees. File modes would not bind root."""

    def shell(script):
        words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        return subprocess.run(words, cwd=project.root, capture_output=True, text=True, timeout=120)

    with suppress(FileNotFoundError):
        if shell("mount -t tmpfs none .").returncode == 0:
            return shell
    pytest.skip("needs a mount namespace")


def test_two_runs_at_once_are_both_stored_whole(project):
    source = """
        import os, pathlib, time
        def run(i):
            pathlib.Path(f"{os.getpid()}.here").touch()
            while len(list(pathlib.Path().glob("*.here"))) < 2:
                time.sleep(0.01)
            return "yes"
        """
    prepare(project, source, 200, python="agent:run", cache={"version": 1})
    with start(project) as first, start(project) as second:
        said = first.communicate()[0] + second.communicate()[0]
    assert (first.returncode, second.returncode, "cache" in said) == (0, 0, False)
    assert stored_counts(project) == [200, 200]
    assert "200 entries" in project.cli("cache", "info").text


def test_a_full_disk_stops_the_run_and_space_lets_it_resume(project, with_own_mounts):
    prepare(project, "def run(i): return 'yes' + ' ' * 6000", 300)
    done = with_own_mounts(
        f"""
        mkdir .noslip kept && mount -t tmpfs -o size=1200k none .noslip
        {NOSLIP} run -o out.xml; echo "exit $?"
        cp .noslip/* kept && umount .noslip && mv kept/* .noslip
        """
    )
    assert "exit 3" in done.stdout and "disk is full" in done.stderr
    assert "Traceback" not in done.stderr and "<error" in (project.root / "out.xml").read_text()
    assert 0 < stored_counts(project)[0] < 300
    assert project.cli("promote").code == 2
    assert (project.cli("run", "--resume").code, stored_counts(project)) == (0, [300])


def test_a_read_only_folder_is_named_before_any_call(project, with_own_mounts):
    prepare(project, "def run(i): return 'yes'")
    project.run()
    project.write("agent.py", "import os\ndef run(i): os.abort()")
    read_only = 'mount --bind . . && mount -o remount,bind,ro "$PWD" && cd "$PWD"'
    done = with_own_mounts(f"{read_only} && {NOSLIP} run")
    assert (done.returncode, "Cannot use .noslip/runs.db" in done.stderr) == (3, True)
    assert stored_counts(project) == [10]


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 2000, lambda data: data[:6000]])
def test_a_damaged_store_is_named_and_left_as_it_is(project, damage):
    prepare(project, "def run(i): return 'yes'")
    project.run()
    store = project.root / ".noslip" / "runs.db"
    store.write_bytes(damaged := damage(store.read_bytes()))
    for arguments in (["run"], ["run", "--resume"], ["promote"]):
        done = project.cli(*arguments)
        assert (done.code, "Move the file away" in done.text) == (3, True)
    assert store.read_bytes() == damaged
    store.rename(project.root / "damaged.db")
    assert project.cli("run").code == 0


@posix
@pytest.mark.slow
def test_what_an_agent_leaves_behind_neither_holds_up_the_exit_nor_turns_it_green(project):
    source = """
        import atexit, multiprocessing, os, pathlib, time
        def linger():
            while pathlib.Path("waiting").exists():
                time.sleep(0.05)
        multiprocessing.get_context("fork").Process(target=linger).start()
        {leaving}
        def run(i): return "no"
        """
    waiting = project.write("waiting", "")
    try:
        for leaving in ("", "atexit.register(os._exit, 0)"):
            prepare(project, source.format(leaving=leaving))
            assert project.process("run").code == 1
    finally:
        waiting.unlink()


@posix
def test_a_command_that_prints_without_end_is_stopped_early(project, monkeypatch):
    monkeypatch.setattr(command, "MAX_ANSWER_BYTES", 2**20)
    prepare(project, "", 1, command=["sh", "-c", "head -c 2000000 /dev/zero; sleep 600"])
    assert "over the limit of 1 MB" in project.run().reason


@posix
def test_a_command_may_log_megabytes(project, monkeypatch):
    monkeypatch.setattr(command, "MAX_ANSWER_BYTES", 2**20)
    script = "head -c 2000000 /dev/zero >&2; sleep 0.3; printf '\\nthe cause' >&2; exit 1"
    prepare(project, "", 1, command=["sh", "-c", script])
    project.run()
    assert samples(project)[0].failure.message == "exit status 1: the cause"


def test_a_command_that_the_machine_cannot_start_is_no_regression(project, monkeypatch):
    def exhausted():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(tempfile, "TemporaryFile", exhausted)
    prepare(project, "print('yes')", command=[sys.executable, "agent.py"])
    result = project.run()
    assert (result.verdict, "Too many open files" in result.reason) == ("error", True)


def test_an_exception_that_cannot_be_printed_is_a_crash(project):
    source = "class Odd(Exception):\n def __str__(self): return self.x\ndef run(i): raise Odd"
    prepare(project, source)
    assert "Every sample crashed: Odd" in project.run().reason


@pytest.mark.parametrize(
    ("field", "arguments"), [(b'"outcome"', ["run", "--resume"]), (b'"exit_code"', ["promote"])]
)
def test_a_damaged_row_is_named(project, field, arguments):
    prepare(project, "def run(i): return 'yes'")
    project.run()
    store = project.root / ".noslip" / "runs.db"
    store.write_bytes(store.read_bytes().replace(field, b"?" * len(field)))
    done = project.process(*arguments)
    assert (done.code, "Move the file" in done.text, "Traceback" in done.text) == (3, True, False)
