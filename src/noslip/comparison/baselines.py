"""`noslip promote FILE` and `noslip accept REASON FILE`: baselines from files of results."""

import hashlib
from pathlib import Path
from shlex import quote

from noslip.baseline.amendments import Amendment, write_amendment
from noslip.baseline.file import baseline_path
from noslip.baseline.state import read_baseline_state
from noslip.comparison.compare import select_suites
from noslip.comparison.finished_suite import TABLE, FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.options import CompareOptions
from noslip.comparison.pairing import CommittedBaseline, tool_of
from noslip.comparison.readers import read_results
from noslip.comparison.verdict import gate_pairs
from noslip.core.errors import NoslipError
from noslip.core.files import digest, shown
from noslip.core.results import CaseTable
from noslip.promotion.accept import accept_result
from noslip.promotion.promote import Promotion, promote_run
from noslip.store.portable import import_run, is_run
from noslip.store.runs import Store


def promote_file(
    file: str, root: Path, folder: Path, options: CompareOptions, suite: str | None = None
) -> list[Promotion]:
    locator = Locator.parse(file)
    if locator.path.suffix.lower() == ".jsonl" and is_run(locator.path):
        if suite or locator.selectors:
            raise NoslipError("A noslip run is promoted whole, under its own suites' names.")
        with Store(root) as store:  # its own gates gave its verdict
            return promote_run(store, store.find(import_run(store, locator.path)), folder)
    committed, side = _sides(locator, folder, suite)
    fingerprint = _fingerprint(locator, side.tool)
    if committed and any(run.code == fingerprint for run in committed.baseline.runs):
        raise _refusal(locator, "it is already promoted")
    with Store(root) as store:
        result = gate_pairs([(committed, side)], options, store, tier="nightly", code=fingerprint)
        table = store.table(result.id, side.name)
        if result.exit_code or table is None:
            why = f"its verdict is {result.verdict}. {result.reason}"
            if result.verdict == "fail":
                accept = f'noslip accept "REASON" {quote(str(locator))}'
                why += f" If the drop is deliberate, run `{accept}`"
            raise _refusal(locator, why)
        if table.partial:
            raise _refusal(locator, f"{table.partial}. Promote a whole, fresh run")
        amendment = _rebaseline(folder, side.name, table) if options.rebaseline else None
        try:
            return promote_run(store, store.find(result.id), folder)
        finally:
            if amendment:
                amendment.unlink(missing_ok=True)


def accept_file(
    file: str,
    root: Path,
    folder: Path,
    options: CompareOptions,
    suite: str | None,
    reason: str,
    up_to: float | None,
) -> list[str]:
    """Allow the drops by which the file fails its baseline. Returns what was done."""
    committed, side = _sides(Locator.parse(file), folder, suite)
    if committed is None:
        path = shown(baseline_path(folder, side.name))
        raise NoslipError(f"There is no baseline {path}. Name another with --suite.")
    with Store(root) as store:
        result = gate_pairs([(committed, side)], options, store)
        if result.verdict == "error" and result.cause != "lost_scores":
            raise NoslipError(f"No drop could be measured in {file}. {result.reason}")
        return accept_result(store, result, folder, reason, [side.name], up_to)


def _sides(
    locator: Locator, folder: Path, suite: str | None
) -> tuple[CommittedBaseline | None, FinishedSuite]:
    found = read_results(locator)
    if len(found) > 1 and not suite:
        raise NoslipError(f"{locator} holds several suites. Choose one with --suite.")
    (side,) = select_suites(found, [suite or found[0].name])
    path = baseline_path(folder, side.name)
    committed = CommittedBaseline(path) if path.exists() else None
    if committed and tool_of(committed.baseline) != side.tool:
        raise NoslipError(
            f"{shown(path)} holds another tool's results than {locator}. Use another --suite."
        )
    return committed, side


def _refusal(locator: Locator, why: str) -> NoslipError:
    return NoslipError(f"{locator} cannot be promoted: {why.removesuffix('.')}.")


def _fingerprint(locator: Locator, tool: str) -> str:
    """Identifies these results. Two runs can give equal tables, so a table's mtime is included."""
    with locator.path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    written = locator.path.stat().st_mtime_ns if tool == TABLE else None
    return digest([content, locator.selectors, written])


def _rebaseline(folder: Path, suite: str, table: CaseTable) -> Path | None:
    """Write the amendment that `noslip rebaseline` would, for this promotion only."""
    hashes = dict(zip(table.ids, table.hashes, strict=True))
    change = read_baseline_state(folder, suite, hashes, table.graders).unacknowledged
    if not change:
        return None
    amendment = Amendment(kind="rebaseline", cases=change.cases, graders=change.graders)
    return write_amendment(folder, suite, amendment)
