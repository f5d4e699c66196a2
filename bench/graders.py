"""CPU time of each grader for one answer, on a usual input and on one 100 times the size.

    python bench/graders.py [--local] [TYPE...]

Prints a Markdown table. The judge and the embedding endpoint are a loopback server in another
process, so their rows show noslip's share of a call. `--local` adds the default local models.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import re
import tempfile
import time
from pathlib import Path

from aiohttp import web

from noslip.config.project import load_project
from noslip.config.section import Section
from noslip.core.records import Case, Chunk, Output, ToolCall, Trace
from noslip.graders import KINDS, build_grader
from noslip.graders.base import GraderContext
from noslip.run_scope import RunScope

SIZES = {"usual": 1, "100 times": 100}
SECONDS = 0.1  # of CPU for each cell
WORDS = re.findall(r"[a-z]+", __doc__)
JUDGE = {"type": "judge", "model": "local", "rubric": "correctness"}
SCHEMA = {"properties": {"items": {"items": {"required": ["sku", "price"]}}}}
QUERY = "SELECT id, price FROM items WHERE id <= {} ORDER BY price"
DATABASE = """
    CREATE TABLE items (id INTEGER PRIMARY KEY, price REAL);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
    INSERT INTO items SELECT i, i * 37 % 101 / 4.0 FROM n;
"""


def prose(size, seed):
    draw = random.Random(seed)
    sentences = (" ".join(draw.choices(WORDS, k=16)).capitalize() for _ in range(5 * size))
    return ". ".join(sentences) + " [doc-1] for $25.50. Answer: B"


def workloads(size, local):
    """Options, answer and reference. At size 1: 500 characters, or 10 items, rows or calls."""
    text, other, count = prose(size, 1), prose(size, 2), 10 * size
    data = {"items": [{"sku": f"A-{n}", "price": n / 4} for n in range(count)]}
    calls = tuple(ToolCall(f"tool_{n % 5}", {"order": n}, "ok") for n in range(count))
    wanted = [{"name": call.name, "arguments": call.arguments} for call in calls]
    shuffled = random.Random(0).sample(wanted, count)
    chunks = tuple(Chunk(prose(1, n), f"doc-{n}") for n in range(count))
    said, structured = Output(text), Output(json.dumps(data))
    traced = Output(text, Trace(calls, chunks, state=data))
    parts = [{"type": "icontains", "value": "answer"}, {"type": "regex", "value": r"\d+"}]
    yield "equals", {}, said, other
    for kind in ("contains", "icontains", "starts-with"):
        yield kind, {}, said, "refund"
    for kind in ("contains-any", "icontains-any", "contains-all", "icontains-all"):
        yield kind, {}, said, ["refund", "order", "answer"]
    yield "regex", {"value": r"\b\d{16}\b"}, said, None
    yield "levenshtein", {}, said, other
    yield "token-f1", {}, said, other
    yield "numeric-match", {}, said, 25.5
    yield "choice", {}, said, "B"
    yield "is-json", {"value": SCHEMA}, structured, None
    yield "contains-json", {}, Output(f"{text} {structured.value}"), None
    yield "json-match", {}, structured, data
    query = QUERY.format(count)
    yield "sql-equivalent", {"database": "shop.sql"}, Output(f"{query}, id DESC"), query
    yield "no-pii", {}, said, None
    yield "no-secrets", {}, said, None
    yield "citations", {}, traced, None
    for kind in ("retrieval-recall", "retrieval-precision", "retrieval-mrr"):
        yield kind, {}, traced, [chunk.id for chunk in chunks[::2]]
    yield "trajectory:tool-used", {}, traced, ["tool_1", "tool_4"]
    yield "trajectory:tool-sequence", {}, traced, wanted
    yield "trajectory:tool-args-match", {}, traced, shuffled
    yield "tool-call-f1", {}, traced, shuffled
    yield "trajectory:step-count", {"max": 20}, traced, None
    yield "trajectory:no-loop", {}, traced, None
    yield "trajectory:final-state", {}, traced, data
    for kind in ("all", "any", "weighted"):
        yield kind, {"of": parts}, said, None
    yield "python", {"value": "checks:short"}, said, None
    yield "judge", JUDGE, said, other
    yield "cascade", {"stages": [{"type": "equals"}], "judge": JUDGE}, said, text
    for kind in ("similar", "entails"):
        yield kind, {"model": "local"}, said, other
        if local and size == 1:
            yield f"{kind}, local", {}, said, "It costs $25.50."


def serve(ports):
    async def reply(request):
        body = await request.json()
        vectors = [
            {"index": n, "embedding": [0.5] * 384} for n in range(len(body.get("input", "")))
        ]
        message = {"content": '{"reason": "It agrees.", "verdict": "pass"}'}
        choices = [{"message": message, "finish_reason": "stop"}]
        return web.json_response({"model": "local", "choices": choices, "data": vectors})

    async def listen():
        runner = web.ServerRunner(web.Server(reply))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        ports.put(runner.addresses[0][1])
        await asyncio.Event().wait()

    asyncio.run(listen())


async def milliseconds(grader, case, output):
    score = await grader.grade(case, output)  # the first call loads and compiles
    if score.status != "scored":
        raise SystemExit(f"{grader.options.type} gave no score: {score.reason}")
    start, done = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS:
        await grader.grade(case, output)
        done += 1
    return 1000 * spent / done


async def measure(folder, port, options):
    model = {"provider": "openai", "model": "local", "base_url": f"http://127.0.0.1:{port}/v1"}
    suite = {"dataset": "cases.jsonl", "agent": {"recorded": "cases.jsonl"}}
    config = {"models": {"local": model}, "suites": {"bench": suite}}
    (folder / "noslip.yaml").write_text(json.dumps(config))
    (folder / "shop.sql").write_text(DATABASE)
    (folder / "checks.py").write_text("def short(output): return len(output) < 1000")
    project, rows = load_project(folder / "noslip.yaml"), {}
    async with RunScope(project) as scope:
        for size in SIZES.values():
            for name, given, output, expected in workloads(size, options.local):
                if (kind := name.partition(",")[0]) in (options.types or [kind]):
                    section = Section({"type": kind} | given, "bench")
                    grader = build_grader(section, GraderContext(scope, "bench", "m"))
                    case = Case("case", "What does it cost?", expected)
                    rows.setdefault(name, []).append(await milliseconds(grader, case, output))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", metavar="TYPE")
    parser.add_argument("--local", action="store_true")
    options, ports = parser.parse_args(), multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=[ports], daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        rows = asyncio.run(measure(Path(folder), ports.get(timeout=60), options))
    print("| Grader |", " | ".join(f"CPU ms, {name}" for name in SIZES), "|\n|---|---|---|")
    for name, times in rows.items():
        cells = [f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}" for ms in times]
        print(f"| `{name}` |", " | ".join([*cells, ""][: len(SIZES)]), "|")
    if untimed := set(options.types or KINDS.names()) - set(rows):
        raise SystemExit(f"No workload for: {', '.join(sorted(untimed))}")


if __name__ == "__main__":
    main()
