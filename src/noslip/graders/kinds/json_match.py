"""`json-match`: comparing JSON data with a pattern. Tool calls' arguments are matched so too."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, Literal

from noslip.core.errors import NoslipError, suggest
from noslip.core.json_path import ABSENT, Step, follow, parse_path
from noslip.core.records import Output, Score, to_json
from noslip.core.text import clip, plural
from noslip.graders.base import Check, GraderContext, unreadable, verdict
from noslip.graders.values import (
    ValueOptions,
    as_data,
    data_or_text,
    hide_forbidden,
    same_json,
    with_reference,
)

Object = dict[str, Any]

_LISTED = 3
_OPERATORS = {"$one_of": list, "$any_order": list, "$optional": bool}


class JsonMatchOptions(ValueOptions, frozen=True, kw_only=True):
    mode: Literal["partial", "exact"] = "partial"
    ignore: list[str] | str = []


def json_match(options: JsonMatchOptions, context: GraderContext) -> Check:
    """Also `trajectory:final-state`, which reads the mocked tools' state in place of the answer."""
    if reads_state := options.type == "trajectory:final-state":
        options.refuse_select()
    matcher = Matcher(options.mode == "exact", globs(options.ignore))

    def prepare(reference: Any) -> Any:
        if not isinstance(reference := data_or_text(reference), dict | list):
            raise NoslipError("the reference must be a JSON object or list.")
        return validated_pattern(reference)

    def compare(output: Output, wanted: Any) -> Score:
        given = output.trace.state if reads_state else output.value
        if reads_state and given is None:
            raise NoslipError("the trace has no state. Mock the agent's tools, or return one.")
        try:
            data = as_data(given)
        except ValueError as error:
            if "$one_of" not in wanted:
                return unreadable(f"is not JSON: {error}")
            data = given.strip()
        found = list(islice(matcher.differences(data, wanted), _LISTED + 1))
        reason = "; ".join(found[:_LISTED]) + ("; and more" if found[_LISTED:] else "")
        score = verdict(not found, reason or "matches the reference")
        return hide_forbidden(score, context, literals(wanted) if context.forbids else None)

    return replace(with_reference(options, context, prepare, compare), reads_answer=not reads_state)


@dataclass(frozen=True)
class Matcher:
    exact: bool = False  # a key that is not asked for is a difference
    ignore: Sequence[str] = ()  # globs, on a key's name or its dotted path

    def fits(self, actual: Any, wanted: Any, path: str = "") -> bool:
        return next(self.differences(actual, wanted, path), None) is None

    def differences(self, actual: Any, wanted: Any, path: str = "") -> Iterator[str]:
        place = path or "the value"
        if _is_operator(wanted):
            yield from self._operator_differences(actual, wanted, path)
        elif actual is ABSENT:
            yield f"{place} is missing"
        elif isinstance(wanted, dict) and isinstance(actual, dict):
            yield from self._key_differences(actual, wanted, path)
        elif isinstance(wanted, list | tuple) and isinstance(actual, list | tuple):
            if len(actual) != len(wanted):
                yield f"{place} has {plural(len(actual), 'item')}, not {len(wanted)}"
            for index, (item, wanted_item) in enumerate(zip(actual, wanted, strict=False)):
                yield from self.differences(item, wanted_item, f"{path}[{index}]")
        elif not same_json(actual, wanted):
            yield f"{place} is {_show(actual)}, not {_show(wanted)}"

    def _key_differences(self, actual: Object, wanted: Object, path: str) -> Iterator[str]:
        reached = set()
        for key, value in wanted.items():
            is_path = key.startswith("$.")
            steps: list[Step] = parse_path(key)[1:] if is_path else [key]
            reached.add(steps[0])
            if not self._ignores(key, inner := _join(path, key.removeprefix("$."))):
                part = follow(actual, steps, data_or_text) if is_path else actual.get(key, ABSENT)
                yield from self.differences(part, value, inner)
        for key in actual if self.exact else ():
            if key not in reached and not self._ignores(str(key), inner := _join(path, key)):
                yield f"{inner} is not expected"

    def _operator_differences(self, actual: Any, wanted: Object, path: str) -> Iterator[str]:
        place, choices, items = path or "the value", wanted.get("$one_of"), wanted.get("$any_order")
        if actual is ABSENT:
            if not wanted.get("$optional"):
                yield f"{place} is missing"
        elif choices is not None and not any(self.fits(actual, c, path) for c in choices):
            if len(choices) == 1:
                yield from self.differences(actual, choices[0], path)
            else:
                yield f"{place} is {_show(actual)}, not one of {_show(choices)}"
        elif items is None:
            return
        elif not isinstance(actual, list | tuple) or len(actual) != len(items):
            yield f"{place} is {_show(actual)}, not a list of {len(items)}"
        else:
            pairs = pair_up(
                len(items), len(actual), lambda w, a: self.fits(actual[a], items[w], path)
            )
            yield from (f"{place} lacks {_show(v)}" for w, v in enumerate(items) if w not in pairs)

    def _ignores(self, key: str, path: str) -> bool:
        if not self.ignore:
            return False
        dotted = ".".join(part.partition("[")[0] for part in path.split(".")).lstrip(".")
        return any(fnmatchcase(key, glob) or fnmatchcase(dotted, glob) for glob in self.ignore)


