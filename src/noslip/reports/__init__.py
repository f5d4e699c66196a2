"""Results as people and programs read them."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from noslip.core.errors import NoslipError
from noslip.core.results import RunResult

if TYPE_CHECKING:
    from noslip.store.runs import Store

Writer = Callable[[RunResult, "Store", Path], None]

FORMATS = {
    ".json": "noslip.reports.summary:write_summary",
    ".jsonl": "noslip.reports.portable:write_portable",
    ".html": "noslip.reports.html:write_html",
    ".xml": "noslip.reports.junit:write_junit",
    ".md": "noslip.reports.markdown:write_markdown",
    ".csv": "noslip.reports.spreadsheet:write_csv",
}


def writer_for(path: Path) -> Writer:
    """Ask before a run, so that a bad name costs no calls."""
    if path.suffix.lower() not in FORMATS:
        raise NoslipError(f"{path}: a report's name must end in one of {', '.join(FORMATS)}.")
    writer: Writer = resolve_name(FORMATS[path.suffix.lower()])
    return writer
