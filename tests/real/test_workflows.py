"""A team's weeks with the generated workflows, played step by step against stand-ins."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.actions import Hub
from support.model_server import ModelServer
from support.services import said
from support.services import services as services

pytestmark = pytest.mark.real

BIN = Path(sys.executable).parent
ACTION = Path(__file__).parents[2] / "action.yml"
GATES = [
    {"type": "floor", "metric": "correct", "min": 0.5},
    {"type": "regression", "metric": "correct"},
]
JUDGE = {"type": "judge", "model": "judge", "rubric": "The answer is polite."}
DRIFTING = "not (__import__('os').environ.get('DRIFT') and i % 4 == 1)"


@pytest.fixture
def hub(tmp_path, services):
    return Hub(tmp_path, services)


def adopt(hub, *options, top=None, **suite):
    """Land a project and its workflows on main."""
    hub.dev.cases(120, slices=2)
    hub.dev.passing(DRIFTING)
    hub.dev.write(".gitignore", "__pycache__/")
    top = {"alerts": hub.services.alerts, "tiers": {"nightly": {"repeats": 1}}} | (top or {})
    hub.dev.configure(top, **({"gates": GATES, "watch": ["agent.py"]} | suite))
    assert hub.dev.cli("ci", "github", "--install", "true", *options).code == 0
    hub.dev.commit()
    hub.land()


def green(played):
    assert played.green, played.log
    return played


def night(hub):
    return hub.play("nightly", "schedule")


def first_baseline(hub):
    played = green(hub.play("nightly", "workflow_dispatch"))
    hub.merge_baseline()
    return played


def test_every_kind_of_workflow_passes_actionlint_and_zizmor(project):
    judge = JUDGE | {"calibration": {"cases": "labels.csv"}}
    top = {"alerts": [{"type": "slack"}], "models": {"judge": {"model": "m"}}}
    project.commit()
    project.write("uv.lock", '[[package]]\nname = "noslip"\nsource = { git = "x" }')
    variants = [[], ["--push", "--shards", 3, "--canary", "kubectl logs -f deploy/agent"]]
    for number, (options, whole) in enumerate(itertools.product(variants, [True, False])):
        project.configure(
            *[top] * whole, graders={"polite": judge if whole else {"type": "equals"}}
        )
        config = project.config.rename(project.root / f"v{number}.yaml")
        assert project.cli("ci", "github", "-c", config, *options).code == 0
    files = sorted((project.root / ".github/workflows").iterdir())
    assert len(files) == 16
    zizmor = [BIN / "zizmor", "--offline", "--strict-collection", *files, ACTION]
    for command in (["actionlint", *files], zizmor):
        done = subprocess.run(
            command, cwd=project.root, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_green_and_red_pull_requests_and_an_accepted_trade_off(hub, services):
    adopt(hub)
    first_baseline(hub)

    slow_night = hub.folder / "night.jsonl"
    assert hub.dev.cli("run", "-o", slow_night).code == 0

    hub.start("docs")
    hub.dev.write("README.md", "Hello")
    hub.dev.commit()
    assert green(hub.pull_request(1, "docs")).result["suites"][0]["verdict"] == "skipped"

    hub.start("cheaper")
    hub.dev.passing("i % 7")
    hub.dev.commit()
    red = hub.pull_request(2, "cheaper")
    assert not red.green and "::error file=noslip.yaml" in red.log
    assert "noslip: fail" in red.summary
    assert '"before":[{' in red.file("noslip-report.html").read_text()  # the baseline's answers
    assert "Already failing" not in red.summary

    assert hub.dev.cli("ci", "import", red.file("run.jsonl")).code == 0
    assert hub.dev.cli("accept", "Half the price").code == 0
    hub.dev.commit()
    green(hub.pull_request(2, "cheaper"))
    (comment,) = services.reports_on(2)
    assert "This change accepts a drop" in comment and "noslip: fail" not in comment
    green(hub.merge_queue("cheaper"))

    green(hub.play("merged", "push"))
    hub.merge_baseline()
    assert [path.name for path in (hub.dev.root / "baselines").iterdir()] == ["main.json"]
    hub.start("next")
    hub.dev.passing("i % 7 != 0")
    hub.dev.commit()
    assert green(hub.pull_request(3, "next")).result["verdict"] == "pass"
    late = hub.dev.cli("ci", "promote", slow_night, "--branch", "main", "--push")
    assert late.code == 0 and "newer code has been promoted" in late.text
    assert not services.refused and services.pages == 0


def test_no_team_is_stuck_without_a_baseline(hub):
    adopt(hub, top={"tiers": {"merge": {"on_inconclusive": "block"}}})
    hub.start("early")
    hub.dev.passing(True)
    hub.dev.commit()
    assert hub.pull_request(1, "early").result["cause"] == "no_baseline"
    green(hub.play("merged", "push"))
    hub.merge_baseline()

    hub.start("second-suite")
    config = yaml.safe_load(hub.dev.config.read_text())
    config["suites"]["second"] = config["suites"]["main"]
    hub.dev.config.write_text(yaml.safe_dump(config))
    hub.dev.commit()
    assert green(hub.pull_request(2, "second-suite")).result["verdict"] == "inconclusive"
    green(hub.merge_queue("second-suite"))
    green(hub.play("merged", "push"))
    hub.merge_baseline()
    assert green(night(hub)).result["verdict"] == "pass"


def test_a_golden_case_is_edited_while_a_promotion_waits(hub, services):
    adopt(hub)
    first_baseline(hub)
    green(night(hub))

    hub.start("golden")
    rows = hub.dev.cases(120, slices=2)
    hub.dev.jsonl("cases.jsonl", [rows[0] | {"input": 1000}, *rows[1:]])
    hub.dev.commit()
    assert hub.pull_request(1, "golden").result["verdict"] == "error"
    assert "`noslip rebaseline`" in services.reports_on(1)[0]
    hub.dev.cli("rebaseline")
    hub.dev.commit()
    assert "resets the history of 1 case" in green(hub.pull_request(1, "golden")).summary
    green(hub.merge_queue("golden"))

    for _ in range(2):
        green(hub.play("merged", "push"))
    assert len(services.open_pulls("noslip/baseline")) == 1
    hub.merge_baseline()
    tiers = [run["tier"] for run in hub.baseline()["runs"]]
    assert tiers in (["nightly", "nightly", "merge"], ["nightly", "nightly", "merge", "merge"])
    assert len(tiers) == 3 or len({run["started"][:10] for run in hub.baseline()["runs"]}) == 2
    assert green(night(hub)).result["verdict"] == "pass"


def test_a_red_night_pages_warns_pull_requests_and_recovers(hub, services):
    adopt(hub)
    first_baseline(hub)
    hub.world["DRIFT"] = "1"
    red = night(hub)
    assert red.jobs == {"gate": "failure", "promote": "skipped"}
    assert len(services.incidents) == 1 and not services.open_pulls("noslip/baseline")
    assert "#artifacts|Report>" in said(services.messages[-1]) and red.file("noslip-report.html")

    hub.start("bystander")
    hub.dev.passing(f"True and {DRIFTING}")
    hub.dev.commit()
    assert not hub.pull_request(1, "bystander").green
    assert "Already failing on the default branch" in services.reports_on(1)[0]

    hub.start("fix")
    hub.dev.passing(True)
    hub.dev.commit()
    green(hub.pull_request(2, "fix"))
    green(hub.merge_queue("fix"))
    green(night(hub))
    assert services.incidents == {} and "pass" in said(services.messages[-1])
    assert len(hub.baseline("noslip/baseline")["runs"]) == 2 and not services.refused


def test_a_judge_is_upgraded_and_recalibrated(hub, services):
    def rule(seen):
        return json.dumps(
            {"reason": "Read.", "verdict": "fail" if "rude!" in seen.text else "pass"}
        )

    def configure(model):
        models = {"judge": server.model(model=model)}
        graders = {"polite": JUDGE | {"calibration": {"cases": "labels.jsonl"}}}
        top = {"models": models, "alerts": services.alerts, "tiers": {"nightly": {"repeats": 1}}}
        return {"top": top, "graders": graders}

    with ModelServer(rule) as server:
        labels = (
            {"input": i, "output": "rude!" * (i % 2) or "Hi", "human": not i % 2} for i in range(60)
        )
        hub.dev.jsonl("labels.jsonl", labels)
        adopt(hub, gates=[], **configure("judge-1"))
        green(hub.play("calibrate", "schedule"))
        hub.merge_baseline()
        promoted = first_baseline(hub)

        hub.start("upgrade")
        hub.dev.configure(**configure("judge-2"))
        hub.dev.commit()
        assert "alters the grader polite" in hub.pull_request(1, "upgrade").summary
        assert hub.merge_queue("upgrade").result["verdict"] == "error"
        assert hub.dev.cli("calibrate").code == 0
        assert hub.dev.cli("ci", "import", promoted.file("run.jsonl")).code == 0
        assert "regraded" in hub.dev.cli("rebaseline").text
        hub.dev.commit()
        assert green(hub.merge_queue("upgrade")).result["verdict"] == "pass"
        green(hub.play("merged", "push"))
        hub.merge_baseline()
        assert green(night(hub)).result["verdict"] == "pass"


@pytest.mark.parametrize("who", [{"source": "someone/agent"}, {"author": "dependabot[bot]"}])
def test_a_change_without_secrets_is_deferred_and_gated_in_the_queue(hub, services, who):
    adopt(hub)
    hub.start("theirs")
    hub.dev.passing(False)
    hub.dev.configure(gates=GATES[:1])
    hub.dev.commit()
    played = green(hub.pull_request(1, "theirs", **who))
    assert "deferred to the merge queue" in played.summary and "::notice" in played.log
    assert "removes the gate" in played.summary
    assert not services.refused and played.artifacts == {}
    assert hub.merge_queue("theirs").result["verdict"] == "fail"


def test_without_a_queue_the_advice_gets_a_change_without_secrets_measured(hub, services):
    services.merge_queue = False
    adopt(hub)
    first_baseline(hub)
    hub.start("theirs")
    hub.dev.passing(True)
    hub.dev.commit()
    played = hub.pull_request(1, "theirs", source="someone/agent")
    assert not played.green and "noslip: not measured" in played.summary
    advice = re.search("git fetch .*", played.log)[0]
    subprocess.run(["bash", "-ec", advice], cwd=hub.dev.root, check=True)
    assert green(hub.pull_request(2, "origin/pr-1")).result["verdict"] == "pass"

    assert not hub.pull_request(3, "theirs", author="dependabot[bot]").green
    hub.dependabot_secrets["OPENAI_API_KEY"] = "a-key-for-this-test-only"
    played = green(hub.pull_request(3, "theirs", author="dependabot[bot]"))
    assert played.result["verdict"] == "pass"


def test_promotions_pile_up_in_one_pull_request_until_it_is_closed(hub, services):
    adopt(hub)
    services.bots_may_open_pulls = False
    assert "Allow GitHub Actions to create" in night(hub).log
    services.bots_may_open_pulls = True
    green(night(hub))
    green(night(hub))
    assert len(services.pulls) == 1 and len(hub.baseline("noslip/baseline")["runs"]) == 2
    services.pulls[0]["state"] = "closed"
    green(night(hub))
    assert len(services.pulls) == 2 and len(hub.baseline("noslip/baseline")["runs"]) == 1
    assert green(hub.pull_request(901, "origin/noslip/baseline")).result["verdict"] == "pass"


def test_a_waiting_promotion_of_a_case_edited_since_is_replaced(hub):
    adopt(hub)
    green(night(hub))
    hub.start("golden")
    rows = hub.dev.cases(120, slices=2)
    hub.dev.jsonl("cases.jsonl", [rows[0] | {"input": 1000}, *rows[1:]])
    hub.dev.commit()
    hub.land()
    run = green(night(hub)).result["id"]
    assert [record["id"] for record in hub.baseline("noslip/baseline")["runs"]] == [run]


def test_an_app_pushes_to_main_and_a_branchs_night_is_kept_out(hub, services):
    adopt(hub, "--push")
    run = green(night(hub)).file("run.jsonl")
    assert len(hub.baseline()["runs"]) == 1 and services.pulls == []
    again = hub.dev.cli("ci", "promote", run, "--branch", "main", "--push")
    assert again.code == 0 and "promoted already" in again.text

    hub.dev.git("push", "-q", "origin", "HEAD:refs/heads/trial")
    trial = hub.play("nightly", "workflow_dispatch", "refs/heads/trial")
    assert trial.jobs["promote"] == "skipped" and len(services.messages) == 1
    refused = hub.dev.cli("ci", "promote", trial.file("run.jsonl"), "--branch", "main", "--push")
    assert refused.code == 2 and "not on the default branch" in refused.text

    hub.dev.cli("run", "-o", "local.jsonl")
    blocked = hub.dev.cli("ci", "promote", "local.jsonl", "--branch", "main", "--push")
    assert blocked.code == 3 and "protected branch" in blocked.text


def test_a_sharded_night_is_gated_once_and_promoted(hub, services):
    adopt(hub, "--shards", 2)
    played = green(night(hub))
    assert played.result["suites"][0]["samples"]["total"] == 120
    assert played.summary.count("noslip: ") == 1 and "Removed 0 runs" in played.log
    assert len(services.messages) == 1 and len(hub.baseline("noslip/baseline")["cases"]) == 120


def test_the_canary_workflow_stops_a_bad_deployment(hub, services):
    turns = (
        {"input": i, "output": "yes" if name == "v1" or i % 2 else "no", "deployment": name}
        for i in range(200)
        for name in ("v1", "v2")
    )
    hub.dev.jsonl("traffic.jsonl", turns)
    graders = {"correct": {"type": "equals", "value": "yes"}}
    adopt(hub, "--canary", "cat traffic.jsonl", graders=graders, gates=GATES[1:])
    played = hub.play("canary", "workflow_dispatch", event={"inputs": {"new": "v2"}})
    assert not played.green and "FAIL" in played.log
    assert len(services.incidents) == 1 and not services.refused


def test_the_composite_action_gates_a_pull_request(hub, services):
    adopt(hub)
    steps = [
        {"uses": "actions/checkout@v7", "with": {"fetch-depth": 0}},
        {"uses": "acme/noslip@v1", "id": "noslip", "with": {"args": "--seed 5 -j 2"}},
        {"if": "always()", "run": "echo It was a ${{ steps.noslip.outputs.verdict }}."},
    ]
    job = {"permissions": {"pull-requests": "write"}, "steps": steps}
    hub.start("change")
    text = yaml.safe_dump({"jobs": {"gate": job}})
    hub.dev.write(".github/workflows/noslip-pr.yml", f"on: [pull_request]\n{text}")
    hub.dev.passing(False)
    hub.dev.commit()
    played = hub.pull_request(1, "change")
    assert not played.green and "It was a fail." in played.log
    assert (played.result["tier"], played.result["seed"]) == ("pr", 5)
    assert len(services.reports_on(1)) == 1

    hub.dev.passing("__import__('os').environ['OPENAI_API_KEY']")
    hub.dev.commit()
    assert not hub.pull_request(2, "change", source="someone/agent").green


def test_the_gitlab_jobs_promote_a_night_and_gate_a_merge_request(hub, services, tmp_path):
    adopt(hub)
    hub.dev.git("-C", str(hub.origin), "config", "receive.advertisePushOptions", "true")
    (hook := hub.origin / "hooks/post-receive").write_text("#!/bin/sh\nenv > push-options\n")
    hook.chmod(0o755)
    assert hub.dev.cli("ci", "gitlab", "--install", "true").code == 0
    jobs = yaml.safe_load((hub.dev.root / ".gitlab/noslip.gitlab-ci.yml").read_text())

    def play(name, rule, **variables):
        env = os.environ | {"GITLAB_CI": "true", "CI_DEFAULT_BRANCH": "main"} | variables
        env |= jobs[name]["rules"][rule].get("variables", {})
        env["PATH"] = os.pathsep.join([str(BIN), env["PATH"]])
        script = "\n".join(jobs[".noslip"]["before_script"] + jobs[name]["script"])
        return subprocess.run(["bash", "-ec", script], cwd=hub.dev.root, env=env).returncode

    assert play("noslip-default-branch", 0, CI_COMMIT_BRANCH="main") == 0
    access = {"CI_SERVER_URL": tmp_path.as_uri(), "CI_PROJECT_PATH": "origin"}
    assert play("noslip-promote", 0, NOSLIP_GITLAB_TOKEN="glpat-0123456789", **access) == 0
    assert len(hub.baseline("noslip/baseline")["runs"]) == len(services.messages) == 1
    assert "=merge_request.create" in (hub.origin / "push-options").read_text()

    shutil.rmtree(hub.dev.root / "noslip-report")
    hub.dev.passing(False)
    assert play("noslip", 1, CI_MERGE_REQUEST_DIFF_BASE_SHA=hub.dev.git("rev-parse", "HEAD")) == 1
    assert (
        "<failure"
        in (hub.dev.root / jobs[".noslip-gate"]["artifacts"]["reports"]["junit"]).read_text()
    )
