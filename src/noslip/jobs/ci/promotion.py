"""Promoting a CI run into a repository whose default branch may be protected.

The work is done in a temporary worktree on the branch's newest commit, since a run is long and
the branch moves meanwhile.
"""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from noslip.baseline.file import read_baseline
from noslip.config.project import Project
from noslip.errors import NoslipError, StorageError
from noslip.git import git
from noslip.jobs.ci.github_api import GitHub, GitHubError
from noslip.jobs.promote import promote_run
from noslip.results import Result
from noslip.runner.scope import path_in_repository, repository_root
from noslip.store.runs import Store, StoredRun
from noslip.text import declare_secret, visible

_TITLE = "Update the noslip baseline"
_BODY = (
    "Green runs of the default branch, promoted by noslip. Each new one joins this pull request "
    "until you merge it. Close it to discard them."
)
_PUSH_TRIES = 3  # each on the branch's newest commit
_GITLAB_OPTIONS = ("create", "remove_source_branch", f"title={_TITLE}")


@dataclass(frozen=True)
class Target:
    remote: str
    branch: str  # the default branch
    proposal: str | None  # the branch of the rolling pull request; None to push directly


async def publish_promotion(
    project: Project, store: Store, run: StoredRun, *, branch: str, push: bool
) -> list[str]:
    """Returns what was done, in sentences."""
    gitlab, github = bool(os.environ.get("GITLAB_CI")), GitHub.from_environment()
    remote, settings = _gitlab_access() if gitlab else _github_access(github, needed=not push)
    name = path_in_repository(project.path).removesuffix(".yaml").removesuffix("noslip")
    proposal = "-".join(filter(None, ["noslip/baseline", *name.replace("/", " ").split()]))
    target = Target(remote, branch, None if push else proposal)
    # A closed pull request was rejected, so only an open one is carried on.
    carry = not push and (gitlab or bool(github and await github.open_pull(proposal)))
    options = [f"--push-option=merge_request.{o}" for o in _GITLAB_OPTIONS if gitlab and not push]
    with _git_settings(settings), _worktree(project) as tree:
        lines, pushed = _Attempts(project, store, run, target, tree).make(carry, options)
    if not pushed:
        return lines
    if github and not push and not gitlab:
        try:
            lines.append(f"Proposed in {await github.keep_pull(proposal, branch, _TITLE, _BODY)}")
        except GitHubError as error:
            raise StorageError(
                f'{error} The baseline is on the branch "{proposal}". Turn on "Allow GitHub '
                "Actions to create and approve pull requests\" in the repository's settings."
            ) from None
    else:
        lines.append(f"Pushed to {target.proposal or branch}.")
    return lines


