"""Reports of a result. outline.py picks the content, and `FORMATS` lists each file's writer."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from noslip.core.errors import NoslipError
from noslip.core.files import write_json
from noslip.core.results import RunResult
from noslip.store.portable import write_run
from noslip.store.runs import Store

Writer = Callable[[RunResult, Store, Path], None]

FORMATS = {
    ".json": "noslip.reports:_write_summary",
    ".jsonl": "noslip.reports:_write_portable",
    ".html": "noslip.reports.html.pages:write_html",
    ".xml": "noslip.reports.junit:write_junit",
    ".md": "noslip.reports.markdown:write_markdown",
    ".csv": "noslip.reports.spreadsheet:write_csv",
}


def writer_for(path: Path) -> Writer:
    """Raises for an unknown extension. Call it before a run too, so that a typo costs no calls."""
    if path.suffix.lower() not in FORMATS:
        raise NoslipError(f"{path}: a report's name must end in one of {', '.join(FORMATS)}.")
    writer: Writer = resolve_name(FORMATS[path.suffix.lower()])
    return writer


def _write_summary(result: RunResult, store: Store, path: Path) -> None:
    write_json(path, result.to_dict())


def _write_portable(result: RunResult, store: Store, path: Path) -> None:
    write_run(store, result, path)
