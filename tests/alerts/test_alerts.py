import asyncio
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noslip import alerts
from noslip.config.project import load_project
from support.project import Project
from support.services import AWKWARD, ROUTING_KEY, SLACK_PATH, Services, said
from support.services import services as services

FLOOR = [{"type": "floor", "metric": "correct", "min": 0.8}]
DOWN = "__import__('agent').down()"


@pytest.fixture
def night(project, services):
    """Runs a night on which the agent is right where the condition holds."""
    project.cases(60, slices=2)
    project.configure({"alerts": services.alerts}, gates=FLOOR)

    def run(condition, *arguments):
        project.passing(condition)
        with (project.root / "agent.py").open("a") as agent:
            agent.write(
                "def down():\n    raise __import__('noslip').Unavailable('provider down')\n"
            )
        done = project.cli("run", "--alert", "--repeats", 1, "--seed", 0, *arguments)
        assert not services.refused
        return done

    return run


def open_incidents(services):
    return sorted(key.split("nightly/")[1] for key in services.incidents)


def test_nothing_is_sent_without_the_flag(project, services, night):
    project.passing(False)
    assert project.cli("run").code == 1
    assert services.requests == []


def test_a_green_night_reaches_slack_and_pages_nobody(services, night):
    assert night(True).code == 0
    assert "noslip nightly: pass" in said(services.messages[0])
    assert services.pages == 0


def test_red_nights_page_once_and_a_green_one_resolves(services, night):
    assert night("i % 2").code == night("i % 2").code == 1
    assert services.pages == 1
    (incident,) = services.incidents.values()
    assert incident["payload"]["severity"] == "critical"
    assert "floor correct" in incident["payload"]["summary"]
    night(True)
    assert services.incidents == {}


def test_neither_an_outage_nor_an_open_question_resolves_a_regression(services, night):
    night("i % 2")
    assert night(DOWN).code == 3
    assert open_incidents(services) == ["main/error", "main/fail"]
    assert night("i % 5").code == 0
    assert open_incidents(services) == ["main/fail", "main/warning"]
    assert "inconclusive" in said(services.messages[-1])


def test_a_regression_pages_although_a_warning_is_open(services, night):
    night("i % 5")
    night("i % 2")
    assert [event["payload"]["severity"] for event in services.incidents.values()] == [
        "warning",
        "critical",
    ]


def test_a_pass_on_a_branch_leaves_the_default_branchs_incident_open(services, night, monkeypatch):
    night("i % 2")
    monkeypatch.setenv("GITLAB_CI", "true")
    monkeypatch.setenv("CI_COMMIT_BRANCH", "fix")
    night(True)
    assert open_incidents(services) == ["main/fail"]


def test_an_alert_names_the_slice_the_cases_and_the_size(project, services, night, monkeypatch):
    gates = [{"type": "regression", "metric": "correct", "by": "slice"}]
    project.configure({"alerts": services.alerts}, gates=gates)
    project.passing(True)
    project.baseline()
    monkeypatch.setenv("CI_JOB_URL", "https://ci.example/jobs/7")
    night("i % 2")
    text = said(services.messages[0])
    assert "slice=s0" in text and '"c0"' in text and "-100.0 pts" in text
    assert "<https://ci.example/jobs/7|Run>" in text and "artifacts/browse|Report>" in text
    assert [link["text"] for link in services.events[0]["links"]] == ["Run", "Report"]
    headers, hook = services.hooks[0]
    assert (hook["format"], hook["details"]["verdict"]) == (1, "fail")
    assert headers["Idempotency-Key"] == hook["idempotency_key"]


def test_an_overgrown_quarantine_warns_on_a_green_night(project, services, night):
    project.passing(True)
    for case in range(5):
        assert project.cli("quarantine", "add", f"c{case}", "--reason", "flaky").code == 0
    assert night(True).code == 0
    assert open_incidents(services) == ["main/warning"]
    assert "quarantine holds 5" in said(services.messages[0])


def test_a_spent_budget_alerts(project, services, night):
    tiers = {"nightly": {"budget": {"minutes": 0.0001}}}
    project.configure({"alerts": services.alerts, "tiers": tiers}, gates=FLOOR)
    assert night("not __import__('time').sleep(0.02)").code == 3
    assert open_incidents(services) == ["main/error"]
    assert "budget" in said(services.messages[0])


def test_a_night_that_cannot_start_alerts_too(project, services, night):
    (project.root / "cases.jsonl").unlink()
    assert night(True).code == 2
    assert open_incidents(services) == ["main/error"]
    assert "cases.jsonl" in said(services.messages[0])


def test_a_channel_takes_only_its_events_and_tiers(project, services, night):
    slack, pagerduty, hook = services.alerts
    chosen = [slack | {"on": ["fail"]}, pagerduty | {"on": ["fail"]}, hook | {"tiers": ["merge"]}]
    project.configure({"alerts": chosen}, gates=FLOOR)
    for condition in ("i % 5", "i % 2", True):
        night(condition)
    assert (len(services.messages), services.pages, services.hooks) == (1, 1, [])
    assert services.incidents == {}


