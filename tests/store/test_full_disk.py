"""A real disk with no byte free: a small tmpfs, in a mount namespace of the test's own."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pytest

from noslip.store.cache import Cache, CacheEntry
from noslip.store.runs import Store
from support.harness import samples, summary
from support.reports import ONCE

PRELUDE = """
mv .noslip before; mkdir .noslip; mount -t tmpfs -o size=$SIZE none .noslip; cp -r before/. .noslip
noslip() { "$PYTHON" -m noslip "$@" 2>&1; }
fill() { cat /dev/zero >> .noslip/filler 2>/dev/null || true; }
trap 'rm -r before; cp -r .noslip after; umount .noslip; rmdir .noslip; mv after .noslip' EXIT
"""


@pytest.fixture
def on_small_disk(project):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("needs Linux's mount namespaces")

    def run(script, size="4m"):
        variables = os.environ | {"PYTHON": sys.executable, "SIZE": size}
        variables["HOME"] = str(project.root / "home")  # which does not exist until a test makes it
        command = [*unshare, "bash", "-ec", PRELUDE + script]
        done = subprocess.run(
            command, cwd=project.root, env=variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    project.write("agent.py", "def run(i):\n    return 'yes' + ' ' * 5000\n")
    project.cases(60)
    project.configure(ONCE)
    return run


def size(project, name):
    return sum(path.stat().st_size for path in (project.root / ".noslip").glob(f"{name}*"))


def test_prune_frees_space_and_keeps_the_rest_whole(project, on_small_disk):
    project.baseline()
    runs = [project.run().id for _ in range(4)]
    before, kept = size(project, "runs.db"), samples(project)
    assert "Removed 3 runs" in on_small_disk("fill; noslip prune --keep-days 0")
    assert size(project, "runs.db") < 0.6 * before and samples(project) == kept
    assert project.run().exit_code == 0
    with Store(project.root) as store:
        assert store.one("PRAGMA integrity_check") == "ok"
        assert [run.id for run in store.runs()][1] == runs[-1] and len(store.runs()) == 3


def stored(root):
    with Store(root) as store:
        assert store.one("PRAGMA integrity_check") == "ok"
        return {run.id: list(store.samples(run.id, "main")) for run in store.runs()}


def fill_cache(project):
    with closing(Cache(project.root)) as cache:
        cache.put(b"key", CacheEntry(b"x" * 300_000, "", 0, 0))


def kill_at_each(call):
    """A script that kills a prune at its first such system call, then at its second, and so on."""
    return f"""
        for n in $(seq 1 200); do
            rm -f .noslip/*; cp -r before/. .noslip; fill
            strace -o /dev/null -e inject={call}:signal=KILL:when=$n \\
                "$PYTHON" -B -m noslip prune --keep-days 0 && break
            mkdir -p killed/$n; cp -rL .noslip killed/$n || true
            noslip prune --keep-days 0; test $(stat -c %s .noslip/runs.db) -lt $SMALL
            test -z "$(ls -A "$HOME"; ls .noslip | grep next)"
        done 2>&1
    """


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    ("call", "room"),
    [
        ("ftruncate", "reserve"),
        *(
            pytest.param(call, room, marks=pytest.mark.real)
            for call in ("write", "fsync", "rename", "unlink")
            for room in ("reserve", "home", "cache")
        ),
    ],
)
def test_prune_may_be_killed_at_any_moment(project, on_small_disk, monkeypatch, call, room):
    for _ in range(3):
        latest = project.run().id
    before = stored(project.root)
    monkeypatch.setenv("SMALL", str(size(project, "runs.db") // 2))
    if room != "reserve":
        (project.root / ".noslip/runs.reserve").unlink()  # as an earlier version left the folder
    if room == "home":
        (project.root / "home").mkdir()
        if not os.major(project.root.stat().st_dev):
            pytest.skip("needs a temporary folder on a disk")
    if room == "cache":
        fill_cache(project)
    on_small_disk(kill_at_each(f"/^{call}"))
    killed = list(project.root.glob("killed/*"))
    assert any((folder / ".noslip/runs.db.next").exists() for folder in killed) or call == "rename"
    for folder in killed:
        assert stored(folder) in (before, {latest: before[latest]})
    assert killed and stored(project.root) == {latest: before[latest]}


def test_prune_empties_the_cache_for_room_or_says_how_much_to_free(project, on_small_disk):
    project.write("agent.py", "import os\ndef run(i):\n    return os.urandom(2500).hex()\n")
    for _ in range(3):
        latest = project.run().id
    before = stored(project.root)
    (project.root / ".noslip/runs.reserve").unlink()
    said = on_small_disk('fill; noslip prune --keep-days 0 || echo "exit $?"; rm .noslip/filler')
    assert "Free 1 MB" in said and "exit 3" in said and stored(project.root) == before

    fill_cache(project)
    assert "cache was emptied" in on_small_disk("fill; noslip prune --keep-days 0")
    assert stored(project.root) == {latest: before[latest]}


def test_a_run_that_fills_the_disk_resumes_after_a_prune(project, on_small_disk):
    for _ in range(14):  # enough to free room for the log of one commit a sample
        project.run()
    project.write(
        "agent.py",
        """
        import time
        def run(i):
            time.sleep(0.006)
            open("calls", "a").write("x")
            return "yes" + " " * 5000
        """,
    )
    said = on_small_disk(
        """
        fill; truncate -s -700K .noslip/filler
        noslip run || echo "exit $?"; echo "paid $(wc -c < calls)"
        noslip prune --keep-days 0; noslip run --resume -o out.json
        """,
        size="12m",
    )
    assert "--resume" in said and "exit 3" in said and "paid 60" not in said
    assert "Removed 14 runs" in said and "Carried on" in said
    assert summary(project)["samples"] == {"total": 60, "cached": 0, "crashed": 0, "unmeasured": 0}
    assert len((project.root / "calls").read_text()) <= 60 + 16  # those in flight are made again


def test_the_cache_is_pruned(project, on_small_disk, time_machine):
    cache, now = Cache(project.root), time.time()
    for number, days in enumerate([20] * 30 + [0]):
        time_machine.move_to(now - days * 86_400)
        cache.put(bytes([number]), CacheEntry(b"x" * 50_000, "", 0, 0))
    cache.close()
    assert "Dropped 30" in on_small_disk("fill; noslip cache prune")
    assert size(project, "cache.db") < 200_000 and cache.get(bytes([30])).body == b"x" * 50_000
    cache.close()


def test_a_report_that_cannot_be_written_leaves_no_older_one(project, on_small_disk):
    project.run()
    said = on_small_disk(
        """
        mkdir out; mount -t tmpfs -o size=8k none out; echo green > out/r.html
        noslip run -o out/r.html -o r.json || ls out r.json
        """
    )
    assert "No space left" in said and said.endswith("r.json\n\nout:\n")
