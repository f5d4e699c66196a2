"""`--base REF`: which suites run, and what the change does to its own gates."""

import pytest

import noslip
from support.project import Project

FLOOR = {"type": "floor", "metric": "correct", "min": 0.8}
REGRESSION = {"type": "regression", "metric": "correct"}
GATES = [FLOOR, REGRESSION]


def started(root, **suite):
    project = Project(root)
    project.cases(40)
    project.passing(True)
    project.write("prompts/deep/system.txt", "Be right.")
    project.write("README.md", "Hello")
    project.write(".gitignore", "__pycache__/")
    project.configure(**({"gates": GATES, "watch": ["prompts/**"]} | suite))
    return project


@pytest.fixture
def repo(tmp_path):
    project = started(tmp_path / "a [b]")  # a folder's name is no pattern
    project.baseline()
    project.commit()
    project.git("checkout", "-q", "-b", "change")
    return project


def ran(project):
    return project.run(tier="pr", base="main").suites[0].verdict != "skipped"


def loosened(project):
    notices = project.run(tier="pr", base="main").notices
    return " ".join(notice.message for notice in notices if notice.kind == "loosened")


def test_a_change_elsewhere_skips_the_suite_and_passes(repo):
    repo.write("README.md", "Changed")
    result = repo.run(tier="pr", base="main")
    assert (result.exit_code, result.suites[0].verdict, result.notices) == (0, "skipped", ())
    assert repo.run(tier="merge", base="main").suites[0].samples.total


@pytest.mark.parametrize(
    "file",
    ["prompts/deep/system.txt", "prompts/né w.txt", "agent.py", "cases.jsonl", "noslip.yaml"],
)
def test_a_watched_or_own_file_runs_the_suite(repo, file):
    path = repo.root / file
    path.write_text((path.read_text() if path.exists() else "") + "\n")
    assert ran(repo)
    repo.commit()
    assert ran(repo)


def test_moving_a_watched_file_away_runs_the_suite(repo):
    repo.git("mv", "prompts/deep/system.txt", "system.txt")
    assert ran(repo)


def test_what_main_did_meanwhile_is_not_this_change(repo):
    repo.git("checkout", "-q", "main")
    repo.write("prompts/deep/system.txt", "New on main")
    repo.commit()
    repo.git("checkout", "-q", "change")
    assert not ran(repo)


def test_ending_a_quarantine_by_deleting_its_file_runs_the_suite(repo):
    repo.cli("quarantine", "add", "c1", "--reason", "flaky")
    repo.git("branch", "-f", "main", repo.commit())
    (repo.root / "baselines/main.quarantine.json").unlink()
    assert ran(repo)


def test_a_config_in_a_subfolder_sees_files_above_it_and_in_a_submodule(tmp_path):
    top, library = Project(tmp_path), Project(tmp_path / "library")
    project = started(tmp_path / "evals", watch=["../src/*.py", "../library/prompts/**"])
    library.write("prompts/a.txt", "one")
    library.commit()
    top.write("src/app.py", "")
    top.commit()
    assert not ran(project)
    library.write("prompts/a.txt", "two")
    library.commit()
    assert ran(project)
    top.commit()
    (tmp_path / "src/app.py").unlink()
    assert ran(project)


def test_a_base_that_is_not_there_stops_before_any_call(repo):
    repo.passing("open('called', 'w').close()")
    done = repo.cli("run", "--tier", "merge", "--base", "origin/main")
    assert done.code == 2 and "fetch-depth: 0" in done.text
    assert not (repo.root / "called").exists()


