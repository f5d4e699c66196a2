"""A result's outline as a fragment of HTML for a notebook: no script, and only inline styles."""

from noslip.core.results import RunResult
from noslip.reports.html.pages import render
from noslip.reports.outline import OutlineOptions, outline_of


def render_summary(result: RunResult) -> str:
    outline = outline_of(result, OutlineOptions(rows=8, background_rows=8))
    return "".join(render("notebook.html", report=outline))