def validated_pattern(wanted: Any) -> Any:
    """The pattern, once its paths and operators are known to be well formed."""
    if _is_operator(wanted):
        for key, value in wanted.items():
            if key not in _OPERATORS:
                hint = suggest(key, _OPERATORS)
                raise NoslipError(f'"{key}" cannot stand by an operator. {hint}')
            if not isinstance(value, _OPERATORS[key]):
                raise NoslipError(f"{key} takes {'true' if key == '$optional' else 'a list'}.")
    if isinstance(wanted, dict):
        for key, value in wanted.items():
            if key.startswith("$."):
                parse_path(key)
            validated_pattern(value)
    elif isinstance(wanted, list):
        for item in wanted:
            validated_pattern(item)
    return wanted


def literals(wanted: Any) -> list[Any]:
    """The values in a pattern, without its keys."""
    if not isinstance(wanted, dict | list):
        return [] if isinstance(wanted, bool) else [wanted]
    inner = wanted.values() if isinstance(wanted, dict) else wanted
    return [value for item in inner for value in literals(item)]


def pair_up(wanted: int, actual: int, fits: Callable[[int, int], bool]) -> dict[int, int]:
    """A maximum bipartite matching, as wanted index -> actual index."""
    pairs: dict[int, int] = {}
    free = list(range(actual))
    for w in range(wanted):
        if (found := next((a for a in free if fits(w, a)), None)) is not None:
            pairs[w] = found
            free.remove(found)
    # Greedy pairs are nearly always the most possible, which spares the slow import. More need an
    # augmenting path, which starts at an unpaired wanted item and ends at a free actual one.
    starts = (fits(w, a) for w in range(wanted) if w not in pairs for a in pairs.values())
    if not (free and any(starts) and any(fits(w, a) for w in pairs for a in free)):
        return pairs
    from scipy.sparse import csgraph, csr_array

    graph = csr_array([[fits(w, a) for a in range(actual)] for w in range(wanted)])
    matched = csgraph.maximum_bipartite_matching(graph, perm_type="column")
    return {w: int(a) for w, a in enumerate(matched) if a >= 0}


def globs(written: list[str] | str) -> list[str]:
    return [written] if isinstance(written, str) else written


def _is_operator(wanted: Any) -> bool:
    return isinstance(wanted, dict) and not _OPERATORS.keys().isdisjoint(wanted)


def _join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _show(value: Any) -> str:
    return clip(to_json(value).decode(), 60)