@pytest.mark.parametrize(
    ("top", "suite", "expected"),
    [
        ({}, {"gates": [FLOOR | {"min": 0.5}, REGRESSION]}, "min goes from 0.8 to 0.5"),
        ({}, {"gates": [FLOOR, REGRESSION | {"detect": 0.2}]}, "detect goes from 0.05 to 0.2"),
        ({}, {"gates": [FLOOR]}, 'removes the gate "regression correct" of main'),
        ({}, {"gates": []}, 'removes the gate "floor correct"'),
        ({}, {"gates": [FLOOR | {"tiers": ["nightly"]}, REGRESSION]}, 'tiers "pr", "merge"'),
        ({}, {"gates": [FLOOR | {"aggregate": "pass@k"}, REGRESSION]}, "removes the gate"),
        ({}, {"watch": ["README.md"]}, "narrows what main watches"),
        ({}, {"graders": {"correct": {"type": "contains"}}}, "alters the grader correct"),
        ({"alpha": 1e-9}, {}, "lowers alpha"),
        ({"baselines": "empty"}, {}, "another folder"),
        ({"tiers": {"pr": {"max_samples": 5}}}, {}, "max_samples goes from 300 to 5"),
    ],
)
def test_a_change_that_eases_its_own_gates_says_so(repo, top, suite, expected):
    repo.configure(top, **({"gates": GATES, "watch": ["prompts/**"]} | suite))
    assert expected in loosened(repo)


def test_tightening_and_reordering_say_nothing(repo):
    gates = [REGRESSION | {"min_effect": 0.01}, FLOOR | {"min": 0.85}, FLOOR | {"min": 0.1}]
    repo.configure({"tiers": {"pr": {"max_samples": 900}}}, gates=gates)
    assert loosened(repo) == ""


def test_the_first_written_gate_ends_the_default_ones(tmp_path):
    project = started(tmp_path, gates=[])
    project.commit()
    project.configure(gates=[FLOOR])
    assert 'removes the gate "regression correct"' in loosened(project)


def test_edits_beside_the_baseline_are_named_and_stored_with_the_run(repo):
    repo.baseline()
    repo.cli("quarantine", "add", "c3", "--reason", "flaky")
    repo.passing("i % 3")
    repo.run()
    repo.cli("accept", "Cheaper model")
    said = loosened(repo)
    assert "edits the baseline of main" in said and 'quarantines 1 case of main: "c3"' in said
    assert 'accepts a drop of "correct" in main: "Cheaper model"' in said
    assert "edits the baseline of main" in repo.cli("report").text
    (repo.root / "baselines/main.json").unlink()
    assert "deletes the baseline" in loosened(repo)


def test_a_pull_request_is_told_what_main_fails_until_main_recovers(repo, monkeypatch):
    def run_on(branch, condition):
        monkeypatch.setenv("GITLAB_CI", "true")
        monkeypatch.setenv("CI_COMMIT_BRANCH", branch)
        repo.passing(condition)
        result = repo.run(base="main", repeats=1)
        return [notice.message for notice in result.notices if notice.kind == "already_failing"]

    assert run_on("change", "i % 2") == run_on("change", "i % 2") == []
    assert run_on("main", "i % 2") == []
    assert '"floor correct", "regression correct"' in run_on("change", "i % 2")[0]
    run_on("main", True)
    assert run_on("change", "i % 2") == []


def test_a_day_of_full_merge_runs_takes_one_place_in_the_window(repo):
    repo.cases(400)
    repo.baseline(repeats=1)
    for seed in range(3):
        assert repo.run(tier="merge", full=True, seed=seed).suites[0].samples.total == 400
        (promotion,) = noslip.promote(repo.config)
    assert promotion.runs == 3


def test_deleting_one_file_of_a_dataset_is_not_a_change_to_skip(project):
    rows = project.cases(60)
    project.jsonl("cases/first.jsonl", rows[:50])
    gone = project.jsonl("cases/second.jsonl", rows[50:])
    project.passing("True")
    project.configure(dataset="cases/*.jsonl", watch=["agent.py"])
    project.baseline()
    base = project.commit()
    gone.unlink()
    assert "ruler changed" in project.run(tier="pr", base=base).reason
