"""`noslip compare`, and `noslip promote FILE`."""

import json
from contextlib import suppress
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noslip.comparison.compare import Locator, compare_stored
from noslip.comparison.readers import read_results
from noslip.core.errors import NoslipError
from noslip.store.runs import Store
from support import peer_files
from support.peer_files import FORMATS

GOOD = [True] * 70 + [False] * 10
WORSE = [False] * 20 + GOOD[20:]
OUTAGE = [None] * 20 + GOOD[20:]


def write(project, name, content):
    return project.write(name, json.dumps(content).encode())


def compare(project, *arguments):
    done = project.cli("compare", *arguments, "-o", "summary.json")
    assert done.code != 2 and "Traceback" not in done.text, done.text
    result = json.loads((project.root / "summary.json").read_text())
    assert result["exit_code"] == done.code
    return result


def verdict(project, before, after, *arguments):
    sides = write(project, "a.json", before), write(project, "b.json", after)
    return compare(project, *sides, *arguments)


@pytest.mark.parametrize("tool", FORMATS)
def test_a_drop_fails_and_an_outage_is_an_error(project, tool):
    assert verdict(project, tool(GOOD), tool(GOOD))["verdict"] == "pass"
    drop = verdict(project, tool(GOOD), tool(WORSE))
    assert drop["exit_code"] == 1
    assert [gate["estimate"] for gate in drop["suites"][0]["gates"]] == [pytest.approx(-0.25)]
    for outcomes in (OUTAGE, [None] * 80):
        outage = verdict(project, tool(GOOD), tool(outcomes))
        assert outage["exit_code"] == 3 and "503 upstream" in outage["reason"]
        assert outage["suites"][0]["samples"]["unmeasured"] == outcomes.count(None)


@pytest.mark.parametrize("tool", FORMATS)
def test_missing_cases_are_never_green(project, tool):
    for kept in (79, 5):
        result = verdict(project, tool(GOOD), tool(GOOD[:kept]))
        assert result["exit_code"] == 3 and f"lacks {80 - kept} case" in result["reason"]
    assert verdict(project, tool(GOOD), tool(WORSE[:79]))["verdict"] == "fail"
    assert verdict(project, tool(GOOD), tool(GOOD[:79]), "--rebaseline")["verdict"] == "pass"


def test_a_baseline_without_scores_is_refused(project):
    sides = [write(project, f"{i}.json", peer_files.table(o)) for i, o in enumerate([[None], GOOD])]
    assert "holds no score" in project.cli("compare", *sides).text


def test_a_changed_ruler_is_an_error(project):
    edited = peer_files.inspect(GOOD)
    edited["samples"][3]["target"] = "no"
    result = verdict(project, peer_files.inspect(GOOD), edited)
    assert result["exit_code"] == 3 and '1 case edited ("4")' in result["reason"]
    assert verdict(project, peer_files.inspect(GOOD), edited, "--rebaseline")["verdict"] == "pass"
    richer = peer_files.inspect(GOOD)
    for sample in richer["samples"]:
        sample["scores"]["tone"] = {"value": 0.5}
    assert 'removed ("tone")' in verdict(project, richer, peer_files.inspect(GOOD))["reason"]


def test_row_numbers_that_shift_still_pair(project):
    shifted = peer_files.inspect([True, *GOOD])
    for sample in shifted["samples"]:
        sample["input"] = f"question {sample['id'] - 2}"
    (gate,) = verdict(project, peer_files.inspect(GOOD), shifted)["suites"][0]["gates"]
    assert (gate["verdict"], gate["cases"], gate["estimate"]) == ("pass", 80, 0)


def test_sides_without_a_shared_case_fall_back_to_welch(project):
    others = [row | {"case": f"n{row['case']}"} for row in peer_files.table([False] * 80)]
    result = verdict(project, peer_files.table(GOOD), others)
    assert result["verdict"] == "fail"
    assert "unpaired" in [notice["kind"] for notice in result["suites"][0]["notices"]]


def test_several_providers_ask_which_is_meant(project):
    both = peer_files.promptfoo(GOOD, "openai:big")
    both["results"]["results"] += peer_files.promptfoo(WORSE, "openai:small")["results"]["results"]
    write(project, "r.json", both)
    asked = project.cli("compare", "r.json", "r.json")
    assert asked.code == 2 and '"openai:big", "openai:small"' in asked.text
    assert "Be more exact" in project.cli("compare", "r.json#openai", "r.json#small").text
    assert compare(project, "r.json#big", "r.json#small", "-o", "r.html")["verdict"] == "fail"
    with Store(project.root) as store:
        (suite,) = store.result(store.find().id).suites
        (earlier,) = store.samples(suite.history[0].id, suite.name, suite.broken[0].name)
    assert earlier.output.value == "openai:big says True"