def test_a_delivery_is_retried_with_the_same_idempotency_key(services, night):
    services.faults += [("/services", 429, False), ("/v2", 500, False), ("/hook", 502, True)]
    assert "not delivered" not in night("i % 2").text
    assert (len(services.messages), services.pages) == (1, 1)
    first, second = (headers["Idempotency-Key"] for headers, _ in services.hooks)
    assert first == second


@pytest.mark.parametrize(("status", "tries"), [(500, 4), (410, 1), (302, 1)])
def test_a_failed_delivery_is_reported_and_changes_no_verdict(services, night, status, tries):
    services.faults += [("/services", status, False)] * 9
    done = night(True)
    assert done.code == 0
    assert f"The alert to slack was not delivered: HTTP {status}" in done.text
    assert SLACK_PATH not in done.text
    assert len(services.faults) == 9 - tries and len(services.hooks) == 1


def test_an_unreachable_channel_is_reported_without_its_address(night, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "SLACK_WEBHOOK_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/s3cret"
        )
        done = night("i % 2")
    assert done.code == 1
    assert "connection failed" in done.text and "s3cret" not in done.text


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (None, "--alert needs somewhere to send to"),
        ({"slack": {}}, "must be a list"),
        ([{"type": "slak"}], 'Did you mean "slack"?'),
        ([{"type": "slack", "url": "x"}], 'Did you mean "url_env"?'),
        ([{"type": "slack", "url_env": "http://127.0.0.1/x"}], "name of an environment variable"),
        ([{"type": "slack", "url_env": "UNSET_HOOK"}], "UNSET_HOOK is not set"),
        ([{"type": "slack", "url_env": "PAGERDUTY_ROUTING_KEY"}], "must hold an address"),
        ([{"type": "slack", "on": ["failed"]}], 'Did you mean "fail"?'),
        ([{"type": "slack", "tiers": ["nighty"]}], 'Did you mean "nightly"?'),
        ([{"type": "webhook"}], "either url or url_env"),
        ([{"type": "webhook", "url": "hooks/x"}], "must hold an address"),
    ],
)
def test_bad_alerts_stop_the_run_before_any_call(project, night, section, message):
    project.configure({"alerts": section})
    done = night("open('called', 'w').close()")
    assert done.code == 2 and message in done.text
    assert ROUTING_KEY not in done.text and not (project.root / "called").exists()


def test_check_warns_of_a_night_without_an_alert(project, services, night):
    project.passing(True)
    assert "has no alert" not in project.cli("check").text
    project.configure({"alerts": [{"type": "slack", "tiers": ["merge"]}]})
    assert "The nightly tier has no alert" in project.cli("check").text
    assert services.requests == []


def test_other_peoples_text_stays_text(project, services, night):
    rows = [{"id": f"{i}{AWKWARD}", "input": i, "expected": AWKWARD} for i in range(40)]
    project.jsonl("cases.jsonl", [row | {"slice": AWKWARD} for row in rows])
    project.configure({"alerts": services.alerts}, gates=[FLOOR[0] | {"by": "slice"}])
    assert night(False).code == 1
    slack = json.dumps(services.messages, ensure_ascii=False)
    assert "&lt;!channel&gt;" in slack and "<" not in slack and "@everyone" not in slack
    assert {block["text"]["type"] for block in services.messages[0]["blocks"]} == {"plain_text"}
    everything = json.dumps([services.messages, services.events, services.hooks[0][1]])
    assert "\\u001b" not in everything and "\\u0000" not in everything


def test_any_alert_fits_the_services_limits(tmp_path, monkeypatch):
    long = st.builds(lambda text, times: text * times, st.text(), st.sampled_from([1, 3000]))
    with Services() as running:
        for name, value in running.secrets.items():
            monkeypatch.setenv(name, value)
        Project(tmp_path).configure({"alerts": running.alerts})
        project = load_project(tmp_path)

        @given(long, st.sampled_from([0, 1, 80]))
        def fits(text, lines):
            text = f"{text[:4000]} {ROUTING_KEY}"
            alert = alerts.Alert(
                title=text,
                verdict="fail",
                key=text,
                idempotency_key=text[:9],
                lines=(text,) * lines,
            )
            assert all(d.delivered for d in asyncio.run(alerts.send(project, alert)))

        fits()
    assert ROUTING_KEY not in json.dumps([running.messages, [body for _, body in running.hooks]])


def test_one_channel_can_be_picked_by_its_position(project, services, night):
    alert = alerts.Alert(title="Down", verdict="fail", key="k", idempotency_key="k/1")
    [delivery] = asyncio.run(alerts.send(load_project(project.root), alert, only=2))
    assert (delivery.channel, delivery.delivered) == ("webhook", True)
    assert [path for _, path, _ in services.requests] == ["/hook"]
