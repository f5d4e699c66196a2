"""What leaves the store: old runs, and the content of cases that become held out."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from noslip import Suite
from noslip.store.runs import Store
from support.reports import ONCE, Page, written

LONG_ANSWER = "def run(i):\n    return 'yes ' + 'padding ' * 500\n"
CONTAINS = {"correct": {"type": "contains"}}


def stored(project):
    with Store(project.root) as store:
        return [run.id for run in store.runs()]


def on_disk(project):
    return b"".join(path.read_bytes() for path in (project.root / ".noslip").glob("runs.db*"))


def days_ago(days):
    return time_machine.travel(datetime.now(UTC) - timedelta(days=days))


def test_prune_keeps_the_window_and_recent_runs_and_frees_the_space(project):
    project.cases(30)
    project.configure(ONCE, graders=CONTAINS)
    project.write("agent.py", LONG_ANSWER)
    with days_ago(100):
        project.baseline(nights=9)
        window = stored(project)[:7]
        for _ in range(5):
            project.run()
    with days_ago(3):
        recent = project.run().id
    latest, size = project.run().id, len(on_disk(project))

    assert "would remove 7 runs and keep 9" in project.cli("prune", "--dry-run").text
    assert len(stored(project)) == 16
    assert "Removed 7 runs" in project.cli("prune").text
    assert stored(project) == [latest, recent, *window]
    assert len(on_disk(project)) < 0.65 * size

    project.cli("prune", "--keep-days", 0)
    assert stored(project) == [latest, *window]
    detail = Page(written(project, "report.html")).tables[0]["details"][0]
    assert detail["before"] and detail["expected"] == "yes"


def test_prune_removes_cases_that_no_run_has_and_spares_other_configs(project):
    project.jsonl("cases.jsonl", [{"input": "an old question", "expected": "yes"}])
    project.configure(ONCE)
    project.passing("True")
    project.run()
    project.cases(3)
    shutil.copy(project.config, project.root / "other.yaml")
    for config in ("other.yaml", "other.yaml", "noslip.yaml"):
        project.cli("run", "-c", config)
    assert b"an old question" in on_disk(project)
    assert "Removed 1 run," in project.cli("prune", "--keep-days", 0).text
    assert len(stored(project)) == 3 and b"an old question" not in on_disk(project)


def test_the_runs_of_a_suite_in_python_are_pruned_without_a_config(project):
    graders = {"correct": {"type": "equals"}}
    suite = Suite("own", dataset=project.cases(3), agent=str, graders=graders, root=project.root)
    promoted = suite.run().id
    suite.promote()
    latest = [suite.run().id for _ in range(3)][-1]
    assert "Removed 2 runs" in project.cli("prune", "--keep-days", 0).text
    assert stored(project) == [latest, promoted]


def test_before_the_first_run_there_is_nothing_to_prune(project):
    assert project.cli("prune").code == 2
    project.configure()
    assert "Removed 0 runs" in project.cli("prune").text
    assert not (project.root / ".noslip").exists()


@pytest.mark.parametrize("also", [{}, {"id": "renamed"}, {"input": "reworded"}])
def test_a_case_that_becomes_held_out_leaves_earlier_runs(project, also):
    rows = [
        {"id": "open", "input": "plain question", "expected": "yes"},
        {"id": "wrong-one", "input": "sealed question", "expected": "sealed key"},
        {"id": "crashing-one", "input": "sealed crash", "expected": "yes"},
    ]
    project.jsonl("cases.jsonl", rows)
    project.configure(ONCE, gates=[{"type": "never", "metric": "correct"}])
    project.write(
        "agent.py",
        """
        def run(text):
            if "crash" in text:
                raise ValueError(text)
            return f"about {text}"
        """,
    )
    earlier = project.run()
    project.run()
    assert project.cli("compare", earlier.id, "latest").code == 1  # its `never` gate
    assert b"sealed" in on_disk(project)

    rows[1] |= {"split": "holdout"} | also
    rows[2] |= {"split": "holdout"}
    project.jsonl("cases.jsonl", rows)
    project.run()
    assert b"sealed" not in on_disk(project) and b"about plain question" in on_disk(project)
    for kind in ("html", "md", "xml", "csv", "json"):
        assert "-one" not in written(project, f"earlier.{kind}", earlier.id)
    with Store(project.root) as store:
        assert store.result(earlier.id).suites[0].metrics == earlier.suites[0].metrics
