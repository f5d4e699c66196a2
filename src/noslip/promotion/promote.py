"""`noslip promote`: make a run part of the committed baseline."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from noslip.baseline.file import Baseline, baseline_path, write_baseline
from noslip.baseline.quarantine import quarantine_path, write_quarantine
from noslip.baseline.state import BaselineState, read_baseline_state
from noslip.core.errors import NoslipError, StorageError
from noslip.core.files import shown
from noslip.core.results import CaseTable, RunResult, SuiteResult
from noslip.gates.coverage import MOST_CRASHED
from noslip.promotion.flaky import record_flips, review_quarantine
from noslip.promotion.window import add_run, record_broken, rescore_run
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
        if not (suites := [suite for suite in result.suites if suite.verdict != "skipped"]):
            raise _refusal(result, "it skipped every suite")
        pending = []
        for suite in suites:
            table, state = _check_suite(store, result, suite, folder)
            if not _has_run(state.baseline, run.id):  # a killed process may have done some
                pending.append((suite, table, state))
        if run.promoted or not pending:
            raise _refusal(result, "it is already promoted")
        used = [folder / name for each in pending for name in _used_amendments(*each)]
        with _staged(folder) as drafts:
            promotions = [_promote(*each, folder, drafts) for each in pending]
        for path in used:
            path.unlink(missing_ok=True)
        with suppress(StorageError):  # the baselines record it too
            store.mark_promoted(run.id)
    return promotions


def _has_run(baseline: Baseline | None, run: str) -> bool:
    return baseline is not None and any(each.id == run for each in baseline.runs)


def _refusal(result: RunResult, why: str) -> NoslipError:
    return NoslipError(f"Run {result.id} cannot be promoted: {why}.")


def _check_suite(
    store: Store, result: RunResult, suite: SuiteResult, folder: Path
) -> tuple[CaseTable, BaselineState]:
    table = store.table(result.id, suite.name)
    if result.exit_code or table is None:
        advice = ". If the drop is deliberate, `noslip accept` it and run again"
        why = f"it exited {result.exit_code} ({result.verdict})"
        raise _refusal(result, why + advice * (result.cause in ("drop", "lost_scores")))
    # The first release, which gave no cause, let such a run pass.
    if suite.cause is None and suite.samples.crashed > MOST_CRASHED * suite.samples.total:
        raise _refusal(result, f"most samples of {suite.name} crashed")
    if result.unmerged_ref:
        raise _refusal(result, f'CI ran it on "{result.unmerged_ref}", not on the default branch')
    if table.partial:
        raise _refusal(result, f"{table.partial}. Promote a full run, as the nightly tier makes")
    hashes = dict(zip(table.ids, table.hashes, strict=True))
    state = read_baseline_state(folder, suite.name, hashes, table.graders)
    if state.unacknowledged:
        why = f"the ruler differs ({state.unacknowledged}). Run `noslip rebaseline` first"
        raise _refusal(result, why)
    return table, state


def _promote(
    suite: SuiteResult, table: CaseTable, state: BaselineState, folder: Path, drafts: Path
) -> Promotion:
    assert suite.record is not None
    baseline = state.baseline or Baseline(suite=suite.name)
    regraded = _has_run(baseline, suite.record.id)  # the same answers, regraded
    if regraded:
        notes = rescore_run(baseline, suite.record, table)
    else:
        by_slice = {g.metric for g in suite.gates if (g.type, g.by) == ("regression", "slice")}
        notes = add_run(baseline, suite.record, table, suite.scales, by_slice)
    record_broken(baseline, suite, table, state)
    quarantine = state.quarantine
    if suite.record.tier == "nightly" and not regraded:
        record_flips(baseline, suite.record, table, suite.scales)
        quarantine, changes = review_quarantine(baseline, quarantine, table)
        notes += changes
    write_baseline(drafts, baseline)
    if quarantine or quarantine_path(folder, suite.name).exists():
        write_quarantine(drafts, suite.name, quarantine)
    path, runs, cases = baseline_path(folder, suite.name), len(baseline.runs), len(baseline.cases)
    return Promotion(suite.name, suite.record.id, path, cases, runs, tuple(notes))


def _used_amendments(suite: SuiteResult, table: CaseTable, state: BaselineState) -> Iterator[str]:
    regraded = suite.record is not None and _has_run(state.baseline, suite.record.id)
    cases = dict(zip(table.ids, table.hashes, strict=True))
    for name, amendment in state.amendments.items():
        if amendment.kind == "accept":  # it waits for a run that applied it to new answers
            used = name in table.amendments and not regraded
        else:  # a regraded run may be older than the acknowledgement of its ruler
            used = name in table.amendments or (
                all(cases.get(case) == new for case, new in amendment.cases.items())
                and all(table.graders.get(key) == new for key, new in amendment.graders.items())
            )
        if used:
            yield name


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A folder for drafts. All of them move into `folder` at the end, or on an error none."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".staged-", dir=folder) as name:
            yield Path(name)
            for draft in sorted(Path(name).iterdir()):
                target = (folder / draft.name).resolve()
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
    except (OSError, StorageError) as error:
        cause = error if isinstance(error, OSError) else error.__context__
        why = getattr(cause, "strerror", None) or error
        raise StorageError(
            f"Cannot write to {shown(folder)}: {why}. Nothing was changed."
        ) from None
