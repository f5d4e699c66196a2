"""`noslip compare`: the gates' verdict on two finished runs, of noslip or of another tool."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from noslip.comparison.finished_suite import NOSLIP, FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.options import CompareOptions
from noslip.comparison.pairing import CommittedBaseline, Side
from noslip.comparison.readers import read_results, runs
from noslip.comparison.verdict import gate_pairs, match_suites
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import reading
from noslip.core.results import Notice, RunResult, SuiteResult
from noslip.store.database import FOLDER
from noslip.store.portable import stored_lines
from noslip.store.runs import COMPARISONS, Store

Source = str | tuple[Store, str]  # a file or a run's id; or a run in a store that is open

# The start of a baseline file as noslip writes it, or with its keys sorted.
_BASELINE_OPENING = re.compile(r'\s*\{\s*("format":\s*\d+,\s*"suite":|"cases":\s*\{)')
_RUN_ID = re.compile(r"latest|[0-9a-f-]{4,}")


def compare(
    baseline: Source,
    candidate: Source,
    root: Path,
    options: CompareOptions,
    suites: Sequence[str] = (),
) -> RunResult:
    """The result is stored under `root`."""
    before: Sequence[Side]
    if isinstance(baseline, str) and _is_baseline(path := Locator.parse(baseline).path):
        before = [CommittedBaseline(path)]
    else:
        before = _read(baseline, root)
    after = _read(candidate, root)
    if suites:
        before = [side for side in before if side.name in suites] if len(before) > 1 else before
        after = select_suites(after, suites)
    pairs = match_suites(before, after)
    for old, new in pairs if options.gates else ():
        name = old.name if isinstance(old, CommittedBaseline) else new.name
        if name not in options.gates:
            raise NoslipError(
                f'The config has no suite "{name}". Name the one whose gates apply with --suite.'
            )
    with Store(root) as store:
        return gate_pairs(pairs, options, store)


def compare_stored(store: Store, before: RunResult, after: RunResult) -> RunResult:
    """For the viewer: `after`, with the verdict that it gets against `before`. Stores nothing."""
    sides = (_read((store, run.id), store.root) for run in (before, after))
    compared = gate_pairs(match_suites(*sides), CompareOptions())
    originals = {suite.name: suite for suite in with_history_from(after, before).suites}

    def with_provenance(suite: SuiteResult) -> SuiteResult:
        """The comparison saw only samples, so the rest comes from the original run."""
        tables = [store.table(run.id, suite.name) for run in (before, after)]
        earlier, later = (table.files if table else {} for table in tables)
        return replace(
            suite,
            record=originals[suite.name].record,
            history=originals[suite.name].history,
            cost_usd=originals[suite.name].cost_usd,
            changed_files=tuple(sorted({name for name, _ in earlier.items() ^ later.items()})),
            notices=tuple(notice for notice in suite.notices if notice.kind != "compared"),
        )

    message = (
        f"Run {after.id} against run {before.id}, by the default gates of `noslip compare`. "
        f"By its own gates and baseline, its verdict was: {after.verdict}."
    )
    return replace(
        after,
        verdict=compared.verdict,
        cause=compared.cause,
        deciding_suite=compared.deciding_suite,
        reason=compared.reason,
        exit_code=compared.exit_code,
        suites=tuple(map(with_provenance, compared.suites)),
        notices=(Notice("compared", message, warning=False),),
    )


def with_history_from(after: RunResult, before: RunResult) -> RunResult:
    """`after`, with `before` as the only run in its baseline."""
    records = {suite.name: (suite.record,) for suite in before.suites if suite.record}
    suites = (replace(suite, history=records.get(suite.name, ())) for suite in after.suites)
    return replace(after, suites=tuple(suites))


def select_suites(sides: list[FinishedSuite], suites: Sequence[str]) -> list[FinishedSuite]:
    """Pick these suites of a noslip run. Another tool's results are one suite, which is renamed."""
    if sides[0].tool != NOSLIP:
        if len(suites) > 1:
            raise NoslipError(f"{sides[0].origin} is one suite, so give --suite once.")
        if not re.fullmatch(r"\w[\w-]*", suites[0]):
            raise NoslipError(f'"{suites[0]}" names a file, so use only letters, digits, - and _.')
        sides[0].name = suites[0]
    known = {side.name: side for side in sides}
    for name in suites:
        if name not in known:
            raise NoslipError(f'{sides[0].origin} has no suite "{name}". {suggest(name, known)}')
    return [known[name] for name in dict.fromkeys(suites)]


def _is_baseline(path: Path) -> bool:
    if path.suffix != ".json" or not path.is_file():
        return False
    with reading(path) as file:
        return bool(_BASELINE_OPENING.match(file.read(200)))


def _read(source: Source, root: Path) -> list[FinishedSuite]:
    if not isinstance(source, str):
        return _read_stored(*source, Locator(Path(source[1])))
    locator = Locator.parse(source)
    name = str(locator.path)
    if locator.path.is_file():
        return read_results(locator)
    if not _RUN_ID.fullmatch(name) or not (root / FOLDER).exists():
        raise NoslipError(f"There is no file {name}.")
    with Store(root) as store:
        if name == "latest":
            name = next((run.id for run in store.runs() if run.config != COMPARISONS), name)
        return _read_stored(store, store.find(name).id, locator)


def _read_stored(store: Store, run: str, locator: Locator) -> list[FinishedSuite]:
    found = runs.finished_suites(stored_lines(store, store.result(run)), locator)
    if not found or not all(side.samples for side in found):
        raise NoslipError(f"Run {run} holds no samples, so there is nothing to compare.")
    return found
