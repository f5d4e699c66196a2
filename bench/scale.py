"""How noslip's own time and memory grow with the work, as two Markdown tables.

    python bench/scale.py [--cases 10000 100000] [--only size|agents]

Times are the CPU seconds of a whole `noslip` process and its children, so a busy machine changes
them little. Every sample is stored as usual. It needs Linux, and 6 GB in the temporary folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REPEATS, NIGHTS = 3, 7
# Right 19 times in 20, so that the baseline holds the mixed results of a real agent.
NOISY_AGENT = """
async def run(question, trial):
    return f"{question} {'shipped' if trial.seed % 20 else 'unknown'} ".ljust(2048, "x")
"""
INSTANT_AGENTS = """
def plain(question):
    return question

async def awaited(question):
    return question
"""
SDK_AGENT = """
from openai import AsyncOpenAI

client = AsyncOpenAI()

async def run(question):
    messages = [{"role": "user", "content": question}]
    reply = await client.chat.completions.create(model="echo", messages=messages)
    return reply.choices[0].message.content
"""
FEW = 20  # samples; such a run's time is taken off as the cost of starting


def write_project(folder, size, agent, repeats, **config):
    with (folder / "cases.jsonl").open("w") as file:
        for number in range(size):
            question = f"Has order {number} shipped?" if repeats == 1 else f"Order {number}:"
            case = {"id": f"c{number}", "input": question, "slice": f"s{number % 10}"}
            file.write(json.dumps(case | {"output": question} if "recorded" in agent else case))
            file.write("\n")
    suite = {
        "dataset": "cases.jsonl",
        "agent": agent,
        "graders": {"correct": {"type": "contains", "value": "shipped"}},
        "gates": [
            {"type": "floor", "metric": "correct", "min": 0.9},
            {"type": "regression", "metric": "correct"},
            {"type": "regression", "metric": "correct", "by": "slice", "detect": 0.2},
        ],
    }
    tiers = {"nightly": {"repeats": repeats, "max_repeats": repeats}}
    whole = {"suites": {"bench": suite}, "tiers": tiers} | config
    (folder / "noslip.yaml").write_text(json.dumps(whole))


def noslip(folder, *arguments, **variables):
    """CPU seconds and peak megabytes of one command, which must succeed."""
    command = [sys.executable, "-m", "noslip", *map(str, arguments)]
    with (folder / "log.txt").open("w") as log:
        environment = os.environ | variables
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"noslip {arguments[0]} failed:\n{(folder / 'log.txt').read_text()[-3000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def week_of_nights(size):
    """The first run and promotion, and those that come after a full baseline."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "agent.py").write_text(NOISY_AGENT)
        write_project(folder, size, {"python": "agent:run", "concurrency": 64}, REPEATS)
        nights = [
            (noslip(folder, "run", "--seed", night), noslip(folder, "promote"))
            for night in range(NIGHTS + 1)
        ]
    return [*nights[0], *nights[-1]]


def size_table(sizes):
    steps = ["`run`", "`promote`"]
    steps += [f"{step}, on a {NIGHTS}-run baseline" for step in steps]
    measured = [week_of_nights(size) for size in sizes]
    heads = " | ".join(f"{size:,} cases" for size in sizes)
    print(f"| {REPEATS} repeats, 2 KB answers | {heads} | Time, last / first |")
    print(f"|---|{'--:|' * (len(sizes) + 1)}")
    for step, figures in zip(steps, zip(*measured, strict=True), strict=True):
        cells = " | ".join(f"{seconds:.1f} s, {memory:.0f} MB" for seconds, memory in figures)
        print(f"| {step} | {cells} | {figures[-1][0] / figures[0][0]:.1f}x |", flush=True)


class Echo(BaseHTTPRequestHandler):
    """Answers at once, as an HTTP agent or as a model."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = asked.get("input") or {
            "model": asked["model"],
            "choices": [{"message": asked["messages"][-1], "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 10},
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def echo_server():
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def agent_kinds(url):
    """Each with as many samples as take a few seconds."""
    return {
        "`recorded`": ({"recorded": "cases.jsonl"}, 20_000),
        "`python`, async": ({"python": "instant:awaited"}, 20_000),
        "`python`, sync": ({"python": "instant:plain"}, 20_000),
        "`python`, `isolation: process`": (
            {"python": "instant:plain", "isolation": "process", "concurrency": 2},
            5000,
        ),
        "`http`": ({"http": url}, 5000),
        "`model`": ({"model": "echo"}, 5000),
        "`python` on the OpenAI SDK": ({"python": "sdk:run"}, 2000),
        "The same, with `meter: true`": ({"python": "sdk:run", "meter": True}, 2000),
        "`command` (`cat`)": ({"command": ["cat"]}, 2000),
    }


def agent_table():
    print(f"| Instant agent | A run of {FEW} samples | Each further sample |\n|---|--:|--:|")
    with echo_server() as url:
        models = {"echo": {"model": "echo", "base_url": url, "price": {"input": 1}}}
        for title, (agent, many) in agent_kinds(url).items():
            seconds = []
            for size in (FEW, many):
                with tempfile.TemporaryDirectory() as scratch:
                    folder = Path(scratch)
                    (folder / "instant.py").write_text(INSTANT_AGENTS)
                    (folder / "sdk.py").write_text(SDK_AGENT)
                    write_project(folder, size, agent, 1, models=models)
                    access = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "not-a-real-key"}
                    seconds.append(noslip(folder, "run", **access)[0])
            each = (seconds[1] - seconds[0]) / (many - FEW)
            print(f"| {title} | {seconds[0]:.2f} s | {each * 1000:.2f} ms |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--only", choices=["size", "agents"])
    arguments = parser.parse_args()
    if arguments.only != "agents":
        size_table(arguments.cases)
        print()
    if arguments.only != "size":
        agent_table()


if __name__ == "__main__":
    main()
