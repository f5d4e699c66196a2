"""The report and the viewer, driven in Chromium."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from noslip.core.text import visible
from support.reports import ACTIVE_TEXTS, active_text_run, shop, shop_agent, viewing, written

pytestmark = pytest.mark.real
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, or else the one from `playwright install chromium`."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that may log no error and ask for nothing but files and loopback."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    own = ("file:", "data:", "http://127.0.0.1:")
    page.route(lambda url: not url.startswith(own), lambda route: trouble.append(route.request.url))
    yield page
    page.close()
    assert trouble == []


def open_report(page, project):
    written(project, "report.html")
    page.goto((project.root / "report.html").as_uri())


def red_run(project, cases=120):
    shop(project, cases)
    shop_agent(project, wrong="i % 6 == 1")
    return project.run()


def test_from_a_red_gate_to_the_changed_word(page, project):
    red_run(project)
    open_report(page, project)
    expect(page.locator("h1")).to_have_text("main: correct fell 50.0 points in slice “s1”")
    gate = page.locator(".gate.fail", has_text="s1")
    expect(gate.locator("circle")).to_be_in_viewport()
    dot, bar = (gate.locator(mark).bounding_box() for mark in ("circle", "line.bar"))
    assert dot["x"] < bar["x"]

    gate.locator("summary").click()
    gate.get_by_text("Show the cases").click()
    expect(page.get_by_role("button", name="all 40")).to_be_visible()
    expect(page.locator(".side > .text del")).to_have_text("30")
    expect(page.locator(".side > .text ins")).to_have_text("7")
    expect(page.locator(".side").last).to_contain_text('look_up({"order":1})')
    expect(page.locator(".side").last).to_contain_text('does not contain "30 days"')
    expect(page.locator(".rerun code")).to_have_text("noslip run --seed 0 --case c1")


def test_the_keyboard_reaches_search_rows_and_theme(page, project):
    red_run(project)
    open_report(page, project)
    title = page.locator(".detail h3")
    for key, case in (("j", "c103"), ("ArrowDown", "c109"), ("k", "c103"), ("End", "c99")):
        page.keyboard.press(key)
        expect(title).to_have_text(case)
        expect(page.locator("[aria-selected=true]")).to_be_in_viewport()
    page.keyboard.press("/")
    page.keyboard.type("c11 contain")
    expect(title).to_have_text("c115")
    page.keyboard.type("zzz")
    expect(page.get_by_text("No case matches.")).to_be_visible()

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.keyboard.press("Enter")
    page.keyboard.press("t")
    assert page.evaluate(background) == light


def test_a_long_table_draws_only_the_rows_in_view(page, project):
    red_run(project, cases=10_000)
    open_report(page, project)
    page.get_by_role("button", name="broken 1,667").click()
    page.get_by_role("button", name="Case", exact=True).click(click_count=2)
    expect(page.locator(".detail h3")).to_have_text("c9997")
    assert page.locator(".rows .row").count() < 50


def test_missing_baseline_answers_are_said_plainly(page, project):
    shop(project)
    shutil.rmtree(project.root / ".noslip")
    project.run()
    open_report(page, project)
    expect(page.locator(".side").first).to_contain_text("answers are not at hand")


def test_active_text_stays_text_in_the_report_and_the_viewer(page, project):
    result = active_text_run(project)
    open_report(page, project)
    seen = set()
    for _ in range(2 * len(ACTIVE_TEXTS)):
        seen.update(page.locator(".detail h3, .side > .text").all_text_contents())
        assert page.locator("img, .detail script").count() == 0
        page.keyboard.press("j")
    assert set(map(visible, ACTIVE_TEXTS)) <= seen
    assert page.evaluate("window.acted") is None
    with viewing(project) as viewer:
        for path in ("", f"runs/{result.id}"):
            page.goto(viewer.url + path)
            assert "onerror" in page.content() and page.locator("img").count() == 0
            assert page.evaluate("window.acted") is None


def test_the_viewer_from_history_to_a_comparison(page, project):
    red_run(project)
    command = [sys.executable, "-m", "noslip", "view", "--port", "0"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline().split()[1])
            expect(page.locator("#slices .card").first).to_contain_text("s1")
            page.locator("#trends circle.fail").click()
            expect(page.locator("h1")).to_contain_text("fell 50.0 points")
            page.get_by_role("link", name="All runs").click()
            page.get_by_role("button", name="Compare").click()
            expect(page.locator(".notice")).to_contain_text("default gates")
            expect(page.locator(".side > .text ins")).to_have_text("7")
        finally:
            page.close()
            server.terminate()


def test_the_viewer_fetches_the_cases_that_a_file_leaves_out(page, project, monkeypatch):
    red_run(project)
    monkeypatch.setattr("noslip.reports.html.pages._DETAIL_BYTES", 1)
    open_report(page, project)
    page.keyboard.press("j")
    expect(page.locator(".detail")).to_contain_text("noslip view")
    with viewing(project) as viewer:
        page.goto(f"{viewer.url}runs/latest")
        page.keyboard.press("j")
        expect(page.locator(".side").last).to_contain_text('look_up({"order":103})')
        page.close()


def test_the_canary_is_shown_live(page, project):
    def traffic(numbers, answer):
        new = "<img src=x>"
        turns = (
            {"input": i, "output": answer if name == new else "yes", "deployment": name}
            for i in numbers
            for name in ("v1", new)
        )
        return project.process("canary", "--new", new, project.jsonl("traffic.jsonl", turns)).code

    project.cases(1)
    project.configure(graders={"ok": {"type": "equals", "value": "yes"}})
    assert traffic(range(200), "yes") == 0
    with viewing(project) as viewer:
        page.goto(viewer.url)
        expect(page.locator(".canary .badge")).to_have_text("pass")
        page.locator(".gate summary").click()
        assert traffic(range(200, 400), "no") == 1
        expect(page.locator(".canary .badge")).to_have_text("fail")
        expect(page.locator(".gate .why")).to_be_visible()  # what the reader opened stays open
        expect(page.locator(".canary code").first).to_have_text("<img src=x>")
        page.close()
