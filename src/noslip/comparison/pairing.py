"""Matching a candidate's cases to a baseline's, and finding those that are missing or edited."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median_low

import numpy as np
from msgspec import structs

from noslip.baseline.file import FORMAT, Baseline, CaseRecord
from noslip.baseline.score_text import ABSENT, write_runs
from noslip.baseline.state import BaselineState, RulerChange, read_baseline_state
from noslip.comparison.finished_suite import NO_CONTENT, NOSLIP, OTHER_TOOLS, TABLE, FinishedSuite
from noslip.comparison.options import CompareOptions
from noslip.core.errors import NoslipError
from noslip.core.files import read_stored, shown
from noslip.core.records import USAGE_METRICS, Case, Metric, Sample, Score
from noslip.core.results import Notice
from noslip.core.text import plural, some

MISSING_CASES = "missing_cases"
_MAX_MATRIX_CELLS = 20_000_000  # cases times the most repeats of any one


class CommittedBaseline:
    """A `baselines/<suite>.json` as the earlier side of a comparison."""

    def __init__(self, path: Path) -> None:
        self.path, self.origin = path, shown(path)
        self.baseline = read_stored(path, Baseline, FORMAT)
        self.name, self.graders = self.baseline.suite, self.baseline.graders


Side = FinishedSuite | CommittedBaseline


def tool_of(baseline: Baseline) -> str:
    return next((tool for tool in baseline.graders.values() if tool in OTHER_TOOLS), NOSLIP)


def check_matrix_size(side: FinishedSuite) -> int:
    """Refuse a score matrix that is too large. Returns its width: the most repeats of any case."""
    width = max(map(len, side.samples.values()), default=1)
    if width * len(side.cases) > _MAX_MATRIX_CELLS:
        raise NoslipError(
            f"{side.origin}: {len(side.cases):,} cases with up to {width:,} repeats "
            f"are over the limit of {_MAX_MATRIX_CELLS:,} for the two multiplied."
        )
    return width


def _baseline_of(side: FinishedSuite) -> Baseline:
    """The baseline that promoting only this side would give."""
    ids, width = list(side.samples), check_matrix_size(side)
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
    seen = {name for sample in side.all_samples() for name in sample.usage}
    return [name for name in USAGE_METRICS if name in seen]


def _value(sample: Sample, name: str) -> float:
    value = score.value if (score := sample.scores.get(name)) else sample.usage.get(name)
    return np.nan if value is None else value


def pair_cases(
    before: Side, after: FinishedSuite, options: CompareOptions
) -> tuple[BaselineState, list[Notice]]:
    """Cases and scores that only the baseline has are added to `after` as unmeasured."""
    baseline = before.baseline if isinstance(before, CommittedBaseline) else _baseline_of(before)
    notices = []
    if (tool := tool_of(baseline)) != after.tool:
        earlier, later = ("a table" if name == TABLE else name for name in (tool, after.tool))
        message = (
            f"The baseline is from {earlier} and the candidate from {later}, "
            "so nothing shows that they were graded the same way."
        )
        notices.append(Notice("different_tools", message))
    elif after.numbered and (moved := _follow_renumbering(baseline, after)):
        message = f"{plural(moved, 'case')} changed number, and kept the baseline's by content."
        notices.append(Notice("renumbered", message, warning=False))
    state = _baseline_state(before, baseline, after, options)
    assert state.baseline is not None
    baseline, change = state.baseline, state.unacknowledged
    if options.rebaseline and change:
        state = state.without_changed()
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
        notices += _add_missing(baseline, after)
    return replace(state, unacknowledged=RulerChange(edited, change.graders)), notices


def _baseline_state(
    before: Side, baseline: Baseline, after: FinishedSuite, options: CompareOptions
) -> BaselineState:
    """A case or grader whose hashes cannot be compared, as across tools, counts as unchanged."""
    same_tool = tool_of(baseline) == after.tool
    hashes = {case_id: after.hash_of(case_id) for case_id in after.samples}
    for case_id in hashes.keys() & baseline.cases.keys():
        earlier = baseline.cases[case_id].hash
        if not same_tool or NO_CONTENT in (earlier, hashes[case_id]):
            hashes[case_id] = earlier
    known = after.graders if same_tool else baseline.graders
    graders = {name: known.get(name, "") for name in after.metrics}
    unchecked = after.graders.keys() - after.metrics.keys()  # present, but not gated
    if options.metrics:
        unchecked |= baseline.graders.keys() - set(options.metrics)
    if isinstance(before, CommittedBaseline):  # its amendments and quarantine apply
        return read_baseline_state(before.path.parent, before.path.stem, hashes, graders, unchecked)
    return BaselineState(baseline).compared_with(hashes, graders, unchecked)


def _follow_renumbering(baseline: Baseline, after: FinishedSuite) -> int:
    """Give each case the id that its content has in the baseline. Returns how many changed."""
    now = {case_id: after.hash_of(case_id) for case_id in after.samples}
    before = {case_id: record.hash for case_id, record in baseline.cases.items()}
    unmoved = {i for i, content in now.items() if before.get(i) == content}
    free: dict[str, list[str]] = {}
    for case_id, content in before.items():
        if case_id not in unmoved and content != NO_CONTENT:
            free.setdefault(content, []).append(case_id)
    moves = {i: free[c].pop(0) for i, c in now.items() if i not in unmoved and free.get(c)}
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


def _add_missing(baseline: Baseline, after: FinishedSuite) -> Iterator[Notice]:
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
    gone = Score(reason="the candidate lacks a score that the baseline has", status="unmeasured")
    for case_id, record in baseline.cases.items():
        samples = after.samples[case_id]
        for name in record.scores.keys() & after.metrics.keys():
            if all(s.outcome == "scored" and name not in s.scores for s in samples):
                samples[:] = [structs.replace(s, scores=s.scores | {name: gone}) for s in samples]


def distinct_metrics(baseline: Baseline | None, after: FinishedSuite) -> list[str]:
    """Leaves out a metric whose scores equal an earlier one's: its gates would waste alpha."""
    records = list(baseline.cases.values()) if baseline else []
    seen: dict[tuple[object, ...], str] = {}
    for name in after.metrics:
        now = np.array([_value(sample, name) for sample in after.all_samples()]).tobytes()
        seen.setdefault((now, *(record.scores.get(name) for record in records)), name)
    return list(seen.values())


