"""What each report says of a run."""

import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from noslip.gates.verdict import conclude_gates
from noslip.reports import writer_for
from noslip.reports.assertion import explain
from noslip.reports.markdown import render_markdown
from noslip.store.runs import TemporaryStore
from support.reports import ONCE, Page, csv_rows, shop, shop_agent, written

FORMATS = ["html", "md", "xml", "csv"]
FLOOR = {"type": "floor", "metric": "correct", "min": 0.9}


@pytest.fixture
def red(project):
    """Every other case of the slice s1 has broken."""
    shop(project)
    shop_agent(project, wrong="i % 6 == 1")
    return project.run()


def junit(project):
    root = ElementTree.fromstring(written(project, "report.xml").encode())
    outcomes = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    assert int(root.get("tests")) == len(outcomes)
    assert int(root.get("failures")) == list(outcomes.values()).count("failure")
    return outcomes


def test_the_terminal_gives_the_verdict_then_broken_cases_then_gates(project, red):
    out = project.cli("report").out
    assert out.split("\n")[1] == ' FAIL   main: correct fell 50.0 points in slice "s1".'
    assert out.index("Broken: 20 cases") < out.index("Gates") < out.index("Metrics")
    assert all(line == line.rstrip() for line in out.split("\n"))
    assert "\x1b" not in out and "-0.0" not in out and " ms" in out


def test_the_command_for_one_case_runs_that_case(project, red):
    command = next(line for line in project.cli("report").out.split("\n") if "--case" in line)
    again = project.cli(*shlex.split(command)[1:])
    assert "1 case, 1 sample" in again.text and 'c1 correct does not contain "30' in again.text


def test_the_page_leads_with_the_worst_cases_and_both_their_answers(project, red):
    page = Page(written(project, "report.html"))
    assert "correct fell 50.0 points in slice “s1”" in page.text
    assert "agent.py" in page.text  # what changed
    (table,) = page.tables
    assert [row[2] for row in table["rows"]] == ["broken"] * 20 + ["passing"] * 100
    first = table["details"][0]
    assert first["before"][0]["text"] == "You have 30 days to return it."
    assert first["now"][0]["text"] == "You have 7 days to return it."
    assert first["now"][0]["calls"] == [["look_up", '{"order":1}', '{"days":7}', ""]]


def test_the_page_fetches_nothing(project, red):
    page = Page(written(project, "report.html"))
    addresses = [tag.get("src") or tag.get("href") for _, tag in page.tags]
    assert all(address.startswith(("#", "data:")) for address in filter(None, addresses))


def test_the_baselines_answers_come_from_its_latest_stored_run(project):
    shop(project)
    first = json.loads(written(project, "a.json"))
    shutil.move(project.root / ".noslip", project.root / "kept")
    project.baseline()  # a night that this store will not hold
    project.run()
    shutil.rmtree(project.root / ".noslip")
    project.run()
    (table,) = Page(written(project, "report.html")).tables
    assert table["compared"] and table["baseline"] is None and "before" not in table["details"][0]

    shutil.rmtree(project.root / ".noslip")
    shutil.move(project.root / "kept", project.root / ".noslip")
    project.run()
    assert Page(written(project, "report.html")).tables[0]["baseline"] == first["id"]


def test_a_page_holds_every_row_but_only_so_many_answers(project, monkeypatch, red):
    monkeypatch.setattr("noslip.reports.html.pages._DETAIL_BYTES", 15_000)
    (table,) = Page(written(project, "report.html")).tables
    assert len(table["rows"]) == 120 and 20 <= len(table["details"]) < 60


def test_a_case_that_no_grader_applies_to_is_not_shown_as_passing(project):
    project.jsonl("cases.jsonl", [{"input": 1, "expected": "yes"}, {"input": 2}])
    project.configure(ONCE)
    project.passing("True")
    project.run()
    (table,) = Page(written(project, "report.html")).tables
    assert [row[2] for row in table["rows"]] == ["passing", "ungraded"]


