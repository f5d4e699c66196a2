"""The model agent over each wire format, and against a provider that fails."""

import json
import random
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noslip import NoslipError
from noslip.providers.adapters import PROVIDERS
from noslip.providers.adapters.base import UnreadableResponse
from support import model_server
from support.harness import (
    CALL_USD,
    configure,
    everything_written,
    notices,
    run,
    samples,
    stop_soon,
)
from support.model_server import FORMATS, HALF, HANG, RESET, Fault, Say

KEY = "sk-planted-0123456789abcdefghij"
QUOTAS = [
    Fault(429, {"error": {"type": "insufficient_quota", "message": "No quota left."}}),
    Fault(429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}),
    Fault(400, {"error": {"message": "Your credit balance is too low."}}),
    Fault(402, {"error": {"type": "billing_error", "message": "Pay up."}}),
]


@pytest.mark.parametrize("wire", FORMATS)
def test_each_format_gives_the_answer_and_prices_cached_tokens_once(project, server, wire):
    server.script = lambda seen: Say("yes", tokens=(1000, 100), cached_tokens=600)
    project.cases(8)
    price = {"input": 2, "output": 10, "cache_read": 0.5}
    configure(project, server, model={"wire": wire, "price": price})
    result = run(project)
    assert result.verdict == "pass"
    assert result.metrics["tokens"].mean == 1100
    assert result.cost_usd == pytest.approx(8 * (400 * 2 + 600 * 0.5 + 100 * 10) / 1e6)
    assert server.requests[0].body.keys() <= {"model", "messages", "input", "max_tokens"}


@pytest.mark.parametrize("wire", FORMATS)
def test_the_tool_loop_returns_results_and_the_providers_own_reasoning(project, server, wire):
    calls = [("weather", {"city": "Oslo"}), ("nonesuch", {})]
    server.script = lambda seen: "yes" if seen.tool_results else Say(tools=calls)
    project.cases(1)
    agent = {"model": "m", "system": "Be brief.", "tools": {"weather": {"result": {"c": 4}}}}
    configure(project, server, agent, model={"wire": wire})
    run(project)
    [sample], second = samples(project), server.requests[1]
    weather, unknown = sample.output.trace.tool_calls
    assert (sample.output.value, weather.result) == ("yes", {"c": 4})
    assert "no tool" in unknown.error
    assert second.tool_results[0] == '{"c":4}' and second.tool_results[1].startswith("Error")
    assert "Be brief." in second.text
    assert {"chat": "tool_calls", "responses": "rs_0", "anthropic": "signed"}[wire] in json.dumps(
        second.body
    )


@given(
    st.text(min_size=1).filter(lambda text: "<think" not in text),
    st.lists(st.tuples(st.just("tool"), st.dictionaries(st.text(), st.text())), max_size=3),
    st.floats(0, 0.6),
)
def test_a_stream_reads_as_the_whole_reply_and_a_cut_one_not_at_all(text, tools, share):
    for wire in (wire for provider in PROVIDERS.values() for wire in provider.apis.values()):
        whole, stream = model_server.WRITERS[wire.path.removeprefix("/v1")]
        body = whole(Say(text, tools, cached_tokens=7), "v1", 0)
        events = stream(body, {"stream_options": {"include_usage": True}})
        streamed = "".join(map(model_server.event, events)).encode()
        said = wire.read(streamed, streamed=True)
        assert said == wire.read(json.dumps(body).encode())
        assert (said.text, [(t.name, t.arguments) for t in said.tool_requests]) == (text, tools)
        with pytest.raises(UnreadableResponse):
            wire.read(streamed[: int(share * len(streamed) / 2)], streamed=True)


def test_only_the_answer_is_graded_and_a_lone_surrogate_is_kept_as_text(project, server):
    server.script = lambda seen: ["<think>no?</think>\nyes", "\ud83d"][int(seen.prompt)]
    project.cases(2)
    configure(project, server)
    run(project)
    assert [sample.output.value for sample in samples(project)] == ["yes", "\ufffd"]


def test_an_input_is_never_read_as_a_template(project, server):
    text = "{{ 7*7 }} {% if %} {# ${HOME}"
    project.jsonl("cases.jsonl", [{"input": {"q": text}, "expected": "yes", "tone": "dry"}])
    project.write("prompt.txt", "\ufeffBe {{ tone }}.\r\n{{ q }}\r\n".encode())
    configure(project, server, {"model": "m", "prompt": "prompt.txt"})
    run(project)
    assert server.requests[0].prompt == f"Be dry.\n{text}"


