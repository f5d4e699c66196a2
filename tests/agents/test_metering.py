"""Agents on the official SDKs, which know nothing of noslip."""

import sys
import urllib.error
import urllib.request

import pytest

from support.harness import (
    CALL_USD,
    configure,
    everything_written,
    notices,
    run,
    samples,
    stop_soon,
)
from support.model_server import HALF, HANG, Fault, Say, event

METERED = {"python": "agent:run", "meter": True}
SOURCE = """
import json, concurrent.futures, anthropic, openai
client = {client}
def ask(messages):
    return client.chat.completions.create(model="test-1", messages=messages).choices[0].message
def asking(i):
    return dict(model="test-1", messages=[dict(role="user", content=str(i))])
{body}
"""
AGENTS = {
    "chat": ("openai.OpenAI()", "def run(i): return ask(asking(i)['messages']).content"),
    "chat stream": (
        "openai.AsyncOpenAI()",
        """async def run(i):
    stream = await client.chat.completions.create(**asking(i), stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])""",
    ),
    "responses stream": (
        "openai.OpenAI()",
        """def run(i):
    events = client.responses.create(model="test-1", input=str(i), stream=True)
    return "".join(e.delta for e in events if e.type == "response.output_text.delta")""",
    ),
    "messages": (
        "anthropic.AsyncAnthropic()",
        """async def run(i):
    return (await client.messages.create(**asking(i), max_tokens=9)).content[-1].text""",
    ),
    "messages stream": (
        "anthropic.Anthropic()",
        """def run(i):
    with client.messages.stream(**asking(i), max_tokens=9) as stream:
        return "".join(stream.text_stream)""",
    ),
    "shared thread pool": (
        "openai.OpenAI()",
        """pool = concurrent.futures.ThreadPoolExecutor(2)
def run(i): return pool.submit(ask, asking(i)['messages']).result().content""",
    ),
}
TOOL_LOOP = """def run(i):
    messages = asking(i)["messages"]
    while True:
        try:
            reply = ask(messages)
        except Exception:
            continue
        if not reply.tool_calls:
            return reply.content
        call = reply.tool_calls[0]
        messages += [reply, dict(role="tool", tool_call_id=call.id, content=json.dumps({"n": i}))]
"""
# As an SDK would, but without its second of importing.
COMMAND = """
import json, os, sys, urllib.request
body = dict(model="test-1", messages=[dict(role="user", content=sys.stdin.read().strip())])
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
open("address", "w").write(url)
reply = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
print(reply["choices"][0]["message"]["content"])
"""


def write_agent(project, client="openai.OpenAI()", body=AGENTS["chat"][1]):
    project.write("agent.py", SOURCE.format(client=client, body=body).encode())


def by_case(seen):
    return Say("yes", tokens=(int(seen.prompt), 1))


def assert_attributed(project, count):
    found = {s.case: (s.output.value, s.usage["tokens"]) for s in samples(project)}
    assert found == {f"c{i}": ("yes", i + 1) for i in range(count)}


@pytest.mark.parametrize("kind", AGENTS)
def test_calls_go_to_their_own_sample_and_are_cached(project, server, kind):
    server.script = by_case
    project.cases(8)
    write_agent(project, *AGENTS[kind])
    configure(project, server, METERED)
    assert run(project).cost_usd == pytest.approx((sum(range(8)) + 8 * 2) / 1e6)
    assert_attributed(project, 8)
    assert (run(project, "cached").samples.cached, len(server.requests)) == (8, 9)
    assert_attributed(project, 8)


def test_tool_calls_become_the_trace(project, server):
    lookup = Say(tools=[("lookup", {"id": 7})])
    server.script = lambda seen: "yes" if seen.tool_results else lookup
    project.cases(3)
    write_agent(project, body=TOOL_LOOP)
    configure(project, server, METERED)
    run(project)
    for number, sample in enumerate(samples(project)):
        [call] = sample.output.trace.tool_calls
        assert (call.name, call.arguments, call.result) == ("lookup", {"id": 7}, {"n": number})


def test_a_loop_that_swallows_errors_is_stopped_by_either_budget(project, server):
    server.script = lambda seen: Say(tools=[("lookup", {})])
    project.cases(2)
    write_agent(project, body=TOOL_LOOP)
    configure(project, server, METERED | {"budget": {"steps": 3}})
    assert (run(project).samples.crashed, len(server.requests)) == (2, 8)
    server.requests.clear()
    configure(project, server, METERED, tier={"budget": {"usd": 9.5 * CALL_USD}})
    result = run(project)
    assert (result.verdict, result.samples.crashed, len(server.requests)) == ("error", 0, 10)
    assert result.cost_usd == pytest.approx(10 * CALL_USD)


def test_a_vote_gets_separate_answers_from_the_cache_too(project, server):
    server.script = lambda seen: str(seen.number)
    project.cases(1)
    write_agent(project, body="def run(i): return [ask([]).content for _ in range(3)]")
    configure(project, server, METERED)
    run(project)
    assert run(project, "cached").samples.cached == 1
    assert samples(project)[0].output.value == ["0", "1", "2"]