def align(before: Side, after: FinishedSuite) -> None:
    """Give both sides the same suite name, metric name, slices and held-out cases."""
    graders = before.graders
    if not after.metrics:  # after a complete outage, the results name no metric
        after.metrics, after.graders = {name: Metric(name) for name in graders}, dict(graders)
    if len(graders) == len(after.metrics) == 1 and graders.keys() != after.metrics.keys():
        if after.tool == TABLE:  # a table's score has no name of its own
            _rename_only_metric(after, *graders)
        elif isinstance(before, FinishedSuite) and before.tool == TABLE:
            _rename_only_metric(before, *after.metrics)
    if isinstance(before, CommittedBaseline):
        after.name = before.name
        return
    before.name = after.name
    for case_id, earlier in before.cases.items():
        case = after.cases.setdefault(case_id, Case(case_id, None))  # missing ones need a slice
        if case.held_out != earlier.held_out:
            before.cases[case_id] = structs.replace(earlier, split="holdout")
            after.cases[case_id] = case = structs.replace(case, split="holdout")
        if case.slice is None and earlier.slice:
            after.cases[case_id] = structs.replace(case, slice=earlier.slice)


def _rename_only_metric(side: FinishedSuite, name: str) -> None:
    ((old, metric),) = side.metrics.items()
    side.metrics = {name: structs.replace(metric, name=name)}
    side.graders = {name: side.tool}
    for sample in side.all_samples():
        if old in sample.scores:
            sample.scores[name] = sample.scores.pop(old)
