"""Judge calls and score of a cascade, beside judging everything, on generated short answers.

    python bench/cascade_trial.py [--runs 20] [--cases 10000] [--audit SHARE]

The judge is a function that knows the truth, so this measures the cascade and not a model.
"""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

import noslip

# How the agent words an answer, whether that is right, and how often it does so.
WORDINGS = [
    ("{city}", True, 0.63),
    ("The depot is in {city}.", True, 0.22),
    ("I don't know.", False, 0.10),
    ("It is in the capital of region {n}.", True, 0.025),
    ("The depot is in Atlantis.", False, 0.025),
]
DENIAL = "It is not in {city}."  # wrong, yet it holds the reference, so it fools a stage
STAGES = [
    {"type": "equals"},
    {"type": "icontains", "value": "don't know", "negate": True, "fail_at": 0},
    {"type": "icontains"},
]
JUDGE = {"type": "python", "value": "oracle:judge"}


def run(folder, grader, seed):
    suite = {"dataset": "cases.jsonl", "agent": {"recorded": "cases.jsonl"}}
    config = {"suites": {"trial": suite | {"graders": {"right": grader}}}}
    (folder / "noslip.yaml").write_text(json.dumps(config))
    return noslip.run(folder / "noslip.yaml", seed=seed).suites[0]


def write_cases(folder, count, fooled, seed):
    draw = random.Random(seed)
    with (folder / "cases.jsonl").open("w") as file:
        for n in range(count):
            [(wording, right, _)] = draw.choices(WORDINGS, [share for *_, share in WORDINGS])
            if draw.random() < fooled:
                wording, right = DENIAL, False
            case = {"id": n, "input": f"Where is depot {n}?", "expected": f"Town {n}"}
            answer = {"output": wording.format(city=case["expected"], n=n), "right": right}
            print(json.dumps(case | answer), file=file)


def trial(options, fooled, seed):
    """Times fewer judge calls, and points off with the correction and without it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "oracle.py").write_text("async def judge(case): return case.get('right')")
        write_cases(folder, options.cases, fooled, seed)
        cascade = {"type": "cascade", "stages": STAGES, "judge": JUDGE}
        everything = run(folder, JUDGE, seed).metrics["right"].mean
        audited = run(folder, cascade | ({"audit": options.audit} if options.audit else {}), seed)
        unaudited = run(folder, cascade | {"audit": 0}, seed)
    [counts] = [notice.figures for notice in audited.notices if notice.kind == "cascade"]
    offs = (100 * (suite.metrics["right"].mean - everything) for suite in (audited, unaudited))
    return counts["samples"] / (counts["escalated"] + counts["audited"]), *offs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--audit", type=float, help="in place of the cascade's default")
    options = parser.parse_args()
    for fooled in (0.005, 0.05):
        trials = [trial(options, fooled, seed) for seed in range(options.runs)]
        fewer, off, raw = zip(*trials, strict=True)
        print(
            f"{fooled:.1%} fool a stage: {statistics.mean(fewer):.1f}x fewer calls "
            f"(least {min(fewer):.1f}x); off by {statistics.mean(off):+.2f} points, "
            f"deviation {statistics.pstdev(off):.2f}, within one point in "
            f"{sum(abs(points) <= 1 for points in off)} of {options.runs} runs; "
            f"without audits {statistics.mean(raw):+.2f}"
        )


if __name__ == "__main__":
    main()
