"""How often `noslip bisect` names the right commit, and how many agent calls it spends.

    python bench/bisect_trial.py PROFILES.json [--worlds 100] [--real 1] [--shapes break spread]

PROFILES.json maps a name to a histogram: how many cases passed 0, 1, ... n of n trials. Each world
is 40 commits and 400 cases with that noise, and one commit costs 5 points. `--worlds` of them go
through the search in memory, and `--real` through the command on a git repository, for each
profile and shape. Calls are counted here, on the agent's side. The yardstick is a full 3-repeat
run at both ends and at each step of a `git bisect` that never errs.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from noslip.bisection.ends import EndGates
from noslip.bisection.search import run_bisection
from noslip.core.records import USAGE_METRICS, Case, Metric, Output, Score
from noslip.datasets.dataset import Dataset
from noslip.gates.regression import RegressionOptions
from noslip.store.bisect_journal import CommitSample
from worlds import DROP, changed, fitted

ONE_STEP = ("break", "spread", "mixed")
OTHERS = ("odds", "same", "trade", "two", "two-spread", "decoy", "slide", "score", "latency")
AGENT = """\
import json, os, pathlib, random

TRUTH = json.loads(pathlib.Path(__file__).with_name("truth.json").read_text())

def run(case, trial):
    with open(os.environ["TRIAL_CALLS"], "ab") as calls:
        calls.write(b".")
    return "yes" if random.Random(trial.seed).random() < TRUTH[case] else "no"
