"""noslip's own runs, from a portable file or from the store."""

from collections.abc import Iterable

from msgspec.structs import replace

from noslip.comparison.finished_suite import NOSLIP, FinishedSuite
from noslip.comparison.locator import Locator
from noslip.core.errors import NoslipError
from noslip.core.records import Case
from noslip.core.results import SuiteResult
from noslip.store.portable import CaseLine, Line, RunLine, SampleLine, SuiteLine


def finished_suites(lines: Iterable[Line], locator: Locator) -> list[FinishedSuite]:
    found: list[FinishedSuite] = []
    suites: dict[str, SuiteResult] = {}
    for line in lines:
        match line:
            case RunLine(result=result):
                suites = {suite.name: suite for suite in result.suites}
            case SuiteLine():
                found.append(_without_samples(line, suites.get(line.name), locator))
            case CaseLine(case=case) if found and case.id in found[-1].cases:
                found[-1].cases[case.id] = replace(case, split=found[-1].cases[case.id].split)
            case SampleLine(sample=sample):
                repeat = len(found[-1].samples.get(sample.case, ()))
                found[-1].add_sample(found[-1].cases[sample.case], replace(sample, repeat=repeat))
    measured = {finished.name for finished in found}
    for suite in suites.values():
        if suite.name not in measured and suite.verdict != "skipped":
            raise NoslipError(f"{locator} has no samples of {suite.name}. {suite.reason}")
    if not locator.selectors:
        return found
    return locator.choose(found, lambda finished: {"suite": finished.name}, ["suite"])


def _without_samples(line: SuiteLine, suite: SuiteResult | None, locator: Locator) -> FinishedSuite:
    table, scales = line.table, suite.scales if suite else {}
    gates = suite.gates if suite else ()
    return FinishedSuite(
        str(locator),
        NOSLIP,
        line.name,
        cases={
            case_id: Case(case_id, None, slice=group, split="holdout" if hidden else None)
            for case_id, group, hidden in zip(table.ids, table.slices, table.held_out, strict=True)
        },
        metrics={name: metric for name, metric in scales.items() if metric.bounds},
        hashes=dict(zip(table.ids, table.hashes, strict=True)),
        graders=table.graders,
        whole_run=not locator.selectors,
        never_metrics=tuple(dict.fromkeys(g.metric for g in gates if g.type == "never")),
    )
