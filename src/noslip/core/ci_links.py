"""Links to the running CI job and its report, and the name of its repository."""

import os
from typing import NamedTuple


class Link(NamedTuple):
    text: str
    url: str


def ci_links() -> tuple[Link, ...]:
    """Empty outside CI, unless NOSLIP_RUN_URL or NOSLIP_REPORT_URL is set."""
    env = os.environ
    run = report = None
    if env.get("GITHUB_RUN_ID") and env.get("GITHUB_REPOSITORY"):
        server = env.get("GITHUB_SERVER_URL", "https://github.com")
        run = f"{server}/{env['GITHUB_REPOSITORY']}/actions/runs/{env['GITHUB_RUN_ID']}"
        report = f"{run}#artifacts"
    elif run := env.get("CI_JOB_URL"):
        report = f"{run}/artifacts/browse"
    else:
        run = env.get("BUILDKITE_BUILD_URL") or env.get("CIRCLE_BUILD_URL") or env.get("BUILD_URL")
    found = {
        "Run": env.get("NOSLIP_RUN_URL") or run,
        "Report": env.get("NOSLIP_REPORT_URL") or report,
    }
    return tuple(Link(text, url) for text, url in found.items() if url)


def repository_name() -> str | None:
    return os.environ.get("GITHUB_REPOSITORY") or os.environ.get("CI_PROJECT_PATH")
