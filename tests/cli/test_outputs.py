"""No command's -o replaces a file that the project or the command reads."""

import pytest

COMMANDS = [
    "run",
    "merge shard.jsonl",
    "report",
    "compare latest latest",
    "plan",
    "bisect HEAD~1 HEAD",
    "calibrate",
    "dataset check",
    "dataset diff",
]
FILES = ["noslip.yaml", "cases/a.json", "labels.json", "baselines/main.json"]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_projects_files_are_spared(project, command):
    project.configure(dataset="cases/*.json", watch=["labels.json"])
    for name in FILES[1:]:
        project.write(name, "[]")
    for name in FILES:
        before = (project.root / name).read_bytes()
        done = project.cli(*command.split(), "-o", name)
        assert (done.code, f"{name} is part of the project" in done.text) == (2, True)
        assert (project.root / name).read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "compare in.json#gpt other.csv",
        "merge other.jsonl in.json",
        "calibrate --verdicts in.json",
        "calibrate --cases in.json",
        "dataset check in.json",
        "dataset check *.json",
        "dataset diff HEAD:in.json",
    ],
)
def test_a_commands_own_input_is_spared(project, command):
    file = project.write("in.json", "[]")
    done = project.cli(*command.split(), "-o", "in.json")
    assert (done.code, "in.json is an input" in done.text, file.read_text()) == (2, True, "[]")


def test_an_import_never_replaces_the_config_or_its_source(project):
    project.configure()
    project.jsonl("export.jsonl", [{"input": "q", "ideal": "a"}])
    for name in ("noslip.yaml", "export.jsonl"):
        before = (project.root / name).read_bytes()
        assert project.cli("dataset", "import", "export.jsonl", "-o", name, "--force").code == 2
        assert (project.root / name).read_bytes() == before


def test_a_plan_is_written_only_as_json(project):
    project.cases(4), project.configure(), project.passing(True)
    assert "must name a .json file" in project.cli("plan", "-o", "agent.py").text
    assert [project.cli("plan", "-o", "plan.json").code for _ in range(2)] == [0, 0]
