"""The live receiver, in a process of its own on a loopback port."""

import gzip
import json
import logging
import re
import runpy
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client.parser import text_string_to_metric_families

from noslip.store.canary import canary_status
from support.traffic import (
    BAD,
    GOOD,
    NEVER,
    Listening,
    chat,
    configure,
    eventually,
    export,
    rollbacks,
    span,
)

TOKEN = "a-token-for-this-test-only"


def traces(project, outcome):
    return sum(status.traces[outcome] for status in canary_status(project.root))


class Shop:
    """A toy service under the real SDK."""

    def __init__(self, origin, version, skill, compression):
        self.provider = TracerProvider(resource=Resource({"service.version": version}))
        exporter = OTLPSpanExporter(f"{origin}/v1/traces", compression=compression, timeout=30)
        self.provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=10**6))
        self.tracer, self.skill = self.provider.get_tracer("shop"), skill

    def serve(self, number):
        agent = {"gen_ai.operation.name": "invoke_agent"}
        answer = GOOD if number % 100 < 100 * self.skill else BAD
        question = f"question {number}"
        with self.tracer.start_as_current_span("invoke_agent shop", attributes=agent):
            model = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 9}
            for side, role, text in (("input", "user", question), ("output", "assistant", answer)):
                parts = [{"type": "text", "content": text}]
                model[f"gen_ai.{side}.messages"] = json.dumps([{"role": role, "parts": parts}])
            self.tracer.start_span("chat", attributes=model).end()


@pytest.mark.parametrize(("skill", "code"), [(0.6, 1), (0.99, 0)])
def test_the_real_sdk_drives_a_canary_to_its_verdict(project, monkeypatch, caplog, skill, code):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    caplog.set_level(logging.WARNING)
    configure(project, settle_seconds=600)
    # All is sent before any is graded, so that the verdict cannot close the port on an exporter.
    with Listening(project) as canary:
        old = Shop(canary.origin, "1.9.0", 0.99, Compression.Gzip)
        new = Shop(canary.origin, "1.10.0", skill, Compression.NoCompression)
        for number in range(500):
            old.serve(number)
            new.serve(number)
            if number % 50 == 49:
                assert old.provider.force_flush()
                assert new.provider.force_flush()
        old.provider.shutdown()
        new.provider.shutdown()
    assert not caplog.records
    done = project.cli("canary", project.write("none.jsonl", ""), "--until-decided")
    (status,) = canary_status(project.root)
    assert (done.code, status.verdict) == (code, "fail" if code else "pass")
    assert status.traces["sampled"] == 1000  # all that was acknowledged outlived the kill
    assert [r["deployment"] for r in rollbacks(project)] == ["1.10.0"] * code


def test_a_live_canary_waits_for_whole_traces_and_exits_when_decided(project):
    configure(project)
    with Listening(project, "--until-decided") as canary:
        assert "running already" in project.cli("canary", project.write("none.jsonl", "")).text
        root = span(0, **{"gen_ai.operation.name": "invoke_agent"})
        for piece in (root, root, chat(0, number=2, parent=1)):  # the answer comes late
            assert canary.post(export([piece]))[:2] == (200, b"{}")
        eventually(lambda: traces(project, "sampled") == 1)
        canary.post(export([chat(0, "4111111111111111", number=2, parent=1)]))
        canary.post(export([chat(1, "4111111111111111", number=2, parent=1)], "v2"))
        eventually(lambda: traces(project, "repeated") == 1 and traces(project, "received") == 2)
        assert not rollbacks(project)  # its root has not come
        canary.post(export([span(1)], "v2"))
        assert canary.wait() == 1
    assert [r["deployment"] for r in rollbacks(project)] == ["v2"]


def test_a_pass_waits_for_the_traces_that_lack_their_answer(project):
    configure(project, gates=[NEVER], min_conversations=5)
    roots = [span(n, **{"gen_ai.operation.name": "invoke_agent"}) for n in range(5, 10)]
    with Listening(project, "--until-decided") as canary:
        canary.post(export([*roots, *map(chat, range(5))]))
        eventually(
            lambda: any("is clear" in status.reason for status in canary_status(project.root))
        )
        canary.post(export(chat(n, "4111111111111111", number=2, parent=1) for n in range(5, 10)))
        assert canary.wait() == 1


def test_requests_are_checked_and_bounded(project, monkeypatch):
    monkeypatch.setenv("NOSLIP_CANARY_TOKEN", TOKEN)
    configure(project, settle_seconds=600, receiver={"max_body_mb": 0.01, "max_queue_mb": 0.002})
    key = {"Authorization": f"Bearer {TOKEN}"}
    good = export([chat(0, **{"http.request.header.cookie": "crumbs", "note": TOKEN})])
    zipped = {"Content_Encoding": "gzip"}
    with Listening(project) as canary:
        for status, body, headers in [
            (401, good, {"Authorization": "Bearer wrong"}),
            (403, good, {"Origin": "https://example.com"}),
            (415, good, {"Content_Type": "text/plain"}),
            (415, good, {"Content_Encoding": "br"}),
            (413, b" " * 11_000, {}),
            (413, gzip.compress(b" " * 5_000_000), zipped),
            (400, gzip.compress(b"{}")[:-6], zipped),
            (400, b"{", {}),
            (400, b"\xff\xff", {"Content_Type": "application/x-protobuf"}),
            (400, export([{"traceId": "xyz"}]), {}),
            (200, {}, {}),
            (200, gzip.compress(json.dumps(good).encode()), zipped),
            (200, export(chat(number) for number in range(1, 9)), {}),
            (429, good, {}),
        ]:
            reply = canary.post(body, **key | headers)
            assert reply[0] == status, reply
        assert reply[2]["Retry-After"]
        assert canary.request("/healthz")[0] == 200
        assert canary.request("/metrics")[0] == 401
        metrics = canary.request("/metrics", **key)[1].decode()
        assert 'noslip_canary_traces_total{outcome="received",suite="main"} 9.0\n' in metrics
        assert 'noslip_canary_requests_total{code="413",suite="main"} 2.0\n' in metrics
        kept = b"".join(file.read_bytes() for file in project.root.glob(".noslip/canary/*.db*"))
        assert b"question 0" in kept
        assert b"crumbs" not in kept
        assert TOKEN.encode() not in kept
        if sys.platform != "win32":
            canary.process.send_signal(signal.SIGTERM)
            assert canary.wait() == 0


