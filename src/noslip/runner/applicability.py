"""Refusing graders that would pass over cases by accident, before any call."""

from collections.abc import Mapping, Sequence

from noslip.datasets.dataset import Dataset
from noslip.datasets.rows import column_key
from noslip.errors import NoslipError
from noslip.graders.base import Grader
from noslip.graders.paths import parse_path
from noslip.text import some

# Columns that noslip itself reads, and that are therefore no misnamed reference.
_STANDARD = {"id", "input", "slice", "tags", "split", "graders", "turns", "user", "mocks", "clock"}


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
    """One file of several that misnames a column would have all its cases passed over."""
    for name, grader in graders.items():
        for part in grader.with_parts():
            against = part.options.against or grader.options.against
            if not (against or part.check.needs_expected) or part.check.parts:
                continue
            column = column_key(str(parse_path(against)[0])) if against else "expected"
            usual = {c for file in dataset.columns.values() if column in file for c in file}
            for file, columns in dataset.columns.items():
                if usual and column not in columns and (odd := sorted(columns - usual - _STANDARD)):
                    raise NoslipError(
                        f'{file} has no "{column}", which "{name}" needs and the other files have. '
                        f"It has {some(odd)} instead. Rename that column or, if these cases have "
                        f'no "{column}", add an empty one.'
                    )
