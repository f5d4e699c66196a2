"""Renders the HTML templates. Every value is escaped, and only our own script may run."""

import base64
import hashlib
from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from noslip import __version__
from noslip.core.files import replacing
from noslip.core.results import RunResult
from noslip.core.text import clip, dollars, plural, visible
from noslip.reports import outline, wording
from noslip.reports.html import plots
from noslip.reports.html.cases import Explorer
from noslip.store.runs import Store

_STYLES = ("page.css", "plots.css", "cases.css")
_SCRIPTS = ("dom.js", "diff.js", "detail.js", "cases.js", "page.js")
# The most that a page holds of inputs, answers and traces. A browser opens it in about a second.
_DETAIL_BYTES = 16_000_000


def write_html(result: RunResult, store: Store, path: Path) -> None:
    """The report as one file that fetches nothing."""
    with replacing(path) as file:
        file.writelines(map(str.encode, render_report(result, store)))


def render_report(
    result: RunResult, store: Store, *, served: bool = False, against: str | None = None
) -> Iterator[str]:
    """A `served` page is the viewer's, and asks it for the cases that do not fit.

    With `against`, that stored run's scores stand in the baseline's place in the table of cases.
    """
    suites = wording.deciding_first(result)
    return render(
        "report.html",
        result=result,
        headline=wording.headline(result, "“”"),
        suites=suites,
        explorer=partial(Explorer.of, store, result, against=against),
        room=_DETAIL_BYTES // max(sum(bool(suite.samples.total) for suite in suites), 1),
        served=served,
    )


def render_summary(result: RunResult) -> str:
    """A fragment for a notebook: no script, and only inline styles."""
    report = outline.outline_of(result, outline.OutlineOptions(rows=8, background_rows=8))
    return "".join(render("notebook.html", report=report))


def render(template: str, package: str = __package__, /, **values: Any) -> Iterator[str]:
    """The template is in the `templates` folder of `package`, and may build on those here."""
    return _environment(package).get_template(template).generate(values)


def _joined(names: tuple[str, ...]) -> str:
    folder = files(__package__) / "assets"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _shown(value: Any) -> Any:
    return visible(value) if type(value) is str else value  # Markup is ours


def _prose(text: str) -> Markup:
    """A sentence of noslip's, with the commands that it names set as code."""
    parts = enumerate(wording.COMMAND.split(visible(text)))
    return Markup().join(Markup("<code>%s</code>") % p[1:-1] if i % 2 else p for i, p in parts)


def _day(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp):%d %b %Y}".lstrip("0")


def _moment(stamp: str) -> str:
    return f"{_day(stamp)}, {datetime.fromisoformat(stamp):%H:%M} UTC"


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = f'"use strict";\n{_joined(_SCRIPTS)}'
    environment.filters.update(clip=clip, commas="{:,}".format, dollars=dollars, plural=plural)
    environment.filters.update(level=wording.level, prose=_prose, day=_day, moment=_moment)
    environment.globals.update(
        style=Markup(_joined(_STYLES)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        outline=outline,
        plots=plots,
        wording=wording,
    )
    return environment
