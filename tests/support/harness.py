"""What the tests of agents and models share."""

import json
from contextlib import contextmanager

from noslip.providers import endpoint
from noslip.store.runs import Store
from support.model_server import ModelServer

FLOOR = [{"type": "floor", "metric": "correct", "min": 0.5}]
CALL_USD = 0.00012


@contextmanager
def impatient_server(monkeypatch):
    """A server that both SDKs find by their variables, with noslip's waits cut short."""
    monkeypatch.setattr(endpoint, "FIRST_PAUSE", 0.002)
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-openai-for-tests")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-anthropic-for-tests")
        yield server


def stop_soon(monkeypatch):
    monkeypatch.setattr(endpoint, "DOWN_SECONDS", 0)


def configure(project, server, agent=None, *, model=None, tier=None, **suite):
    """The server as the model "m", and a tier "once" that takes each case once."""
    once = {"repeats": 1, "max_repeats": 1} | (tier or {})
    top = {
        "models": {"m": server.model(**(model or {}))},
        "tiers": {"once": once, "cached": {"extends": "once", "cache": True}},
    }
    project.configure(top, agent=agent or {"model": "m"}, **({"gates": FLOOR} | suite))


def run(project, tier="once", **options):
    """The one suite's result."""
    return project.run(tier=tier, **options).suites[0]


def samples(project):
    with Store(project.root) as store:
        return list(store.samples(store.find().id, "main"))


def notices(result):
    return {notice.kind: notice.message for notice in result.notices}


def everything_written(project):
    """The bytes of every file but the user's own source."""
    files = (path for path in project.root.rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files if path.suffix not in (".py", ".pyc"))


def summary(project, name="out.json"):
    return json.loads((project.root / name).read_text())["suites"][0]
