"""What reports, the pytest plugin and a year of stored runs cost, as Markdown tables.

    python bench/reports.py [--cases 1000 10000] [--nights 365] [--nightly-cases 300]

Every run is a real one, of an instant agent with 2 KB answers and a tool call, over 50 slices. A
figure is the CPU seconds and peak memory of a whole process: the least of three tries, or one try
of a long command and of `prune`. It needs a Unix, and by default some minutes and 3 GB of disk.
"""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.request import urlopen

CONFIG = """
suites:
  shop:
    dataset: cases.jsonl
    agent: {{python: "agent:run"}}
    graders:
      correct: {{type: contains}}
      no_card: {{type: regex, value: '\\d{{16}}', negate: true}}
    gates:
      - {{type: floor, metric: correct, min: 0.8}}
      - {{type: regression, metric: correct}}
      - {{type: regression, metric: correct, by: slice, min_effect: 0.05, detect: 0.2}}
      - {{type: never, metric: no_card}}
tiers:
  nightly: {{repeats: {repeats}, max_repeats: {repeats}}}
"""
AGENT = """
async def run(order, trial):
    days = 30 if trial.random.random() < 0.95 else 7
    trial.trace.tool_call("look_up", {"order": order}, {"days": days})
    return f"You have {days} days for order {order}. " + "Our terms apply to it. " * 87
"""
NOSLIP = [sys.executable, "-m", "noslip"]
PYTEST = [sys.executable, "-m", "pytest", "-q"]
FORMATS = ("html", "csv", "jsonl", "json", "md", "xml")
LONG_SECONDS = 3
SLICES = 50
WEEK = 7


def write_project(root, cases, repeats):
    root.mkdir()
    (root / "noslip.yaml").write_text(CONFIG.format(repeats=repeats))
    (root / "agent.py").write_text(AGENT)
    (root / "test_nothing.py").write_text("def test_nothing():\n    pass\n")
    with (root / "cases.jsonl").open("w") as file:
        for i in range(cases):
            case = {"id": f"c{i}", "input": i, "expected": "30 days", "slice": f"s{i % SLICES}"}
            print(json.dumps(case), file=file)


def play_nights(root, nights):
    """A run and a promotion for each, as many days ago as its number says."""
    import time_machine

    import noslip

    config, today = root / "noslip.yaml", datetime.now(UTC)
    for night in nights:
        with time_machine.travel(today - timedelta(days=night)):
            if noslip.run(config, seed=night).exit_code == 0:
                noslip.promote(config)


def store_nights(root, nights):
    """In another process: a command's peak memory is never reported under that of its parent."""
    process = multiprocessing.Process(target=play_nights, args=(root, nights))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit("The nights could not be played.")


def cost(process):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{process.args} exited with {process.returncode}.")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return usage.ru_utime + usage.ru_stime, megabytes


def command(root, *words):
    return cost(subprocess.Popen(words, cwd=root, stdout=subprocess.DEVNULL))


def viewer(root, page):
    """From its start to the end of one page."""
    words = [*NOSLIP, "view", "--port", "0"]
    with subprocess.Popen(words, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            with urlopen(process.stdout.readline().split()[1] + page) as reply:
                while reply.read(2**20):
                    pass
        finally:
            os.kill(process.pid, signal.SIGINT)
        return cost(process)


def least(measure, *arguments):
    tries = [measure(*arguments)]
    while len(tries) < 3 and min(tries)[0] < LONG_SECONDS:
        tries.append(measure(*arguments))
    return shown(min(tries))


def shown(measured):
    return "{:.2f} s, {:.0f} MB".format(*measured)


def size(path):
    return f"{path.stat().st_size / 1e6:,.1f} MB"


def measure_reports(root, cases):
    write_project(root, cases, repeats=1)
    store_nights(root, [1])
    (baseline,) = json.loads((root / "baselines/shop.json").read_bytes())["runs"]
    figures = {
        "`noslip run`": least(command, root, *NOSLIP, "run", "--seed", "0"),
        "`pytest noslip.yaml`": least(command, root, *PYTEST, "noslip.yaml", "--noslip-seed=0"),
        "`pytest` of one empty test": least(command, root, *PYTEST),
        "The same without the plugin": least(command, root, *PYTEST, "-p", "no:noslip"),
        "`noslip report`": least(command, root, *NOSLIP, "report"),
    }
    for kind in FORMATS:
        figures[f"`-o x.{kind}`"] = least(command, root, *NOSLIP, "report", "-o", f"x.{kind}")
    figures["Size of the HTML"] = size(root / "x.html")
    page = f"compare?baseline={baseline['id']}&candidate=latest"
    return figures | {"`noslip view`, comparing two runs": least(viewer, root, page)}


def measure_store(root):
    stored = size(root / ".noslip/runs.db")
    nights = [
        (command(root, *NOSLIP, "run", "--seed", str(seed)), command(root, *NOSLIP, "promote"))
        for seed in range(3)
    ]
    run, promote = (shown(min(tries)) for tries in zip(*nights, strict=True))
    return {
        "Size of `runs.db`": stored,
        "`noslip run`": run,
        "`noslip promote`": promote,
        "`noslip report -o x.html`": least(command, root, *NOSLIP, "report", "-o", "x.html"),
        "`noslip view`, first page": least(viewer, root, ""),
    }


def measure_history(root, cases, nights):
    write_project(root, cases, repeats=3)
    store_nights(root, range(nights, 0, -1))
    figures = measure_store(root)
    figures["`noslip prune`"] = shown(command(root, *NOSLIP, "prune"))
    return figures | {"Size after it": size(root / ".noslip/runs.db")}


def print_table(columns):
    print(f"\n| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(figures[row] for figures in columns.values())} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--nights", type=int, default=365, help="0 leaves the stored runs out")
    parser.add_argument("--nightly-cases", type=int, default=300)
    options = parser.parse_args()
    # A job in the background would pass on to the viewer that it ignores Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        if options.cases:
            print_table(
                {f"{n:,} cases": measure_reports(Path(folder, f"{n}"), n) for n in options.cases}
            )
        if options.nights:
            print_table(
                {
                    f"{n} nights": measure_history(Path(folder, f"{n}n"), options.nightly_cases, n)
                    for n in (WEEK, options.nights)
                }
            )


if __name__ == "__main__":
    main()
