"""A result inside GitHub Actions: annotations, the step's summary and outputs, and a comment."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from noslip.ci.github_api import GitHub
from noslip.config.project import Project
from noslip.core.ci_links import ci_links
from noslip.core.files import digest
from noslip.core.git import path_in_repository
from noslip.core.http import HttpError
from noslip.core.masking import redact
from noslip.core.results import GateResult, Notice, RunResult
from noslip.core.text import clip, printable
from noslip.reports.markdown import render_markdown, render_unmeasured
from noslip.reports.wording import reason_with_cases

Level = Literal["error", "warning", "notice"]

_COMMENT_LIMIT = 59_000  # GitHub refuses 65,536 characters; the marker and links need some
_SUMMARY_LIMIT = 1_000_000  # bytes, under the step's 1 MiB
_ANNOTATIONS_PER_LEVEL = 10


def annotation(
    level: Level, title: str, message: str, file: str | None = None, line: int | None = None
) -> str:
    def escaped(text: str, width: int, special: str) -> str:
        safe = printable(clip(redact(text), width))
        return safe.translate({ord(character): f"%{ord(character):02X}" for character in special})

    given = {"file": file, "line": line, "title": title}
    properties = ",".join(f"{k}={escaped(str(v), 200, '%:,')}" for k, v in given.items() if v)
    return f"::{level} {properties}::{escaped(message, 900, '%')}"


def annotations(result: RunResult, project: Project | None) -> list[str]:
    """Lines for stdout. GitHub shows ten of each level, so the most important come first."""
    file = path_in_repository(project.path) if project else None
    found = list(_findings(result, project))
    return [
        annotation(level, title, message, file, line)
        for level in ("error", "warning")
        for _, title, message, line in [f for f in found if f[0] == level][:_ANNOTATIONS_PER_LEVEL]
    ]


def _findings(
    result: RunResult, project: Project | None
) -> Iterator[tuple[Level, str, str, int | None]]:
    yield from (("warning", "noslip", n.message, None) for n in result.notices if n.warning)
    if result.verdict not in ("pass", "skipped"):
        level: Level = "error" if result.exit_code else "warning"
        yield level, f"noslip: {result.verdict}", result.reason, None
    for suite in result.suites:
        for gate in suite.gates:
            if gate.blocking and gate.verdict in ("fail", "inconclusive"):
                title = f"{suite.name}: {gate.title}"
                line = _config_line(project, suite.name, gate) if project else None
                message = f"{gate.verdict.capitalize()}. {reason_with_cases(gate)}"
                yield "error" if gate.blocks else "warning", title, message, line
    for suite in result.suites:
        yield from (("warning", suite.name, n.message, None) for n in suite.notices if n.warning)


def _config_line(project: Project, suite: str, gate: GateResult) -> int | None:
    section = project.section["suites"][suite]
    written = (
        entry
        for entry in section["gates"].items()
        if all(entry[key].data == getattr(gate, key) for key in ("type", "metric", "by"))
    )
    return section.lines.get(next(written, section).keys)


def write_step_files(result: RunResult) -> None:
    """Raises OSError."""
    outputs = {"verdict": result.verdict, "exit-code": result.exit_code, "run-id": result.id}
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        used = Path(summary).stat().st_size if Path(summary).exists() else 0
        if (room := _SUMMARY_LIMIT - used) > 0:
            _append("GITHUB_STEP_SUMMARY", _page(result, room))


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("ab") as file:
            file.write(text.encode())


def _page(result: RunResult, limit: int) -> str:
    links = " · ".join(f"[{text}](<{url}>)" for text, url in ci_links())
    return f"{render_markdown(result, limit)}\n{links}\n"


async def comment(result: RunResult, subject: Sequence[str]) -> str | None:
    """Add or update the pull request's comment for this `subject`. Returns what went wrong."""
    if (number := pull_request().get("number")) is None:
        return None
    if (github := GitHub.from_environment()) is None:
        return "Give the step GITHUB_TOKEN for a comment on the pull request."
    try:
        marker = f"<!-- noslip {digest(subject)} -->"
        await github.upsert_comment(number, marker, _page(result, _COMMENT_LIMIT))
    except HttpError as error:
        reply = error.response
        if reply and reply.status == 403 and b"not accessible" in reply.body:
            return "The token is read-only, so the report is in the job's summary alone."
        return f"The pull request's comment was not written. {error}"
    return None


def pull_request() -> dict[str, Any]:
    """As the job's event describes it. Empty if the job is not a pull request's."""
    try:
        return dict(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def report_unmeasured(
    project: Project, passes: bool, title: str, paragraphs: Sequence[str], notices: Sequence[Notice]
) -> list[str]:
    """Say in the summary why nothing was measured. Returns the annotations."""
    _append("GITHUB_STEP_SUMMARY", render_unmeasured(title, paragraphs, notices))
    file = path_in_repository(project.path)
    return [
        *(annotation("notice" if passes else "error", f"noslip: {title}", p) for p in paragraphs),
        *(annotation("warning", "noslip", n.message, file) for n in notices),
    ][: len(paragraphs) + _ANNOTATIONS_PER_LEVEL]