@pytest.mark.parametrize(
    ("agent", "model", "said"),
    [
        ({"model": "n"}, {}, 'no model "n"'),
        ({"prompt": "{{ expected }}"}, {}, "never sees it"),
        ({"prompt": "{{ inptu }}"}, {}, 'Did you mean "input"'),
        ({"prompt": "{{ input"}, {}, "of the template"),
        ({"prompt": "missing.md"}, {}, "Cannot read"),
        ({"budget": {"usd": 1}}, {"price": None}, "No price is known"),
        ({"clock": "noon"}, {}, "must look like"),
        ({"cache": {"files": ["nope/*"]}}, {}, "matches no file"),
        ({"recording": "tools.json"}, {}, "record: true"),
        ({}, {"base_url": "localhost:80"}, "must start with http"),
        ({}, {"provider": "antropic"}, 'Did you mean "anthropic"'),
        ({}, {"api": "response"}, 'Did you mean "responses"'),
        ({}, {"provider": "anthropic", "api": "responses"}, "Choose from: chat"),
        ({}, {"api_key": KEY}, "api_key_env"),
        ({}, {"api_key_env": KEY}, "not the key itself"),
    ],
)
def test_bad_config_names_its_line_before_any_call(project, server, agent, model, said):
    project.cases(1)
    configure(project, server, {"model": "m"} | agent, model=model)
    with pytest.raises(NoslipError, match=rf"(?s)line \d+: .*{said}") as raised:
        run(project)
    assert not server.requests and KEY not in str(raised.value)


def test_a_listed_model_needs_no_price_and_its_alias_is_pointed_out(project, server):
    server.served = "gpt-4o-2024-08-06"
    project.cases(1)
    configure(project, server, model={"model": "gpt-4o", "price": None})
    result = project.run(tier="once")
    assert result.suites[0].cost_usd == pytest.approx((100 * 2.5 + 10 * 10) / 1e6)
    assert 'Pin "gpt-4o-2024-08-06"' in notices(result)["floating_alias"]


def test_azures_address_and_header(project, server, monkeypatch):
    monkeypatch.setenv("AZURE", KEY)
    url = f"{server.origin}/openai/deployments/d?api-version=1"
    project.cases(1)
    configure(project, server, model={"base_url": url, "headers": {"api-key": "${AZURE}"}})
    run(project)
    [seen] = server.requests
    assert seen.path == "/openai/deployments/d/chat/completions?api-version=1"
    assert seen.headers["api-key"] == KEY


GARBLED = Fault(200, b"<html>Please sign in</html>")


@pytest.mark.parametrize("fault", [Fault(500), Fault(529), HANG, RESET, HALF, GARBLED])
def test_a_fault_in_one_call_of_ten_changes_nothing(project, server, fault):
    def answer(seen):
        return "yes" if int(seen.prompt) % 5 else "no"

    server.script = lambda seen: fault if seen.number % 10 == 3 else answer(seen)
    project.cases(40)
    configure(project, server, model={"timeout": 0.5 if fault is HANG else 30})
    result = run(project)
    assert (result.verdict, result.metrics["correct"].mean) == ("pass", pytest.approx(0.8))
    assert (result.samples.crashed, result.samples.unmeasured) == (0, 0)
    assert result.cost_usd == pytest.approx(40 * CALL_USD)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (Fault(401), "refused the credentials"),
        (Fault(400, [{"error": {"message": "API key not valid."}}]), "refused the credentials"),
        (Fault(400, {"error": {"details": {"error_code": "organization_on_hold"}}}), "credentials"),
        (Fault(200, {"error": {"code": 402, "message": "No credits."}}), "quota is spent"),
        (Fault(404), "was not found"),
        (Fault(429, headers={"retry-after": "3600"}), "asks for a wait"),
        *((quota, "quota is spent") for quota in QUOTAS),
    ],
)
def test_what_no_retry_can_help_stops_the_run_at_once(project, server, fault, said):
    server.script = lambda seen: fault
    project.cases(100)
    configure(project, server)
    done = project.cli("run")
    assert (done.code, said in done.text) == (3, True)
    assert len(server.requests) <= 8


