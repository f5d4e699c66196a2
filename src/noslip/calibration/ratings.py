"""People's labels beside a judge's verdicts, and the file that can hold both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.core.records import as_text
from noslip.core.text import some
from noslip.datasets.cases import label, mapped
from noslip.datasets.formats import read_rows
from noslip.datasets.row import Row, column_key, read_score

Label = float | str

_TIES = {"tie", "draw", "equal", "both", "neither", "tie (bothbad)"}
_SUMMARIES = {"total", "grand total", "sum", "average", "mean"}
_NUMBER_WITH_COMMA = re.compile(r"[-+]?\d+,\d+")


@dataclass(frozen=True)
class Rating:
    id: str
    human: Label | None  # None for a case that only the judge saw
    verdicts: tuple[Label | None, ...]  # one for each order; None where the reply was unreadable
    length: float | None = None  # of the answer; of a pair, how much longer the first is
    reason: str = ""
    held_out: bool = False


@dataclass(frozen=True)
class Ratings:
    rows: Sequence[Rating]  # those that people labelled
    bounds: tuple[float, float] | None = None  # of the scores; None when the labels are names
    pair: tuple[Label, Label] | None = None  # the labels of the answers shown first and last
    graded: bool = False  # the scores are a scale, on which near misses count
    unlabelled: Sequence[float] = ()  # the judge's scores of further cases


def read_label(value: Any) -> Label | None:
    return "tie" if (found := read_score(value)) in _TIES else found


def read_verdicts(path: Path, column: str = "judge") -> Ratings:
    rows = [replace(row, values=mapped(row)) for row in read_rows(path, ("human", column))]
    columns = {name for row in rows for name in row.values}
    column = column_key(column)
    for name in ("human", column):
        if name not in columns:
            raise NoslipError(
                f'{shown(path)} has nothing under "{name}". It needs the columns "human" and '
                f'"{column}". It has values under {some(sorted(columns), 10) or "none"}.'
            )
    orders = [name for name in (column, f"{column}_swapped") if name in columns]
    ratings = [_rating(row, orders) for row in rows]
    humans = {rating.human for rating in ratings if rating.human is not None}
    verdicts = {v for rating in ratings for v in rating.verdicts if v is not None}
    if not humans:
        raise NoslipError(f'{shown(path)} has no label under "human".')
    labels = humans | verdicts
    numbers = sorted(value for value in labels if isinstance(value, float))
    if len(numbers) < len(labels) and humans.isdisjoint(verdicts):
        raise NoslipError(
            f'{shown(path)}: "human" holds {_listed(humans)} and "{column}" holds '
            f"{_listed(verdicts)}. They must use the same labels."
        )
    labelled = [rating for rating in ratings if rating.human is not None]
    if len(orders) > 1:
        return Ratings(labelled, pair=_pair(humans - {"tie"}, verdicts - {"tie"}))
    binary = set(numbers) <= {0.0, 1.0}
    if humans <= {0.0, 1.0} and not binary and 0.0 in humans and verdicts - {0.0, 0.5, 1.0}:
        raise NoslipError(
            f'{shown(path)}: people passed or failed the answers, and "{column}" holds scores '
            f"({_listed(verdicts)}). Apply your threshold to the scores first."
        )
    if _mostly_scores(ratings):
        _refuse_words(rows, ratings, column)
        bounds = (0.0, 1.0) if 0 <= numbers[0] <= numbers[-1] <= 1 else (numbers[0], numbers[-1])
        others = (rating.verdicts[0] for rating in ratings if rating.human is None)
        scores = [score for score in others if isinstance(score, float)]
        return Ratings(labelled, bounds, graded=not binary and len(numbers) > 2, unlabelled=scores)
    return Ratings(labelled)


def _rating(row: Row, orders: Sequence[str]) -> Rating:
    values = row.values
    human, *verdicts = labels = [read_label(values.get(name)) for name in ("human", *orders)]
    for text in labels:
        if isinstance(text, str) and _NUMBER_WITH_COMMA.fullmatch(text):
            raise row.error(f'write the score "{text}" with a decimal point.')
    if len(orders) == 1:
        length = _length(row, "")
    else:
        first, second = _length(row, "_1"), _length(row, "_2")
        length = None if first is None or second is None else first - second
    name = label(values.get("id", values.get("case"))) or f"{row.unit} {row.line}"
    if name.casefold().rstrip(":") in _SUMMARIES:
        raise row.error(f'"{name}" looks like a summary of the other rows. Remove it.')
    return Rating(name, human, tuple(verdicts), length, as_text(values.get("reason")))


def _length(row: Row, suffix: str) -> float | None:
    if (answer := row.values.get(f"output{suffix}")) is not None:
        return len(as_text(answer))
    length = read_label(row.values.get(f"length{suffix}"))
    if isinstance(length, str) or (length and not length.is_integer()):
        written = some([label_text(length)])
        raise row.error(f'"length{suffix}" must be a whole number, not {written}.')
    return length


def _mostly_scores(ratings: Sequence[Rating]) -> bool:
    """Whether most labels are numbers, and no word is one that both sides use, such as `maybe`."""
    words = {rating.human for rating in ratings if isinstance(rating.human, str)}
    shared = any(rating.verdicts[0] in words for rating in ratings)
    scores = sum(isinstance(rating.human, float) for rating in ratings)
    return not shared and 2 * scores > sum(rating.human is not None for rating in ratings)


def _refuse_words(rows: Sequence[Row], ratings: Sequence[Rating], column: str) -> None:
    for row, rating in zip(rows, ratings, strict=True):
        for name, word in (("human", rating.human), (column, rating.verdicts[0])):
            if isinstance(word, str):
                raise row.error(
                    f'"{name}" is {some([word])}, among scores, passes or fails. '
                    "Correct it, or leave the cell empty if there was no verdict."
                )


def _pair(humans: set[Label], verdicts: set[Label]) -> tuple[Label, Label] | None:
    """Of `1` and `2`, or `a` and `b`, the lower names the answer that was shown first."""
    choices = sorted(humans if len(humans) == 2 else humans | verdicts, key=str)
    return (choices[0], choices[1]) if len(choices) == 2 else None


def label_text(value: Label | None) -> str:
    return "no verdict" if value is None else value if isinstance(value, str) else f"{value:g}"


def _listed(labels: set[Label]) -> str:
    return some(sorted(map(label_text, labels))) or "nothing"