def test_junit_fails_only_blocking_gates(project):
    project.cases(120, slices=6)
    project.configure(ONCE, gates=[FLOOR, FLOOR, FLOOR | {"by": "slice"}])
    project.passing("i % 6")
    assert project.run().exit_code == 0
    outcomes = junit(project)
    assert outcomes["floor correct [slice=s0]"] == "skipped"  # failed, on 20 cases
    assert outcomes["floor correct"] == outcomes["floor correct (2)"] == "skipped"
    assert "failure" not in outcomes.values()


def test_junit_names_the_failed_slice_and_its_cases(project, red):
    outcomes = junit(project)
    assert outcomes["regression correct [slice=s1]"] == "failure"
    assert outcomes["regression correct [slice=s0]"] == "system-out"
    assert "c1: 100.0% -> 0.0%" in written(project, "report.xml").replace("&gt;", ">")


@pytest.mark.parametrize(("policy", "outcome"), [("warn", "skipped"), ("block", "failure")])
def test_junit_follows_on_inconclusive(project, policy, outcome):
    project.cases(10)
    project.configure(ONCE, gates=[FLOOR | {"on_inconclusive": policy}])
    project.passing("True")
    project.run()
    assert junit(project) == {"floor correct": outcome}


def test_an_outage_is_an_error_in_every_report(project):
    shop(project)
    shop_agent(project, down="True")
    project.run()
    assert set(junit(project).values()) == {"error"}
    assert {row["outcome"] for row in csv_rows(project)} == {"unmeasured"}
    assert "the provider answered 503" in written(project, "report.md")
    (table,) = Page(written(project, "report.html")).tables
    assert [row[2] for row in table["rows"]] == ["unmeasured"] * 120


def test_a_run_that_called_no_agent_still_has_every_report(project):
    shop(project)
    project.cases(120, slices=3, expected="edited")
    assert project.run().exit_code == 3
    assert junit(project) == {"suite": "error"}
    assert csv_rows(project) == []
    assert "The ruler changed" in Page(written(project, "report.html")).text
    assert written(project, "report.md").count("The ruler changed") == 1
    assert project.cli("report").text.count("The ruler changed") == 1


def test_a_broken_config_is_no_empty_junit_report(project):
    project.write("noslip.yaml", "suits: {}")
    assert project.cli("run", "-o", "r.xml", "-o", "r.html").code == 2
    assert ElementTree.parse(project.root / "r.xml").getroot().get("errors") == "1"
    assert "suits" in Page((project.root / "r.html").read_text(encoding="utf-8")).text


def test_an_error_that_stops_every_suite_is_said_once(project):
    suite = {"dataset": "absent.jsonl", "agent": {"python": "agent:run"}}
    project.passing("True")
    project.configure({"suites": {"a": suite, "b": suite}})
    assert project.cli("run", "-o", "r.md").code == 2
    page = (project.root / "r.md").read_text(encoding="utf-8")
    assert sum("absent" in line for line in page.split("\n")) == 1


@pytest.mark.parametrize(
    ("verdict", "code", "outcome"),
    [("error", 3, "error"), ("inconclusive", 4, "failure"), ("inconclusive", 0, "skipped")],
)
def test_junit_follows_the_exit_code_of_a_result_stored_without_causes(
    project, verdict, code, outcome
):
    stored = Path(__file__).parents[1] / "formats/1/run.jsonl"
    first, rest = stored.read_text(encoding="utf-8").split("\n", 1)
    head = json.loads(first)
    head["result"] |= {"verdict": verdict, "exit_code": code}
    head["result"]["suites"][0] |= {"verdict": verdict, "gates": []}
    project.write("run.jsonl", f"{json.dumps(head, separators=(',', ':'))}\n{rest}")
    root = ElementTree.fromstring(written(project, "report.xml", "run.jsonl").encode())
    assert [case[0].tag for case in root.iter("testcase")] == [outcome]


