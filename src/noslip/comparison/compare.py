"""`noslip compare`: the gates' verdict on two finished runs, of noslip or of another tool."""

import re
from collections.abc import Sequence
from pathlib import Path

from noslip.comparison.finished_suite import NOSLIP, FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.options import CompareOptions
from noslip.comparison.pairing import Committed
from noslip.comparison.readers import read_results, runs
from noslip.comparison.verdict import Side, decide, match_suites
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import reading
from noslip.core.results import RunResult
from noslip.store.database import FOLDER
from noslip.store.portable import stored_lines
from noslip.store.runs import COMPARISONS, Store

Source = str | tuple[Store, str]  # a file or a run's id; or a run in a store that is open

# As noslip writes it, or with its keys sorted.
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
        before = [Committed.read(path)]
    else:
        before = _read(baseline, root)
    after = _read(candidate, root)
    if suites:
        before = [side for side in before if side.name in suites] if len(before) > 1 else before
        after = named(after, suites)
    pairs = match_suites(before, after)
    for old, new in pairs if options.gates else ():
        name = old.name if isinstance(old, Committed) else new.name
        if name not in options.gates:
            raise NoslipError(
                f'The config has no suite "{name}". Name the one whose gates apply with --suite.'
            )
    with Store(root) as store:
        return decide(pairs, options, store)


def compare_stored(store: Store, baseline: str, candidate: str) -> RunResult:
    """The verdict on two stored runs, by id. It adds nothing to the store."""
    before, after = (_stored(store, run, Locator(Path(run))) for run in (baseline, candidate))
    return decide(match_suites(before, after), CompareOptions())


def named(sides: list[FinishedSuite], suites: Sequence[str]) -> list[FinishedSuite]:
    """Of a noslip run, these suites; another tool's results take the name."""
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
        return _stored(*source, Locator(Path(source[1])))
    locator = Locator.parse(source)
    name = str(locator.path)
    if locator.path.is_file():
        return read_results(locator)
    if not _RUN_ID.fullmatch(name) or not (root / FOLDER).exists():
        raise NoslipError(f"There is no file {name}.")
    with Store(root) as store:
        if name == "latest":
            name = next((run.id for run in store.runs() if run.config != COMPARISONS), name)
        return _stored(store, store.find(name).id, locator)


def _stored(store: Store, run: str, locator: Locator) -> list[FinishedSuite]:
    found = runs.finished_suites(stored_lines(store, store.result(run)), locator)
    if not found or not all(side.samples for side in found):
        raise NoslipError(f"Run {run} holds no samples, so there is nothing to compare.")
    return found