def test_a_judge_that_broke_in_promptfoo_is_no_failure(project):
    broken = peer_files.promptfoo(WORSE)
    for result in broken["results"]["results"][:20]:
        result["gradingResult"]["metadata"] = {"graderError": True}
    assert verdict(project, peer_files.promptfoo(GOOD), broken)["verdict"] == "error"


def test_an_edited_assertion_changes_promptfoos_ruler(project):
    edited = peer_files.promptfoo(GOOD)
    edited["results"]["results"][0]["testCase"]["assert"] = [{"type": "contains", "value": "x"}]
    assert "1 case edited" in verdict(project, peer_files.promptfoo(GOOD), edited)["reason"]


def test_an_evaluator_that_broke_leaves_its_scores_unmeasured(project):
    broken = peer_files.pydantic_evals(GOOD)
    for case in broken["cases"][:20]:
        case |= {"assertions": {}, "evaluator_failures": [{"name": "E", "error_message": "down"}]}
    result = verdict(project, peer_files.pydantic_evals(GOOD), broken)
    assert result["verdict"] == "error" and "down" in result["reason"]


def test_a_table_with_several_metrics(project):
    def rows(**metrics):
        return [r | {"metric": name} for name, o in metrics.items() for r in peer_files.table(o)]

    before, after = rows(right=GOOD, polite=GOOD), rows(right=GOOD, polite=WORSE)
    gates = verdict(project, before, after)["suites"][0]["gates"]
    assert {gate["metric"]: gate["verdict"] for gate in gates} == {
        "right": "pass",
        "polite": "fail",
    }
    assert verdict(project, before, after, "--metric", "right")["verdict"] == "pass"
    assert verdict(project, before, rows(right=GOOD, polite=GOOD[:50]))["verdict"] == "error"


def test_inspect_archives_and_unknown_scores(project):
    zstd = pytest.importorskip("backports.zstd.zipfile")
    log = peer_files.inspect([True] * 5)
    for sample, value in zip(log["samples"], ["P", "maybe", float("nan"), "yes"], strict=False):
        sample["scores"]["match"]["value"] = value
    del log["samples"][4]
    for options in ((), (zstd, zstd.ZIP_ZSTANDARD)):
        path = peer_files.write_eval(project.root / "a.eval", log, *options)
        (recording,) = read_results(Locator(path))
        samples = [sample for (sample,) in recording.samples.values()]
        assert [s.scores["match"].value for s in samples[:4]] == [0.5, None, None, 1]
        assert samples[4].outcome == "unmeasured"


def test_a_table_as_a_spreadsheet_saves_it(project):
    rows = ["a;TRUE", "a;0,5", "b;50%", "b;fail", "c;", "c;n/a", "Total;2", "# ok", "```"]
    path = project.write("a.csv", "\r\n".join(["\ufeffNight 3", "Case;Score ", *rows]).encode())
    (recording,) = read_results(Locator(path))
    assert {
        case: [sample.scores["score"].value if sample.scores else None for sample in samples]
        for case, samples in recording.samples.items()
    } == {"a": [1, 0.5], "b": [0.5, 0], "c": [None, None]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("case,score\na,good\n", 'line 2: the score "good" is not a number'),
        ('case,score\na,"1,234"\n', "is not a number"),
        ("case,score\na,4\n", "--range 1:5"),
        ("case,score\n,1\na,1\n", 'line 2: the "case" is empty'),
        ("case,result\na,1\n", 'nothing under "score"'),
        ("case,passes,trials\na,3,2\n", "3 passes in 2 trials"),
        ("case,passes,trials\na,3,1e9\n", "1 to 1,000 trials"),
        ("case,score\n" + "a,1\n" * 1001, "limit of 1,000 repeats"),
        ("case,score\n", "holds no results"),
        ("case,score,slice\n1,1,a\n1,0,b\n", 'line 3: the case "1" has another slice'),
    ],
    ids=range(10),
)
def test_a_bad_table_is_refused(project, content, message):
    project.write("a.csv", content)
    done = project.cli("compare", "a.csv", "a.csv")
    assert done.code == 2 and message in done.text