def test_a_crash_is_named_in_the_test_of_a_gate_that_did_not_fail(project):
    project.cases(40)
    project.configure(ONCE, gates=[FLOOR, {"type": "never", "metric": "correct"}])
    project.passing("1 / 0")
    result = project.run()
    (suite,) = result.suites
    for gate in suite.gates:
        assert conclude_gates(suite, [gate]).blocks
        assert "fail: Every sample crashed: ZeroDivisionError" in explain(result, suite, [gate])


@pytest.mark.parametrize("kind", [*FORMATS, "json", "jsonl"])
def test_a_result_that_was_never_stored_can_be_written(project, red, kind):
    path = project.root / f"report.{kind}"
    with TemporaryStore() as store:
        writer_for(path)(red, store, path)
    assert ("score.correct" if kind == "csv" else red.id) in path.read_text(encoding="utf-8")


def test_csv_has_a_row_for_each_sample(project, red):
    rows = {row["case"]: row for row in csv_rows(project)}
    assert len(rows) == 120
    wanted = {"slice": "s1", "input": "1", "score.correct": "0.0", "baseline.correct": "1.0"}
    assert wanted.items() <= rows["c1"].items()


@pytest.mark.parametrize("limit", [60_000, 2500, 1200, 300, 10])
def test_markdown_keeps_within_its_limit(red, limit):
    page = render_markdown(red, limit)
    assert len(page.encode()) <= limit
    assert page.count("<details>") == page.count("</details>")
    assert limit < 300 or "correct fell 50.0 points" in page


def test_held_out_cases_show_only_as_a_score(project):
    rows = [{"id": f"open-{i}", "input": f"open {i}", "expected": "yes"} for i in range(30)]
    rows += [
        {"id": f"sealed-{i}", "input": f"sealed {i}", "expected": "yes", "split": "holdout"}
        for i in range(30)
    ]
    project.jsonl("cases.jsonl", rows)
    project.configure(ONCE)
    project.passing("True")
    project.baseline()
    project.write("agent.py", "def run(text):\n    return text\n")
    project.run()
    reports = {kind: written(project, f"report.{kind}") for kind in FORMATS}
    reports["terminal"] = project.cli("report").out
    assert all("open-0" in text and "sealed" not in text for text in reports.values())
    assert "correct held out 0.0%" in Page(reports["html"]).text
    assert "correct, held out" in reports["md"] and "correct, held out" in reports["terminal"]


def test_several_suites_each_get_their_part(project):
    project.cases(40)
    project.passing("i < 20")
    suite = {"dataset": "cases.jsonl", "agent": {"python": "agent:run"}}
    suite["graders"] = {"correct": {"type": "equals"}}
    suites = {"easy": suite | {"gates": [FLOOR | {"min": 0.1}]}, "hard": suite | {"gates": [FLOOR]}}
    project.configure(ONCE | {"suites": suites})
    assert "hard: correct is under its floor of 90.0%." in project.cli("run").text
    tables = Page(written(project, "report.html")).tables
    assert [table["suite"] for table in tables] == ["hard", "easy"]
    assert "--suite hard" in tables[0]["rerun"]
    assert len(csv_rows(project)) == 80


def test_report_takes_any_stored_run_or_a_portable_one(project, red):
    shop_agent(project)
    project.run()
    assert "PASS" in project.cli("report").out
    by_id = project.cli("report", red.id[-6:])
    assert by_id.code == 0 and "FAIL" in by_id.out
    written(project, "red.jsonl", red.id)
    shutil.rmtree(project.root / ".noslip")
    assert len(Page(written(project, "red.html", "red.jsonl")).tables[0]["details"]) == 120
    assert not (project.root / ".noslip").exists()


@pytest.mark.parametrize("command", ["report", "view"])
def test_without_a_store_none_is_made(project, command):
    finished = project.cli(command)
    assert finished.code == 2 and "No run is stored" in finished.text
    assert list(project.root.iterdir()) == []


def test_report_refuses_an_unknown_run_or_format(project, red):
    assert "fits no stored run" in project.cli("report", "nope").text
    assert "must end in one of" in project.cli("report", "-o", "r.pdf").text
