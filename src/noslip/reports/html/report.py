"""The report as one HTML file that fetches nothing."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from noslip.core.files import replacing
from noslip.core.results import RunResult
from noslip.reports.html.cases import Explorer
from noslip.reports.html.pages import render
from noslip.reports.wording import deciding_first, headline
from noslip.store.runs import Store

# Of cases' inputs, answers and traces. A browser opens this much in about a second.
_DETAIL_BYTES = 16_000_000


def write_html(result: RunResult, store: Store, path: Path) -> None:
    with replacing(path) as file:
        file.writelines(map(str.encode, render_report(result, store)))


def render_report(
    result: RunResult, store: Store, *, served: bool = False, against: str | None = None
) -> Iterator[str]:
    """A `served` page is the viewer's, and asks it for the cases that do not fit.

    With `against`, that stored run's scores stand in the baseline's place in the table of cases.
    """
    suites = deciding_first(result)
    return render(
        "report.html",
        result=result,
        headline=headline(result, "“”"),
        suites=suites,
        explorer=partial(Explorer.of, store, result, against=against),
        room=_DETAIL_BYTES // max(sum(bool(suite.samples.total) for suite in suites), 1),
        served=served,
    )
