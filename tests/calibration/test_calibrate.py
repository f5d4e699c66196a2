import csv
import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import time_machine
from hypothesis import assume, given
from hypothesis import strategies as st

from noslip.stats import agreement
from support.judging import JUDGE, configure, fair, judgements, notice, part, said
from support.model_server import Fault, ModelServer

CERTIFIED = JUDGE | {"calibration": {"cases": "labelled.jsonl"}}


@pytest.fixture
def server():
    with ModelServer(fair) as running:
        yield running


def figures(project, *arguments, code=0):
    done = project.cli("calibrate", *arguments, "-o", "out.json")
    assert done.code == code, done.text
    return json.loads((project.root / "out.json").read_text())


def from_rows(project, header, rows, *arguments, code=0):
    project.write("v.csv", "\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return figures(project, "--verdicts", "v.csv", *arguments, code=code)


def test_llmbar_published_figures_are_reproduced(project, public_data):
    from sklearn.metrics import cohen_kappa_score

    def read(name):
        with (public_data / "judges" / name).open(newline="") as file:
            return list(csv.DictReader(file))

    groups = defaultdict(list)
    for row in read("llmbar_verdicts.csv"):
        key = row["judge"], row["strategy"], row["slice"]
        groups[key].append((row["human"], row["verdict"], row["verdict_swapped"]))
    published = read("llmbar_published.csv")
    assert len(published) == 108
    for row in published:
        rows = groups[row["judge"], row["strategy"], row["slice"]]
        found = from_rows(project, "human,judge,judge_swapped", rows)
        human, plain, swapped = zip(*rows, strict=True)
        same = float(row["published_positional_agreement"].split()[-1][:-1])
        assert found["accuracy"] * 100 == pytest.approx(float(row["published_accuracy"][:-1]))
        assert found["positional_agreement"] * 100 == pytest.approx(same)
        assert found["kappa"] == pytest.approx(cohen_kappa_score(human * 2, plain + swapped))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=5, max_size=40))
def test_agreement_matches_the_reference_libraries(pairs):
    from scipy.stats import spearmanr
    from sklearn.metrics import cohen_kappa_score

    human, judge = np.array(pairs).T
    assume(human.std() and judge.std())
    plain = agreement.kappa(human, judge[:, None])
    weighted = agreement.weighted_kappa(human * 1.0, judge[:, None] * 1.0)
    quadratic = cohen_kappa_score(human, judge, labels=range(4), weights="quadratic")
    assert plain.value == pytest.approx(cohen_kappa_score(human, judge), abs=1e-9)
    assert weighted.value == pytest.approx(quadratic, abs=1e-9)
    assert agreement.spearman(human, judge).value == pytest.approx(spearmanr(human, judge)[0])
    assert all(f.low - 1e-9 <= f.value <= f.high + 1e-9 for f in (plain, weighted))


@pytest.mark.parametrize(("cases", "rate", "error"), [(40, 0.5, 0.05), (100, 0.8, 0.15)])
def test_intervals_cover_the_truth(cases, rate, error):
    random = np.random.default_rng(0)
    judged_rate = rate * (1 - error) + (1 - rate) * error
    kappa = 1 - error / (rate * (1 - judged_rate) + (1 - rate) * judged_rate)
    covered = []
    for _ in range(400):
        human = random.random(cases + 1000) < rate
        judge = human ^ (random.random(len(human)) < error)
        found = agreement.kappa(human[:cases] * 1, judge[:cases, None] * 1)
        ppi = agreement.prediction_powered(
            *(v * 1.0 for v in (human[:cases], *np.split(judge, [cases])))
        )
        covered.append([found.low <= kappa <= found.high, ppi.low <= rate <= ppi.high])
    assert (np.mean(covered, axis=0) >= 0.925).all()


def test_verdicts_need_no_config_and_any_spelling_will_do(project):
    rows = [("Pass", 1), ("yes", "TRUE"), (" PASS ", "fail"), ("no", "0.0"), ("fail", "")]
    found = from_rows(project, " Human,JUDGE", rows)
    assert (found["accuracy"], found["unreadable"]) == (0.6, 1)
    assert found["confusion"] == {
        "fail": {"fail": 1, "no verdict": 1},
        "pass": {"fail": 1, "pass": 2},
    }
    assert [case["id"] for case in found["disagreements"]] == ["line 4", "line 6"]
    assert not (project.root / "baselines").exists()


def test_a_judge_that_always_passes_is_accurate_and_rejected(project):
    rows = [("pass", "pass")] * 90 + [("fail", "pass")] * 10
    found = from_rows(project, "human,judge", rows, "--min-kappa", 0.6, code=1)
    assert (found["accuracy"], found["verdict"]) == (0.9, "rejected")
    assert found["kappa"] == pytest.approx(0)


def test_one_label_on_both_sides_has_no_kappa(project):
    assert from_rows(project, "human,judge", [(1, 1)] * 5)["kappa"] is None


