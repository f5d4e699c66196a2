"""Filling the templates. Every value is escaped, and only our own script may run."""

import base64
import hashlib
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from noslip import __version__
from noslip.reports import digest, wording
from noslip.reports.html import plots
from noslip.text import clip, plural, visible

_STYLES = ("page.css", "plots.css", "cases.css")
_SCRIPTS = ("dom.js", "diff.js", "detail.js", "cases.js", "page.js")


def render(template: str, **values: Any) -> Iterator[str]:
    return _environment().get_template(template).generate(values)


def _joined(names: tuple[str, ...]) -> str:
    folder = files(__package__) / "assets"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _shown(value: Any) -> Any:
    return visible(value) if type(value) is str else value  # Markup is ours


def _prose(text: str) -> Markup:
    """A sentence of noslip's, with the commands that it names set as code."""
    parts = enumerate(wording.COMMAND.split(visible(text)))
    return Markup().join(Markup("<code>%s</code>") % p[1:-1] if i % 2 else p for i, p in parts)


def _moment(stamp: str) -> str:
    moment = datetime.fromisoformat(stamp)
    return f"{moment.day} {moment:%b %Y, %H:%M} UTC"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = f'"use strict";\n{_joined(_SCRIPTS)}'
    environment.filters.update(
        clip=clip, level=wording.level, plural=plural, prose=_prose, moment=_moment
    )
    environment.globals.update(
        style=Markup(_joined(_STYLES)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        digest=digest,
        plots=plots,
        wording=wording,
    )
    return environment
