"""Reads a file of results with the reader for its tool, which is detected from the content."""

from typing import Any

import msgspec

from noslip.comparison.finished_suite import FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.readers import deepeval, inspect, promptfoo, pydantic_evals, runs, table
from noslip.core.errors import NoslipError
from noslip.core.files import reading
from noslip.datasets.documents import has_case_per_line, parse_json
from noslip.datasets.formats import FORMATS, read_rows
from noslip.datasets.limits import MAX_CASE_CHARACTERS, MIB, check_size
from noslip.store.portable import is_run, read_run

MAX_DOCUMENT_BYTES = 512 * MIB
_OPENING_CHARACTERS = 4096
_TOOLS_KEYS = {"stats", "eval", "testRunData", "testCases", "name", "failures", "suites"}


def read_results(locator: Locator) -> list[FinishedSuite]:
    """One for each suite; only noslip's own runs can have several."""
    try:
        found = _read(locator)
    except (msgspec.ValidationError, RecursionError) as error:
        raise NoslipError(f"{locator} is not as its tool writes it: {error}.") from None
    if not found or not all(finished.samples for finished in found):
        raise NoslipError(f"{locator} holds no results, so there is nothing to compare.")
    return found


def _read(locator: Locator) -> list[FinishedSuite]:
    path, suffix = locator.path, locator.path.suffix.lower()
    if suffix == ".eval":
        return [inspect.read_archive(locator)]
    if FORMATS.get(suffix) != "json":
        return [table.read(locator)]
    if is_run(path):
        return runs.finished_suites(read_run(path), locator)
    if suffix != ".json" and has_case_per_line(path):
        first = next(read_rows(path), None)
        if first and {"success", "provider", "vars"} <= first.values.keys():
            return [promptfoo.read({"results": [row.values for row in read_rows(path)]}, locator)]
        return [table.read(locator)]
    return [_read_document(locator) or table.read(locator)]


def _read_document(locator: Locator) -> FinishedSuite | None:
    """None for a table. That is detected before parsing, since tables have a lower size limit."""
    with reading(locator.path) as file:
        if file.read(_OPENING_CHARACTERS).lstrip().startswith("["):
            return None
        file.seek(0)
        first, second = (file.readline(MAX_CASE_CHARACTERS) for _ in range(2))
        if first.rstrip().endswith("}") and second.startswith("{"):  # JSON Lines under .json
            return None
        check_size(locator.path, MAX_DOCUMENT_BYTES, "Write fewer results to one file.")
        if _wraps_table(locator.path.read_bytes()):
            return None
        document: Any = parse_json(first + second + file.read(), str(locator.path))
    del first
    match document:
        case {"results": {"results": list()}} | {"results": list(), "stats": _}:
            return promptfoo.read(document, locator)
        case {"eval": {"task": _}}:
            return inspect.read_log(document, locator)
        case {"testRunData": dict(run)} | ({"testCases": list()} as run):
            return deepeval.read(run, locator)
        case {"cases": [{"assertions": _}, *_]} | {"cases": [], "failures": list()}:
            return pydantic_evals.read(document, locator)
        case {"format": _, "verdict": _, "suites": _}:
            raise NoslipError(
                f"{locator} is a run's summary, which has no cases. "
                "Write the whole run with `-o FILE.jsonl`."
            )
        case {"format": _, "suite": _, "cases": dict()}:
            raise NoslipError(f"{locator} is a baseline, so it can only come first.")
    return None


def _wraps_table(content: bytes) -> bool:
    """Whether it has none of a tool's keys, and its results or cases are a plain list."""
    try:
        members = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    except ValueError:  # a NaN, or an error that the full parse will report
        return False
    openings = (bytes(memoryview(members.get(key, b""))[:1]) for key in ("results", "cases"))
    return b"{" not in openings and _TOOLS_KEYS.isdisjoint(members)
