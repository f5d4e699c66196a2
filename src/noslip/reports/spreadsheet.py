"""CSV with a row for each sample, in which no text can act as a formula."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from noslip.core.files import replacing
from noslip.core.records import NOT_APPLICABLE, USAGE_METRICS, Sample, as_text
from noslip.core.results import CaseTable, RunResult
from noslip.core.text import visible
from noslip.store.runs import Store

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|\t")  # the full-width forms count too
_LONGEST_CELL = 16_000  # Excel holds 32,767 units of UTF-16, and a character may take two
_Value = str | float | None


def write_csv(result: RunResult, store: Store, path: Path) -> None:
    scales = (scale for suite in result.suites for scale in suite.scales.values())
    graders = list(dict.fromkeys(scale.name for scale in scales if scale.bounds))
    head = ["suite", "case", "slice", "repeat", "outcome", "input", "expected", "answer", "error"]
    head += [f"{part}.{name}" for name in graders for part in ("score", "baseline", "reason")]
    with replacing(path) as file:
        # Without the byte-order mark, Excel reads the file in the system's code page.
        writer = csv.writer(codecs.getwriter("utf-8-sig")(file))
        writer.writerow(map(_cell, [*head, *USAGE_METRICS]))
        for suite in result.suites:
            if table := store.table(result.id, suite.name):
                samples = store.samples(result.id, suite.name)
                rows = _rows(store, suite.name, table, samples, graders)
                writer.writerows(map(_cell, row) for row in rows)


def _rows(
    store: Store, suite: str, table: CaseTable, samples: Iterator[Sample], graders: Sequence[str]
) -> Iterator[list[_Value]]:
    shown = {case: at for at, case in enumerate(table.ids) if not table.held_out[at]}
    for case_id, repeats in groupby(samples, lambda sample: sample.case):
        if (at := shown.get(case_id)) is None:
            continue
        case = store.case(table.hashes[at])
        content = [as_text(case.input), as_text(case.expected)] if case else ["", ""]
        for sample in repeats:
            row: list[_Value] = [suite, case_id, table.slices[at], sample.repeat, sample.outcome]
            row += [*content, sample.output.text, sample.failure.message if sample.failure else ""]
            for name in graders:
                score = sample.scores.get(name, NOT_APPLICABLE)
                before = table.before[name][at] if name in table.before else None
                row += [score.value, before, score.reason]
            yield [*row, *map(sample.usage.get, USAGE_METRICS)]


def _cell(value: _Value) -> _Value:
    if not isinstance(value, str):
        return value
    text = value[: 3 * _LONGEST_CELL]  # a line break of two characters becomes one
    text = text if text.isprintable() else visible(text)
    if len(text) > _LONGEST_CELL:
        text = f"{text[:_LONGEST_CELL]}..."
    return f"'{text}" if _FORMULA.match(text) else text
