"""When two inputs are the same, nearly the same, or one is quoted in a prompt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from rapidfuzz import fuzz, process

from noslip.core.files import digest
from noslip.core.records import as_text
from noslip.core.text import map_text
from noslip.datasets.cases import canonical

T = TypeVar("T")

NEAR = 90  # percent of the two texts' characters that they have in common, in order
_RARE_WORDS = 4  # a text is only compared with those that share one of its rarest words,
_NEIGHBOURS = 25  # and with no more than this many for each word
_LONG = 500  # characters; longer texts are compared word by word
_FEWEST_WORDS = 4  # a shorter input can occur in a prompt by chance
_RUN = 12  # words in a row, of a longer input
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+")  # Chinese and Japanese have no spaces


def _normalised(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".?! ") or text


def duplicate_key(value: Any) -> str:
    """Equal for values that differ only in letter case, spacing and the final stop."""
    value = canonical(value)
    return _normalised(value) if isinstance(value, str) else digest(map_text(value, _normalised))


def grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def own_texts(inputs: Sequence[Any]) -> list[list[str]]:
    """Each input's texts, without the instructions that it shares with many others."""
    texts = [list(dict.fromkeys(_texts(value))) for value in inputs]
    counts = Counter(text for parts in texts for text in parts)
    common = max(len(inputs) // 5, 3)
    return [[t for t in parts if counts[t] <= common] or parts[-1:] for parts in texts]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if value.get("role") not in ("system", "developer"):
            yield from _texts([value[key] for key in sorted(value) if key != "role"])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif value is not None:
        yield as_text(value)


def near_pairs(texts: Mapping[int, str]) -> Iterator[tuple[int, int]]:
    """Each text with the most similar earlier one, if that is near. Takes about linear time."""
    normalised = {key: _normalised(text) for key, text in texts.items()}
    words = {key: _WORD.findall(text) for key, text in normalised.items()}
    counts = Counter(word for found in words.values() for word in set(found))
    forms = {key: words[key] if len(text) > _LONG else text for key, text in normalised.items()}
    index: dict[str, list[int]] = {}
    for key in sorted(normalised, key=normalised.__getitem__):  # the latest entries are nearest
        shared = sorted((counts[word], word) for word in set(words[key]) if counts[word] > 1)
        lists = [index.setdefault(word, []) for _, word in shared[:_RARE_WORDS]]
        others = list({other for keys in lists for other in keys[-_NEIGHBOURS:]})
        choices: list[Any] = [forms[other] for other in others]
        if best := process.extractOne(forms[key], choices, scorer=fuzz.ratio, score_cutoff=NEAR):
            yield others[best[2]], key
        for keys in lists:
            keys.append(key)


class QuoteFinder:
    """Finds cases' texts in other files, whatever their case, punctuation and line breaks."""

    def __init__(self, texts: Sequence[Sequence[str]]) -> None:
        self._runs: dict[int, list[int]] = {}
        self._lengths: dict[int, set[int]] = {}  # of the runs, by their first words
        for case, parts in enumerate(texts):
            for run in {run for text in parts for run in _runs(_WORD.findall(_normalised(text)))}:
                self._runs.setdefault(hash(run), []).append(case)
                self._lengths.setdefault(hash(run[:_FEWEST_WORDS]), set()).add(len(run))
        self._common = max(len(texts) // 5, 3)

    def found_in(self, text: str) -> dict[int, int]:
        """The first line at which each case is quoted."""
        words, lines = list[str](), list[int]()
        for number, line in enumerate(text.split("\n"), 1):
            found = _WORD.findall(_normalised(re.sub(r"\\[nrt]", " ", line)))
            words += found
            lines += [number] * len(found)
        places: dict[int, int] = {}
        for at, line_number in enumerate(lines):
            for length in self._lengths.get(hash(tuple(words[at : at + _FEWEST_WORDS])), ()):
                cases = self._runs.get(hash(tuple(words[at : at + length])), [])
                for case in cases if len(cases) <= self._common else ():  # or it is a template
                    places.setdefault(case, line_number)
        return places


def _runs(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    if len(words) >= _FEWEST_WORDS:
        last = max(len(words) - _RUN, 0)
        for start in (*range(0, last, _RUN // 2), last):
            yield tuple(words[start : start + _RUN])
