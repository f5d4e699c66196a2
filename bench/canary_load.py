"""The receiver under load: its rate, memory and CPU, and whether it loses what it acknowledged.

    python bench/canary_load.py [--rate 1000] [--seconds 60] [--batch 100]

Starts `noslip canary` on a loopback port and sends it gzipped protobuf, three spans a trace, from
two deployments. Every trace is graded. After the last acknowledgement the process is killed
outright, and a second one must find every acknowledged trace.
"""

import argparse
import gzip
import http.client
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from noslip.store.canary import canary_status

CONFIG = r"""
suites:
  load:
    dataset: cases.jsonl
    agent: {python: "unused:run"}
    graders:
      helpful: {type: contains, value: confirmed}
      no_card: {type: regex, value: '\d{16}', negate: true}
    gates:
      - {type: regression, metric: helpful}
      - {type: never, metric: no_card}
canary: {daily_budget: {conversations: 10000000}}
"""
HEADERS = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}


def message(role: str, text: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def request(chance: random.Random, version: str, traces: int) -> bytes:
    export = ExportTraceServiceRequest()
    batch = export.resource_spans.add()
    batch.resource.attributes.add(key="service.version").value.string_value = version
    spans, now = batch.scope_spans.add().spans, time.time_ns()
    for _ in range(traces):
        trace, root = chance.randbytes(16), chance.randbytes(8)
        answer = "Your booking is confirmed. " if chance.random() < 0.9 else "I cannot do that. "
        steps = [
            {"gen_ai.operation.name": "invoke_agent"},
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "book",
                "gen_ai.tool.call.arguments": '{"city": "Oslo", "nights": 2}',
            },
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": "some-model",
                "gen_ai.input.messages": message("user", f"Book room {chance.random():.6f}. " * 10),
                "gen_ai.output.messages": message("assistant", answer * 10),
            },
        ]
        for step, attributes in enumerate(steps):
            span = spans.add(trace_id=trace, span_id=chance.randbytes(8) if step else root)
            span.parent_span_id = root if step else b""
            span.start_time_unix_nano, span.end_time_unix_nano = now + step, now + 10**6
            for key, text in attributes.items():
                span.attributes.add(key=key).value.string_value = text
    return gzip.compress(export.SerializeToString(), 1)


def measure(root: Path, rate: int, seconds: float, batch: int) -> bool:
    (root / "noslip.yaml").write_text(CONFIG)
    (root / "cases.jsonl").write_text('{"input": "unused"}\n')
    (root / "nothing.jsonl").touch()
    chance = random.Random(0)
    bodies = [request(chance, f"v{i % 2 + 1}", batch) for i in range(int(rate * seconds / batch))]
    command = [sys.executable, "-m", "noslip", "canary"]
    with subprocess.Popen([*command, "--listen", "0"], cwd=root, stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline().rpartition(b":")[2].partition(b"/")[0])
            process, link = (
                psutil.Process(server.pid),
                http.client.HTTPConnection("127.0.0.1", port, timeout=30),
            )
            cpu, began, acknowledged, memory = sum(process.cpu_times()[:2]), time.monotonic(), 0, []
            for position, body in enumerate(bodies):
                time.sleep(max(0, began + position * batch / rate - time.monotonic()))
                link.request("POST", "/v1/traces", body, HEADERS)
                with link.getresponse() as reply:
                    reply.read()
                acknowledged += batch * (reply.status == 200)
                memory.append(process.memory_info().rss / 2**20)
                if time.monotonic() > began + 3 * seconds:
                    break
            elapsed, cpu = time.monotonic() - began, sum(process.cpu_times()[:2]) - cpu
        finally:
            server.kill()
    graded = canary_status(root)[0].traces["sampled"]
    before = sum(psutil.Process().cpu_times()[2:4])
    subprocess.run([*command, "nothing.jsonl"], cwd=root, capture_output=True, timeout=600)
    cpu_after = sum(psutil.Process().cpu_times()[2:4]) - before
    (status,) = canary_status(root)
    lost = acknowledged - sum(status.graded.values())
    sixths = (memory[max(len(memory) * part // 6 - 1, 0)] for part in range(1, 7))
    print(f"acknowledged {acknowledged:,} of {len(bodies) * batch:,} traces in {elapsed:.1f} s")
    print(f"rate {acknowledged / elapsed:,.0f} a second; {graded:,} sampled before the kill")
    print(f"memory, MB, after each sixth: {' '.join(f'{size:.1f}' for size in sixths)}")
    print(f"CPU {cpu:.1f} s, and {cpu_after:.1f} s for the restart to finish the rest")
    print(f"CPU for a trace, receipt to verdict: {1000 * (cpu + cpu_after) / acknowledged:.2f} ms")
    print(f"lost {lost}; verdict {status.verdict}")
    return not lost


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--batch", type=int, default=100)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measure(Path(folder), **vars(parser.parse_args())))
