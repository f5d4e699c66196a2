"""Refusing graders that would pass over cases by accident, before any call."""

import re
from collections.abc import Mapping, Sequence

from noslip.core.errors import NoslipError
from noslip.core.json_path import parse_path
from noslip.core.text import some
from noslip.datasets.dataset import Dataset
from noslip.datasets.row import column_key
from noslip.graders.base import Grader

# Columns that noslip itself reads, and that are therefore no misnamed reference.
_STANDARD = {"id", "input", "slice", "tags", "split", "graders", "turns", "user", "mocks", "clock"}
_REFERENCE = re.compile("expect|answer|reference|gold|target|label|truth|ideal|output")


def require_use(name: str, grader: Grader, dataset: Dataset, positions: Sequence[int]) -> None:
    """A grader, or a part of one, that applies to none of its cases would be green by accident."""
    for part in reversed(list(grader.with_parts())):  # the innermost is the one to blame
        if any(part.applies_to(dataset[position]) for position in positions):
            continue
        if path := part.options.against or grader.options.against:
            raise part.section.error(f'"{name}" applies to no case: none has "{path}".')
        raise part.section.error(
            f'"{name}" compares with each case\'s "expected", and no case has one. '
            "Give the grader a value, or map the column: columns: {expected: NAME}."
        )


def require_references(graders: Mapping[str, Grader], dataset: Dataset) -> None:
    """One file of several that misnames a reference would have all its cases passed over."""
    needs = [
        (name, part, path)
        for name, grader in graders.items()
        for part in grader.with_parts()
        if not part.check.parts
        and (path := part.options.against or grader.options.against or _expected(part))
    ]
    for file, (columns, ids) in dataset.parts.items() if needs else ():
        cases = [dataset.positions[case] for case in ids if case in dataset.positions]
        for name, _, path in needs:
            column = column_key(str(parse_path(path)[0]))
            with_column = (p.columns for p in dataset.parts.values() if column in p.columns)
            usual = set[str]().union(*with_column)
            odd = [c for c in sorted(columns - _STANDARD) if c not in usual or _REFERENCE.search(c)]
            if usual and column not in columns and odd:
                raise NoslipError(
                    f'{file} has no "{column}", which "{name}" needs and the other files have. '
                    f"It has {some(odd)} instead. Rename that column or, if these cases have "
                    f'no "{column}", add an empty one.'
                )
        if any(part.applies_to(dataset[case]) for case in cases for _, part, _ in needs):
            continue
        within = [(name, path) for name, _, path in needs if path.startswith("expected")]
        given = (dataset[case] for case in cases)
        if within and any(case.expected is not None and not case.graders for case in given):
            name, path = within[0]
            raise NoslipError(
                f'{file} gives an "expected" that no grader reads: "{name}" looks for "{path}".'
            )


def _expected(grader: Grader) -> str | None:
    return "expected" if grader.check.needs_expected else None
