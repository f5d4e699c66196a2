"""promptfoo's tests: a CSV file with `__expected`, a list of tests, or a whole config."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from noslip.config.section import Section
from noslip.config.yaml_file import MAX_CHARACTERS, read_yaml
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import reading
from noslip.core.records import as_text, to_json
from noslip.core.text import clip
from noslip.curation.importing import ImportResult
from noslip.curation.importing.assertions import JUDGE, from_cell, graders_of, number
from noslip.datasets.formats import FORMATS, find_files, read_rows
from noslip.datasets.row import Row, column_key

COLUMNS = ("__expected", "__expected1", "__description")
_MOST_COMBINATIONS = 1000
_TEST_KEYS = {"vars", "assert", "description", "metadata", "threshold"}
_ONLY_IN_CONFIG = {"prompts", "providers", "defaultTest"}
_CONFIG_KEYS = {"tests", "defaultTest", "description", "$schema"}


class _ImportedTest(Struct):
    vars: dict[str, Any] | None = None
    assertions: list[Any] | None = field(name="assert", default=None)
    description: Any = None
    metadata: dict[str, Any] | None = None
    threshold: Any = None


def read_config(path: Path) -> Section | None:
    """The section of a whole config, or None for a file that only lists tests."""
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return None
    with reading(path) as file:  # a quick look spares a long list of tests a second parsing
        text = file.read(MAX_CHARACTERS)
    if text.lstrip().startswith(("[", "- ")) or not any(key in text for key in _ONLY_IN_CONFIG):
        return None
    try:
        section = read_yaml(path, marked_depth=2)  # JSON is YAML too
    except NoslipError:
        return None  # JSON Lines, perhaps; reading it as rows will tell
    keys = section.data.keys() if isinstance(section.data, dict) else ()
    return None if _ONLY_IN_CONFIG.isdisjoint(keys) else section


def convert(
    path: Path, source: Section | list[Row], imported: ImportResult, inputs: Sequence[str]
) -> None:
    """`inputs` names the variables that the agent gets; the others become further fields."""
    default = _ImportedTest()
    if isinstance(source, Section):
        config, top = source, Row(source.file, 1, {})
        for key in config.data.keys() - _CONFIG_KEYS:
            place = Row(config.file, config.lines.get((key,), 1), {})
            imported.leave_out(place, f'the config\'s "{key}"')
        default = _test(top, config.data.get("defaultTest") or {}, imported) or default
        rows = list(_listed(config, path.parent, imported))
    else:
        rows = source
    tests = [(row, test) for row in rows if (test := _test(row, _as_test(row, imported), imported))]
    expanded, graded = [], []
    for row, test in tests:
        assertions = [*(default.assertions or ()), *(test.assertions or ())]
        threshold = default.threshold if test.threshold is None else test.threshold
        leave_out = partial(imported.leave_out, row)
        for variables in _combinations(row, (default.vars or {}) | (test.vars or {})):
            expanded.append((row, test, variables))
            graded.append(graders_of(assertions, variables, threshold, leave_out))
    if any(f'"model":"{JUDGE}"' in as_text(graders) for graders in graded):
        imported.note(f'Some graders are judges: give the config a model named "{JUDGE}".')
    names = list(dict.fromkeys(name for *_, variables in expanded for name in variables))
    answer = _answer_variable(names, [variables for *_, variables in expanded], graded)
    chosen = _chosen(inputs, names) or [name for name in names if name != answer]
    if answer and answer not in chosen:
        imported.note(
            f'"{answer}" is what the assertions look for, so it is `expected`, not input.'
        )
    for (row, test, variables), graders in zip(expanded, graded, strict=True):
        given = {name: variables[name] for name in chosen if name in variables}
        rest = {name: value for name, value in variables.items() if name not in chosen}
        case = {
            "input": given.get(chosen[0]) if len(chosen) == 1 else given,
            "expected": rest.pop(answer, None) if answer else None,
            "graders": graders,
        }
        metadata = (default.metadata or {}) | (test.metadata or {})
        imported.add(row, case, rest | metadata | {"description": test.description})


def _listed(config: Section, folder: Path, imported: ImportResult) -> Iterator[Row]:
    tests = config["tests"]
    for entry in tests.items() if isinstance(tests.data, list) else [tests]:
        row = Row(config.file, config.lines.get(entry.keys, 1), entry.data)
        name = as_text(entry.data).removeprefix("file://")
        if isinstance(entry.data, dict):
            yield row
        elif "://" not in name and Path(name).suffix.lower() in FORMATS:
            for file in find_files(folder, name):
                yield from read_rows(file, COLUMNS)
        elif name:
            imported.leave_out(row, f"the tests from {clip(name, 60)}")


def _as_test(row: Row, imported: ImportResult) -> Any:
    """A table's row as the test that it stands for."""
    if row.values.keys() & {"vars", "assert", "$ref"}:
        return row.values
    test: dict[str, Any] = {"vars": {}, "assert": [], "metadata": {}}
    for name, value in row.values.items():
        if name.startswith("__expected"):
            assertion = from_cell(as_text(value).strip())
            if threshold := row.values.get(f"__config:{name}:threshold"):
                assertion["threshold"] = number(threshold)
            test["assert"].append(assertion | {"metric": row.values.get("__metric")})
        elif name.startswith("__metadata:"):
            key = name.removeprefix("__metadata:")
            parts = [part.strip() for part in as_text(value).split(",")]
            test["metadata"][key.removesuffix("[]")] = parts if key.endswith("[]") else value
        elif name in ("__description", "__threshold"):
            test[name[2:]] = number(value) if name == "__threshold" else value
        elif not name.startswith("__"):
            test["vars"][name] = as_text(value)
        elif not re.fullmatch(r"__metric|__config:__expected\d*:threshold", name):
            imported.leave_out(row, f'the column "{name}"')
    return test