def test_metrics_are_the_canarys_alone_and_a_deployments_name_stays_a_label(project):
    configure(project, gates=[{"type": "floor", "metric": "helpful", "min": 0.8}])
    name = 'v2"} 1 \\'
    with Listening(project) as canary:
        canary.post(export([chat(0)], name))
        eventually(lambda: any(g.cases for s in canary_status(project.root) for g in s.gates))
        families = text_string_to_metric_families(canary.request("/metrics")[1].decode())
    samples = [sample for family in families for sample in family.samples]
    assert {sample.labels.pop("suite") for sample in samples} == {"main"}
    found = {s.name.removeprefix("noslip_canary_"): (s.labels, s.value) for s in samples}
    del found["traces_total"]
    assert found == {
        "verdict": ({"deployment": name, "verdict": "fail"}, 0),
        "gate_estimate": ({"deployment": name, "gate": "floor helpful"}, 1),
        "conversations_total": ({"deployment": name}, 1),
        "requests_total": ({"code": "200"}, 1),
        "queue_bytes": ({}, 0),
        "queued_failures": ({}, 0),
        "spent_today_usd": ({}, 0),
    }


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send the signal")
@pytest.mark.parametrize("inherited", [signal.default_int_handler, signal.SIG_IGN])
def test_an_interrupt_stops_a_standing_watch_also_in_the_background(project, inherited):
    configure(project)
    before = signal.signal(signal.SIGINT, inherited)  # a script's `&` ignores it
    try:
        listening = Listening(project)
    finally:
        signal.signal(signal.SIGINT, before)
    with listening as canary:
        canary.process.send_signal(signal.SIGINT)
        assert canary.wait() == 0
    assert "Traces: none." in "".join(canary.lines)


def test_silence_is_no_pass(project):
    configure(project, max_minutes=0.002)
    done = project.cli("canary", "--listen", "0", "--until-decided")
    assert done.code == 3
    assert "No conversation has been graded" in done.text


@pytest.mark.parametrize("token", ["", "short"])
@pytest.mark.parametrize("address", ["0.0.0.0:4318", "[::]:4318", "canary.invalid:4318"])
def test_it_refuses_to_start_beyond_loopback_without_a_token(project, monkeypatch, address, token):
    def bind(*_):
        pytest.fail("the guard let it through")

    monkeypatch.setattr("noslip.canary.receiver.Receiver.serving", bind)
    monkeypatch.setenv("NOSLIP_CANARY_TOKEN", token)
    configure(project)
    done = project.cli("canary", "--listen", address)
    assert done.code == 2
    assert "needs a token" in done.text


def test_a_burst_of_load_survives_a_kill(tmp_path):
    bench = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "canary_load.py"))
    assert bench["measure"](tmp_path, rate=1000, seconds=0.5, batch=100)
    assert canary_status(tmp_path)[0].traces["sampled"] >= 100


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_only_their_owner_can_read_the_files_of_live_traffic(project):
    configure(project, settle_seconds=600)
    for _ in range(2):
        with Listening(project) as canary:
            assert canary.post(export([chat(0)]))[0] == 200
        files = list(project.root.glob(".noslip/canary/main.db*"))
        assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 3
        for file in files:
            file.chmod(0o644)  # as an earlier version left them


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_200_follows_a_sync_that_concurrent_requests_share(project):
    configure(project, settle_seconds=600)
    log = project.root / "calls"
    slow_disk = [
        "-e",
        "trace=fsync,fdatasync,sendto",
        "-e",
        "inject=fsync,fdatasync:delay_exit=50ms",
    ]
    with Listening(project) as canary:
        command = ["strace", "-o", log, *slow_disk, "-p", str(canary.process.pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            if "attached" not in tracer.stderr.readline():
                pytest.skip("may not trace another process")
            try:
                statuses = [canary.post(export([chat(n)]))[0] for n in range(3)]
                with ThreadPoolExecutor(20) as pool:
                    replies = pool.map(canary.post, (export([chat(n)]) for n in range(3, 23)))
                    statuses += [reply[0] for reply in replies]
            finally:
                tracer.terminate()
    assert statuses == [200] * 23
    events = "".join(
        "s" if "sync(" in line else "A" * ("200 OK" in line)
        for line in log.read_text().splitlines()
    )
    assert re.match("(s+A){4}", events) and events.count("sA") < 13
