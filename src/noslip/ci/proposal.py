"""Changing the baselines from CI, in a repository whose default branch may be protected.

The work is done in a temporary worktree on the branch's newest commit, since a run is long and
the branch moves meanwhile.
"""

import base64
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from noslip.ci.github_api import GitHub
from noslip.ci.workflows import project_name
from noslip.config.project import Project
from noslip.core.credentials import declare_secret
from noslip.core.errors import NoslipError, StorageError
from noslip.core.git import git, repository_root
from noslip.core.http import HttpError
from noslip.core.text import visible
from noslip.core.worktrees import temporary_worktrees

Edit = Callable[[Path], list[str]]  # changes a folder of baselines, and says what it did

_TITLE = "Update the noslip baseline"
_BODY = (
    "Green runs of the default branch, promoted by noslip. Each new one joins this pull request "
    "until you merge it. Close it to discard them."
)
_PUSH_TRIES = 3  # each on the branch's newest commit
_MERGE_REQUEST = ("create", "remove_source_branch", f"title={_TITLE}")


class Superseded(NoslipError):
    """The edit no longer applies, and nothing is wrong."""


async def propose(project: Project, edit: Edit, *, branch: str, push: bool) -> list[str]:
    """Push the edit to `branch`, or add it to the baseline's pull request. Returns messages."""
    top, baselines = repository_root(project.root), project.baselines.resolve()
    if not baselines.is_relative_to(top):
        raise NoslipError(f"The baselines, in {baselines}, are outside the repository.")
    gitlab = bool(os.environ.get("GITLAB_CI"))
    github = None if gitlab else GitHub.from_environment()
    if not (gitlab or github or push):
        raise NoslipError("A pull request needs GITHUB_TOKEN and GITHUB_REPOSITORY to be set.")
    remote, settings = _gitlab_access() if gitlab else ("origin", _github_settings(github))
    head = branch if push else f"{project_name(project)}/baseline"
    # A closed pull request was rejected, so only an open one's changes are kept.
    keep_pending = not push and (github is None or await github.find_open_pull(head) is not None)
    options = [f"--push-option=merge_request.{o}" for o in _MERGE_REQUEST if gitlab and not push]
    with _git_settings(settings), temporary_worktrees(top) as worktrees:
        tree = worktrees.add("HEAD", empty=True)
        draft = _Draft(tree, tree / baselines.relative_to(top), remote, branch, head)
        lines, pushed = draft.publish(edit, keep_pending, options)
    if not pushed:
        return lines
    if push or github is None:
        return [*lines, f"Pushed to {head}."]
    try:
        return [*lines, f"Proposed in {await github.upsert_pull(head, branch, _TITLE, _BODY)}"]
    except HttpError as error:
        raise StorageError(
            f'{error}\nThe baseline is on the branch "{head}". Turn on "Allow GitHub Actions to '
            "create and approve pull requests\" in the repository's settings."
        ) from None


@dataclass(frozen=True)
class _Draft:
    tree: Path
    baselines: Path
    remote: str
    base: str
    head: str  # the same as `base` for a direct push

    def publish(self, edit: Edit, keep_pending: bool, options: list[str]) -> tuple[list[str], bool]:
        """What happened, and whether anything was pushed."""
        refspec = f"{'+' * (self.head != self.base)}HEAD:refs/heads/{self.head}"
        for _ in range(_PUSH_TRIES):
            self._git("fetch", "--quiet", self.remote, f"refs/heads/{self.base}")
            self._git("reset", "--quiet", "--hard", "FETCH_HEAD")
            try:
                lines = self._apply(edit, on_pending=keep_pending and self._merge_pending())
            except Superseded as superseded:
                return [str(superseded)], False
            self._git("add", "--all", "--", str(self.baselines))
            if not self._git("diff", "--cached", "--name-only"):
                return lines, False
            self._git("commit", "--no-verify", "-m", _TITLE, "-m", visible("\n".join(lines)))
            try:
                self._git("push", "--no-verify", *options, self.remote, refspec)
            except NoslipError as error:
                failure = error
            else:
                return lines, True
        raise StorageError(
            f"{failure}\nThe token must be allowed to write to the repository. A protected branch "
            "takes --push only from one that may bypass its rules."
        )

    def _merge_pending(self) -> bool:
        """Merge in the pull request's earlier changes. False if that fails, as on a conflict."""
        try:
            self._git("fetch", "--quiet", self.remote, f"refs/heads/{self.head}")
            self._git("merge", "--quiet", "--squash", "--ff", "FETCH_HEAD")
        except NoslipError:
            self._git("reset", "--quiet", "--hard")
            return False
        return True

    def _apply(self, edit: Edit, *, on_pending: bool) -> list[str]:
        try:
            return edit(self.baselines)
        except NoslipError as refusal:
            if not on_pending or isinstance(refusal, Superseded):
                raise
        self._git("reset", "--quiet", "--hard")  # the pending runs predate an edit of the cases
        return edit(self.baselines)

    def _git(self, *arguments: str) -> str:
        return git(self.tree, *arguments)


def _github_settings(github: GitHub | None) -> list[tuple[str, str]]:
    server = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
    return _authorization(server, "x-access-token", github.token) if github else []


def _gitlab_access() -> tuple[str, list[tuple[str, str]]]:
    """The job's own token, in the URL of `origin`, cannot start a merge request's pipeline."""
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