def test_a_table_with_too_many_rows_is_refused(project, monkeypatch):
    monkeypatch.setattr("noslip.comparison.readers.table.MAX_SAMPLES", 2)
    project.write("a.csv", "case,score\na,1\nb,1\nc,1\n")
    assert "over the limit of 2 rows" in project.cli("compare", "a.csv", "a.csv").text


def test_scales_slices_floors_and_blocking(project):
    def ratings(low):
        slices = ["big"] * 570 + ["small"] * 30
        return [
            {"case": i, "slice": s, "score": low if s == "small" else 5}
            for i, s in enumerate(slices)
        ]

    gates = verdict(project, ratings(5), ratings(4), "--range", "1:5")["suites"][0]["gates"]
    assert [(gate["slice"], gate["estimate"]) for gate in gates if gate["verdict"] == "fail"] == [
        ("small", pytest.approx(-0.25))
    ]
    same = peer_files.table(GOOD)
    assert verdict(project, same, same, "--floor", "0.99")["exit_code"] == 1
    assert verdict(project, same[:5], same[:5])["verdict"] == "inconclusive"
    assert verdict(project, same[:5], same[:5], "--on-inconclusive", "block")["exit_code"] == 4


def test_other_tools_results_get_a_window(project):
    def promote(name, outcomes, *arguments):
        content = peer_files.promptfoo(outcomes) | {"evalId": name}
        return project.cli("promote", write(project, name, content), *arguments)

    assert "80 cases, 1 run" in promote("1.json", GOOD).text
    assert "already promoted" in promote("1.json", GOOD).text
    assert "80 cases, 2 runs" in promote("2.json", GOOD).text
    for outcomes, why in ((WORSE, "verdict is fail"), (OUTAGE, "is error"), (GOOD[:79], "lacks")):
        refused = promote("3.json", outcomes)
        assert refused.code == 2 and why in refused.text
    assert "79 cases, 3 runs" in promote("4.json", GOOD[:79], "--rebaseline").text
    assert [path.name for path in (project.root / "baselines").iterdir()] == ["promptfoo.json"]
    worse = write(project, "5.json", peer_files.promptfoo(WORSE))
    assert compare(project, "baselines/promptfoo.json", worse)["verdict"] == "fail"
    assert compare(project, "baselines/promptfoo.json", "2.json")["verdict"] == "pass"
    other = write(project, "6.json", peer_files.inspect(GOOD))
    assert "another tool" in project.cli("promote", other, "--suite", "promptfoo").text


def test_a_deliberate_drop_in_another_tools_results_is_accepted_once(project):
    for name, outcomes in {
        "good": GOOD,
        "worse": WORSE,
        "out": OUTAGE,
        "bad": [False] * 80,
    }.items():
        write(project, f"{name}.json", peer_files.promptfoo(outcomes))
    assert "no baseline" in project.cli("accept", "Cheaper", "worse.json").text
    project.cli("promote", "good.json")
    assert 'noslip accept "REASON" worse.json' in project.cli("promote", "worse.json").text
    for name in ("good.json", "out.json"):
        assert project.cli("accept", "Cheaper", name).code == 2
    assert "pass may get worse by" in project.cli("accept", "Cheaper", "worse.json").text
    assert compare(project, "baselines/promptfoo.json", "worse.json")["exit_code"] == 0
    assert compare(project, "baselines/promptfoo.json", "bad.json")["exit_code"] == 1
    assert project.cli("promote", "worse.json").code == 0
    assert [path.name for path in (project.root / "baselines").iterdir()] == ["promptfoo.json"]
    assert (
        compare(project, "baselines/promptfoo.json", "worse.json")["suites"][0]["gates"][0][
            "estimate"
        ]
        == 0
    )
    lower = write(project, "lower.json", peer_files.promptfoo([False] * 40 + GOOD[40:]))
    assert compare(project, "baselines/promptfoo.json", lower)["verdict"] == "fail"


@pytest.fixture
def two_runs(project):
    rows = project.cases(80)
    rows[0] |= {"split": "holdout", "note": "hidden-note"}
    project.jsonl("cases.jsonl", rows)
    project.configure()
    for name, condition in (("a.jsonl", "True"), ("b.jsonl", "i >= 20")):
        project.passing(condition)
        assert project.cli("run", "--repeats", 1, "-o", name).code == 0
    with Store(project.root) as store:
        return [run.id for run in reversed(store.runs())]


