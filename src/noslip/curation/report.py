"""The `dataset` commands' findings, as lines for a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from rapidfuzz.distance import Prefix

from noslip.config.yaml_file import dump_yaml
from noslip.core.files import shown
from noslip.core.records import as_text
from noslip.core.text import clip, plural, some
from noslip.curation.add import Addition
from noslip.curation.check import KINDS, Review
from noslip.curation.diff import Change, Difference
from noslip.curation.importing import ImportResult

_ROWS = 12  # of any one list; `-o FILE.json` has them all


def _first(lines: Sequence[str], indent: str = "    ") -> Iterator[str]:
    yield from (indent + line for line in lines[:_ROWS])
    if len(lines) > _ROWS:
        yield f"{indent}and {len(lines) - _ROWS:,} more"


def review_lines(review: Review) -> Iterator[str]:
    errors = sum(finding.error for finding in review.findings)
    counts = f"{plural(errors, 'error')}, {plural(len(review.findings) - errors, 'warning')}"
    yield f"{review.name}: {plural(review.cases, 'case')}, {counts}."
    names = [clip(row.slice or "(none)", 40) for row in review.coverage]
    width = max(map(len, [*names[:_ROWS], "slice"]))
    yield f"\n  {'slice':<{width}}    cases   share  labelled  held out"
    rows = [
        f"{name:<{width}} {row.cases:>8,} {row.cases / review.cases:>7.1%} "
        f"{row.labelled:>9,} {row.held_out:>9,}"
        for name, row in zip(names, review.coverage, strict=True)
    ]
    yield from _first(rows, "  ")
    for kind, findings in groupby(review.findings, lambda finding: finding.kind):
        title, error = KINDS[kind]
        messages = [finding.message for finding in findings]
        yield f"\n  {'error' if error else 'warning'}: {title} ({len(messages):,})"
        yield from _first(messages)
    if not review.prompt_files:
        yield "\n  No prompt was searched for pasted cases. Name some with --prompt."


def difference_lines(found: Difference) -> Iterator[str]:
    groups = {
        "added": [f"+ {clip(name)}" for name in found.added],
        "removed": [f"- {clip(name)}" for name in found.removed],
        "edited": [f"~ {_change(change)}" for change in found.edited],
        "renamed": [f"> {clip(old)} is now {clip(new)}" for old, new in found.renamed.items()],
        "moved": [f"> {_change(change)}" for change in found.moved],
    }
    counts = [f"{len(lines):,} {verb}" for verb, lines in groups.items() if lines]
    yield f"{found.name}: {', '.join([*counts, f'{found.unchanged:,} unchanged'])}."
    for lines in groups.values():
        yield from _first(lines, "  ")
    if found.ruler_changed:
        yield "This changes the ruler: where there is a baseline, run `noslip rebaseline`."


def _change(change: Change) -> str:
    parts = [
        f"{name} (held out)" if values is None else f"{name} {_from_to(*map(as_text, values))}"
        for name, values in change.fields.items()
    ]
    return f"{clip(change.id)}: {'; '.join(parts)}"


def _from_to(old: str, new: str) -> str:
    """Long texts are shown from just before where they differ."""
    start = Prefix.similarity(old, new) - 20 if max(len(old), len(new)) > 60 else 0
    ends = ("..." + text[start:] if start > 0 else text for text in (old, new))
    return " -> ".join(f'"{clip(text, 60)}"' if text else "nothing" for text in ends)


def addition_lines(done: Addition) -> Iterator[str]:
    if done.added:
        ids = some(case.id for case in done.added)
        yield f"Added {plural(len(done.added), 'case')} to {shown(done.file)}: {ids}."
    if done.masked:
        yield f"Personal details or secrets were masked in {plural(done.masked, 'case')}."
    repeats = [f'Already there as "{clip(original.id)}".' for _, original in done.known]
    yield from _first(repeats, "")
    if ungraded := [case.id for case in done.added if case.expected is None and not case.graders]:
        yield f"No `expected` yet, so graders that need one pass over: {some(ungraded)}."


def import_lines(imported: ImportResult, target: Path) -> Iterator[str]:
    yield f"Wrote {plural(len(imported.cases), 'case')} from {imported.tool} to {shown(target)}."
    yield from imported.notes
    if imported.left_out:
        yield "\nLeft out:"
    for what, lines in sorted(imported.left_out.items()):
        places = list(dict.fromkeys(lines))
        more = f" and {len(places) - 5:,} more" if len(places) > 5 else ""
        yield f"  {what} (line {', '.join(map(str, places[:5]))}{more})"
    if ungraded := sum(not case.graders and case.expected is None for _, case in imported.cases):
        yield f"\nNothing grades {plural(ungraded, 'case')} yet."
    suite = {"dataset": Path(shown(target)).as_posix(), "agent": {"python": "agent:run"}}
    graders = {"graders": imported.graders} if imported.graders else {}
    yield "\nA suite for noslip.yaml:\n"
    yield dump_yaml({"suites": {"imported": suite | graders}}).rstrip()
