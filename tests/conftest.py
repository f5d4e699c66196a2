import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from support.harness import impatient_server
from support.project import Project

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

OUTSIDE = ("GITHUB_", "GITLAB_", "CI_", "OPENAI_", "ANTHROPIC_", "OTEL_", "BUILDKITE", "CIRCLE")


def pytest_collection_finish():
    gc.freeze()  # or each of the many short runs would scan all that collecting has imported


@pytest.fixture(autouse=True, scope="module")
def _without_earlier_imports():
    """The same, for the SDKs that tests import as they go."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_outside_services(monkeypatch):
    """No test may act on the real CI job's token, or on a developer's API keys."""
    for name in [name for name in os.environ if name.startswith(OUTSIDE)]:
        monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def server(monkeypatch):
    with impatient_server(monkeypatch) as server:
        yield server


@pytest.fixture(scope="session")
def public_data():
    """A folder of other people's datasets, which is not part of this repository."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("NOSLIP_PUBLIC_DATA", beside))
    if not folder.is_dir():
        pytest.skip("set NOSLIP_PUBLIC_DATA to run the tests on public data")
    return folder
