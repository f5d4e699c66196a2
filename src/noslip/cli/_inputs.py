"""Keeping a report from being written over a file that the project reads."""

import os
from collections.abc import Sequence
from pathlib import Path

from noslip.config.project import Project
from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.core.text import map_text


def refuse_overwriting(project: Project, outputs: Sequence[Path]) -> None:
    if not (existing := [path for path in outputs if path.exists()]):
        return
    baselines = (project.baselines.glob(f"{suite}.*json") for suite in project.suites())
    named = {str(file) for files in baselines for file in files}

    def note(text: str) -> str:
        named.add(os.path.normpath(project.root / text))
        return text

    map_text(project.section.data, note)  # any text in the config may be a path
    for path in existing:
        if not named.isdisjoint([os.path.normpath(path.absolute()), str(path.resolve())]):
            raise NoslipError(
                f"{shown(path)} is part of the project. Give the report another name."
            )
