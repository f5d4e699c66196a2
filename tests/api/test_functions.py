"""The functions behind the other commands."""

import asyncio
import math
from contextlib import chdir

import pytest

import noslip
from support import harness, traffic
from support.project import Project


@pytest.fixture(autouse=True)
def _inside_the_project_and_silent(project, capfd):
    with chdir(project.root):
        yield
    assert capfd.readouterr() == ("", "")


def inside_a_loop(call):
    async def cell():
        return call()

    return asyncio.run(cell())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: noslip.run(repeats=1001), "repeats must be a whole number from 1 to 1000"),
        (lambda: noslip.run(repeats=True), "repeats must be"),
        (lambda: noslip.run(concurrency=0), "concurrency must be a whole number of at least 1"),
        (lambda: noslip.run(seed=-1), "seed must be"),
        (lambda: noslip.run(cache="no"), "cache must be True or False, not 'no'"),
        (lambda: noslip.run(suites=[1]), "suites must be a name or a list of names"),
        (lambda: noslip.run(tier=3), "tier must be text"),
        (lambda: noslip.run(shard="3/2"), "A shard is I/N"),
        (lambda: asyncio.run(noslip.arun(seed=0.5)), "seed must be"),
        (lambda: noslip.merge([]), "no shards"),
        (lambda: noslip.compare("a", "b", ranges=(5, 1)), "is no range"),
        (lambda: noslip.compare("a", "b", ranges={"m": (0, math.inf)}), "is no range"),
        (lambda: noslip.compare("a", "b", on_inconclusive="fail"), "one of warn, block"),
        (lambda: noslip.promote(min_effect=0.1), "promoted whole"),
        (lambda: noslip.accept("why", up_to=0), "up_to must be a number above 0"),
        (lambda: noslip.accept(None), "reason must be text"),
        (lambda: noslip.plan(seed=-1), "seed must be"),
        (lambda: noslip.prune(keep_days=-1), "keep_days must be"),
        (lambda: noslip.bisect("a", "b", confidence=1), "confidence must be from 0.8 to 0.999"),
        (lambda: noslip.bisect("a", "b", max_calls=0), "max_calls must be"),
        (lambda: noslip.calibrate(verdicts="v.csv", min_kappa=math.nan), "min_kappa must be"),
        (lambda: noslip.run_canary(), "Give traffic"),
        (lambda: noslip.dataset.split(holdout=1), "holdout must be between 0 and 1"),
        (lambda: noslip.dataset.add(), "Give one of"),
        (lambda: noslip.dataset.import_cases("a.csv", tool="excel"), "tool must be one of"),
        (lambda: noslip.quarantine.add([], reason="why"), "at least one case"),
        (lambda: noslip.cache.prune(days=-1), "days must be"),
        (lambda: noslip.workflows.github(shards=257), "shards must be"),
    ],
)
def test_bad_usage_names_the_option(floored, call, message):
    with pytest.raises(noslip.NoslipError, match=message):
        call()
    assert not (floored.root / ".noslip").exists()


def test_compare_takes_results_ids_and_files(floored, tmp_path_factory):
    before = floored.run()
    other = Project(tmp_path_factory.mktemp("other"))
    other.cases(40, slices=2), other.configure(), other.passing("i >= 30")
    far = other.run(repeats=2)
    file = far.write("worse.jsonl")
    expected = noslip.compare(before.id, file)
    assert (expected.verdict, expected.exit_code) == ("fail", 1)
    for sides in [(before, far), (before, noslip.load(file)), (before.write("a.jsonl"), far)]:
        found = inside_a_loop(lambda sides=sides: noslip.compare(*sides))
        assert found.suites[0].gates == expected.suites[0].gates and found.rows()
    assert noslip.compare(before, far, config="noslip.yaml").suites[0].gates[0].type == "floor"
    with pytest.raises(noslip.NoslipError, match="only a summary"):
        noslip.compare(before, noslip.load(far.write("worse.json")))


