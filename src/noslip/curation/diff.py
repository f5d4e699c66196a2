"""`noslip dataset diff`: which cases differ, whatever the files' formats and order."""

import glob
import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct, structs

from noslip.core.errors import NoslipError
from noslip.core.files import digest, shown_as
from noslip.core.git import git
from noslip.core.records import Case
from noslip.curation.target import TargetDataset
from noslip.datasets.cases import as_row, canonical, case_hash
from noslip.datasets.dataset import distinct_cases
from noslip.datasets.formats import FORMATS, NoFiles, split_sheet

FORMAT = 1
Cases = dict[str, Case]


class Change(Struct, frozen=True):
    """`fields` gives each one's value before and after; for a held-out case, neither."""

    id: str
    fields: dict[str, tuple[Any, Any] | None]


class Difference(Struct, frozen=True):
    name: str
    added: list[str]
    removed: list[str]
    renamed: dict[str, str]  # the same content under another id
    edited: list[Change]
    moved: list[Change]  # to another slice, tag or split
    unchanged: int
    ruler_changed: bool


def parse_side(text: str | None) -> tuple[str | None, str | None]:
    """The revision and the file that an argument names; None for the one it leaves open."""
    if text is None:
        return None, None
    path = split_sheet(Path(text))[0]
    if not path.is_file() and ":" in text and not path.drive:
        revision, _, file = text.partition(":")
        return revision, file
    return (None, text) if path.is_file() or path.suffix.lower() in FORMATS else (text, None)


def _cases(target: TargetDataset, revision: str | None) -> Cases:
    if revision is None:
        return {case.id: case for case in distinct_cases(target.read())}
    path = Path(os.path.normpath(target.path))
    folder = next(parent for parent in path.parents if parent.is_dir())  # the rest may be a glob
    pattern = path.relative_to(folder)
    options = structs.replace(target.options, path=pattern.as_posix())
    with TemporaryDirectory() as scratch, shown_as(scratch, f"{revision}:"), suppress(NoFiles):
        if _copy_files(folder, revision, pattern, Path(scratch)):
            return _cases(replace(target, root=Path(scratch), options=options), None)
    return {}


def _copy_files(folder: Path, revision: str, pattern: Path, destination: Path) -> int:
    try:
        found = git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except NoslipError as error:
        raise NoslipError(f'"{revision}" is neither a file nor a git revision ({error}).') from None
    commit = found.strip()
    first = split_sheet(Path(pattern.parts[0]))[0].name
    under = "." if glob.escape(first) != first else first
    listed = git(folder, "ls-tree", "-r", "-z", "--name-only", commit, "--", under).split("\0")
    names = [name for name in listed if Path(name).suffix.lower() in FORMATS]
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        with (destination / name).open("wb") as file:  # a workbook is not text
            command = ["git", "-C", str(folder), "cat-file", "--filters", f"{commit}:./{name}"]
            if subprocess.run(command, stdout=file, check=False).returncode:
                raise NoslipError(f"git cannot give {name} as it was in {commit[:12]}.")
    return len(names)


def compare(
    old: TargetDataset, old_revision: str | None, new: TargetDataset, new_revision: str | None
) -> Difference:
    """Without a git revision, a side is read from the working tree."""
    before, after = _cases(old, old_revision), _cases(new, new_revision)
    removed, added = sorted(before.keys() - after.keys()), sorted(after.keys() - before.keys())
    added_by_hash = {case_hash(after[case_id]): case_id for case_id in added}
    renamed = {i: to for i in removed if (to := added_by_hash.pop(case_hash(before[i]), None))}
    edited, moved = list[Change](), list[Change]()
    shared = sorted(before.keys() & after.keys())
    for was, now in ((before[i], after[i]) for i in shared if before[i] != after[i]):
        if fields := dict(_changed_fields(was, now)):
            (edited if case_hash(was) != case_hash(now) else moved).append(Change(was.id, fields))
    return Difference(
        new.name,
        sorted(set(added) - set(renamed.values())),
        [case_id for case_id in removed if case_id not in renamed],
        renamed,
        edited,
        moved,
        unchanged=len(shared) - len(edited) - len(moved),
        ruler_changed=bool(edited or removed),
    )


def _changed_fields(old: Case, new: Case) -> Iterable[tuple[str, tuple[Any, Any] | None]]:
    before, after, hidden = as_row(old), as_row(new), old.held_out or new.held_out
    for name in before | after:
        values = before.get(name), after.get(name)
        if digest(canonical(values[0])) != digest(canonical(values[1])):
            yield name, None if hidden and name not in ("slice", "tags", "split") else values
