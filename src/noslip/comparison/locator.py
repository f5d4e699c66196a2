"""Choosing one system from a file that holds several: `results.json#gpt-4o`, `a.csv#trial=0,1`."""

import os
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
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
        """A file's own name may hold a #, so the longest start that is a file wins."""
        parts = text.split("#")
        ends = range(len(parts), 0, -1)
        end = next((n for n in ends if os.path.isfile("#".join(parts[:n]))), 1)  # noqa: PTH113
        return cls(Path("#".join(parts[:end])), tuple(filter(None, parts[end:])))

    def __str__(self) -> str:
        return "#".join([shown(self.path), *self.selectors])

    def choose(
        self,
        items: Sequence[T],
        labels: Callable[[T], Mapping[str, Any]],
        systems: Collection[str],
    ) -> list[T]:
        """The items that were asked for, which must agree on each of the labels in `systems`."""
        if not self.selectors and not systems:
            return list(items)
        chosen = [(item, labels(item)) for item in items]
        settled = set()
        for selector in self.selectors:
            name, wanted = self._understand(selector, [row for _, row in chosen], systems)
            chosen = [pair for pair in chosen if label(pair[1].get(name)) in wanted]
            settled.add(name)
        rows = [row for _, row in chosen]
        open_choices = {
            name: values
            for name in systems
            if name not in settled and len(values := _values(rows, name)) > 1
        }
        if open_choices:
            raise self._question(open_choices)
        return [item for item, _ in chosen]

    def _understand(
        self, selector: str, rows: Sequence[Mapping[str, Any]], systems: Collection[str]
    ) -> tuple[str, set[str]]:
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
        """By the whole name, or by a part that only one name has."""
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

    def _question(self, choices: Mapping[str, list[str]]) -> NoslipError:
        lines = [f"  {name}: {some(values, _LISTED)}" for name, values in choices.items()]
        example = "#".join([str(self), *(_example(*choice) for choice in choices.items())])
        return NoslipError(
            "\n".join(
                [
                    f"{self} holds the results of more than one {' and '.join(choices)}.",
                    *lines,
                    f"Which one is meant? Add it after a #, as in {shlex.quote(example)}",
                ]
            )
        )


def _example(name: str, values: list[str]) -> str:
    first = values[0]
    return first if len(first) <= 80 and "#" not in first else f"{name}=PART-OF-ITS-NAME"


def _values(rows: Iterable[Mapping[str, Any]], name: str) -> list[str]:
    return [value for value in dict.fromkeys(label(row.get(name)) for row in rows) if value]
