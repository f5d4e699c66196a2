"""The manual's examples are run or validated, and its links and commands exist."""

import json
import re
import shlex
from contextlib import chdir
from pathlib import Path

import click
import jsonschema_rs
import pytest

from noslip.cli import noslip
from noslip.config.yaml_file import parse_yaml
from noslip.project.schema import config_schema

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SUITE = {"dataset": "cases.csv", "agent": {"python": "agent:run"}}


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [code for language, code in found if language in languages]


def examples(*languages):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, *languages))
    ]


def as_whole_config(part):
    """A fragment, put in the place where it belongs."""
    if part.keys() & {"suites", "models", "tiers", "alerts", "canary"}:
        return {"suites": {"main": SUITE}} | part
    if part.keys() & {"agent", "dataset", "graders", "gates"}:
        return {"suites": {"main": SUITE | part}}
    if "type" in part:
        return as_whole_config({"graders": {"example": part}})
    key = "graders" if all("type" in entry for entry in part.values()) else "models"
    return as_whole_config({key: part})


@pytest.mark.parametrize("code", examples("yaml"))
def test_a_config_example_fits_the_schema(code):
    data = parse_yaml(code, "example").data
    if isinstance(data, list):
        assert all("uses" in step or "run" in step for step in data)  # a workflow's steps
    else:
        jsonschema_rs.validate(config_schema(), as_whole_config(data))


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_compiles(code):
    assert compile(code, "example", "exec")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_and_options_that_a_page_shows_exist(page):
    usages = re.findall(r"`noslip ([a-z][^`]*)`", page.read_text(encoding="utf-8"))
    for code in blocks(page, "sh", "console"):
        usages += re.findall(r"^(?:\$ )?noslip ([^#|&\n]*)", code, re.M)
    for usage in usages:
        command, words = noslip, usage.split()
        while isinstance(command, click.Group) and words and words[0].isalpha():
            command = command.commands[words.pop(0)]
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", usage)) <= known | {"--help"}, usage


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`+[^`]+`+", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_getting_started_works_as_written(project, capsys):
    page = ROOT / "docs" / "getting-started.md"
    for line in blocks(page, "console")[0].splitlines():
        assert project.cli(*shlex.split(line)[2:]).code == 0, line
    project.write("evals/cases.csv", blocks(page, "csv")[0])
    project.write("noslip.yaml", blocks(page, "yaml")[0].replace("support:", "mine:"))
    project.write("my_package/agent.py", "def run(text): return 'billing'")
    with chdir(project.root):
        exec(blocks(page, "python")[0], {})
    assert "no baseline yet" in capsys.readouterr().out
    assert len(json.loads((project.root / "baselines/mine.json").read_text())["cases"]) == 2
