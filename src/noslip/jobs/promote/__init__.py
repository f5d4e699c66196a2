"""`noslip promote`: make a run part of the committed baseline."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from noslip.baseline.amendments import Amendment
from noslip.baseline.file import Baseline, write_baseline
from noslip.baseline.quarantine import write_quarantine
from noslip.baseline.standing import Standing, read_standing
from noslip.errors import NoslipError
from noslip.jobs.promote.flaky import note_flips, review_quarantine
from noslip.jobs.promote.history import add_run, rescore_run
from noslip.results import CaseTable, Result, SuiteResult
from noslip.store.runs import Store, StoredRun


@dataclass(frozen=True)
class Promotion:
    suite: str
    run: str
    path: Path
    cases: int
    runs: int  # now in the window
    notes: tuple[str, ...]


def promote_run(store: Store, run: StoredRun, folder: Path) -> list[Promotion]:
    """Every suite of the run is promoted, or none is."""
    result = store.result(run.id)
    with FileLock(store.path.with_name("promote.lock")):
        ready = [
            (suite, *_admit(store, run, result, suite, folder))
            for suite in result.suites
            if suite.verdict != "skipped"
        ]
        if not ready:
            raise _refusal(result, "it skipped every suite")
        promotions = [_promote(suite, table, standing, folder) for suite, table, standing in ready]
        store.mark_promoted(run.id)
    return promotions


def _refusal(result: Result, why: str) -> NoslipError:
    return NoslipError(f"Run {result.id} cannot be promoted: {why}.")


def _admit(
    store: Store, run: StoredRun, result: Result, suite: SuiteResult, folder: Path
) -> tuple[CaseTable, Standing]:
    table = store.table(run.id, suite.name)
    if result.exit_code or table is None:
        advice = ". If the drop is deliberate, `noslip accept` it and run again"
        why = f"it exited {result.exit_code} ({result.verdict})"
        raise _refusal(result, why + advice * (result.verdict == "fail"))
    if result.unmerged_ref:
        raise _refusal(result, f'CI ran it on "{result.unmerged_ref}", not on the default branch')
    if table.partial:
        raise _refusal(result, f"{table.partial}. Promote a full run, as the nightly tier makes")
    hashes = dict(zip(table.ids, table.hashes, strict=True))
    standing = read_standing(folder, suite.name, hashes, table.graders)
    if run.promoted or (standing.baseline and any(r.id == run.id for r in standing.baseline.runs)):
        raise _refusal(result, "it is already promoted")
    if standing.unacknowledged:
        raise _refusal(
            result, f"the ruler differs ({standing.unacknowledged}). Run `noslip rebaseline` first"
        )
    return table, standing


def _promote(suite: SuiteResult, table: CaseTable, standing: Standing, folder: Path) -> Promotion:
    assert suite.record is not None
    baseline = standing.baseline or Baseline(suite=suite.name)
    again = any(run.id == suite.record.id for run in baseline.runs)  # the same answers, regraded
    if again:
        notes = rescore_run(baseline, suite.record, table)
    else:
        by_slice = {g.metric for g in suite.gates if (g.type, g.by) == ("regression", "slice")}
        notes = add_run(baseline, suite.record, table, suite.scales, by_slice)
    quarantine = standing.quarantine
    if suite.record.tier == "nightly" and not again:
        note_flips(baseline, suite.record, table, suite.scales)
        quarantine, changes = review_quarantine(baseline, quarantine, table)
        notes += changes
    path = write_baseline(folder, baseline)
    write_quarantine(folder, suite.name, quarantine)
    for name, amendment in standing.amendments.items():
        if amendment.kind == "accept":  # it waits for a run that obeyed it, with new answers
            spent = name in table.amendments and not again
        else:  # a regraded run may be older than the acknowledgement of its ruler
            spent = name in table.amendments or _describes(amendment, table)
        if spent:
            (folder / name).unlink(missing_ok=True)
    runs, cases = len(baseline.runs), len(baseline.cases)
    return Promotion(suite.name, suite.record.id, path, cases, runs, tuple(notes))


def _describes(amendment: Amendment, table: CaseTable) -> bool:
    cases = dict(zip(table.ids, table.hashes, strict=True))
    changes = (cases, amendment.cases), (table.graders, amendment.graders)
    return all(now.get(name) == new for now, changed in changes for name, new in changed.items())