def test_noslips_own_runs_compare_as_files_and_from_the_store(project, two_runs):
    with Store(project.root) as store:
        assert compare_stored(store, *map(store.result, two_runs)).verdict == "fail"
        assert len(store.runs()) == 2
    assert compare(project, "a.jsonl", "b.jsonl")["verdict"] == "fail"
    assert compare(project, "latest", two_runs[0])["verdict"] == "pass"
    assert two_runs[1] in project.cli("promote").text  # not one of the comparisons
    project.configure(gates=[{"type": "never", "metric": "correct"}])
    assert compare(project, "b.jsonl", "b.jsonl", "-c", "noslip.yaml")["verdict"] == "fail"


def test_a_portable_run_is_promoted_on_another_machine(project, two_runs):
    (project.root / ".noslip").rename(project.root / "elsewhere")
    assert project.cli("promote", "a.jsonl").code == 0
    assert "already promoted" in project.cli("promote", "a.jsonl").text
    assert project.run(repeats=1).verdict == "fail"
    assert compare(project, "baselines/main.json", "b.jsonl")["verdict"] == "fail"
    scores = [{"case": f"c{i}", "score": int(i >= 20)} for i in range(80)]
    assert (
        compare(project, "baselines/main.json", write(project, "t.json", scores))["exit_code"] == 1
    )


def test_a_portable_run_hides_held_out_cases_and_shows_damage(project, two_runs):
    text = (project.root / "a.jsonl").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    answers = {e["sample"]["case"]: e["sample"]["output"] for e in lines if e["kind"] == "sample"}
    assert len(answers) == 80 and "value" not in answers["c0"] and answers["c1"]["value"] == "yes"
    assert "hidden-note" not in text
    damaged = {
        "was cut short": lines[:-3],
        "added or removed": lines[:-2] + lines[-1:],
        "newer noslip": [lines[0] | {"format": 2}],
    }
    for message, content in damaged.items():
        done = project.cli("compare", "a.jsonl", project.jsonl("c.jsonl", content))
        assert done.code == 2 and message in done.text
    assert project.cli("compare", "a.jsonl", "b.jsonl", "-o", "b.jsonl").code == 2


junk = st.sampled_from([None, [], {}, "", "x", -1, 1e308, True, [None], {"a": {}}, [{}], "\ud83d"])


@settings(max_examples=150)
@given(st.sampled_from(FORMATS), st.randoms(use_true_random=False), junk)
def test_a_damaged_file_gives_results_or_a_clear_error(tmp_path_factory, tool, random, value):
    document = part = tool([True, False, None])
    while True:
        key = random.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if not isinstance(part[key], dict | list) or not part[key] or random.random() < 0.2:
            break
        part = part[key]
    part[key] = value
    path = tmp_path_factory.getbasetemp() / "results.json"
    path.write_text(json.dumps(document))
    with suppress(NoslipError):
        assert read_results(Locator(path))[0].samples


def scores(reference, metric):
    (recording,) = read_results(Locator.parse(str(reference)))
    samples = [sample for samples in recording.samples.values() for sample in samples]
    return [sample.scores[metric].value if sample.scores else None for sample in samples]


def test_public_result_files_read_as_their_own_totals(public_data):
    path = public_data / "peers/promptfoo/results_v2.json"
    for column in json.loads(path.read_bytes())["results"]["table"]["head"]["prompts"]:
        passed, graded = (scores(f"{path}#{column['provider']}", m) for m in ("pass", "score"))
        assert passed.count(1) == column["metrics"]["testPassCount"]
        assert passed.count(0) + passed.count(None) == column["metrics"]["testFailCount"]
        assert sum(filter(None, graded)) == pytest.approx(column["metrics"]["score"])
    logs = sorted((public_data / "peers/inspect").iterdir())
    assert [sorted(scores(log, "match")) for log in logs] == [[0] * 2 + [1] * 8, [0, 1, 1]]


def test_a_real_drop_fails_and_real_noise_does_not(project, public_data):
    crux = [f"{public_data}/repeated/cruxeval_output.csv#gpt-4-0613{end}" for end in ("+cot", "")]
    assert [compare(project, *sides)["verdict"] for sides in (crux, crux[::-1])] == ["fail", "pass"]
    for first in combinations("0123", 2):
        halves = first, sorted(set("0123") - set(first))
        sides = [
            f"{public_data}/repeated/tau_airline_trials.csv#trial={','.join(h)}" for h in halves
        ]
        assert compare(project, *sides)["exit_code"] == 0
