"""The commits from GOOD to BAD, along first parents."""

from pathlib import Path

from msgspec import Struct

from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.core.git import git, repository_root


class Commit(Struct, frozen=True):
    hash: str
    subject: str
    author: str
    parents: list[str]

    @property
    def short(self) -> str:
        return self.hash[:10]


def checkout_of(folder: Path) -> Path:
    try:
        return repository_root(folder)
    except NoslipError as error:
        raise NoslipError(f"{shown(folder)} must be in a git checkout. {error}") from None


def read_history(checkout: Path, good: str, bad: str) -> list[Commit]:
    """GOOD comes first. A merged branch counts as one commit, its merge."""
    first, last = _resolve(checkout, good), _resolve(checkout, bad)
    if first == last:
        raise NoslipError(f'"{good}" and "{bad}" are the same commit, so there is nothing between.')
    # GOOD may lie on a merged branch, and then the mainline before that merge does not hold it.
    descendants = set(_descendants(checkout, first, last))
    if not descendants:
        advice = (
            "Name the older commit first."
            if _descendants(checkout, last, first)
            else "Start from their `git merge-base`." + _if_shallow(checkout)
        )
        raise NoslipError(f'"{good}" is not an ancestor of "{bad}". {advice}')
    mainline = _describe(checkout, "--first-parent", "--reverse", f"{first}..{last}")
    return _describe(checkout, "-1", first) + [c for c in mainline if c.hash in descendants]


def branch_of(checkout: Path, merge: Commit) -> tuple[str, str] | None:
    """The ends of what a merge brought in."""
    try:
        return git(checkout, "merge-base", *merge.parents[:2]).strip(), merge.parents[1]
    except NoslipError:  # unrelated histories
        return None


def _resolve(checkout: Path, ref: str) -> str:
    commit = f"{ref}^{{commit}}"
    try:
        return git(checkout, "rev-parse", "--verify", "--end-of-options", commit).strip()
    except NoslipError:
        raise NoslipError(f'git knows no commit "{ref}".{_if_shallow(checkout)}') from None


def _if_shallow(checkout: Path) -> str:
    shallow = git(checkout, "rev-parse", "--is-shallow-repository").strip() == "true"
    return " This clone is shallow: run `git fetch --unshallow`." if shallow else ""


def _descendants(checkout: Path, first: str, last: str) -> list[str]:
    return git(checkout, "rev-list", "--ancestry-path", f"{first}..{last}", "--").split()


def _describe(checkout: Path, *selection: str) -> list[Commit]:
    options = "--encoding=UTF-8", "--format=%H%x00%s%x00%an%x00%P"
    lines = git(checkout, "rev-list", *options, *selection, "--").split("\n")
    rows = (line.split("\0") for line in lines if "\0" in line)
    return [Commit(name, subject, by, parents.split()) for name, subject, by, parents in rows]
