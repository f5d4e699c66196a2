"""A real model behind llama.cpp, gated through each protocol, each SDK and a framework."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import noslip
from support.harness import samples
from support.model_server import FORMATS, ModelServer, Say

pytestmark = pytest.mark.real

CAPITALS = {
    "France": "Paris",
    "Italy": "Rome",
    "Spain": "Madrid",
    "Japan": "Tokyo",
    "Germany": "Berlin",
    "Russia": "Moscow",
    "Egypt": "Cairo",
    "Greece": "Athens",
    "China": "Beijing",
    "Ireland": "Dublin",
    "Portugal": "Lisbon",
    "Norway": "Oslo",
    "Poland": "Warsaw",
    "Austria": "Vienna",
}
GATING = {
    "graders": {"correct": {"type": "icontains"}},
    "gates": [
        {"type": "floor", "metric": "correct", "min": 0.5},
        {"type": "regression", "metric": "correct", "detect": 0.5},
    ],
}
TIERS = {
    "nightly": {"repeats": 1, "max_repeats": 1},
    "cached": {"extends": "nightly", "cache": True},
}
PATIENT = {"concurrency": 2, "timeout": 300}
ASKING = """
def asking(country):
    message = {"role": "user", "content": f"What is the capital of {country}?"}
    return dict(model="smol", messages=[message], max_tokens=12, extra_body={"temperature": 0})
"""
SDK_AGENTS = {
    "openai": """
import openai
client = openai.OpenAI()
def run(country):
    stream = client.chat.completions.create(**asking(country), stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)
""",
    "anthropic": """
import anthropic
client = anthropic.Anthropic()
def run(country):
    with client.messages.stream(**asking(country)) as stream:
        return stream.get_final_text()
""",
}


@pytest.fixture
def capitals(project, llama_server, monkeypatch):
    rows = [{"id": k, "input": k, "expected": v} for k, v in CAPITALS.items()]
    project.jsonl("cases.jsonl", rows)
    monkeypatch.setenv("OPENAI_BASE_URL", llama_server)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", llama_server.removesuffix("/v1"))
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    return project


def configure(project, agent, **model):
    smol = {"model": "smol", "price": {"input": 1, "output": 1}} | model
    project.configure({"models": {"m": smol}, "tiers": TIERS}, agent=agent | PATIENT, **GATING)


def assert_passed_and_metered(result):
    [suite] = result.suites
    assert [gate.verdict for gate in suite.gates] == ["pass", "skipped"], result.reason
    assert 20 < suite.metrics["tokens"].mean < 100
    assert suite.metrics["cost"].mean == pytest.approx(suite.metrics["tokens"].mean / 1e6)


@pytest.mark.parametrize("wire", FORMATS)
def test_a_good_prompt_passes_and_a_broken_one_fails(capitals, wire):
    limit = "max_output_tokens" if wire == "responses" else "max_tokens"
    model = FORMATS[wire] | {"params": {"temperature": 0, limit: 12}}
    configure(capitals, {"model": "m", "prompt": "What is the capital of {{ input }}?"}, **model)
    assert_passed_and_metered(capitals.run())
    noslip.promote(capitals.config)
    assert capitals.run(tier="cached").suites[0].samples.cached == len(CAPITALS)
    configure(capitals, {"model": "m", "prompt": "Count to {{ input | length }}."}, **model)
    result = capitals.run()
    assert [gate.verdict for gate in result.suites[0].gates] == ["fail", "fail"]


@pytest.mark.parametrize("sdk", SDK_AGENTS)
def test_an_unmodified_agent_on_the_sdk(capitals, sdk):
    capitals.write("agent.py", ASKING + SDK_AGENTS[sdk])
    configure(capitals, {"python": "agent:run", "meter": True})
    assert_passed_and_metered(capitals.run())
    assert capitals.run(tier="cached").suites[0].samples.cached == len(CAPITALS)


@pytest.mark.parametrize("sdk", SDK_AGENTS)
@pytest.mark.parametrize("way", ["command", "isolated"])
def test_the_same_agent_in_a_process_of_its_own(capitals, sdk, way):
    main = "if __name__ == '__main__':\n    import json\n    print(run(json.loads(input())))"
    capitals.write("agent.py", ASKING + SDK_AGENTS[sdk] + main)
    agent = {"python": "agent:run", "isolation": "process"}
    configure(
        capitals,
        {"meter": True}
        | ({"command": [sys.executable, "agent.py"]} if way == "command" else agent),
    )
    capitals.run(cases=["France"])
    [sample] = samples(capitals)
    assert "Paris" in sample.output.value and sample.usage["tokens"] > 20


@pytest.fixture
def example(project):
    folder = Path(__file__).parents[2] / "examples" / "pydantic_ai"
    shutil.copytree(folder, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    return project


def test_the_framework_example_on_the_real_model(capitals, example, monkeypatch):
    monkeypatch.setenv("DESK_MODEL", "smol")
    [suite] = example.run(cases=["shipped"], repeats=1).suites
    assert (suite.samples.crashed, suite.samples.unmeasured) == (0, 0), suite.failures
    assert suite.record.models == ("smol",) and suite.metrics["tokens"].mean > 20


def test_the_framework_examples_tool_is_mocked_and_traced(example, monkeypatch):
    """The small model calls no tools, so a scripted one stands in."""

    def script(seen):
        number = re.search(r"\d+", seen.prompt)[0]
        return "".join(seen.tool_results) or Say(tools=[("order_status", {"order": number})])

    with ModelServer(script) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        [suite] = example.run().suites
    means = [suite.metrics[name].mean for name in ("correct", "steps", "tokens")]
    assert means == pytest.approx([1, 1, 220])
    assert suite.cost_usd > 0
