"""`noslip promote FILE` and `noslip accept REASON FILE`: a baseline for results from elsewhere."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from shlex import quote

from msgspec import structs

from noslip.baseline.amendments import FORMAT, Amendment, write_amendment
from noslip.baseline.file import baseline_path
from noslip.baseline.state import read_baseline_state
from noslip.comparison import named
from noslip.comparison.finished_suite import TABLE, FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.options import CompareOptions
from noslip.comparison.pairing import Committed, tool_of
from noslip.comparison.readers import read_results
from noslip.comparison.verdict import decide
from noslip.core.errors import NoslipError
from noslip.core.files import digest, shown
from noslip.core.results import CaseTable, RunResult
from noslip.promotion import Promotion, promote_run
from noslip.promotion.accept import accept_result
from noslip.store.portable import import_run, is_run
from noslip.store.runs import Store


async def promote_file(
    file: str, root: Path, folder: Path, terms: CompareOptions, suite: str | None = None
) -> list[Promotion]:
    reference = Locator.parse(file)
    if reference.path.suffix.lower() == ".jsonl" and is_run(reference.path):
        if suite or reference.wishes:
            raise NoslipError("A noslip run is promoted whole, under its own suites' names.")
        with Store(root) as store:  # its own gates have already spoken
            return promote_run(store, store.find(import_run(store, reference.path)), folder)
    committed, recording = _sides(reference, folder, suite)
    mark = _mark(reference, recording.tool)
    if committed and any(run.code == mark for run in committed.baseline.runs):
        raise _refusal(reference, "it is already promoted")
    with Store(root) as store:
        result = await decide([(committed, recording)], terms, store, root, tier="nightly")
        table = store.table(result.id, recording.name)
        if result.exit_code or table is None:
            raise _refusal(reference, _why(result, reference))
        if table.partial:
            raise _refusal(reference, f"{table.partial}. Promote a whole, fresh run")
        store.finish_run(_marked(result, mark))
        amendment = _acknowledge(folder, recording.name, table) if terms.rebaseline else None
        try:
            return promote_run(store, store.find(result.id), folder)
        finally:
            if amendment:
                amendment.unlink(missing_ok=True)


async def accept_file(
    file: str,
    root: Path,
    folder: Path,
    terms: CompareOptions,
    suite: str | None,
    reason: str,
    up_to: float | None,
) -> list[str]:
    """Allow the drops by which the file fails its baseline. Returns what was done."""
    committed, recording = _sides(Locator.parse(file), folder, suite)
    if committed is None:
        path = shown(baseline_path(folder, recording.name))
        raise NoslipError(f"There is no baseline {path}. Name another with --suite.")
    with Store(root) as store:
        result = await decide([(committed, recording)], terms, store, root)
        if result.verdict == "error" and result.cause != "lost_scores":
            raise NoslipError(f"No drop could be measured in {file}. {result.reason}")
        return accept_result(store, result, folder, reason, [recording.name], up_to)


def _sides(
    reference: Locator, folder: Path, suite: str | None
) -> tuple[Committed | None, FinishedSuite]:
    found = read_results(reference)
    if len(found) > 1 and not suite:
        raise NoslipError(f"{reference} holds several suites. Choose one with --suite.")
    (recording,) = named(found, [suite or found[0].name])
    path = baseline_path(folder, recording.name)
    committed = Committed.read(path) if path.exists() else None
    if committed and tool_of(committed.baseline) != recording.tool:
        raise NoslipError(
            f"{shown(path)} holds another tool's results than {reference}. Use another --suite."
        )
    return committed, recording


def _refusal(reference: Locator, why: str) -> NoslipError:
    return NoslipError(f"{reference} cannot be promoted: {why.removesuffix('.')}.")


def _why(result: RunResult, reference: Locator) -> str:
    why = f"its verdict is {result.verdict}. {result.reason}"
    if result.verdict == "fail":
        why += f' If the drop is deliberate, run `noslip accept "REASON" {quote(str(reference))}`'
    return why


def _mark(reference: Locator, tool: str) -> str:
    """Tells this run from every other. Two nights' tables can be equal, so their time counts."""
    with reference.path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    written = reference.path.stat().st_mtime_ns if tool == TABLE else None
    return digest([content, reference.wishes, written])


def _marked(result: RunResult, mark: str) -> RunResult:
    (suite,) = result.suites
    assert suite.record is not None
    record = structs.replace(suite.record, code=mark)
    return structs.replace(result, suites=(structs.replace(suite, record=record),))


def _acknowledge(folder: Path, suite: str, table: CaseTable) -> Path | None:
    """What `noslip rebaseline` would write, for this promotion to consume."""
    hashes = dict(zip(table.ids, table.hashes, strict=True))
    change = read_baseline_state(folder, suite, hashes, table.graders).unacknowledged
    if not change:
        return None
    today = datetime.now(UTC).date().isoformat()
    amendment = Amendment(
        format=FORMAT, kind="rebaseline", date=today, cases=change.cases, graders=change.graders
    )
    return write_amendment(folder, suite, amendment)
