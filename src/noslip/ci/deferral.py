"""`noslip ci defer`: a pull request without secrets passes only if a merge queue will gate it."""

import os
from contextlib import suppress

from noslip.ci.github import pull_request
from noslip.ci.github_api import GitHub
from noslip.config.project import Project
from noslip.core.errors import NoslipError
from noslip.core.git import changed_files
from noslip.core.http import HttpError
from noslip.runner.base_ref.watch import may_skip
from noslip.runner.suites.spec import load_suites

_NOT_RUN = (
    "The agent was not run: this pull request comes from a fork or from Dependabot, "
    "and has no secrets."
)


async def decide(project: Project, base: str, check: str) -> tuple[bool, str, list[str]]:
    """Whether the check passes, a title, and paragraphs that say why and what to do."""
    if (obstacle := await _why_no_queue(check)) is None:
        return True, "deferred to the merge queue", [f"{_NOT_RUN} The merge queue will gate it."]
    if await _touches_no_suite(project, base):
        return True, "skipped", ["The change touches no suite, so nothing was run."]
    pull = pull_request()
    number, commit = pull.get("number", "NUMBER"), pull.get("head", {}).get("sha", "FETCH_HEAD")
    ways = [
        "To measure it, a maintainer reads the change, since it will run with the secrets, then "
        f"runs this and opens a pull request from pr-{number} in its place: "
        f"git fetch origin pull/{number}/head && git push origin {commit}:refs/heads/pr-{number}"
    ]
    if pull.get("user", {}).get("login") == "dependabot[bot]":
        ways.append(
            "To measure all of Dependabot's, add the agent's secrets under Settings > Secrets and "
            "variables > Dependabot. A workflow whose DEFERRED names no secret must also be "
            "written again, with noslip ci github --force."
        )
    ways.append('If no suite needs a secret, set DEFERRED: "false" in the workflow.')
    return False, "not measured", [f"{_NOT_RUN} {obstacle}", *ways]


async def _why_no_queue(check: str) -> str | None:
    """Why no merge queue would gate the change. A queue waits only for required checks."""
    github, branch = GitHub.from_environment(anonymous=True), os.environ.get("GITHUB_BASE_REF")
    if not (github and branch and (number := pull_request().get("number"))):
        return "Outside a pull request's job, there is no merge queue to ask GitHub about."
    try:
        if await github.has_merge_queue(branch, number):
            if check in await github.required_checks(branch):
                return None
            return (
                f'The merge queue would not wait for the check "{check}". Require it on {branch}, '
                "or name the required check that stands for it with --check."
            )
        obstacle = f"GitHub shows no merge queue on {branch} that would gate it."
    except HttpError as error:
        obstacle = f"It is not known whether a merge queue would gate it. {error}"
    token = " If there is one, give this step GITHUB_TOKEN, as noslip ci github --force does."
    return obstacle + token * (not github.token)


async def _touches_no_suite(project: Project, base: str) -> bool:
    with suppress(NoslipError):  # an agent may not even load without its secrets
        if project.tiers[os.environ.get("TIER", "pr")].watch:
            changed = changed_files(project.root, base)
            async with load_suites(project) as specs:
                return all(may_skip(spec, spec.agent(), changed) for spec in specs)
    return False
