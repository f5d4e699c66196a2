"""Filling the templates. Every value is escaped, and only our own script may run."""

import base64
import hashlib
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from noslip import __version__
from noslip.core.text import clip, dollars, plural, visible
from noslip.reports import outline, wording
from noslip.reports.html import plots

_STYLES = ("page.css", "plots.css", "cases.css")
_SCRIPTS = ("dom.js", "diff.js", "detail.js", "cases.js", "page.js")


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
