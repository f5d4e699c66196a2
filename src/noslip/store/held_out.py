"""When a case becomes held out, what earlier runs stored of it is deleted."""

from itertools import compress

from msgspec.structs import replace

from noslip.core.masking import redact
from noslip.core.records import to_json
from noslip.core.results import CaseTable, FailureGroup, Move, RunResult, SuiteResult
from noslip.core.text import some
from noslip.store.privacy import scores_only
from noslip.store.runs import COMPARISONS, Store

_EARLIER_RUNS = """
    SELECT suites.number, run FROM suites JOIN runs ON runs.id = run
    WHERE name = ?1 AND run != ?2 AND config IN (?3, ?4)
        AND started <= (SELECT started FROM runs WHERE id = ?2)
    ORDER BY config = ?3 DESC, suites.number DESC
"""


def forget_held_out(store: Store, run: str, suite: str, table: CaseTable) -> None:
    """`table` is this run's. Cases are matched by id or by content, as either may be edited."""
    if not any(table.held_out):
        return
    config = store.one("SELECT config FROM runs WHERE id = ?", run)
    earlier = list(store.read(_EARLIER_RUNS, suite, run, config, COMPARISONS))
    if config == COMPARISONS or not earlier:
        return
    ids = set(compress(table.ids, table.held_out))
    hashes = set(table.hashes) - set(_visible(table).values())
    stored = {h for h in hashes if store.one("SELECT 1 FROM cases WHERE hash = ?", h)}
    last = store.table(earlier[0][1], suite)
    if last and not stored and ids <= set(compress(last.ids, last.held_out)):
        return  # as on most nights: the last run held them out too
    forgotten = [_forget(store, number, old, suite, ids, hashes) for number, old in earlier]
    store.write(("DELETE FROM cases WHERE hash = ?", [(content,) for content in stored]))
    if stored or any(forgotten):
        store.compact()


def _forget(
    store: Store, number: int, run: str, suite: str, ids: set[str], hashes: set[str]
) -> bool:
    """Rewrites one run as if it had held these cases out. Returns whether it had any of them."""
    table = store.table(run, suite)
    visible = _visible(table) if table else dict.fromkeys(ids, "")  # a killed run has no table
    exposed = {case: h for case, h in visible.items() if case in ids or h in hashes}
    samples = [
        (to_json(scores_only(sample)), number, case, sample.repeat)
        for case in exposed
        for sample in store.samples(run, suite, case)
    ]
    tables, results = [], []
    if table and exposed:
        table.held_out[:] = [case not in visible or case in exposed for case in table.ids]
        tables.append((to_json(table), number))
    if exposed and store.one("SELECT verdict FROM runs WHERE id = ?", run):
        results.append((to_json(_result_without(store.result(run), suite, set(exposed))), run))
    store.write(
        ("UPDATE samples SET sample = ? WHERE (suite, case_id, repeat) = (?, ?, ?)", samples),
        ("UPDATE suites SET case_table = ? WHERE number = ?", tables),
        ("UPDATE runs SET result = ? WHERE id = ?", results),
        ("DELETE FROM cases WHERE hash = ?", [(content,) for content in exposed.values()]),
    )
    return bool(samples)


def _visible(table: CaseTable) -> dict[str, str]:
    """The hash of each case that is not held out, by its id."""
    cases = zip(table.ids, table.hashes, table.held_out, strict=True)
    return {case: content for case, content, hidden in cases if not hidden}


def _result_without(result: RunResult, suite: str, cases: set[str]) -> RunResult:
    """Removes every mention of the cases. Verdicts and figures stay as they were."""
    found = next((each for each in result.suites if each.name == suite), None)
    if found is None:
        return result
    # Reasons name violations by id, and quote the message of a group's first failure.
    quoted = {some([case]) for gate in found.gates for case in gate.violations if case in cases}
    quoted |= {group.message for group in found.failures if cases & set(group.cases)}
    suites = (_suite_without(s, cases, quoted) if s is found else s for s in result.suites)
    return replace(result, reason=redact(result.reason, quoted), suites=tuple(suites))


def _suite_without(suite: SuiteResult, cases: set[str], quoted: set[str]) -> SuiteResult:
    def shown(ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(case for case in ids if case not in cases)

    def moves(every: tuple[Move, ...]) -> tuple[Move, ...]:
        return tuple(move for move in every if move.name not in cases)

    def failure(group: FailureGroup) -> FailureGroup:
        message = "a failure first seen on a case that is now held out"
        unseen = replace(group, message=message, detail="", cases=shown(group.cases))
        return unseen if cases & set(group.cases) else group

    gates = (
        replace(gate, reason=redact(gate.reason, quoted), violations=shown(gate.violations))
        for gate in suite.gates
    )
    return replace(
        suite,
        reason=redact(suite.reason, quoted),
        gates=tuple(gates),
        broken=moves(suite.broken),
        moved=moves(suite.moved),
        quarantined=moves(suite.quarantined),
        failures=tuple(map(failure, suite.failures)),
    )