def test_faults_are_retried_before_the_agent_sees_them(project, server):
    server.script = lambda seen: [HALF, Fault(500), "yes"][min(seen.number, 2)]
    project.cases(1)
    write_agent(project, "openai.AsyncOpenAI(max_retries=0)", AGENTS["chat stream"][1])
    configure(project, server, METERED)
    assert run(project).metrics["correct"].mean == 1


@pytest.mark.parametrize(
    ("code", "outcome", "calls"),
    [
        ("invalid_prompt", "scored", 1),
        ("context_length_exceeded", "scored", 1),
        ("server_error", "unmeasured", 2),
    ],
)
@pytest.mark.parametrize("meter", [True, False])
def test_a_failure_in_a_stream_is_judged_by_its_code(project, server, meter, code, outcome, calls):
    response = {"status": "failed", "output": [], "error": {"code": code, "message": "No."}}
    stream = event({"type": "response.failed", "response": response}).encode()
    server.script = lambda seen: Fault(200, stream, {"content-type": "text/event-stream"})
    project.cases(1)
    write_agent(project, *AGENTS["responses stream"])
    configure(project, server, METERED | {"meter": meter}, model={"retries": 0})
    run(project)
    assert (samples(project)[0].outcome, len(server.requests)) == (outcome, calls)


def test_an_outage_inside_a_200_is_no_crash_without_the_meter(project, server):
    server.script = lambda seen: Fault(200, {"error": {"code": 502, "message": "Upstream."}})
    project.cases(1)
    write_agent(project)
    configure(project, server, {"python": "agent:run"})
    assert run(project).samples.unmeasured == 1


@pytest.mark.parametrize("kind", ["chat stream", "messages stream"])
def test_a_stream_passes_unchanged_without_the_meter(project, server, kind):
    project.cases(1)
    write_agent(project, *AGENTS[kind])
    configure(project, server, {"python": "agent:run"})
    assert run(project).metrics["correct"].mean == 1


@pytest.mark.parametrize("meter", [True, False])
@pytest.mark.parametrize(
    ("kind", "outcome"), [("overloaded_error", "unmeasured"), ("invalid_request_error", "crashed")]
)
def test_an_error_event_is_judged_by_its_type(project, server, meter, kind, outcome):
    stream = event({"type": "error", "error": {"type": kind, "message": "No."}}).encode()
    server.script = lambda seen: Fault(200, stream, {"content-type": "text/event-stream"})
    project.cases(1)
    write_agent(project, *AGENTS["messages stream"])
    configure(project, server, METERED | {"meter": meter}, model={"retries": 0})
    run(project)
    assert samples(project)[0].outcome == outcome


def test_an_apology_for_an_outage_is_not_graded(project, server):
    server.script = lambda seen: Fault(503)
    project.cases(2)
    write_agent(project, body="def run(i):\n try: ask([])\n except BaseException: return 'Sorry'")
    configure(project, server, METERED)
    result = run(project)
    assert (result.verdict, result.samples.unmeasured) == ("error", 2)


@pytest.mark.parametrize(
    ("kind", "fault", "crashed", "said"),
    [
        ("chat", Fault(500), 0, "provider is down"),
        ("messages", Fault(529), 0, "provider is down"),
        ("chat", Fault(401), 0, "refused the credentials"),
        ("chat", Fault(429, {"error": {"type": "insufficient_quota"}}), 0, "quota is spent"),
        ("chat", Fault(400), 20, "Every sample crashed"),
    ],
)
def test_the_sdks_own_outages_are_not_crashes(
    project, server, monkeypatch, kind, fault, crashed, said
):
    stop_soon(monkeypatch)
    server.script = lambda seen: fault
    project.cases(20)
    client, body = AGENTS[kind]
    write_agent(project, client.replace("()", "(max_retries=0)"), body)
    configure(project, server, {"python": "agent:run"})
    result = run(project)
    assert (result.samples.crashed, said in result.reason) == (crashed, True)


@pytest.mark.slow
def test_a_hang_is_unmeasured_without_the_meter_too(project, server):
    project.cases(1)
    write_agent(project, "openai.OpenAI(max_retries=0)")
    configure(project, server, {"python": "agent:run"})
    assert "meter: true" in notices(run(project))["spend_invisible"]
    server.script = lambda seen: HANG
    configure(project, server, {"python": "agent:run", "timeout": 1})
    result = run(project)
    assert (result.samples.crashed, result.samples.unmeasured) == (0, 1)


