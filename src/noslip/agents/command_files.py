"""The files that a command agent loads. Python and Node report them; other programs cannot."""

import json
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from noslip.core.text import encodable
from noslip.runtime import probe
from noslip.runtime.probe.sitecustomize import CALL, LOG, READ
from noslip.usercode.dependencies import (
    FileHashes,
    FileLog,
    ImportFinder,
    is_code,
    module_files,
    reachable,
)

_PROBE = Path(probe.__file__).parent
_REPORTING = re.compile(r"\b(?:python|pypy|node|uv)[\d.]*(?:\.exe)?(?:\s|$)")


@dataclass
class ProbeReport:
    """One start of the command. Its calls are known once it has ended."""

    variables: dict[str, str]
    calls: list[list[str]] = field(default_factory=list)  # each a layer, an address and an outcome
    quiet_seconds: float = 0.0  # since the last thing that it reported


class CommandFiles:
    def __init__(self, program: str, words: Sequence[str], root: Path) -> None:
        self._log, self._used = FileLog(), set[str]()
        self._loaded = FileHashes()
        named = [root / word for word in words if os.path.isfile(root / word)]  # noqa: PTH113
        sources = [os.path.normpath(file) for file in named]
        search = [root, *(file.parent for file in named), root / "src"]
        search += [root / entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        folders = [os.path.normpath(folder) for folder in search]
        for option, module in pairwise(words):
            if option == "-m":
                sources += module_files(f"{module}.__main__", folders)
        modules = reachable(sources, ImportFinder(folders))
        self.files = sorted(Path(file) for file in modules if Path(file).is_relative_to(root))
        self._note([(READ, file) for file in modules], seen=_loads_probe(program))

    def loaded(self) -> FileHashes:
        return self._loaded

    @contextmanager
    def watching(self) -> Iterator[ProbeReport]:
        descriptor, log = tempfile.mkstemp(prefix="noslip-")
        os.close(descriptor)
        paths = filter(None, [str(_PROBE), os.environ.get("PYTHONPATH")])
        preload = json.dumps(str(_PROBE / "preload.cjs"), ensure_ascii=False)
        options = f"--require {preload} {os.environ.get('NODE_OPTIONS', '')}"
        report = ProbeReport(
            {LOG: log, "PYTHONPATH": os.pathsep.join(paths), "NODE_OPTIONS": options}
        )
        answered = False  # without an answer, it may have been killed before it could report
        try:
            yield report
            answered = True
        finally:
            lines = []
            with suppress(OSError):
                lines = os.fsdecode(Path(log).read_bytes()).split("\0")[:-1]
                report.quiet_seconds = time.time() - Path(log).stat().st_mtime
                Path(log).unlink()
            uses = [(line[:1], line[1:]) for line in lines if line[:1] != CALL]
            calls = (line[1:] for line in lines if line[:1] == CALL)
            report.calls = [encodable(call).split("\t", 2) for call in calls]
            # `python -I` ignores the probe, and an installed program is not the project's.
            self._note(uses, seen=not answered or any(is_code(path) for _, path in uses))

    def _note(self, uses: list[tuple[str, str]], *, seen: bool) -> None:
        before = len(self._used), self._log.version
        self._used |= {read for use in uses if (read := self._log.note(*use)) is not None}
        self._used |= set() if seen else {""}
        self._log.note_changes()
        if before != (len(self._used), self._log.version):
            self._loaded = self._log.loaded(self._used)


def _loads_probe(program: str) -> bool:
    """Whether it is Python or Node, or a script of theirs, and no wrapper that may read more."""
    first_line = b""
    with suppress(OSError), Path(program).open("rb") as file:
        first_line = file.readline(200)
    interpreter = first_line.decode(errors="replace") if first_line.startswith(b"#!") else ""
    return bool(_REPORTING.match(Path(program).name) or _REPORTING.search(interpreter))
