"""What the viewer shows at each address."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlencode

from noslip.core.errors import NoslipError
from noslip.core.records import to_json
from noslip.core.results import RunResult
from noslip.reports.html.cases import Explorer
from noslip.reports.html.pages import render, render_report
from noslip.store.canary import canary_status
from noslip.store.runs import Store
from noslip.viewer.history import History


class ViewerResponse(NamedTuple):
    body: Iterable[str]
    content_type: str = "text/html"
    status: HTTPStatus = HTTPStatus.OK


def answer(store: Store, path: str, query: Mapping[str, str]) -> ViewerResponse:
    try:
        if path == "/":
            return _home(store, query)
        if path == "/canary":
            return _page("canary.html", canaries=canary_status(store.root))
        if path == "/compare":
            return _comparison(store, query)
        if path.startswith("/runs/"):
            return _report(store, store.result(store.find(path.removeprefix("/runs/")).id), query)
        raise NoslipError("There is no such page.")
    except NoslipError as error:
        return _page("problem.html", message=str(error))._replace(status=HTTPStatus.NOT_FOUND)


def _page(template: str, **values: Any) -> ViewerResponse:
    return ViewerResponse(render(template, __package__, served=True, **values))


def _home(store: Store, query: Mapping[str, str]) -> ViewerResponse:
    def link(**changes: object) -> str:
        return f"/?{urlencode({**query, **changes})}"

    history, canaries = History(store, query), canary_status(store.root)
    return _page("home.html", name=store.root.name, history=history, canaries=canaries, link=link)


def _comparison(store: Store, query: Mapping[str, str]) -> ViewerResponse:
    from noslip.comparison.compare import compare_stored, with_history_from

    if not {"baseline", "candidate"} <= query.keys():
        raise NoslipError("Pick a baseline and a candidate in the list of runs.")
    before, after = (store.result(store.find(query[side]).id) for side in ("baseline", "candidate"))
    if "case" in query:  # one case's answers need no verdict
        return _report(store, with_history_from(after, before), query, before.id)
    return _report(store, compare_stored(store, before, after), query, before.id)


def _report(
    store: Store, result: RunResult, query: Mapping[str, str], against: str | None = None
) -> ViewerResponse:
    """The whole page, or the JSON of one case that the page asks for."""
    if "case" not in query:
        return ViewerResponse(render_report(result, store, served=True, against=against))
    suite = next((suite for suite in result.suites if suite.name == query.get("suite")), None)
    explorer = suite and Explorer.of(store, result, suite, against)
    if not explorer or (detail := explorer.detail(query["case"])) is None:
        raise NoslipError("That run shows no such case.")
    return ViewerResponse([to_json(detail).decode()], "application/json")
