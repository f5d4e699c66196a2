"""CPU seconds and peak memory of every dataset format, dataset command, importer and `compare`.

    python bench/datasets.py [--cases 10000 100000] [--only WORD]

Each figure is one whole command in a process of its own, start-up included, on generated cases of
about twelve words. Needs a Unix system, which reports what a child process used.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import openpyxl
import yaml

Rows = list[dict[str, Any]]
Job = tuple[str, Callable[[], list[str]]]  # a title, and what writes its files and gives a command

FORMATS = ["jsonl", "json", "csv", "tsv", "yaml", "xlsx"]
DATASET_EXPORTS: dict[str, tuple[str, Callable[[dict[str, Any]], dict[str, Any]]]] = {
    "OpenAI Evals": (
        "jsonl",
        lambda c: {"input": [{"role": "user", "content": c["input"]}], "ideal": c["expected"]},
    ),
    "DeepEval": ("json", lambda c: {"input": c["input"], "expected_output": c["expected"]}),
    "LangSmith": (
        "jsonl",
        lambda c: {"inputs": {"q": c["input"]}, "outputs": {"a": c["expected"]}},
    ),
    "Braintrust": ("json", lambda c: c | {"_xact_id": "1"}),
    "promptfoo CSV": (
        "csv",
        lambda c: {"q": c["input"], "__expected": "contains:" + c["expected"]},
    ),
    "promptfoo YAML": (
        "yaml",
        lambda c: {
            "vars": {"q": c["input"]},
            "assert": [{"type": "equals", "value": c["expected"]}],
        },
    ),
}
# A child starts with its parent's peak memory, so each command gets a small parent.
MEASURE = """
import resource, subprocess, sys
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(done.returncode, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
LOAD = (
    "import pathlib, sys, noslip.datasets.dataset as d; d.load_dataset(sys.argv[1], pathlib.Path())"
)


def generated(count: int, seed: int) -> Rows:
    chance = random.Random(seed)
    words = [
        "".join(chance.choices("aeioubdklmnprst", k=chance.randint(3, 8))) for _ in range(5000)
    ]
    return [
        {
            "id": f"case-{number}",
            "input": " ".join(chance.choices(words, k=chance.randint(8, 16))),
            "expected": chance.choice(words[:20]),
            "slice": f"slice-{number % 10}",
        }
        for number in range(count)
    ]


def write(name: str, rows: Any) -> str:
    path = Path(name)
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=2))
    elif path.suffix == ".yaml":
        path.write_text(yaml.dump(rows, Dumper=yaml.CSafeDumper, sort_keys=False))
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for cells in [rows[0].keys(), *(row.values() for row in rows)]:
            sheet.append(list(cells))
        book.save(path)
    else:
        with path.open("w", newline="") as file:
            table = csv.DictWriter(file, rows[0], delimiter="\t" if path.suffix == ".tsv" else ",")
            table.writeheader()
            table.writerows(rows)
    return name


def results(tool: str, cases: Rows, seed: int) -> str:
    """A file of the tool's in which about nine cases of ten pass."""
    chance = random.Random(seed)
    scored = [(case, chance.random() < 0.9) for case in cases]
    document: Any
    if tool == "promptfoo":
        listed = [
            {"provider": {"id": "echo"}, "vars": {"q": c["input"]}, "success": ok, "score": int(ok)}
            | {"response": {"output": c["expected"]}, "gradingResult": {"pass": ok}}
            for c, ok in scored
        ]
        document = {"results": {"version": 3, "results": listed}}
    elif tool == "Inspect":
        listed = [
            {"id": c["id"], "input": c["input"], "target": c["expected"]}
            | {"scores": {"match": {"value": "C" if ok else "I"}}}
            for c, ok in scored
        ]
        document = {"status": "success", "eval": {"task": "bench"}, "samples": listed}
    elif tool == "DeepEval":
        listed = [
            {"input": c["input"], "success": ok, "metricsData": [{"name": "Right", "success": ok}]}
            for c, ok in scored
        ]
        document = {"testCases": listed}
    elif tool == "pydantic-evals":
        listed = [
            {"name": c["id"], "inputs": c["input"], "assertions": {"right": {"value": ok}}}
            for c, ok in scored
        ]
        document = {"cases": listed, "failures": []}
    else:
        rows = [{"case": c["id"], "score": int(ok), "slice": c["slice"]} for c, ok in scored]
        return write(f"{seed}.csv", rows)
    return write(f"{seed}.json", document)


def noslip(*arguments: str) -> list[str]:
    return ["-m", "noslip", *arguments]


def jobs(cases: Rows) -> Iterator[Job]:
    def on(command: str, kind: str, *options: str) -> Job:
        return (
            f"`dataset {command}`, {kind}",
            lambda: noslip("dataset", command, write(f"a.{kind}", cases), *options),
        )

    def loading(kind: str) -> Job:
        return f"Load {kind}", lambda: ["-c", LOAD, write(f"a.{kind}", cases)]

    def importing(tool: str) -> Job:
        kind, shape = DATASET_EXPORTS[tool]
        return (
            f"`dataset import`, {tool}",
            lambda: noslip("dataset", "import", write(f"a.{kind}", list(map(shape, cases)))),
        )

    def comparing(tool: str) -> Job:
        return (
            f"`compare`, {tool}",
            lambda: noslip("compare", results(tool, cases, 1), results(tool, cases, 2)),
        )

    yield from map(loading, FORMATS)
    yield on("check", "csv")
    yield (
        "`dataset diff`, csv to jsonl",
        lambda: noslip("dataset", "diff", write("a.csv", cases), write("b.jsonl", cases[100:])),
    )
    for kind in ("jsonl", "csv", "yaml", "xlsx"):
        yield on("split", kind)
        yield on("add", kind, "--input", "Where is my order?")
    yield from map(importing, DATASET_EXPORTS)
    yield from map(comparing, ["csv", "promptfoo", "Inspect", "DeepEval", "pydantic-evals"])
    yield "`promote`, csv", lambda: noslip("promote", results("csv", cases, 1))


def measure(prepare: Callable[[], list[str]]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        command = [sys.executable, "-c", MEASURE, sys.executable, *prepare()]
        code, seconds, peak = subprocess.check_output(command, text=True).split()
        os.chdir(Path(scratch).parent)
    megabytes = int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{float(seconds):.1f} s, {megabytes:.0f} MB" + f" (exit {code})" * (code != "0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--only", default="", help="only the rows with this in their title")
    options = parser.parse_args()
    print("| |", " | ".join(f"{count:,} cases" for count in options.cases), "|")
    print("|---" * (len(options.cases) + 1) + "|")
    for row in zip(*(jobs(generated(count, 0)) for count in options.cases), strict=True):
        if options.only in (title := row[0][0]):
            figures = " | ".join(measure(prepare) for _, prepare in row)
            print(f"| {title} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
