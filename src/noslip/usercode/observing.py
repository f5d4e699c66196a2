"""Records which files user code reads in this process, and which module reads each.

Suites share modules, and a module reads a file once for all of them. So a read is attributed to
the module, and a suite depends on the reads of every module that its own code imports.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from noslip.runtime.probe.sitecustomize import READ, STAT, use_of
from noslip.usercode.dependencies import (
    UNSEEN,
    FileHashes,
    FileLog,
    ImportFinder,
    imports_dynamically,
    is_user_file,
    reachable,
)

# These files call os.stat on behalf of their caller.
_STAT_WRAPPERS = ("sitecustomize", "pathlib", "genericpath", "posixpath", "glob.py")


class Observations:
    def __init__(self) -> None:
        self.log = FileLog()
        self.executed: set[str] = set()  # the files of modules whose import was observed
        self.began, self.forked = time.time(), False
        self.finder = ImportFinder([])
        self._uses: defaultdict[str, set[str]] = defaultdict(set)  # what each module read
        self._imports: dict[str, set[str]] = {}
        self._dynamic: set[str] = set()  # modules that may import any loaded one unobserved

    def _note(self, module: str, kind: str, path: str) -> None:
        if (read := self.log.note(kind, path)) is not None and read not in self._uses[module]:
            self._uses[module].add(read)
            self.log.version += 1

    def note_event(
        self, event: str, args: tuple[Any, ...], frame: FrameType | None, root: Path, default: str
    ) -> None:
        """Attributes it to the nearest observed module on the stack, or else to `default`."""
        caller = frame.f_code.co_filename if frame else ""
        with suppress(OSError, ValueError):  # the real call will report a bad path
            use = use_of(event, args, caller)
            if use is None or (event == STAT and _is_library_lookup(use[1], root, frame)):
                return
            self.forked |= event.startswith("os.fork")
            if "importlib" in caller and use[1].endswith(".py") and is_user_file(use[1]):
                self.executed.add(use[1])
            while frame and frame.f_code.co_filename not in self.executed:
                frame = frame.f_back
            self._note(frame.f_code.co_filename if frame else default, *use)

    def set_search_path(self, folders: list[str]) -> None:
        if folders != self.finder.folders:
            self.finder, self._imports = ImportFinder(folders), {}
            self.log.version += 1

    def imported_by(self, file: str) -> set[str]:
        """The file and all that it imports, directly or not, according to the source."""
        return reachable([file], self._imports_of)

    def _imports_of(self, file: str) -> set[str]:
        if file not in self._imports:
            self._imports[file] = self.finder(file)
            if imports_dynamically(file):
                self._dynamic.add(file)
            for module in (file, *self._imports[file]) if file.endswith(".py") else ():
                self._note(file, READ, module)
        return self._imports[file]

    def loaded_by(self, files: Iterable[str]) -> FileHashes:
        def used(file: str) -> set[str]:
            self._imports_of(file)
            return self._uses.get(file, set()) | (self.executed if file in self._dynamic else set())

        return self.log.loaded(reachable(files, used) & {UNSEEN, *self.log.read})

    def by_module(self) -> dict[str, list[str]]:
        return {file: sorted(self._uses.get(file, ())) for file in self.executed}

    def everything(self) -> FileHashes:
        return self.log.loaded(set().union(*list(self._uses.values())))


def _is_library_lookup(path: str, root: Path, frame: FrameType | None) -> bool:
    """Whether a library looked for a file outside the project, such as ~/.netrc or CUDA."""
    if path.startswith(f"{root}{os.sep}"):
        return False
    while frame and any(map(frame.f_code.co_filename.__contains__, _STAT_WRAPPERS)):
        frame = frame.f_back
    return not (frame and is_user_file(frame.f_code.co_filename))
