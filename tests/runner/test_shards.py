"""One run over several machines: `--shard I/N`, then `noslip merge`."""

import json

import pytest

from noslip.store.portable import SampleLine, read_run

NOISY = "trial.random.random() < (0.5 if i % 10 == 0 else 1)"


def shard(project, index, count=3, *extra):
    name = f"shard-{index}-of-{count}.jsonl"
    done = project.cli("run", "--shard", f"{index}/{count}", "--seed", 4, "-o", name, *extra)
    assert done.code == 0, done.text
    return name


@pytest.fixture
def promoted(project):
    project.rows = project.cases(100, slices=4)
    project.passing(NOISY)
    project.configure({"tiers": {"nightly": {"max_repeats": 3}}})
    project.baseline(2)
    return project


def test_shards_are_balanced_and_disjoint(promoted):
    parts = [
        {
            line.sample.case
            for line in read_run(promoted.root / name)
            if isinstance(line, SampleLine)
        }
        for name in (shard(promoted, index) for index in (1, 2, 3))
    ]
    assert sorted(map(len, parts)) == [33, 33, 34] and len(set().union(*parts)) == 100
    assert "shard 3 of 3" in promoted.cli("promote").text


@pytest.mark.parametrize(("agent", "code"), [(NOISY, 0), (f"i > 15 and {NOISY}", 1)])
def test_the_merged_verdict_is_that_of_one_machine(promoted, agent, code):
    promoted.passing(agent)
    whole = promoted.run(seed=4).to_dict()["suites"][0]
    names = [shard(promoted, index) for index in (3, 1, 2)]
    promoted.write("agent.py", "raise SystemExit('merging needs no agent')")
    assert promoted.cli("merge", *names, "-o", "merged.json").code == code
    merged = json.loads((promoted.root / "merged.json").read_text())["suites"][0]
    assert (merged["gates"], merged["samples"]) == (whole["gates"], whole["samples"])
    assert (promoted.cli("promote").code == 0) == (code == 0)
    promoted.cli("merge", *names)
    assert promoted.cli("promote").code == 2


def test_a_missing_doubled_or_mismatched_shard_is_an_error(promoted):
    def refusal(*names):
        done = promoted.cli("merge", *names, "-o", "merged.json")
        assert done.code == 3
        assert json.loads((promoted.root / "merged.json").read_text())["verdict"] == "error"
        return done.text

    first, second = shard(promoted, 1, 2), shard(promoted, 2, 2)
    assert "missing" in refusal(first) and "missing" in refusal(first, "lost.jsonl")
    assert "twice" in refusal(first, first, second)
    assert "number of shards" in refusal(first, shard(promoted, 2, 3))
    promoted.cli("run", "-o", "whole.jsonl")
    assert "no shard" in refusal("whole.jsonl")
    promoted.jsonl("cases.jsonl", [*promoted.rows, {"input": 100, "expected": "yes"}])
    assert "other cases" in refusal(first, second)
    promoted.jsonl("cases.jsonl", promoted.rows)
    promoted.passing("True")
    assert "the agent of main" in refusal(first, shard(promoted, 2, 2))


def test_a_shard_takes_the_tries_that_the_gates_will_need(project):
    project.cases(40)
    project.passing("True")
    project.configure(
        gates=[{"type": "floor", "metric": "correct", "min": 0.8, "aggregate": "pass^5"}]
    )
    assert "PASS" in project.cli("merge", shard(project, 1, 2), shard(project, 2, 2)).text


def test_what_a_shard_masked_stays_masked(project):
    card = "4111111111111111"
    project.jsonl("cases.jsonl", [{"id": "a", "input": f"pay {card}"}, {"id": "b", "input": "hi"}])
    project.write("agent.py", "def run(text): return text")
    graders = {"no_card": {"type": "regex", "value": r"\d{16}", "negate": True}}
    project.configure(graders=graders, gates=[{"type": "never", "metric": "no_card"}])
    names = shard(project, 1, 2), shard(project, 2, 2)
    (project.root / ".noslip").rename(project.root / "other-machine")
    assert project.cli("merge", *names, "-o", "merged.html").code == 1
    assert card not in (project.root / "merged.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments", [["0/2"], ["3/2"], ["two"], ["1/2", "--tier", "pr"], ["1/999"]]
)
def test_a_bad_shard_is_bad_usage(promoted, arguments):
    assert promoted.cli("run", "--shard", *arguments, "-o", "shard.jsonl").code == 2
    assert "needs -o" in promoted.cli("run", "--shard", "1/2").text


def test_merged_shards_warn_as_one_run_does(project):
    def served_by(model):
        project.write(
            "agent.py",
            f"""
            from noslip import Output, Trace
            from noslip.core.records import ModelCall
            def run(i):
                return Output("yes", Trace(model_calls=(ModelCall("{model}"),)))
            """,
        )

    project.cases(60)
    served_by("m-1")
    project.configure({"tiers": {"nightly": {"budget": {"tokens": 10**6}}}})
    project.baseline()
    served_by("m-2")
    whole = project.run(seed=4).to_dict()["suites"][0]["notices"]
    assert {notice["kind"] for notice in whole} == {"model_changed", "spend_invisible"}
    project.cli("merge", *(shard(project, index) for index in (1, 2, 3)), "-o", "merged.json")
    merged = json.loads((project.root / "merged.json").read_text())["suites"][0]["notices"]
    assert sorted(merged, key=str) == sorted(whole, key=str)
