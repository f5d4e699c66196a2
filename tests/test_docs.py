"""The manual's examples are run or validated, and its links and commands exist."""

import ast
import json
import re
import runpy
import shlex
import sys
from inspect import isfunction
from pathlib import Path

import click
import jsonschema_rs
import pytest

from noslip import agents, graders
from noslip.agents.base import AgentOptions
from noslip.cli.commands import root
from noslip.config.yaml_file import parse_yaml
from noslip.graders.base import GraderOptions
from noslip.project.schema import config_schema

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_SUFFIXES = {".py", ".cjs", ".j2", ".txt", ".yaml"}
SUITE = {"dataset": "cases.csv", "agent": {"python": "agent:run"}}


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [code for language, code in found if language in languages]


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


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


def mappings(data):
    if isinstance(data, dict):
        yield data
        for value in data.values():
            yield from mappings(value)


def config_naming(page, key, value=None):
    """The first mapping with that key, and that value if given, in a block or in the prose."""
    inline = re.findall(r"`((?:agent: )?\{\w+: [^`]*\})`", page.read_text(encoding="utf-8"))
    for code in blocks(page, "yaml") + inline:
        for mapping in mappings(parse_yaml(code, "example").data):
            if key in mapping and value in (None, mapping[key]):
                return mapping
    return None


def suite_using(page, module, function, monkeypatch):
    """The keys of a suite whose agent or grader is this function, if it is meant to be one."""
    name, reference = function.__name__, f"{module}:{function.__name__}"
    options = getattr(next(iter(function.__annotations__.values()), None), "__mro__", ())
    if GraderOptions in options:
        monkeypatch.setitem(graders.KINDS.built_in, name, reference)
        return {"graders": {"example": config_naming(page, "type", name) or {"type": name}}}
    if AgentOptions in options:
        monkeypatch.setitem(agents.KINDS.built_in, name, reference)
        return {"agent": config_naming(page, name)}
    if grader := config_naming(page, "value", reference):
        return {"graders": {"example": grader}}
    if agent := config_naming(page, "python", reference):
        return {"agent": agent}
    return None


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_a_pages_python_runs_in_a_new_project(page, project, monkeypatch):
    """A block that starts with `# NAME.py` is that file. The others are one script, in order."""
    assert project.cli("init").code == 0
    monkeypatch.chdir(project.root)
    monkeypatch.syspath_prepend(project.root)
    sources = {}
    for code in blocks(page, "python"):
        named = re.match(r"# (\w+)\.py\n", code)
        module = named[1] if named else f"example_{page.stem.replace('-', '_')}"
        sources[module] = sources.get(module, "") + code
    starter = {"dataset": "evals/cases.csv", "agent": {"python": "evals/starter_agent.py:route"}}
    for module, source in sources.items():
        path = project.write(f"{module}.py", source)
        mentioned = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        for name, value in runpy.run_path(str(path), run_name=module).items():
            if name.startswith("__") or not isfunction(value) or value.__module__ != module:
                continue
            if name.startswith("test_"):
                value()
            elif keys := suite_using(page, module, value, monkeypatch):
                project.configure(**(starter | keys))
                result = project.run(repeats=1)
                scores = [s.value for sample in result.samples() for s in sample.scores.values()]
                assert {sample.outcome for sample in result.samples()} == {"scored"}, name
                assert len(scores) == 30 and None not in scores, name
            else:
                assert name in mentioned, f"nothing on the page uses {name}"
        sys.modules.pop(module, None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_and_options_that_a_page_shows_exist(page):
    usages = re.findall(r"`noslip ([a-z][^`]*)`", page.read_text(encoding="utf-8"))
    for code in blocks(page, "sh", "console"):
        usages += re.findall(r"^(?:\$ )?noslip ([^#|&\n]*)", code, re.M)
    for usage in usages:
        command, words = root, usage.split()
        while isinstance(command, click.Group) and words and words[0].isalpha():
            command = command.commands[words.pop(0)]
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", usage)) <= known | {"--help"}, usage


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`+[^`]+`+", "", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8").partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_page_of_variables_lists_those_of_the_source():
    files = [path for path in (ROOT / "src").rglob("*.*") if path.suffix in SOURCE_SUFFIXES]
    source = "".join(path.read_text(encoding="utf-8") for path in [*files, ROOT / "action.yml"])
    page = (ROOT / "docs" / "environment.md").read_text(encoding="utf-8")
    product, heading, _ = page.partition("## For noslip's own tests")
    assert heading
    used = set(re.findall(r"NOSLIP_(\w+)", source))
    for fields in re.findall(r'f"NOSLIP_\{.*\n.* in \((.*)\)', source):  # named after fields
        used |= set(re.findall(r"\w+", fields.upper()))
    assert used == set(re.findall(r"NOSLIP_(\w+)", product))


def test_getting_started_works_as_written(project):
    page = ROOT / "docs" / "getting-started.md"
    for line in blocks(page, "console")[0].splitlines():
        assert project.cli(*shlex.split(line)[2:]).code == 0, line
    project.write("evals/cases.csv", blocks(page, "csv")[0])
    project.write("noslip.yaml", blocks(page, "yaml")[0].replace("support:", "mine:"))
    project.write("my_package/agent.py", "def run(text): return 'billing'")
    assert "no baseline yet" in project.cli("run").text
    assert project.cli("promote").code == 0
    assert len(json.loads((project.root / "baselines/mine.json").read_text())["cases"]) == 2
