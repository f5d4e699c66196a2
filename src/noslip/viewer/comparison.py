"""Two stored runs as one result, with the verdict that `noslip compare` gives them."""

from msgspec.structs import replace

from noslip.core.results import Notice, RunResult, SuiteResult
from noslip.store.runs import Store


def with_history_from(after: RunResult, before: RunResult) -> RunResult:
    """The later result, with the earlier run as all of its history."""
    records = {suite.name: (suite.record,) for suite in before.suites if suite.record}
    suites = (replace(suite, history=records.get(suite.name, ())) for suite in after.suites)
    return replace(after, suites=tuple(suites))


def compared(store: Store, before: RunResult, after: RunResult) -> RunResult:
    from noslip.comparison.compare import compare_stored

    found = compare_stored(store, before.id, after.id)
    own = {suite.name: suite for suite in with_history_from(after, before).suites}

    def as_run(suite: SuiteResult) -> SuiteResult:
        """The comparison replayed the candidate, and knows nothing of where it came from."""
        tables = [store.table(run.id, suite.name) for run in (before, after)]
        earlier, later = (table.files if table else {} for table in tables)
        return replace(
            suite,
            record=own[suite.name].record,
            history=own[suite.name].history,
            cost_usd=own[suite.name].cost_usd,
            changed_files=tuple(sorted({name for name, _ in earlier.items() ^ later.items()})),
            notices=tuple(notice for notice in suite.notices if notice.kind != "compared"),
        )

    notice = Notice(
        "compared",
        f"Run {after.id} against run {before.id}, by the default gates of `noslip compare`. "
        f"By its own gates and baseline, its verdict was: {after.verdict}.",
        warning=False,
    )
    return replace(
        after,
        verdict=found.verdict,
        cause=found.cause,
        deciding_suite=found.deciding_suite,
        reason=found.reason,
        exit_code=found.exit_code,
        suites=tuple(map(as_run, found.suites)),
        notices=(notice,),
    )
