"""Runs that are cut short from outside."""

import subprocess
import sys
import time


def start(project, *arguments):
    command = [sys.executable, "-m", "noslip", "run", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_until(condition, process, seconds=120):
    """Or until the process has ended."""
    deadline = time.monotonic() + seconds
    while not condition() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def totals(result):
    """All that must not depend on an interruption."""
    means = {name: metric.mean for name, metric in result.metrics.items() if name != "latency"}
    gates = [(gate.verdict, gate.reason) for gate in result.gates]
    return result.verdict, result.samples, round(result.cost_usd, 9), means, gates
