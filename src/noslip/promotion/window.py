"""Adding a run to a baseline's window of recent runs."""

from collections.abc import Collection, Mapping, Sequence

from noslip.baseline.file import WINDOW, Baseline, CaseRecord
from noslip.baseline.grader_hash import promoted_graders
from noslip.baseline.score_text import ABSENT, join_runs
from noslip.baseline.state import BaselineState
from noslip.core.records import Metric
from noslip.core.results import CaseTable, RunRecord, SuiteResult
from noslip.promotion.anchor import Runs, move_anchor


def add_run(
    baseline: Baseline,
    run: RunRecord,
    table: CaseTable,
    metrics: Mapping[str, Metric],
    gated_by_slice: Collection[str] = (),
) -> list[str]:
    """Returns what a reviewer should know of the change."""
    kept = _kept_runs(baseline.runs, run)
    records = [
        baseline.cases.setdefault(case_id, CaseRecord(content))
        for case_id, content in zip(table.ids, table.hashes, strict=True)
    ]
    for record in records:
        for history in (record.scores, record.anchor):
            for name in history.keys() - table.evidence.keys():
                del history[name]
    notes = []
    for name, latest in table.evidence.items():
        windows = [_runs(record.scores.get(name, ""), len(baseline.runs)) for record in records]
        windows = [
            [runs[i] for i in kept] + [new] for runs, new in zip(windows, latest, strict=True)
        ]
        anchors = [record.anchor.get(name, "").split() for record in records]
        if name in table.restart:
            accepted = set(table.restart[name] or table.ids)
            for position in (p for p, case_id in enumerate(table.ids) if case_id in accepted):
                windows[position], anchors[position] = windows[position][-1:], []
            baseline.forget_audits(name)
            notes.append(f"{name}: the accepted drop restarts its window and anchor.")
        slices = table.slices if name in gated_by_slice else ()
        if move_anchor(windows, anchors, metrics[name], slices):
            notes.append(f"{name}: the anchor rose, after two clearly better runs.")
        for record, window, anchor in zip(records, windows, anchors, strict=True):
            _store(record.scores, name, window)
            _store(record.anchor, name, anchor)
    for name, audit in (run.audits or {}).items():
        first = baseline.first_audits.setdefault(name, [])
        first += [audit] * (len(first) < WINDOW)
    baseline.runs = [*(baseline.runs[i] for i in kept), run]
    baseline.graders = promoted_graders(baseline.graders, table.graders)
    baseline.files, baseline.loaded = table.files, table.loaded
    return notes


def rescore_run(baseline: Baseline, run: RunRecord, table: CaseTable) -> list[str]:
    """New scores for answers that are in the window already. They move neither it nor an anchor."""
    place = [each.id for each in baseline.runs].index(run.id)
    for position, case_id in enumerate(table.ids):
        record = baseline.cases.setdefault(case_id, CaseRecord(table.hashes[position]))
        for name, latest in table.evidence.items():
            if latest[position] != ABSENT:
                window = _runs(record.scores.get(name, ""), len(baseline.runs))
                window[place] = latest[position]
                _store(record.scores, name, window)
                record.anchor.setdefault(name, latest[position])
    baseline.runs[place], baseline.graders = run, promoted_graders(baseline.graders, table.graders)
    return ["Its answers were in the window already, so their scores were replaced."]


def record_broken(
    baseline: Baseline, suite: SuiteResult, table: CaseTable, state: BaselineState
) -> None:
    """A broken case stays marked until it passes every repeat again, or is accepted."""
    broken = {(move.name, move.metric) for move in suite.broken}
    names = {case for case, _ in broken}
    accepted = {metric: state.accepted_broken(metric) for metric in table.evidence}
    for position, case_id in enumerate(table.ids):
        record = baseline.cases[case_id]
        if not record.broken and case_id not in names:
            continue
        marked = [m for m in table.evidence if m in record.broken or (case_id, m) in broken]
        record.broken = tuple(
            metric
            for metric in marked
            if case_id not in accepted[metric]
            and table.now[metric][position] != (suite.scales[metric].bounds or (0, 1))[1]
        )


def _kept_runs(runs: Sequence[RunRecord], new: RunRecord) -> list[int]:
    """Only a day's last merge is kept, so that a busy day cannot push out the nightly runs."""

    def superseded(run: RunRecord) -> bool:
        return "nightly" not in (run.tier, new.tier) and run.started[:10] == new.started[:10]

    return [i for i, run in enumerate(runs) if not superseded(run)][1 - WINDOW :]


def _runs(text: str, count: int) -> Runs:
    runs = [ABSENT] * count + text.split()
    return runs[len(runs) - count :]


def _store(history: dict[str, str], metric: str, runs: Runs) -> None:
    if text := join_runs(runs):
        history[metric] = text
    else:
        history.pop(metric, None)