@pytest.mark.parametrize("meter", [True, False])
def test_a_key_and_address_in_the_agents_code(project, server, meter):
    key = f"sk-in-the-code-{meter}-0123456789"
    server.script = lambda seen: Fault(400, {"error": {"message": seen.headers["authorization"]}})
    project.cases(2)
    write_agent(project, f"openai.OpenAI(api_key={key!r}, base_url='{server.origin}/own/v1')")
    configure(project, server, METERED | {"meter": meter})
    done = project.cli("run", "-o", "out.jsonl")
    assert server.requests[0].path == "/own/v1/chat/completions"
    assert "[masked]" in done.text and key not in done.text
    assert key.encode() not in everything_written(project)


def test_an_unpriced_model_under_a_dollar_budget_stops_the_run(project, server):
    project.cases(30)
    write_agent(project)
    configure(project, server, METERED, model={"price": None}, tier={"budget": {"usd": 1}})
    assert 'No price is known for "test-1"' in run(project).reason
    assert len(server.requests) <= 8


def test_a_command_is_metered_by_a_proxy_that_serves_only_running_samples(project, server):
    refusals = []

    def script(seen):
        if seen.number == 0:
            address = (project.root / "address").read_text()
        else:
            address = server.first_address
            with pytest.raises(urllib.error.HTTPError) as refused:
                urllib.request.urlopen(address, b"{}")
            refusals.append(refused.value.code)
        server.first_address = address
        return by_case(seen)

    server.script = script
    project.cases(3)
    project.write("agent.py", COMMAND)
    agent = {"command": [sys.executable, "-S", "agent.py"], "meter": True, "concurrency": 1}
    configure(project, server, agent)
    run(project)
    assert_attributed(project, 3)
    assert refusals == [403, 403]


def test_an_isolated_agent_is_metered(project, server):
    server.script = by_case
    project.cases(3)
    project.write(
        "agent.py",
        f"""
        import httpx2
        def run(i):
            body = dict(model="test-1", messages=[dict(role="user", content=str(i))])
            reply = httpx2.post("{server.url}/chat/completions", json=body, verify=False)
            return reply.json()["choices"][0]["message"]["content"]
        """,
    )
    configure(project, server, METERED | {"isolation": "process", "concurrency": 1})
    run(project)
    assert_attributed(project, 3)


def test_spans_become_the_trace_and_the_agents_provider_stays_its_own(project, server):
    project.cases(6)
    project.write(
        "agent.py",
        """
        import json, time
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        provider, exported = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exported))
        span = provider.get_tracer("agent").start_as_current_span

        def run(i):
            chat = {"gen_ai.operation.name": "chat", "gen_ai.response.model": "test-1"}
            with span("chat", attributes=chat | {"gen_ai.usage.input_tokens": 100 + i}):
                time.sleep(0.01)
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "first"}
            with span("tool", attributes=tool | {"gen_ai.tool.call.arguments": json.dumps([i])}):
                pass
            with span("b", attributes={"openinference.span.kind": "TOOL", "tool.name": "second"}):
                pass
            return "yes"
        """,
    )
    configure(project, server, {"python": "agent:run", "clock": "2020-01-01"})
    run(project)
    for number, sample in enumerate(samples(project)):
        calls = [(call.name, call.arguments) for call in sample.output.trace.tool_calls]
        assert calls == [("first", [number]), ("second", None)]
        assert sample.usage["cost"] == pytest.approx((100 + number) / 1e6)
    assert len(sys.modules["agent"].exported.get_finished_spans()) == 18


def test_an_apology_is_not_graded_without_the_meter_either(project, server):
    server.script = lambda seen: Fault(503) if seen.prompt == "0" else "yes"
    project.cases(2)
    body = "def run(i):\n try: return ask(asking(i)['messages']).content\n except: return 'Sorry'"
    write_agent(project, "openai.OpenAI(max_retries=0)", body)
    configure(project, server, {"python": "agent:run"})
    run(project)
    assert [sample.outcome for sample in samples(project)] == ["unmeasured", "scored"]


def test_a_request_that_only_looks_like_a_model_call_is_left_alone(project, server):
    server.script = lambda seen: Fault(201, {"saved": "yes"})
    project.cases(1)
    post = f"httpx2.post('{server.url}/responses', json=dict(stars=5), verify=False)"
    project.write("agent.py", f"import httpx2\ndef run(i): return {post}.json()['saved']")
    configure(project, server, METERED)
    assert (run(project).metrics["correct"].mean, len(server.requests)) == (1, 1)


@pytest.mark.parametrize(
    ("sdk", "call"),
    [("openai", "OpenAI().chat.completions"), ("anthropic", "Anthropic().messages")],
)
def test_an_sdk_without_a_key_is_an_error_and_no_regression(
    project, server, monkeypatch, sdk, call
):
    monkeypatch.delenv(f"{sdk.upper()}_API_KEY")
    source = f"import {sdk}\ndef run(i): {sdk}.{call}.create(model='m', max_tokens=1, messages=[])"
    project.write("agent.py", source)
    project.cases(1)
    configure(project, server, {"python": "agent:run"})
    result = run(project)
    assert (result.verdict, "has no API key" in result.reason) == ("error", True)