"""


@dataclass
class History:
    rng: np.random.Generator
    truth: np.ndarray  # by commit and case
    culprits: list
    shape: str
    calls: int = 0

    async def take(self, commit, jobs):
        self.calls += len(jobs)
        level = self.truth[commit, [case for case, _ in jobs]]
        if self.shape == "latency":
            values = self.rng.lognormal(np.log(level), 0.3)
        elif self.shape == "score":
            values = self.rng.beta(10 * level + 0.01, 10 * (1 - level) + 0.01)
        else:
            values = (self.rng.random(len(jobs)) < level).astype(float)
        return {
            job: CommitSample("", job[1], "scored", Output(), {self.metric: Score(float(value))})
            for job, value in zip(jobs, values, strict=True)
        }

    @property
    def metric(self):
        return "latency" if self.shape == "latency" else "correct"


def make_history(rng, level, shape, commits):
    first, second = (int(commit) for commit in rng.choice(np.arange(1, commits), 2, replace=False))
    if shape == "latency":
        truth = np.tile(rng.lognormal(0, 0.7, len(level)), (commits, 1))
        truth[first:] *= 1.25
        return History(rng, truth, [first], shape)
    steps = {
        "two": [(first, "break", DROP), (second, "break", DROP)],
        "two-spread": [(first, "spread", 2 * DROP), (second, "spread", 2 * DROP)],
        "decoy": [(first, "break", DROP), (second, "trade", 0)],
        "slide": [(commit, "break", 2 * DROP / (commits - 1)) for commit in range(1, commits)],
        "score": [(first, "spread", DROP)],
    }.get(shape, [(first, shape, 0 if shape in ("same", "trade") else DROP)])
    truth = np.tile(level, (commits, 1))
    for commit, kind, size in sorted(steps):
        truth[commit:] = changed(truth[commit], kind, rng, size)
    return History(rng, truth, sorted(commit for commit, _, size in steps if size), shape)


def in_memory(history, seed):
    """The ranges of commits that were blamed."""
    commits, size = history.truth.shape
    metrics = USAGE_METRICS | {"correct": Metric("correct")}
    sizes = {"min_effect": 0.1, "detect": 0.2} if history.shape == "latency" else {}
    gates = [RegressionOptions(metric=history.metric, **sizes)]
    dataset = Dataset(Case(f"c{case:06}", case) for case in range(size))
    ruler = EndGates(dataset, metrics, gates, np.zeros(size, bool))
    outcome = asyncio.run(run_bisection(history, commits, ruler, seed))
    return [(step.good + 1, step.bad) for step in outcome.steps]


def through_the_command(history, seed):
    with tempfile.TemporaryDirectory() as scratch:
        root, calls, report = (Path(scratch, name) for name in ("repo", "calls", "found.json"))
        root.mkdir()

        def git(*words):
            identity = ["-c", "user.name=trial", "-c", "user.email=trial@example.com"]
            return subprocess.check_output(["git", *identity, *words], cwd=root, text=True).strip()

        rows = (
            {"id": f"c{i}", "input": i, "expected": "yes"} for i in range(history.truth.shape[1])
        )
        (root / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (root / "agent.py").write_text(AGENT.replace('os.environ["TRIAL_CALLS"]', repr(str(calls))))
        suite = {
            "dataset": "cases.jsonl",
            "agent": {"python": "agent:run"},
            "graders": {"correct": {"type": "equals"}},
        }
        (root / "noslip.yaml").write_text(json.dumps({"suites": {"trial": suite}}))
        git("init", "-q")
        for number, truth in enumerate(history.truth):
            (root / "truth.json").write_text(json.dumps(truth.tolist()))
            git("add", "-A")
            git("commit", "-q", "--allow-empty", "-m", f"Change {number}")
        hashes = git("rev-list", "--reverse", "HEAD").split()
        command = ["bisect", hashes[0], hashes[-1], "--seed", str(seed), "-o", str(report)]
        subprocess.run(
            [sys.executable, "-m", "noslip", *command], cwd=root, check=True, capture_output=True
        )
        history.calls = calls.stat().st_size
        ranges = [step["commits"] for step in json.loads(report.read_text())["steps"]]
        return [(hashes.index(r[0]["hash"]), hashes.index(r[-1]["hash"])) for r in ranges]


def textbook_calls(history):
    (commits, cases), runs = history.truth.shape, 2
    good, bad = 0, commits - 1
    while history.culprits and bad - good > 1:
        middle, runs = (good + bad) // 2, runs + 1
        good, bad = (good, middle) if middle >= history.culprits[0] else (middle, bad)
    return runs * 3 * cases


def judged(blamed, culprits):
    if blamed == [(commit, commit) for commit in culprits]:
        return "right"
    if not blamed:
        return "no loss found"
    if not all(any(low <= commit <= high for commit in culprits) for low, high in blamed):
        return "wrong"
    if len(blamed) > 1:
        return "several"
    return "a range" if blamed[0][0] < blamed[0][1] else "one of several"


def trial(method, worlds, profiles, args):
    rng, rows = np.random.default_rng(args.seed), []
    for name, histogram in profiles.items():
        draw = fitted(np.repeat(np.arange(len(histogram)), histogram), len(histogram) - 1)
        for shape in args.shapes:
            row = []
            for _ in range(worlds):
                history = make_history(rng, draw(rng, args.cases), shape, args.commits)
                verdict = judged(method(history, int(rng.integers(2**31))), history.culprits)
                row.append((verdict, history.calls, textbook_calls(history)))
            report(f"{name}, {shape}", row)
            rows += row
    return report(f"all, {method.__name__.replace('_', ' ')}", rows)


def report(label, rows):
    verdicts, calls, textbook = zip(*rows, strict=True)
    counts, saving = Counter(verdicts), sum(textbook) / sum(calls)
    right = counts.pop("right", 0) / len(rows)
    rest = "".join(f", {verdict} {count}" for verdict, count in counts.most_common())
    figures = (
        f"{np.mean(calls):6.0f} calls, {saving:4.1f}x fewer; right {right:6.1%} of {len(rows)}"
    )
    print(f"{label:36}{figures}{rest}", flush=True)
    return right, saving


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("profiles", type=Path)
    parser.add_argument("--worlds", type=int, default=100)
    parser.add_argument("--real", type=int, default=1)
    parser.add_argument("--shapes", nargs="+", choices=ONE_STEP + OTHERS, default=ONE_STEP)
    parser.add_argument("--cases", type=int, default=400)
    parser.add_argument("--commits", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    profiles = json.loads(args.profiles.read_text())
    if args.worlds:
        trial(in_memory, args.worlds, profiles, args)
    if args.real and {"score", "latency"}.isdisjoint(args.shapes):
        trial(through_the_command, args.real, profiles, args)