def test_a_scale_gets_rank_correlation_and_its_worst_miss_first(project):
    rows = [(f"c{n}", n % 5 + 1, min(n % 5 + 2, 5)) for n in range(30)] + [("far", 5, 1)]
    found = from_rows(project, "id,human,judge", rows)
    assert found["kappa"] < 0.1 < 0.5 < found["weighted_kappa"] and found["spearman"] > 0.75
    assert found["disagreements"][0]["id"] == "far"


def test_position_bias_is_named(project):
    rows = [("A", "A", "B"), ("B", "A", "B"), ("B", "B", "B"), ("A", "A", "A")] * 20
    found = from_rows(project, "human,judge,judge_swapped", rows)
    assert (found["first_position"], found["positional_agreement"]) == (0.75, 0.5)
    assert "favours the answer shown first" in project.cli("calibrate", "--verdicts", "v.csv").text


@pytest.mark.parametrize("biased", [True, False])
def test_length_bias_is_what_peoples_labels_do_not_explain(project, biased):
    random = np.random.default_rng(1)
    human = random.random(300) < 0.5
    length = random.integers(10, 200, 300) + 100 * human  # good answers really are longer
    slip = length > 150 if biased else random.random(300) < 0.25
    rows = zip(human, human | slip, length, strict=True)
    low, high = from_rows(project, "human,judge,length", rows)["length_bias_interval"]
    assert (low > 0, high > 0) == (biased, True)


def test_the_corrected_pass_rate_undoes_a_lenient_judge(project):
    block = [(1, 1)] * 6 + [(0, 1)] + [(0, 0)] * 3
    found = from_rows(project, "human,judge", block * 15 + [("", j) for _, j in block] * 300)
    low, high = found["corrected_rate_interval"]
    assert (found["judge_rate"], found["corrected_rate"]) == pytest.approx((0.7, 0.6))
    assert high < 0.7 and high - low < 2 * 1.96 * (0.24 / 150) ** 0.5


def test_two_columns_are_compared_case_by_case(project):
    rows = [(n % 2, n % 2 if n > 15 else 1 - n % 2, n % 2) for n in range(80)]
    found = from_rows(project, "human,judge,big", rows, "--versus", "Big")
    assert (found["accuracy_gap"], found["versus"]["accuracy"]) == (-0.2, 1)
    assert found["accuracy_gap_interval"][1] < 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("humans,judge\n1,1", 'under "humans", "judge"'),
        ("id,human,judge\na,1,2\nb,3,3\nTotal,4,5", "summary"),
        ("human,judge,length\n1,1,1.054", "whole number"),
        ("human,judge\n", 'nothing under "human"'),
        ("human,judge\n1,GPT-4\n2,GPT-4", "must use the same labels"),
        ("human,judge\npass,pass\nfail,pas", 'line 3: "judge" is "pas"'),
        ("human,judge\npass,pass\nfail,fail\npas,pass", 'line 4: "human" is "pas"'),
        ('human,judge\n4,"4,5"', "decimal point"),
        ("human,judge\npass,0.9\nfail,0.2\npass,0.7", "threshold"),
    ],
)
def test_a_doubtful_file_is_refused(project, text, message):
    project.write("v.csv", text)
    done = project.cli("calibrate", "--verdicts", "v.csv")
    assert done.code == 2 and message in done.text


def labelled(project, count=30, **fields):
    rows = [
        {"id": f"l{n}", "input": n, "expected": "yes", "output": "yes" if n % 3 else "no"}
        | {"human": "pass" if n % 3 else "fail"}
        | fields
        for n in range(count)
    ]
    project.jsonl("labelled.jsonl", rows)
    project.cases(8)
    project.passing("i")


def test_a_certificate_is_required_dated_and_tied_to_prompt_and_version(project, server):
    def outcome(days=0):
        with time_machine.travel(datetime.now(UTC) + timedelta(days=days)):
            return project.run(repeats=1)

    labelled(project)
    configure(project, server, CERTIFIED)
    assert "no certificate" in project.cli("check").text and server.requests == []
    assert outcome().exit_code == 3 and judgements(server) == []
    assert figures(project)["verdict"] == "certified"
    assert outcome().exit_code == 0 and not notice(outcome(70), "certificate_expiring")
    assert outcome(80).exit_code == 0 and notice(outcome(80), "certificate_expiring")
    assert outcome(92).exit_code == 3 and "over 90 days old" in outcome(92).reason
    server.served = "test-2"
    assert "certificate is for test-1, and test-2 is served" in outcome().reason
    assert [old["model"] for old in figures(project)["history"]] == ["test-1"]
    assert outcome().exit_code == 0
    configure(project, server, CERTIFIED | {"rubric": "It is right."})
    assert "changed since its certificate" in outcome().reason