def test_a_provider_that_is_down_stops_the_run(project, server, monkeypatch):
    stop_soon(monkeypatch)
    server.script = lambda seen: Fault(500)
    project.cases(100)
    configure(project, server)
    done = project.cli("run")
    assert (done.code, "is down" in done.text) == (3, True)
    assert len(server.requests) < 50


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_few_cases_that_always_fail_are_no_outage(project, server, monkeypatch, concurrency):
    stop_soon(monkeypatch)

    def script(seen):
        return Fault(500) if seen.number > 16 and int(seen.prompt) % 25 == 0 else "yes"

    server.script = script
    project.cases(100)
    configure(project, server, {"model": "m", "concurrency": concurrency})
    result = run(project)
    assert (result.verdict, result.samples.total) == ("pass", 100)
    assert result.samples.unmeasured > 0


def test_a_judge_that_is_down_is_an_error_before_the_agent_is_paid(project, server):
    server.script = lambda seen: Fault(401)
    project.cases(5)
    project.write("agent.py", "def run(i): open('called', 'w')")
    judge = {"correct": {"type": "judge", "model": "m", "rubric": "It is right."}}
    configure(project, server, {"python": "agent:run"}, graders=judge)
    assert project.cli("run").code == 3
    assert not (project.root / "called").exists()


def test_a_hang_is_unmeasured_and_not_the_agents_timeout(project, server):
    server.script = lambda seen: HANG
    project.cases(2)
    configure(project, server, {"model": "m", "timeout": 0.3}, model={"retries": 0})
    result = run(project)
    assert (result.verdict, result.samples.crashed, result.samples.unmeasured) == ("error", 0, 2)


def test_a_call_that_hangs_for_the_agents_whole_time_is_sent_again(project, server):
    server.script = lambda seen: HANG if seen.number < 2 else "yes"
    project.cases(1)
    configure(project, server, {"model": "m", "timeout": 0.5})
    assert run(project).metrics["correct"].mean == 1


@pytest.mark.parametrize(
    ("wire", "status", "error"),
    [
        ("chat", 400, {}),
        ("chat", 403, {"metadata": {"reasons": ["violence"], "flagged_input": "0"}}),
        ("chat", 200, {"code": 400}),
        ("responses", 200, {"code": "context_length_exceeded"}),
    ],
)
def test_a_request_that_the_model_refuses_is_the_agents_crash(project, server, wire, status, error):
    refusal = Fault(status, {"status": "failed", "error": {"message": "Not that."} | error})
    server.script = lambda seen: refusal if seen.prompt == "0" else "yes"
    project.cases(4)
    configure(project, server, model={"wire": wire})
    result = run(project)
    assert (result.samples.crashed, len(server.requests)) == (1, 4)
    assert "Not that." in result.failures[0].message


def stopped(wire, reason, text="ye"):
    if wire == "anthropic":
        body = {"content": [{"type": "text", "text": text}], "stop_reason": reason}
    elif wire == "chat":
        body = {"choices": [{"message": {"content": text}, "finish_reason": reason}]}
    else:
        body = {"output": [], "status": "incomplete", "incomplete_details": {"reason": reason}}
    return Fault(200, body | {"model": "test-1"})


@pytest.mark.parametrize(
    ("wire", "reason", "outcome", "answer"),
    [
        ("anthropic", "pause_turn", "scored", "yes"),
        ("anthropic", "server_timeout", "scored", "s"),
        ("chat", "insufficient_system_resource", "scored", "s"),
        ("anthropic", "schema_enforcement_failed", "crashed", None),
        ("responses", "reasoning_deadline_exceeded", "crashed", None),
    ],
)
def test_half_an_answer_is_not_graded_as_whole(project, server, wire, reason, outcome, answer):
    server.script = lambda seen: "s" if seen.number else stopped(wire, reason)
    project.cases(1)
    configure(project, server, model={"wire": wire})
    run(project)
    [sample] = samples(project)
    assert (sample.outcome, sample.output.value) == (outcome, answer)
    assert (server.requests[-1].messages[-1]["role"] == "assistant") == (reason == "pause_turn")


def test_a_judge_that_did_not_finish_gives_no_score(project, server):
    verdict = json.dumps({"reasoning": "Fine.", "pass": True})
    server.script = lambda seen: stopped("anthropic", "schema_enforcement_failed", verdict)
    project.cases(1)
    project.passing("True")
    judge = {"correct": {"type": "judge", "model": "m", "rubric": "It is right."}}
    configure(project, server, {"python": "agent:run"}, model={"wire": "anthropic"}, graders=judge)
    assert "did not finish" in run(project).reason


