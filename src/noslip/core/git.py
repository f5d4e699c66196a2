"""What git and the CI service say about the code under test."""

import json
import os
import subprocess
from pathlib import Path

from noslip.core.errors import NoslipError

# For services that name the branch being built but not the default one.
_BRANCH_VARIABLES = ("BUILDKITE_BRANCH", "CIRCLE_BRANCH", "BITBUCKET_BRANCH", "BRANCH_NAME")


def git(folder: Path, *arguments: str) -> str:
    """Run git in `folder` and return what it printed."""
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            check=False,
        )
    except OSError as error:
        raise NoslipError(f"Cannot run git: {error.strerror}.") from None
    if done.returncode:
        command = next(word for word in arguments if word[0] != "-" and "=" not in word)
        raise NoslipError(f"git {command} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace")


def _ask(folder: Path, *arguments: str) -> str | None:
    try:
        return git(folder, *arguments).strip()
    except NoslipError:
        return None


def current_commit(folder: Path) -> str | None:
    return _ask(folder, "rev-parse", "HEAD")


def origin_default_branch(folder: Path) -> str | None:
    remote = _ask(folder, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    return remote and remote.removeprefix("origin/")


def unmerged_ci_ref(folder: Path) -> str | None:
    """The ref that a CI service is building, when it is not the default branch."""
    env = os.environ
    if env.get("GITHUB_ACTIONS"):
        event_file = Path(env.get("GITHUB_EVENT_PATH", ""))
        event = json.loads(event_file.read_bytes()) if event_file.is_file() else {}
        name = env.get("GITHUB_EVENT_NAME", "")
        if name == "schedule":  # always runs on the default branch
            return None
        ref = env.get("GITHUB_REF") or env.get("GITHUB_REF_NAME", "an unnamed ref")
        if name.startswith("pull_request"):
            return env.get("GITHUB_HEAD_REF") or ref
        branch = ref.removeprefix("refs/heads/")
        default = event.get("repository", {}).get("default_branch")
    elif env.get("GITLAB_CI"):
        branch = env.get("CI_COMMIT_BRANCH", "a merge request or tag")
        default = env.get("CI_DEFAULT_BRANCH")
    elif env.get("CI") and (named := [env[v] for v in _BRANCH_VARIABLES if env.get(v)]):
        branch, default = named[0], env.get("BUILDKITE_PIPELINE_DEFAULT_BRANCH")
    else:
        return None
    default = default or origin_default_branch(folder)
    return None if branch in ([default] if default else ["main", "master"]) else branch


def ignored_paths(folder: Path) -> set[Path]:
    """What git ignores there. A folder stands for all that it holds."""
    listing = git(folder, "ls-files", "-z", "-oi", "--exclude-standard", "--directory")
    return {folder / name for name in listing.split("\0") if name}


def tracked_paths(folder: Path) -> set[Path]:
    """What git tracks anywhere in the folder's repository. Nothing, if there is none."""
    try:
        listing = git(folder, "ls-files", "-z", ":/")
    except NoslipError:
        return set()
    return {Path(os.path.normpath(folder / name)) for name in listing.split("\0") if name}


def repository_root(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()


def path_in_repository(path: Path) -> str:
    """The same on every machine. Outside a repository, the file's name."""
    top = next((folder for folder in path.parents if (folder / ".git").exists()), path.parent)
    return path.relative_to(top).as_posix()


def fork_point(root: Path, base: str) -> str:
    """The commit where this change left `base`."""
    try:
        return git(root, "merge-base", "--end-of-options", base, "HEAD").strip()
    except NoslipError as error:
        raise NoslipError(
            f'Cannot find where this change left "{base}" ({error}). '
            "In CI, fetch the history first (fetch-depth: 0)."
        ) from None


def committed_text(root: Path, commit: str, path: Path) -> str | None:
    try:
        text = git(root, "show", f"{commit}:{path_in_repository(path)}")
    except NoslipError:
        return None
    return text.removeprefix("\ufeff")


def changed_files(root: Path, base: str) -> list[Path]:
    """What differs from the fork point, uncommitted work included."""
    fork, top = fork_point(root, base), repository_root(root)
    edited = git(top, "diff", "--name-only", "--no-renames", "--ignore-submodules=none", "-z", fork)
    new = git(top, "ls-files", "--others", "--exclude-standard", "-z")
    return [top / name for name in (edited + new).split("\0") if name]
