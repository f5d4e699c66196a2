"""Which cases flip between nightly runs, and which of them belong in quarantine."""

from collections.abc import Mapping
from functools import cache

from noslip.baseline.file import FLIP_NIGHTS, Baseline, today
from noslip.baseline.quarantine import LARGEST_SHARE, QuarantineEntry
from noslip.core.records import Metric
from noslip.core.results import CaseTable, RunRecord
from noslip.core.text import plural, some

FLIPPED, STEADY = "x", "."
_MOST_FLIPS = FLIP_NIGHTS // 10  # a case that flipped on more nights is flaky
_STABLE_NIGHTS = 10


@cache
def _outcomes(run: str) -> frozenset[str]:
    """Only whole passes and fails flip: a continuous score always moves a little."""
    return frozenset(run.split(",")) & {"0", "1"}


def record_flips(
    baseline: Baseline, run: RunRecord, table: CaseTable, metrics: Mapping[str, Metric]
) -> None:
    """A case flips when its repeats disagree, or when it changes with no change to the code."""
    columns = [runs for name, runs in table.evidence.items() if metrics[name].bounds == (0, 1)]
    same_code = baseline.night_code == run.code
    for position, case_id in enumerate(table.ids):
        record, outcomes = baseline.cases[case_id], [_outcomes(c[position]) for c in columns]
        mixed = any(len(seen) > 1 for seen in outcomes)
        outcome = "" if mixed else "fail" if any("0" in seen for seen in outcomes) else "pass"
        flipped = mixed or (same_code and record.last not in ("", outcome))
        marks = (record.flips + (FLIPPED if flipped else STEADY))[-FLIP_NIGHTS:]
        record.flips, record.last = marks.lstrip(STEADY), outcome
    baseline.nights += 1
    baseline.night_code = run.code


def review_quarantine(
    baseline: Baseline, entries: Mapping[str, QuarantineEntry], table: CaseTable
) -> tuple[dict[str, QuarantineEntry], list[str]]:
    """The new quarantine, and what changed."""

    def is_stable(case_id: str, entry: QuarantineEntry | None = None) -> bool:
        record = baseline.cases[case_id]
        steady = FLIPPED not in record.flips[-_STABLE_NIGHTS:]
        if entry is None or entry.automatic:
            return steady
        # Someone put it there for failing, so it must also pass now.
        return steady and record.last == "pass" and baseline.nights - entry.night >= _STABLE_NIGHTS

    kept = {case_id: entry for case_id, entry in entries.items() if not is_stable(case_id, entry)}
    flips = {
        case_id: count
        for case_id, held_out in zip(table.ids, table.held_out, strict=True)
        if (count := baseline.cases[case_id].flips.count(FLIPPED)) > _MOST_FLIPS
        and not (held_out or case_id in kept or is_stable(case_id))
    }
    room = max(int(LARGEST_SHARE * len(table.ids)) - len(kept), 0)
    entering = sorted(flips, key=lambda case_id: (-flips[case_id], case_id))[:room]
    notes, nights = [], min(baseline.nights, FLIP_NIGHTS)
    if left := [case_id for case_id in entries if case_id not in kept]:
        notes.append(f"Settled, and out of quarantine: {some(left)}.")
    for case_id in entering:
        reason = f"flipped on {flips[case_id]} of the last {nights} nights"
        content = baseline.cases[case_id].hash
        kept[case_id] = QuarantineEntry(reason, today(), content, baseline.nights, automatic=True)
    if entering:
        notes.append(f"Flaky, and now in quarantine: {some(entering)}.")
    if waiting := len(flips) - len(entering):
        notes.append(
            f"Warning: {plural(waiting, 'more flaky case')} would qualify, but automatic "
            f"quarantine stops at {LARGEST_SHARE:.0%} of the suite."
        )
    return kept, notes
