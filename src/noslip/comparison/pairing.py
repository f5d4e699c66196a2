"""A candidate held against a baseline: which cases pair, which are missing, which were edited."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

import numpy as np
from msgspec import structs

from noslip.baseline.file import FORMAT, Baseline, CaseRecord
from noslip.baseline.score_text import ABSENT, write_runs
from noslip.baseline.state import (
    BaselineState,
    RulerChange,
    compare_with_baseline,
    read_baseline_state,
)
from noslip.comparison.finished_suite import (
    NO_CONTENT,
    NOSLIP,
    OTHER_TOOLS,
    FinishedSuite,
    unmeasured_score,
)
from noslip.comparison.options import CompareOptions
from noslip.core.errors import NoslipError
from noslip.core.files import read_stored, shown
from noslip.core.records import USAGE_METRICS, Case, Sample
from noslip.core.results import Notice
from noslip.core.text import plural, some

MISSING_CASES = "missing_cases"
MAX_GRID = 20_000_000  # cases times the most repeats of any one


@dataclass(frozen=True)
class Committed:
    """A `baselines/<suite>.json`, with the amendments and the quarantine beside it."""

    path: Path
    baseline: Baseline

    @classmethod
    def read(cls, path: Path) -> "Committed":
        return cls(path, read_stored(path, Baseline, FORMAT))

    @property
    def name(self) -> str:
        return self.baseline.suite

    @property
    def origin(self) -> str:
        return shown(self.path)


def tool_of(baseline: Baseline) -> str:
    return next((tool for tool in baseline.graders.values() if tool in OTHER_TOOLS), NOSLIP)


def check_grid(side: FinishedSuite) -> int:
    """The most repeats of any case."""
    width = max(map(len, side.samples.values()), default=1)
    if width * len(side.cases) > MAX_GRID:
        raise NoslipError(
            f"{side.origin}: {len(side.cases):,} cases with up to {width:,} repeats "
            f"are over the limit of {MAX_GRID:,} for the two multiplied."
        )
    return width


def baseline_of(side: FinishedSuite) -> Baseline:
    """The baseline that promoting this alone would give."""
    ids, width = list(side.samples), check_grid(side)
    records = {case_id: CaseRecord(side.hash_of(case_id)) for case_id in ids}
    for name in [*side.metrics, *usage_in(side)]:
        values = np.full((len(ids), width), np.nan)
        answered = np.zeros(values.shape, bool)
        for case, samples in enumerate(side.samples.values()):
            values[case, : len(samples)] = [_value(sample, name) for sample in samples]
            if len(samples) > 1:
                answered[case, : len(samples)] = [sample.complete for sample in samples]
        for record, text in zip(records.values(), write_runs(values, answered), strict=True):
            if text != ABSENT:
                record.scores[name] = text
    if not any(record.scores for record in records.values()):
        raise NoslipError(f"{side.origin} holds no score, so it cannot be the baseline.")
    graders = {k: v for k, v in side.graders.items() if k in side.metrics}
    return Baseline(suite=side.name, graders=graders, cases=records)


def usage_in(side: FinishedSuite) -> list[str]:
    seen = {name for samples in side.samples.values() for s in samples for name in s.usage}
    return [name for name in USAGE_METRICS if name in seen]


def _value(sample: Sample, name: str) -> float:
    value = score.value if (score := sample.scores.get(name)) else sample.usage.get(name)
    return np.nan if value is None else value


def pair(
    baseline: Baseline, path: Path | None, after: FinishedSuite, options: CompareOptions
) -> tuple[BaselineState, list[Notice]]:
    """Adds to `after`, as unmeasured, what the baseline has and it lacks."""
    notices = []
    alike = tool_of(baseline) == after.tool
    if not alike:
        message = (
            f"The baseline is from {_named(tool_of(baseline))} and the candidate from "
            f"{_named(after.tool)}, so nothing shows that they were graded the same way."
        )
        notices.append(Notice("different_tools", message))
    elif after.numbered and (moved := _follow_renumbering(baseline, after)):
        message = f"{plural(moved, 'case')} changed number, and kept the baseline's by content."
        notices.append(Notice("renumbered", message, warning=False))
    baseline_state = _baseline_state(baseline, path, after, options, alike)
    assert baseline_state.baseline is not None
    baseline, change = baseline_state.baseline, baseline_state.unacknowledged
    if options.rebaseline and change:
        baseline_state = baseline_state.without_changed()
        notices.append(Notice("rebaselined", f"Left out of the comparison: {change}."))
        change = RulerChange()
    edited: dict[str, str | None] = {case_id: now for case_id, now in change.cases.items() if now}
    if baseline.cases and baseline.cases.keys().isdisjoint(after.samples):
        message = (
            "The two sides share no case, so their means are compared by Welch's test, which "
            "sees far less than a paired one. If they are the same cases, give them the same ids."
        )
        notices.append(Notice("unpaired", message))
    else:
        notices += _fill_gaps(baseline, after)
    return replace(baseline_state, unacknowledged=RulerChange(edited, change.graders)), notices


def _named(tool: str) -> str:
    return "a table" if tool == "table" else tool


def _baseline_state(
    baseline: Baseline,
    path: Path | None,
    after: FinishedSuite,
    options: CompareOptions,
    alike: bool,
) -> BaselineState:
    """Where a side does not say what a case or grader was, it counts as unchanged."""
    hashes = {case_id: after.hash_of(case_id) for case_id in after.samples}
    for case_id in hashes.keys() & baseline.cases.keys():
        before = baseline.cases[case_id].hash
        if not alike or NO_CONTENT in (before, hashes[case_id]):
            hashes[case_id] = before
    graders = {name: (after if alike else baseline).graders.get(name, "") for name in after.metrics}
    unchecked = set(after.graders.keys() - after.metrics.keys())  # there, but not gated
    if options.metrics:
        unchecked |= baseline.graders.keys() - set(options.metrics)
    if path:
        return read_baseline_state(path.parent, path.stem, hashes, graders, unchecked)
    return compare_with_baseline(baseline, hashes, graders, unchecked)


def _follow_renumbering(baseline: Baseline, after: FinishedSuite) -> int:
    """Give each case the id that its content has in the baseline. Returns how many changed."""
    now = {case_id: after.hash_of(case_id) for case_id in after.samples}
    before = {case_id: record.hash for case_id, record in baseline.cases.items()}
    names = {i: i for i, content in now.items() if before.get(i) == content}
    free: dict[str, list[str]] = {}
    for case_id, content in before.items():
        if case_id not in names and content != NO_CONTENT:
            free.setdefault(content, []).append(case_id)
    moves = {i: free[c].pop(0) for i, c in now.items() if i not in names and free.get(c)}
    taken = set(moves.values())
    names = {i: moves.get(i) or (f"{i}-{c[:6]}" if i in taken else i) for i, c in now.items()}
    if moves:
        after.hashes = {names[i]: content for i, content in now.items()}
        after.cases = {new: structs.replace(after.cases[i], id=new) for i, new in names.items()}
        after.samples = {
            names[i]: [structs.replace(sample, case=names[i]) for sample in samples]
            for i, samples in after.samples.items()
        }
    return len(moves)


def _fill_gaps(baseline: Baseline, after: FinishedSuite) -> Iterator[Notice]:
    missing = [case_id for case_id in baseline.cases if case_id not in after.samples]
    repeats = median_low(map(len, after.samples.values()))
    for case_id in missing:
        for _ in range(repeats):
            after.add(Case(case_id, None), {}, error="the candidate lacks the case")
    if missing:
        yield Notice(
            MISSING_CASES,
            f"The candidate lacks {plural(len(missing), 'case')} of the baseline "
            f"({some(missing, 3)}). If that is on purpose, --rebaseline compares the rest.",
        )
    gone = unmeasured_score("the candidate lacks a score that the baseline has")
    for case_id, record in baseline.cases.items():
        samples = after.samples[case_id]
        for name in record.scores.keys() & after.metrics.keys():
            if all(s.outcome == "scored" and name not in s.scores for s in samples):
                samples[:] = [structs.replace(s, scores=s.scores | {name: gone}) for s in samples]


def distinct(names: list[str], baseline: Baseline | None, after: FinishedSuite) -> list[str]:
    """Without the metrics that only repeat an earlier one, whose gates would cost it power."""
    records = list(baseline.cases.values()) if baseline else []
    samples = [sample for samples in after.samples.values() for sample in samples]
    seen: dict[tuple[object, ...], str] = {}
    for name in names:
        now = np.array([_value(sample, name) for sample in samples]).tobytes()
        seen.setdefault((now, *(record.scores.get(name) for record in records)), name)
    return list(seen.values())


def rename_metric(side: FinishedSuite, name: str) -> None:
    """For a side with a single metric."""
    ((old, metric),) = side.metrics.items()
    side.metrics = {name: structs.replace(metric, name=name)}
    side.graders = {name: side.tool}
    for samples in side.samples.values():
        for sample in samples:
            if old in sample.scores:
                sample.scores[name] = sample.scores.pop(old)