def _test(row: Row, values: Any, imported: ImportResult) -> _ImportedTest | None:
    try:
        test = msgspec.convert(values, _ImportedTest)
    except msgspec.ValidationError as error:
        imported.leave_out(row, f"a test that is not written out in place ({error})")
        return None
    for key in values.keys() - _TEST_KEYS:
        nested = key == "options" and isinstance(values[key], dict)
        for setting in [f"{key}.{part}" for part in values[key]] if nested else [key]:
            imported.leave_out(row, f'the setting "{setting}"')
    for name, value in (test.vars or {}).items():
        if isinstance(value, str) and value.startswith("file://"):
            imported.leave_out(
                row, f'the file that the variable "{name}" names; its address is kept'
            )
    return test


def _combinations(row: Row, variables: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """promptfoo makes a test for each text in a variable's list."""
    choices = [
        value if isinstance(value, list) and value and isinstance(value[0], str) else [value]
        for value in variables.values()
    ]
    if math.prod(map(len, choices)) > _MOST_COMBINATIONS:
        raise row.error(f"its lists make over the limit of {_MOST_COMBINATIONS:,} tests.")
    return (dict(zip(variables, values, strict=True)) for values in product(*choices))


def _answer_variable(
    names: Sequence[str], tests: Sequence[Mapping[str, Any]], graded: Sequence[Mapping[str, Any]]
) -> str | None:
    """A variable that only holds the answer, which an agent must not be given."""

    def is_answer(name: str) -> bool:
        wanted = (b'"value":' + to_json(as_text(variables.get(name))) for variables in tests)
        return all(value in to_json(graders) for value, graders in zip(wanted, graded, strict=True))

    return next(filter(is_answer, names), None) if len(names) > 1 else None


def _chosen(inputs: Sequence[str], names: Sequence[str]) -> list[str]:
    known = {column_key(name): name for name in names}
    for name in inputs:
        if column_key(name) not in known:
            raise NoslipError(f'No test has the variable "{name}". {suggest(name, names)}')
    return [known[column_key(name)] for name in inputs]
