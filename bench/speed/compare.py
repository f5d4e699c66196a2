"""noslip and its peers on the same work, side by side, as a Markdown table.

    unshare --map-root-user --net python compare.py PEERS_FOLDER [--only TOOL]... [--work NAME]...

It runs only inside a network namespace that has nothing but loopback, because promptfoo calls
home even when told not to. Times are whole-process wall seconds: the median of five runs after a
warm-up, or of fewer for a tool that takes long.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

HERE = Path(__file__).parent
MODEL = "gpt-4o-mini-2024-07-18"
TOOLS = ("noslip", "pydantic-evals", "deepeval", "promptfoo", "inspect", "aiohttp")
WORK = {
    "small": ("60 cases, instant agent", "instant", 60),
    "large": ("10,000 cases, instant agent", "instant", 10_000),
    "model": ("1,000 model calls of 50 ms, 64 at once", "model", 1000),
    "cached": ("The same, all cached", "cached", 1000),
    "help": ("`--help`", "help", 0),
}
ONLY_FOR = {"cached": {"noslip", "promptfoo", "inspect"}, "help": {*TOOLS} - {"pydantic-evals"}}
QUIET = {
    "PROMPTFOO_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_UPDATE": "1",
    "PROMPTFOO_DISABLE_SHARING": "1",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "1",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DO_NOT_TRACK": "1",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
}
ENOUGH_SECONDS = 20  # of runs of one tool on one kind of work


def noslip_command(folder, mode, url):
    agent = {"python": "agent:echo"} if mode == "instant" else {"model": "echo"}
    graders = {
        "equals": {"type": "equals"},
        "contains": {"type": "contains", "value": "order"},
        "number": {"type": "regex", "value": r"\d+"},
    }
    suite = {
        "dataset": "cases.jsonl",
        "agent": agent | {"concurrency": 64},
        "graders": graders,
        "gates": [{"type": "floor", "metric": name, "min": 0.9} for name in graders],
    }
    config = {
        "suites": {"bench": suite},
        "tiers": {"nightly": {"repeats": 1, "cache": mode == "cached", "on_inconclusive": "block"}},
    }
    if mode != "instant":
        config["models"] = {"echo": {"provider": "openai", "model": MODEL, "base_url": url}}
    (folder / "noslip.yaml").write_text(json.dumps(config))
    (folder / "agent.py").write_text("async def echo(text):\n    return text\n")
    return ["run"]


def promptfoo_command(folder, mode, url, cases):
    model = {"id": f"openai:chat:{MODEL}", "config": {"apiBaseUrl": url}}
    checks = {"equals": "{{expected}}", "contains": "order", "regex": r"\d+"}
    config = {
        "prompts": ["{{input}}"],
        "providers": ["echo" if mode == "instant" else model],
        "defaultTest": {"assert": [{"type": k, "value": v} for k, v in checks.items()]},
        "tests": [{"vars": case} for case in cases],
    }
    (folder / "promptfooconfig.json").write_text(json.dumps(config))
    cache = [] if mode == "cached" else ["--no-cache"]
    return ["eval", "-j", "64", "--no-table", "--no-progress-bar", *cache]


def prepare(tool, peers, folder, mode, size, url):
    """Writes the work into the folder, and returns the command that does it."""
    texts = (f"Where is order {number}?" for number in range(size))
    cases = [{"id": f"c{i}", "input": text, "expected": text} for i, text in enumerate(texts)]
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    program = {
        "noslip": Path(sys.executable).with_name("noslip"),
        "promptfoo": peers / "promptfoo/node_modules/.bin/promptfoo",
    }.get(tool, peers / tool / "bin" / tool)
    if mode == "help":
        return [program, "--help"]
    if tool == "noslip":
        return [program, *noslip_command(folder, mode, url)]
    if tool == "promptfoo":
        return [program, *promptfoo_command(folder, mode, url, cases)]
    python = sys.executable if tool == "aiohttp" else peers / tool / "bin/python"
    return [python, HERE / f"harnesses/with_{tool.replace('-', '_')}.py", mode]


def timed(command, folder, environment):
    """Wall seconds and peak megabytes. Each harness exits 0 only if every check passed."""
    with (folder / "log.txt").open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
    if status:
        sys.exit(f"{command} failed:\n{(folder / 'log.txt').read_text()[-3000:]}")
    return seconds, usage.ru_maxrss / 1024


def measure(tool, peers, mode, size, port):
    url = f"http://127.0.0.1:{port}/v1"

    def calls():
        with urlopen(f"http://127.0.0.1:{port}/calls") as reply:
            return json.load(reply)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        environment = QUIET | {
            "HOME": scratch,
            "PATH": os.pathsep.join([str(peers / "node/bin"), os.environ["PATH"]]),
            "OPENAI_BASE_URL": url,
            "OPENAI_API_KEY": "not-a-real-key",
            "BENCH_MODEL": MODEL,
        }
        # The warm-up fills the cache where one is measured, and otherwise only loads the files.
        warm_up = size if mode == "cached" else min(size, 60)
        timed(prepare(tool, peers, folder, mode, warm_up, url), folder, environment)
        command, runs = prepare(tool, peers, folder, mode, size, url), []
        while len(runs) < 5 and sum(seconds for seconds, _ in runs) < ENOUGH_SECONDS:
            before = calls()
            runs.append(timed(command, folder, environment))
            expected = size if mode == "model" else 0
            if not 0 <= (made := calls() - before) - expected <= 1:  # one may check the version
                sys.exit(f"{tool} made {made} model calls, not {expected}.")
    return statistics.median(seconds for seconds, _ in runs), max(memory for _, memory in runs)


def row(title, results):
    cells = [
        "{:.2f} s, {:.0f} MB".format(*results[tool]) if tool in results else "" for tool in TOOLS
    ]
    peers = [found[0] for tool, found in results.items() if tool not in ("noslip", "aiohttp")]
    lead = f"{min(peers) / results['noslip'][0]:.1f}x" if peers and "noslip" in results else ""
    return f"| {title} | {' | '.join(cells)} | {lead} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", type=lambda name: Path(name).resolve())
    parser.add_argument("--only", action="append", choices=TOOLS)
    parser.add_argument("--work", action="append", choices=WORK)
    arguments = parser.parse_args()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=False)
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes or any(name.startswith(("eth", "en", "wl")) for _, name in socket.if_nameindex()):
        sys.exit("Run this inside a loopback-only network namespace, as `make bench` does.")
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            print(f"| Work | {' | '.join(TOOLS)} | Fastest peer / noslip |\n|---|{'--:|' * 7}")
            for title, mode, size in (WORK[name] for name in arguments.work or WORK):
                tools = [t for t in arguments.only or TOOLS if t in ONLY_FOR.get(mode, TOOLS)]
                tools = [tool for tool in tools if tool != "aiohttp" or mode == "model"]
                results = {tool: measure(tool, arguments.peers, mode, size, port) for tool in tools}
                print(row(title, results), flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
