import json
import random

import pytest

import noslip
from support.harness import (
    CALL_USD,
    configure,
    everything_written,
    notices,
    run,
    samples,
)
from support.model_server import Fault


@pytest.fixture
def warm(project, server):
    """Ten cases, each answered once."""
    project.cases(10)
    configure(project, server)
    result = run(project)
    server.requests.clear()
    return result


def test_a_second_run_makes_one_call_and_keeps_the_original_figures(project, server, warm):
    result = run(project, "cached")
    assert (result.samples.cached, len(server.requests)) == (10, 1)
    assert result.cost_usd == pytest.approx(CALL_USD)
    assert result.metrics["cost"].mean == pytest.approx(warm.metrics["cost"].mean)
    assert "10 samples came from the cache" in notices(result)["cache"]
    with pytest.raises(noslip.NoslipError, match="no new evidence"):
        noslip.promote(project.config)


def test_nightly_and_no_cache_ask_again(project, server, warm):
    assert run(project).samples.cached == run(project, "cached", cache=False).samples.cached == 0
    assert len(server.requests) == 20


def test_repeats_and_cases_with_one_prompt_keep_their_own_answers(project, server):
    server.script = lambda seen: str(seen.number)
    project.jsonl("cases.jsonl", [{"id": i, "input": "same", "expected": "x"} for i in "ab"])
    configure(project, server, tier={"repeats": 5, "max_repeats": 5})
    run(project)
    first = [sample.output.value for sample in samples(project)]
    run(project, "cached")
    assert len(set(first)) == 10
    assert [sample.output.value for sample in samples(project)] == first


def test_a_moved_alias_cannot_hide(project, server, warm):
    noslip.promote(project.config)
    run(project, "cached")
    server.served, server.script = "test-2", lambda seen: "no"
    server.requests.clear()
    result = run(project, "cached")
    assert (result.verdict, result.samples.cached, len(server.requests)) == ("fail", 0, 10)
    assert '"test-2", and the baseline "test-1"' in notices(result)["model_changed"]
    assert "from 100% to 0%" in notices(result)["cache_collapsed"]


def test_a_changed_parameter_is_another_request(project, server, warm):
    configure(project, server, model={"params": {"temperature": 0}})
    assert run(project, "cached").samples.cached == 0


def test_errors_are_not_cached(project, server):
    server.script = lambda seen: Fault(400)
    project.cases(10)
    configure(project, server)
    run(project, "cached")
    server.script = lambda seen: "yes"
    assert run(project, "cached").verdict == "pass"


def test_a_judges_unreadable_reply_is_not_cached(project, server):
    server.script = lambda seen: "Hmm."
    project.cases(2)
    project.passing("True")
    judge = {"correct": {"type": "judge", "model": "m", "rubric": "It is right."}}
    configure(project, server, {"python": "agent:run"}, graders=judge)
    assert run(project).samples.unmeasured == 2
    assert "test-1" not in project.cli("cache", "info").text


def test_nothing_held_out_or_sensitive_is_cached(project, server):
    answers = {"hidden question": "hidden answer", "card": "4111111111111111", "open": "plain"}
    server.script = lambda seen: answers[seen.prompt]
    rows = [{"id": str(i), "input": text} for i, text in enumerate(answers)]
    project.jsonl("cases.jsonl", [rows[0] | {"split": "holdout"}, *rows[1:]])
    no_card = {"safe": {"type": "regex", "value": r"\d{16}", "negate": True}}
    configure(project, server, graders=no_card, gates=[{"type": "never", "metric": "safe"}])
    run(project, "cached")
    (project.root / "cases.jsonl").unlink()
    stored = everything_written(project)
    assert b"plain" in (project.root / ".noslip/cache.db").read_bytes()
    assert b"hidden" not in stored and b"4111111111111111" not in stored


@pytest.mark.parametrize("damage", ["junk", "cut", "pages", "answers", "folder"])
def test_a_damaged_cache_is_harmless(project, server, warm, damage):
    path = project.root / ".noslip/cache.db"
    data, noise = path.read_bytes(), random.Random(0).randbytes
    path.unlink()
    if damage == "folder":
        path.mkdir()
    else:
        damaged = {
            "junk": noise(9000),
            "cut": data[:5000],
            "pages": data[:4096] + noise(len(data) - 4096),
            "answers": data.replace(b'"yes"', b'"no!"'),
        }
        path.write_bytes(damaged[damage])
    result = run(project, "cached")
    assert (result.metrics["correct"].mean, result.samples.cached) == (1, 0)
    assert run(project, "cached").samples.cached == (0 if damage == "folder" else 10)


def test_whole_answers_are_cached_only_on_what_is_declared(project, server, monkeypatch):
    def cached(declared):
        configure(project, server, {"python": "agent:run"} | declared)
        return run(project, "cached").samples.cached

    project.cases(4)
    project.passing("True")
    project.write("prompt.txt", "one")
    monkeypatch.setenv("RELEASE", "1")
    declared = {"cache": {"files": ["*.txt"], "version": "${RELEASE}"}}
    assert [cached({}), cached({}), cached(declared), cached(declared)] == [0, 0, 0, 4]
    project.write("prompt.txt", "two")
    assert [cached(declared), cached(declared)] == [0, 4]
    monkeypatch.setenv("RELEASE", "2")
    assert cached(declared) == 0
    project.passing("False")
    assert cached(declared) == 0


def test_info_prune_and_clear(project, server, warm):
    assert "test-1: 10 entries" in project.cli("cache", "info").text
    assert "Dropped 0" in project.cli("cache", "prune").text
    assert "Dropped 10" in project.cli("cache", "clear").text
    run(project)
    assert "Dropped 10" in project.cli("cache", "prune", "--days", 0).text
    assert project.cli("report", "-o", "out.json").code == 0
    assert json.loads((project.root / "out.json").read_text())["verdict"] == "pass"


def test_a_key_that_the_agent_loads_at_import_is_not_cached(project, server, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "")
    project.write(
        "agent.py",
        """
        import os
        os.environ["SHOP_TOKEN"] = "from-a-dotenv-file"
        def run(i): return "denied for " + os.environ["SHOP_TOKEN"]
        """,
    )
    project.cases(1)
    configure(project, server, {"python": "agent:run", "cache": {"version": 1}})
    run(project)
    assert b"from-a-dotenv-file" not in everything_written(project)


def test_a_call_that_changes_what_the_provider_holds_is_never_replayed(project, server):
    project.cases(3)
    configure(project, server, model={"wire": "responses", "params": {"conversation": "c"}})
    run(project)
    assert run(project, "cached").samples.cached == 0
