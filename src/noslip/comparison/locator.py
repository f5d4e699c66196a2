"""Choosing one system from a file that holds several: `results.json#gpt-4o`, `a.csv#trial=0,1`."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any, TypeVar

from noslip.core.errors import NoslipError, suggest
from noslip.core.files import shown
from noslip.core.text import clip, some
from noslip.datasets.cases import canonical, label
from noslip.datasets.row import column_key

T = TypeVar("T")
_LISTED = 40


@dataclass(frozen=True)
class Locator:
    path: Path
    selectors: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Locator":
        """A file's own name may hold a #, so the longest prefix that names a file is the path."""
        parts = text.split("#")
        ends = range(len(parts), 0, -1)
        end = next((n for n in ends if os.path.isfile("#".join(parts[:n]))), 1)  # noqa: PTH113
        return cls(Path("#".join(parts[:end])), tuple(filter(None, parts[end:])))

    def __str__(self) -> str:
        return "#".join([shown(self.path), *self.selectors])

    def choose(
        self,
        items: Sequence[T],
        labels: Callable[[T], Mapping[str, Any]] = lambda _: {},
        systems: Collection[str] = (),
    ) -> list[T]:
        """The items whose labels match the selectors.

        `systems` names the labels that identify a system. It is an error if the items still differ
        in one of those that no selector mentions.
        """
        if not self.selectors and not systems:
            return list(items)
        chosen, unselected = [(item, labels(item)) for item in items], list(systems)
        for selector in self.selectors:
            name, wanted = self._parse_selector(selector, [row for _, row in chosen], systems)
            chosen = [(item, row) for item, row in chosen if label(row.get(name)) in wanted]
            unselected = [each for each in unselected if each != name]
        found = {name: _values((row for _, row in chosen), name) for name in unselected}
        if ambiguous := {name: values for name, values in found.items() if len(values) > 1}:
            listed = (f"  {name}: {some(values, _LISTED)}\n" for name, values in ambiguous.items())
            example = "#".join([str(self), *(_example(*choice) for choice in ambiguous.items())])
            raise NoslipError(
                f"{self} holds the results of more than one {' and '.join(ambiguous)}.\n"
                f"{''.join(listed)}Which one is meant? Add it after a #, as in {quote(example)}"
            )
        return [item for item, _ in chosen]

    def _parse_selector(
        self, selector: str, rows: Sequence[Mapping[str, Any]], systems: Collection[str]
    ) -> tuple[str, set[str]]:
        """The label and the values that `name=a,b`, or a bare value, selects."""
        column, named, wanted = selector.partition("=")
        column = column_key(column)
        if named and any(column in row for row in rows):
            known = [(column, value) for value in _values(rows, column)]
            whole = (column, wanted.strip()) in known
            parts = [wanted] if whole else wanted.split(",")
            return column, {self._find(part, known, column in systems)[1] for part in parts}
        known = [(name, value) for name in systems for value in _values(rows, name)]
        name, value = self._find(selector, known, by_part=True)
        return name, {value}

    def _find(self, selector: str, known: list[tuple[str, str]], by_part: bool) -> tuple[str, str]:
        """The label and value that match exactly, or else loosely, or with `by_part` in part."""
        key = column_key(selector)
        found = [pair for pair in known if pair[1] == selector.strip()]
        found = found or [pair for pair in known if column_key(pair[1]) == key]
        found = found or [pair for pair in known if canonical(pair[1]) == canonical(key)]
        found = found or [pair for pair in known if by_part and key in column_key(pair[1])]
        if len(found) == 1:
            return found[0]
        if found:
            fits = some((f"{name}={value}" for name, value in found), 10)
            raise NoslipError(f'In {shown(self.path)}, "{selector}" fits {fits}. Be more exact.')
        hint = suggest(selector, [clip(value, 60) for _, value in known[:_LISTED]])
        raise NoslipError(f'{shown(self.path)} holds no "{selector}". {hint}')


def _example(name: str, values: list[str]) -> str:
    first = values[0]
    return first if len(first) <= 80 and "#" not in first else f"{name}=PART-OF-ITS-NAME"


def _values(rows: Iterable[Mapping[str, Any]], name: str) -> list[str]:
    return [value for value in dict.fromkeys(label(row.get(name)) for row in rows) if value]
