"""Users' and models' text stays text in every report."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from noslip.core.text import clip, visible
from noslip.reports.html.pages import render_summary
from noslip.reports.markdown import escape
from support.project import Project
from support.reports import ACTIVE_TEXTS, Page, active_text_run, csv_rows, written

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f]")
CI_COMMANDS = re.compile(r"^\s*::|##\[", re.M)
OUR_TAGS = {"h2", "h3", "p", "strong", "code", "pre", "details", "summary", "sub", "blockquote"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("active"))
    project.result = active_text_run(project)
    assert project.result.verdict == "fail"
    return project


@pytest.mark.parametrize("columns", [None, 30, 47, 80])
def test_in_the_terminal(failed, monkeypatch, columns):
    if columns:
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setenv("NO_COLOR", "1")
        monkeypatch.setattr("noslip.reports.layout._is_terminal", lambda: True)
    out = failed.cli("report").out
    assert "boo" in out and not CONTROLS.search(out) and not CI_COMMANDS.search(out)


def test_in_markdown(failed):
    source = written(failed, "report.md")
    assert not CONTROLS.search(source) and not CI_COMMANDS.search(source)
    rendered = markdown.render(source)
    page = Page(rendered)
    assert {tag for tag, _ in page.tags} <= OUR_TAGS
    shown = page.text.replace("\u200b", "")
    assert all(clip(visible(text)) in shown for text in ACTIVE_TEXTS)
    outside_code = Page(re.sub(r"(?s)<code.*?</code>", "", rendered)).text
    assert not re.search(r"@everyone|#12", outside_code)


@given(st.text(st.sampled_from("\\`*_[]()<>|~&$:#@!-+=.1 \nwa;")))
def test_any_text_renders_as_itself_in_markdown(text):
    for source in ("{}", "| a |\n| - |\n| {} |"):
        page = Page(markdown.render(source.format(escape(text))))
        assert {tag for tag, _ in page.tags} <= {"p", "table", "thead", "tbody", "tr", "th", "td"}
        assert page.text.replace("\u200b", "").endswith(clip(text))


def test_in_junit(failed):
    root = ElementTree.fromstring(written(failed, "report.xml").encode())
    names = {case.get("name") for case in root.iter("testcase")}
    assert {f"never correct [slice={clip(visible(text))}]" for text in ACTIVE_TEXTS} <= names


def test_in_csv(failed):
    rows = csv_rows(failed)
    cells = [cell for row in rows for cell in row.values()]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    assert not CONTROLS.search("".join(cells))
    answers = {row["answer"].removeprefix("'") for row in rows}
    assert set(map(visible, ACTIVE_TEXTS)) <= answers


def test_in_html(failed):
    source = written(failed, "report.html")
    page = Page(source)
    assert not CONTROLS.search(source)
    assert [tag for tag, _ in page.tags].count("script") == 2  # the data, and ours
    assert not any(tag == "img" or "onerror" in attributes for tag, attributes in page.tags)
    assert all(clip(visible(text)) in page.text for text in ACTIVE_TEXTS)
    answers = {detail["now"][0].get("text") for detail in page.tables[0]["details"]}
    assert set(map(visible, ACTIVE_TEXTS)) <= answers


def test_in_a_notebook(failed):
    source = render_summary(failed.result)
    page = Page(source)
    assert not CONTROLS.search(source)
    assert {tag for tag, _ in page.tags} <= OUR_TAGS | {"div", "span", "b", "br"}
    assert {name for _, attributes in page.tags for name in attributes} == {
        "style",
        "class",
        "open",
    }
    assert all(clip(visible(text)) in page.text for text in ACTIVE_TEXTS[:3])
