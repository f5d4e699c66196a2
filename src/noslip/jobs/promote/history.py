"""Moving the window on by one run, and the anchor up when the suite has earned it."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile

import numpy as np

from noslip.baseline.file import WINDOW, Baseline, CaseRecord
from noslip.baseline.notation import ABSENT, read_runs
from noslip.gates.board import oriented
from noslip.gates.past import forecast_of, history_of
from noslip.records import Metric
from noslip.results import CaseTable, RunRecord
from noslip.stats.basics import TINY, z_for
from noslip.stats.drop import paired_drop
from noslip.stats.forecast import Forecast

# The anchor rises when two runs in a row each beat it by this much: one lucky night cannot.
_BETTER_Z = z_for(0.01)
# A young anchor takes in runs to firm up its record, but none that is visibly lower.
_LOWER_Z = -_BETTER_Z
_RUNS_TO_HOLD = 3

Runs = list[str]  # one case's scores, a text for each run


def add_run(
    baseline: Baseline, run: RunRecord, table: CaseTable, metrics: Mapping[str, Metric]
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
            notes.append(f"{name}: the accepted drop restarts its window and anchor.")
        if _move_anchor(windows, anchors, metrics[name]):
            notes.append(f"{name}: the anchor rose, after two clearly better runs.")
        for record, window, anchor in zip(records, windows, anchors, strict=True):
            _keep(record.scores, name, window)
            _keep(record.anchor, name, anchor)
    baseline.runs = [*(baseline.runs[i] for i in kept), run]
    baseline.graders, baseline.files = table.graders, table.files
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
                _keep(record.scores, name, window)
                record.anchor.setdefault(name, latest[position])
    baseline.runs[place], baseline.graders = run, table.graders
    return ["Its answers were in the window already, so their scores were replaced."]


def _kept_runs(runs: Sequence[RunRecord], new: RunRecord) -> list[int]:
    """A day's merges share one place, so that a busy day cannot flush out the nights."""

    def superseded(run: RunRecord) -> bool:
        return "nightly" not in (run.tier, new.tier) and run.started[:10] == new.started[:10]

    return [i for i, run in enumerate(runs) if not superseded(run)][1 - WINDOW :]


def _runs(text: str, count: int) -> Runs:
    runs = [ABSENT] * count + text.split()
    return runs[len(runs) - count :]


def _keep(history: dict[str, str], metric: str, runs: Runs) -> None:
    if text := " ".join(dropwhile(ABSENT.__eq__, runs)):
        history[metric] = text
    else:
        history.pop(metric, None)


def _move_anchor(windows: list[Runs], anchors: list[Runs], metric: Metric) -> bool:
    """Edits both lists in place, and says whether the anchor rose."""
    held = history_of([" ".join(anchor) for anchor in anchors], metric)
    reference = forecast_of(held, metric) if held.n.any() else None
    gain = _gain(reference, [window[-1] for window in windows], metric)
    if gain > _BETTER_Z:
        previous = [window[-2] if len(window) > 1 else ABSENT for window in windows]
        if _gain(reference, previous, metric) > _BETTER_Z:
            for position, window in enumerate(windows):  # older runs describe an older agent
                windows[position] = window[-2:]
                anchors[position] = [run for run in window[-2:] if run != ABSENT]
            return True
    for window, anchor in zip(windows, anchors, strict=True):
        # One run is no level held yet: if it was a lucky one, the next must be free to correct it.
        fits = gain <= _BETTER_Z and (gain > _LOWER_Z or len(anchor) < _RUNS_TO_HOLD)
        if window[-1] != ABSENT and (not anchor or (fits and len(anchor) < WINDOW)):
            anchor.append(window[-1])
    return False


def _gain(reference: Forecast | None, run: Sequence[str], metric: Metric) -> float:
    """By how many standard errors one run beats the reference, on the cases that they share."""
    if reference is None:
        return 0.0
    distinct, rows = read_runs(run)
    values = oriented(metric, distinct[rows, -1])
    shared = reference.known & ~np.isnan(values).all(1)
    drop = paired_drop(reference.take(shared), values[shared], np.ones(shared.sum()))
    return -drop.estimate / (drop.error + TINY) if drop else 0.0