@dataclass(frozen=True)
class _Attempts:
    project: Project
    store: Store
    run: StoredRun
    target: Target
    tree: Path

    @property
    def folder(self) -> Path:
        top, baselines = repository_root(self.project.root), self.project.baselines.resolve()
        if not baselines.is_relative_to(top):
            raise NoslipError(f"The baselines, in {baselines}, are outside the repository.")
        return self.tree / baselines.relative_to(top)

    def make(self, carry: bool, push_options: list[str]) -> tuple[list[str], bool]:
        """What happened, and whether anything was pushed."""
        target, result = self.target, self.store.result(self.run.id)
        failure = None
        for _ in range(_PUSH_TRIES):
            git(self.tree, "fetch", "--quiet", target.remote, f"refs/heads/{target.branch}")
            git(self.tree, "reset", "--quiet", "--hard", "FETCH_HEAD")
            carried = carry and self._carry()
            if self._holds(result):
                return [f"Run {result.id} is promoted already."], carried
            try:
                lines = self._promote(carried)
            except NoslipError as refusal:
                if result.exit_code or result.unmerged_ref or not self._moved_since(result):
                    raise
                return [f"{refusal} A newer promotion has taken its place."], False
            git(self.tree, "add", "--all", "--", str(self.folder))
            git(self.tree, "commit", "--no-verify", "-m", _TITLE, "-m", visible("\n".join(lines)))
            refspec = (
                f"{'+' * bool(target.proposal)}HEAD:refs/heads/{target.proposal or target.branch}"
            )
            try:
                git(self.tree, "push", "--no-verify", *push_options, target.remote, refspec)
            except NoslipError as error:
                failure = error
            else:
                return lines, True
        raise StorageError(
            f"{failure}\nThe token must be allowed to write to the repository. A protected branch "
            "takes --push only from one that may bypass its rules."
        )

    def _carry(self) -> bool:
        """Bring along the promotions that are still waiting, unless they no longer apply."""
        try:
            git(
                self.tree,
                "fetch",
                "--quiet",
                self.target.remote,
                f"refs/heads/{self.target.proposal}",
            )
            git(self.tree, "merge", "--quiet", "--squash", "--ff", "FETCH_HEAD")
        except NoslipError:
            git(self.tree, "reset", "--quiet", "--hard")
            return False
        return bool(git(self.tree, "status", "--porcelain"))

    def _holds(self, result: Result) -> bool:
        baselines = (read_baseline(self.folder, suite.name) for suite in result.suites)
        return any(run.id == result.id for found in baselines if found for run in found.runs)

    def _promote(self, carried: bool) -> list[str]:
        try:
            promotions = promote_run(self.store, self.run._replace(promoted=False), self.folder)
        except NoslipError:
            if not carried:
                raise
            git(self.tree, "reset", "--quiet", "--hard")  # such as a case edited since
            return self._promote(carried=False)
        return [
            line
            for done in promotions
            for line in (f"{done.suite}: promoted run {done.run}.", *done.notes)
        ]

    def _moved_since(self, result: Result) -> bool:
        commit = result.commit or "HEAD"
        return bool(git(self.tree, "diff", "--name-only", commit, "HEAD", "--", str(self.folder)))


def _github_access(github: GitHub | None, *, needed: bool) -> tuple[str, list[tuple[str, str]]]:
    if github is None:
        if needed:
            raise NoslipError("A pull request needs GITHUB_TOKEN and GITHUB_REPOSITORY to be set.")
        return "origin", []
    server = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
    return "origin", _authorization(server, "x-access-token", github.token)


def _gitlab_access() -> tuple[str, list[tuple[str, str]]]:
    """The job's own token, which `origin` carries, cannot start a merge request's pipeline."""
    if not (token := os.environ.get("NOSLIP_GITLAB_TOKEN")):
        raise NoslipError("Set NOSLIP_GITLAB_TOKEN to an access token with write_repository.")
    server = os.environ.get("CI_SERVER_URL", "")
    remote = f"{server}/{os.environ.get('CI_PROJECT_PATH', '')}.git"
    return remote, _authorization(server, "oauth2", token)


def _authorization(server: str, user: str, token: str) -> list[tuple[str, str]]:
    declare_secret(credential := base64.b64encode(f"{user}:{token}".encode()).decode())
    key = f"http.{server}/.extraheader"
    return [(key, ""), (key, f"Authorization: Basic {credential}")]  # the first clears any other


@contextmanager
def _git_settings(settings: list[tuple[str, str]]) -> Iterator[None]:
    """Through the environment, so that the token is in no file and no command line."""
    settings = [*settings, ("user.name", "noslip"), ("user.email", "noslip@noslip.invalid")]
    before, first = dict(os.environ), int(os.environ.get("GIT_CONFIG_COUNT", 0))
    for index, (key, value) in enumerate(settings, first):
        os.environ.update({f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value})
    os.environ["GIT_CONFIG_COUNT"] = str(first + len(settings))
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def _worktree(project: Project) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        tree = Path(folder).resolve() / "tree"
        git(project.root, "worktree", "add", "--quiet", "--detach", "--no-checkout", str(tree))
        try:
            yield tree
        finally:
            with suppress(NoslipError):
                git(project.root, "worktree", "remove", "--force", str(tree))