def test_a_requirement_is_no_part_of_the_ruler(project, server):
    labelled(project)
    configure(project, server)
    project.baseline(repeats=1)
    configure(project, server, CERTIFIED)
    found = figures(project)
    assert (found["unlabelled"], found["judge_rate"]) == (8, 7 / 8)
    assert project.run(repeats=1).exit_code == 0


@pytest.mark.parametrize(
    "grader",
    [
        CERTIFIED,
        {"type": "cascade", "stages": [{"type": "equals", "pass_at": 1, "fail_at": 0}], "audit": 0}
        | {"judge": {k: v for k, v in CERTIFIED.items() if k != "type"}},
        {"type": "weighted", "of": [{"type": "equals"}, CERTIFIED | {"weight": 2}]},
        CERTIFIED | {"select": "output"},
    ],
)
def test_a_rejected_judge_stops_the_run_wherever_it_stands(project, server, grader):
    labelled(project)
    configure(project, server, grader)
    figures(project)
    assert project.run(repeats=1).exit_code == 0
    server.script = lambda seen: said(True)
    assert figures(project, code=1)["verdict"] == "rejected"
    result = project.run(repeats=1)
    assert result.exit_code == 3 and "kappa is 0.000, under the 0.6 required" in result.reason


def test_a_handful_of_labels_certifies_nothing(project, server):
    labelled(project, 3)
    configure(project, server, CERTIFIED)
    assert "too few" in figures(project, code=1)["reason"]


def test_an_outage_is_no_verdict_on_the_judge_but_garble_is(project, server):
    labelled(project)
    configure(project, server, CERTIFIED)
    server.script = lambda seen: fair(seen) if seen.number < 9 else Fault(401)
    assert project.cli("calibrate").code == 3
    assert not (project.root / "baselines").exists()
    server.script = lambda seen: "Hm."
    assert figures(project, code=1)["unreadable"] == 30


def test_a_cheap_judge_is_compared_with_a_dear_one(project, server):
    labelled(project)
    dear = server.model(model="big", price={"input": 10, "output": 20})
    configure(project, server, models={"dear": dear})
    server.script = lambda s: said(False) if s.body["model"] == "big" else fair(s)
    found = figures(project, "--cases", "labelled.jsonl", "--versus", "dear")
    assert found["accuracy_gap"] == pytest.approx(2 / 3)
    assert found["versus"]["cost_usd"] == pytest.approx(10 * found["cost_usd"])


def test_a_pairwise_judge_is_measured_in_each_order(project, server):
    rows = [
        {"input": n, "output": "a", "expected": "b", "human": ("output", "expected")[n % 2]}
        for n in range(20)
    ]
    project.jsonl("labelled.jsonl", rows)
    configure(project, server, CERTIFIED | {"rubric": "helpfulness", "pairwise": True})
    server.script = lambda seen: said("first")
    found = figures(project, code=1)
    assert (found["accuracy"], found["first_position"], found["positional_agreement"]) == (
        0.5,
        1,
        0,
    )


def test_a_scale_is_certified_by_weighted_kappa(project, server):
    rows = [{"input": n, "output": str(n % 5 + 1), "human": n % 5 + 1} for n in range(40)]
    project.jsonl("labelled.jsonl", rows)
    configure(project, server, CERTIFIED | {"rubric": "helpfulness", "scale": 5})
    server.script = lambda s: json.dumps({"score": min(int(part(s, "answer") or 0) + 1, 5)})
    found = figures(project)
    assert found["kappa"] == pytest.approx(0, abs=1e-9) and found["weighted_kappa"] > 0.7


def test_held_out_disagreements_are_counted_but_not_shown(project, server):
    labelled(project, split="holdout")
    configure(project, server, CERTIFIED)
    server.script = lambda seen: said(True, "It quotes the secret input.")
    found = figures(project, code=1)
    assert (found["cases"], found["disagreements"]) == (30, [])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"human": "good"}, 'line 1: for this judge "human" must be "pass" or "fail"'),
        ({"human": "pass"}, "only one label"),
        ({"human": ""}, "no label"),
        ({"output": None}, 'no answer under "output"'),
        ({"expected": None}, '"expected"'),
    ],
)
def test_bad_labelled_cases_stop_before_any_call(project, server, fields, message):
    labelled(project, **fields)
    configure(project, server, CERTIFIED)
    done = project.cli("calibrate")
    assert (done.code, server.requests) == (2, []) and message in done.text


def test_finding_no_claim_is_a_miss_only_where_people_found_a_fault(project, server):
    labelled(project)
    configure(project, server, CERTIFIED | {"rubric": "groundedness"})
    server.script = lambda seen: json.dumps({"items": [{"verdict": "no_claim"}]})
    found = figures(project, code=1)
    assert (found["cases"], found["accuracy"]) == (10, 0)


def test_one_slip_is_no_length_bias(project):
    rows = [(1, 1, 60)] * 20 + [(0, 0, 40)] * 19 + [(0, 1, 60)]
    assert from_rows(project, "human,judge,length", rows)["length_bias_interval"][0] < 0