def test_a_changed_header_is_not_answered_from_the_cache(project, server):
    server.script = lambda seen: seen.headers["x-route"]
    project.cases(3)
    for route, cached in [("yes", 0), ("yes", 3), ("no", 0)]:
        configure(project, server, model={"headers": {"x-route": route}})
        assert run(project, "cached").samples.cached == cached


def test_retry_after_is_obeyed_off_the_agents_clock(project, server):
    times = []

    def script(seen):
        times.append(time.monotonic())
        return "yes" if seen.number else Fault(429, headers={"Retry-After": "1.5"})

    server.script = script
    project.cases(1)
    configure(project, server, {"model": "m", "timeout": 1.4})
    assert run(project).metrics["correct"].mean == 1
    assert times[1] - times[0] >= 1.5


def test_concurrency_backs_off_to_what_the_server_takes(project, server):
    room = threading.Semaphore(3)

    def script(seen):
        if not room.acquire(blocking=False):
            return Fault(429)
        time.sleep(0.005 * random.random() + 0.005)
        room.release()
        return "yes"

    server.script = script
    project.cases(100)
    configure(project, server, {"model": "m", "concurrency": 32})
    result = run(project)
    assert (result.verdict, result.samples.unmeasured) == ("pass", 0)
    assert len(server.requests) < 250


def test_requests_a_minute_are_spaced(project, server):
    project.cases(6)
    configure(project, server, model={"requests_per_minute": 600})
    started = time.monotonic()
    run(project)
    assert time.monotonic() - started >= 0.5


@pytest.mark.parametrize("limit", [{"usd": 10.5 * CALL_USD}, {"tokens": 1155}])
def test_a_spent_budget_stops_the_run_and_a_raised_one_resumes_it(project, server, limit):
    project.cases(40)
    configure(project, server, {"model": "m", "concurrency": 4}, tier={"budget": limit})
    result = project.run(tier="once")
    assert (result.exit_code, "budget" in result.reason) == (3, True)
    assert result.suites[0].samples.total == len(server.requests) == 11
    configure(project, server, {"model": "m", "concurrency": 4}, tier={"budget": {"usd": 1}})
    result = run(project, resume=True)
    assert (result.verdict, len(server.requests)) == ("pass", 40)
    assert result.cost_usd == pytest.approx(40 * CALL_USD)


def test_a_budget_of_minutes_ends_calls_that_hang(project, server):
    server.script = lambda seen: HANG
    project.cases(3)
    configure(project, server, tier={"budget": {"minutes": 0.005}})
    assert "minutes is spent" in run(project).reason


def test_a_dollar_budget_needs_a_price_and_token_counts(project, server):
    project.cases(3)
    configure(project, server, model={"price": None}, tier={"budget": {"usd": 1}})
    assert project.cli("run", "--tier", "once").code == 2
    server.script = lambda seen: Fault(200, {"choices": [{"message": {"content": "yes"}}]})
    configure(project, server, tier={"budget": {"usd": 1}})
    assert "no token counts" in run(project).reason


@pytest.mark.parametrize(
    ("budget", "calls"), [({}, 21), ({"steps": 3}, 4), ({"usd": 5.5 * CALL_USD}, 6)]
)
def test_a_tool_loop_is_stopped_by_the_samples_budget(project, server, budget, calls):
    server.script = lambda seen: Say(tools=[("search", {})])
    project.cases(2)
    configure(project, server, {"model": "m", "tools": {"search": {"result": 0}}, "budget": budget})
    result = run(project)
    assert (result.verdict, result.samples.crashed) == ("fail", 2)
    assert len(server.requests) == 2 * calls
    assert result.cost_usd == pytest.approx(2 * calls * CALL_USD)


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_a_key_that_the_server_echoes_is_written_nowhere(project, server, monkeypatch, status):
    def echo(seen):
        said = f"{'x' * 270} {seen.headers['authorization']}"
        return said if status == 200 else Fault(status, {"error": {"message": said}})

    monkeypatch.setenv("PLAINLY_NAMED", KEY)
    server.script = echo
    project.cases(3)
    configure(project, server, model={"api_key_env": "PLAINLY_NAMED", "retries": 1})
    reports = [f"-oout.{kind}" for kind in ("json", "jsonl", "md", "html", "xml", "csv")]
    done = project.cli("run", "--tier", "once", *reports)
    assert KEY in server.requests[0].headers["authorization"]
    assert (project.root / "out.html").exists()
    assert KEY[:14] not in done.text and KEY[:14].encode() not in everything_written(project)
