"""A stored result without any word of cases that have since been held out."""

from collections.abc import Collection

from msgspec.structs import replace

from noslip.core.masking import redact
from noslip.core.results import FailureGroup, Move, RunResult, SuiteResult
from noslip.core.text import some


def without_cases(result: RunResult, suite: str, cases: Collection[str]) -> RunResult:
    """Verdicts and figures stay as they were."""
    found = next((each for each in result.suites if each.name == suite), None)
    if found is None:
        return result
    # Sentences name violations by id, and quote the message of a group's first failure.
    quoted = {some([case]) for gate in found.gates for case in gate.violations if case in cases}
    quoted |= {group.message for group in found.failures if _names_any(group, cases)}
    suites = (_suite(each, cases, quoted) if each is found else each for each in result.suites)
    return replace(result, reason=redact(result.reason, quoted), suites=tuple(suites))


def _names_any(group: FailureGroup, cases: Collection[str]) -> bool:
    return any(case in cases for case in group.cases)


def _suite(suite: SuiteResult, cases: Collection[str], quoted: set[str]) -> SuiteResult:
    def shown(ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(case for case in ids if case not in cases)

    def moves(every: tuple[Move, ...]) -> tuple[Move, ...]:
        return tuple(move for move in every if move.name not in cases)

    def failure(group: FailureGroup) -> FailureGroup:
        message = "a failure first seen on a case that is now held out"
        unseen = replace(group, message=message, detail="", cases=shown(group.cases))
        return unseen if _names_any(group, cases) else group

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