def test_another_tools_scores_are_compared_promoted_and_accepted(project):
    def table(name, score):
        return project.write(name, "case,score\n" + "".join(f"c{i},{score}\n" for i in range(60)))

    good, bad = table("good.csv", 5), table("bad.csv", 2)
    assert noslip.compare(good, bad, ranges=(1, 5)).verdict == "fail"
    (promotion,) = noslip.promote(run=good, suite="scores", ranges={"score": (1, 5)})
    assert noslip.compare(promotion.path, bad, ranges=(1, 5)).verdict == "fail"
    assert noslip.accept("Cheaper", bad, suites="scores", ranges=(1, 5))
    assert noslip.compare(promotion.path, bad, ranges=(1, 5)).exit_code == 0


def test_a_new_project_from_init_to_plan(project):
    assert project.config in noslip.init() and "suites" in noslip.schema()["properties"]
    assert "no baseline yet" in inside_a_loop(noslip.check).facts[0]
    run = noslip.run().id
    assert [done.run for done in noslip.promote(run=run)] == [run]
    (plan,) = noslip.plan(tiers="nightly")
    assert (plan.baseline_runs, [tier.tier for tier in plan.tiers]) == (1, ["nightly"])
    assert "nothing to do" in noslip.rebaseline()[0]


def test_shards_merge_into_a_result_with_all_their_samples(floored):
    files = (floored.run(shard=f"{i}/2").write(f"{i}.jsonl") for i in (1, 2))
    merged = noslip.merge(files)
    assert (merged.verdict, len(merged.rows())) == ("pass", 80)


def test_a_run_is_imported_from_ci(floored, tmp_path_factory):
    result, other = floored.run(), Project(tmp_path_factory.mktemp("other"))
    other.configure()
    assert noslip.workflows.import_run(result.write("r.jsonl"), config=other.config) == result
    assert noslip.load(config=other.config).rows() == result.rows()


def test_bisect_works_in_a_notebook(project):
    project.cases(40), project.configure(), project.write(".gitignore", "__pycache__\n")
    hashes = [project.passing(right) or project.commit() for right in ("True", "i % 2")]
    found = inside_a_loop(lambda: noslip.bisect(*hashes, seed=0))
    assert [commit.hash for commit in found.steps[0].commits] == [hashes[1]]


def test_calibrate_measures_a_file_of_verdicts(project):
    verdicts = project.write("v.csv", "human,judge\n" + "1,1\n0,0\n" * 15 + "1,0\n0,1\n" * 5)
    (judge,) = noslip.calibrate(verdicts=verdicts, min_accuracy=0.9)
    assert (judge.accuracy.value, judge.kappa.value, judge.verdict) == (0.75, 0.5, "rejected")


def test_the_canary_fails_a_worse_deployment(project):
    traffic.configure(project)
    log = project.jsonl("log.jsonl", traffic.rows(400, {"v1": 0.95, "v2": 0.3}))
    outcome = inside_a_loop(lambda: noslip.run_canary(log, new="v2", previous="v1", dry_run=True))
    assert (outcome.status.verdict, outcome.exit_code) == ("fail", 1)


def test_a_dataset_is_grown_split_compared_and_checked(floored):
    floored.commit()
    (added,) = noslip.dataset.add(input="new", expected={"a": 1}, id="n", tags="bug").added
    assert (added.id, added.expected, added.tags) == ("n", {"a": 1}, ("bug",))
    assert noslip.dataset.diff()[0].added == ["n"]
    assert noslip.dataset.split(holdout=0.25).held_out == 10
    (review,) = noslip.dataset.check(floored.root / "cases.jsonl")
    assert (review.cases, sum(row.held_out for row in review.coverage)) == (41, 10)


@pytest.mark.parametrize("expected", [0, False])
def test_a_falsy_expected_answer_is_kept(floored, expected):
    assert noslip.dataset.add(input="new", expected=expected).added[0].expected is expected


def test_a_case_is_quarantined_and_released(floored):
    assert noslip.quarantine.add("c1", reason="Flaky") == "main"
    assert noslip.quarantine.list()["main"]["c1"].reason == "Flaky"
    noslip.quarantine.remove(["c1"])
    assert noslip.quarantine.list() == {"main": {}}


def test_the_cache_is_shown_pruned_and_cleared(project, server):
    project.cases(10)
    harness.configure(project, server)
    harness.run(project)
    entries = sum(usage.entries for usage in noslip.cache.info().usage)
    assert entries >= 10 and noslip.cache.prune(days=1) == 0
    assert noslip.cache.clear() == entries and noslip.cache.info().usage == []
