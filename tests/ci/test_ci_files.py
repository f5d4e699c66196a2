"""What `noslip ci github` and `noslip ci gitlab` write. tests/real/test_workflows.py plays them."""

from pathlib import Path

import pytest
import yaml

from support.project import Project

URL = "git+https://git.example/acme/noslip@0123abc"


@pytest.fixture
def repo(project):
    project.configure()
    project.commit()
    return project


def workflow(project, name="noslip-pr"):
    return yaml.safe_load((project.root / f".github/workflows/{name}.yml").read_text())


def step(project, title, name="noslip-pr"):
    return next(
        s for s in workflow(project, name)["jobs"]["gate"]["steps"] if s.get("name") == title
    )


def test_the_pull_requests_check_always_reports_and_stale_runs_end(repo):
    assert repo.cli("ci", "github").code == 0
    written = workflow(repo)
    assert written[True] == {"pull_request": None, "merge_group": None}
    assert written["concurrency"]["cancel-in-progress"] is True
    assert "if" not in written["jobs"]["gate"] and "timeout-minutes" in written["jobs"]["gate"]


@pytest.mark.parametrize(
    ("files", "options", "command", "warns"),
    [
        ({}, [], "pip install -r requirements.txt", True),
        ({"requirements.txt": "noslip-extras\n# noslip @ x"}, [], "-r requirements.txt", True),
        (
            {"requirements.txt": f"\ufeffnoslip[local] @ {URL}\r\n"},
            [],
            "-r requirements.txt",
            False,
        ),
        ({"requirements.txt": "x", "requirements-dev.txt": URL}, [], "requirements-dev.txt", False),
        ({"pyproject.toml": f'[project]\ndependencies = ["noslip@{URL}"]'}, [], "install .", False),
        (
            {"uv.lock": '[[package]]\nname = "noslip"\nsource = { git = "x" }'},
            [],
            "uv sync",
            False,
        ),
        (
            {"requirements.txt": "openai"},
            ["--from", URL],
            f"{URL}\npython -m pip install -r",
            False,
        ),
        ({}, ["--install", "make deps\nmake more"], "make deps\nmake more\n", False),
    ],
)
def test_noslip_comes_from_where_the_project_says(repo, files, options, command, warns):
    for name, text in files.items():
        repo.write(name, text.encode())
    done = repo.cli("ci", "github", *options)
    assert command in step(repo, "Install")["run"]
    assert ("not on PyPI" in done.text) == warns


@pytest.mark.parametrize(
    "option", [("--from", "noslip"), ("--python", "new"), ("--secret", "sk-1")]
)
def test_a_bad_option_writes_nothing(repo, option):
    done = repo.cli("ci", "github", *option)
    assert done.code == 2 and option[0] in done.text and not (repo.root / ".github").exists()


def test_a_requirement_that_would_take_noslip_from_pypi_is_refused(repo):
    repo.write("requirements.txt", "openai\nNoSlip>=0.1")
    done = repo.cli("ci", "github")
    assert done.code == 2 and "not on PyPI" in done.text


def test_a_pull_request_gets_the_runs_secrets_and_not_the_alerts(repo):
    models = {"a": {"model": "m", "provider": "anthropic"}, "b": {"model": "m", "api_key_env": "B"}}
    agent = {"http": {"url": "${AGENT_URL}"}}
    repo.configure({"models": models, "alerts": [{"type": "slack"}]}, agent=agent)
    repo.cli("ci", "github", "--secret", "DB")
    run = {"ANTHROPIC_API_KEY", "B", "AGENT_URL", "DB"}
    assert set(step(repo, "Gate the change")["env"]) == run | {"GITHUB_TOKEN"}
    night = step(repo, "Gate the default branch", "noslip-nightly")
    assert set(night["env"]) == run | {"SLACK_WEBHOOK_URL", "ALERT"}


def test_an_unknown_provider_is_refused_rather_than_given_a_secret(repo):
    repo.configure({"models": {"a": {"model": "m", "provider": "antropic"}}})
    done = repo.cli("ci", "github")
    assert done.code == 2 and 'Did you mean "anthropic"?' in done.text


def test_an_edited_workflow_is_overwritten_only_by_force(repo):
    assert repo.cli("ci", "github").code == repo.cli("ci", "github").code == 0
    edited = repo.write(".github/workflows/noslip-nightly.yml", "mine")
    assert repo.cli("ci", "github").code == 2 and edited.read_text() == "mine"
    assert repo.cli("ci", "github", "--force").code == 0 and edited.read_text() != "mine"


def test_a_config_in_a_subfolder_gets_workflows_of_its_own_at_the_top(repo):
    inner = Project(repo.root / "my evals")
    inner.root.mkdir()
    inner.configure()
    repo.git("branch", "-m", "master")
    inner.cli("ci", "github")
    name = "noslip-my-evals"
    assert "-c 'my evals/noslip.yaml'" in step(repo, "Gate the change", f"{name}-pr")["run"]
    assert step(repo, "Save cached calls", f"{name}-pr")["with"]["path"].startswith("my evals/.nos")
    push = workflow(repo, f"{name}-merged")[True]["push"]
    assert push == {"branches": ["master"], "paths-ignore": ["my evals/baselines/*.json"]}


@pytest.mark.parametrize("options", [[], ["--shards", 2]])
def test_every_job_that_caches_its_runs_prunes_them(repo, options):
    repo.cli("ci", "github", *options)
    action = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())["runs"]
    gates = (workflow(repo, f"noslip-{kind}")["jobs"]["gate"] for kind in ("nightly", "merged"))
    for job in (*gates, action):
        names = [step.get("name") for step in job["steps"]]
        before = job["steps"][names.index("Save the runs") - 1]
        assert before["run"].startswith("noslip prune") and "always()" in before["if"]
    assert "Save the runs" not in str(workflow(repo))
    repo.cli("ci", "gitlab")
    jobs = yaml.safe_load((repo.root / ".gitlab/noslip.gitlab-ci.yml").read_text()).values()
    scripts = [job["script"] for job in jobs if job.get("extends") == ".noslip-gate"]
    assert [script[0].split()[:2] for script in scripts] == [["noslip", "prune"]] * 2


def test_a_jobs_time_limit_outlasts_its_tiers_budget(repo):
    repo.configure({"tiers": {"nightly": {"budget": {"minutes": 240}}}})
    repo.cli("ci", "github")
    assert workflow(repo, "noslip-nightly")["jobs"]["gate"]["timeout-minutes"] == 255


JUDGE = {"model": "m", "rubric": "Is it kind?", "calibration": {"cases": "labels.csv"}}


@pytest.mark.parametrize(
    "grader",
    [
        {"type": "judge"} | JUDGE,
        {"type": "cascade", "stages": [{"type": "equals"}], "judge": JUDGE},
        {"type": "all", "of": {"kind": {"type": "judge"} | JUDGE}},
    ],
)
def test_a_calibrated_judge_gets_its_workflow_wherever_it_stands(repo, grader):
    repo.configure(graders={"kind": grader})
    assert repo.cli("ci", "github").code == 0
    assert "schedule" in workflow(repo, "noslip-calibrate")[True]
