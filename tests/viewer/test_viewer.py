"""`noslip view`, asked over HTTP."""

import json
import sys
from http.client import HTTPConnection
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import pytest

from noslip.viewer.server import open_viewer
from support.project import Project
from support.reports import Page, shop, shop_agent, viewing


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A viewer on a green run and a red one, whose last 6 cases are held out."""
    project = Project(tmp_path_factory.mktemp("site"))
    shop(project, held_out=6)
    green = project.run()
    project.run(cases=["c0"])
    shop_agent(project, wrong="i % 6 == 1")
    red = project.run()
    with viewing(project) as viewer:
        yield viewer, green.id, red.id


def get(viewer, path, host=None):
    connection = HTTPConnection(*viewer.server_address)
    try:
        headers = {"Cookie": f"{viewer.cookie}={viewer.token}"} if viewer.token else {}
        connection.request("GET", path, headers=headers | ({"Host": host} if host else {}))
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def test_it_listens_on_loopback_and_answers_only_to_its_own_name(site):
    viewer, _, _ = site
    assert viewer.server_address[0] == "127.0.0.1"
    assert get(viewer, "/", "localhost:9000")[0] == 200  # as through a forwarded port
    for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example"):
        status, body = get(viewer, "/", host)
        assert status == 403 and "correct" not in body


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whose a connection is")
def test_on_linux_it_needs_no_token(site):
    assert site[0].url == f"http://127.0.0.1:{site[0].server_address[1]}/"


def test_where_accounts_are_unknown_it_needs_the_printed_token(site, monkeypatch, tmp_path):
    monkeypatch.setattr("noslip.viewer.server._SOCKET_TABLES", tmp_path)
    browser, stranger = (build_opener(ProxyHandler({}), HTTPCookieProcessor()) for _ in range(2))
    project = Project(site[0].root)
    with viewing(project) as viewer, viewing(project) as second:
        home, _, token = viewer.url.partition("?token=")
        for address in (viewer.url, second.url, f"{home}runs/{site[1]}"):  # the last by its cookie
            with browser.open(address) as reply:
                assert "correct" in reply.read().decode()
        for query, header in [
            ("", {}),
            ("?token=%C3%A9", {}),
            (f"?token={second.token}", {}),
            ("", {"Cookie": f"{viewer.cookie}={token[:-1]}"}),
            ("", {"Host": "rebound.example"}),
        ]:
            with pytest.raises(HTTPError, match="403") as refused:
                stranger.open(Request(home + query, headers=header))
            with refused.value as reply:
                assert token not in f"{reply.headers}{reply.read()}"


def test_the_first_page_has_every_run_and_trends_of_the_whole_ones(site):
    viewer, green, red = site
    page = Page(get(viewer, "/")[1])
    assert {f"/runs/{green}", f"/runs/{red}"} <= {tag.get("href") for _, tag in page.tags}
    assert "Runs 4" in page.text and "main, 3 nightly runs" in page.text
    assert "s1 50.0%" in page.text and "correct, held out" in page.text


def test_unknown_choices_fall_back_to_the_defaults(site):
    status, body = get(site[0], "/?tier=x&suite=y&metric=z&page=-1&slices=99")
    assert status == 200 and "main, 3 nightly runs" in Page(body).text


def test_any_two_runs_compare_in_either_order(site):
    viewer, green, red = site
    worse = Page(get(viewer, f"/compare?baseline={green}&candidate={red}")[1])
    assert "correct fell 50.0 points in slice “s1”" in worse.text
    assert worse.tables[0]["details"][0]["before"][0]["text"].startswith("You have 30")
    better = Page(get(viewer, f"/compare?baseline={red}&candidate={green}")[1])
    assert "the agent passed" in better.text and better.tables[0]["rows"][0][2] == "better"
    assert "Runs 4" in Page(get(viewer, "/")[1]).text  # comparing stores nothing


def test_one_case_can_be_asked_for_unless_it_is_held_out(site):
    viewer, green, red = site
    for page in (f"/runs/{red}?", f"/compare?baseline={green}&candidate={red}&"):
        detail = json.loads(get(viewer, f"{page}suite=main&case=c1")[1])
        assert "7 days" in detail["now"][0]["text"] and "30 days" in detail["before"][0]["text"]
        assert get(viewer, f"{page}suite=main&case=c119")[0] == 404


@pytest.mark.parametrize("path", ["/runs/nope", "/compare", "/.noslip/runs.db", "/runs/%3Cb%3E"])
def test_what_is_not_there_gets_a_page_that_says_so(site, path):
    status, body = get(site[0], path)
    assert status == 404 and "Nothing to show" in body and "<b>" not in body


def test_without_a_port_a_busy_default_gives_way_to_a_free_one(site, monkeypatch):
    taken = site[0].server_address[1]
    monkeypatch.setattr("noslip.viewer.server._DEFAULT_PORT", taken)
    with open_viewer(site[0].root, None) as second:
        assert second.server_address[1] != taken and second.root == site[0].root.resolve()


def test_a_port_in_use_is_named(site, project):
    (project.root / ".noslip").mkdir()
    finished = project.cli("view", "--port", site[0].server_address[1])
    assert finished.code == 2 and "Choose another with --port" in finished.text
    with viewing(project) as empty:
        assert "No run has finished here yet" in get(empty, "/")[1]
