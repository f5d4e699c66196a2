"""What each released format stored must open for ever. Never edit `formats/`; add to it."""

import json
import shutil
from pathlib import Path

import pytest
import time_machine

from noslip.store.canary import canary_status, queued_cases
from support.judging import fair
from support.model_server import ModelServer


@pytest.fixture(
    params=sorted((Path(__file__).parents[1] / "formats").iterdir()), ids=lambda p: p.name
)
def stored(request, project, monkeypatch):
    """The project as it was left, on the day that it was left."""
    shutil.copytree(request.param, project.root, dirs_exist_ok=True)
    (project.root / "state").rename(project.root / ".noslip")
    day = json.loads((project.root / "baselines/main.json").read_text())["runs"][-1]["started"]
    with ModelServer(fair) as project.judge, time_machine.travel(day):
        monkeypatch.setenv("JUDGE_URL", project.judge.model()["base_url"])
        yield project


def test_the_committed_files_still_gate(stored):
    """The baseline with its hashes, both amendments, the quarantine, certificate and recording."""
    stored.write("tools.py", "def look_up(key): raise AssertionError('the recording answers')")
    suite = stored.run().suites[0]
    assert suite.verdict in ("pass", "inconclusive") and not suite.samples.unmeasured
    assert (suite.metrics["correct"].baseline, suite.metrics["correct"].mean) == (1, 0.7)
    assert "accepted" in {notice.kind for notice in suite.notices}
    assert {move.name for move in suite.quarantined} == {"c18"}
    assert "3 runs" in stored.cli("promote").text


@pytest.mark.parametrize("run", ["latest", "run.jsonl"])
def test_stored_runs_open_whole(stored, run):
    stored.cli("report", run, "-o", "again.json", "-o", "again.html")
    summary = json.loads((stored.root / "again.json").read_text())
    assert (summary["verdict"], summary["suites"][0]["samples"]["total"]) == ("fail", 40)
    assert "look_up" in (stored.root / "again.html").read_text(encoding="utf-8")


def test_the_canarys_state_opens(stored):
    assert [status.verdict for status in canary_status(stored.root)] == ["fail"]
    assert len(queued_cases(stored.root, "main")) == 1
