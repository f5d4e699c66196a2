"""The files that user code depends on: how to find them, and whether they have changed."""

import operator
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from noslip.core.errors import NoslipError
from noslip.core.files import digest, digest_file
from noslip.core.git import git, ignored_paths
from noslip.runtime.probe.sitecustomize import CHILD, LIST, UPDATE, WRITE

PACKAGE = Path(__file__).parent.parent
MOST_FILES = 2000  # with more, the list counts as incomplete. Each new file rewrites the list
ABSENT = ""  # the fingerprint of a file that does not exist
OUTPUT = "*"  # the fingerprint of a file that the code itself changes, such as its log
UNSEEN = ""  # in place of a path, for reads that cannot be observed, such as a child process's
MOST_PROJECT_FILES = 20_000  # a larger project is not searched, and counts as changed
_CODE = frozenset({".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"})
_DYNAMIC_IMPORTS = ("import_module", "__import__", "pkgutil", "entry_points")

_AMBIGUOUS, _FOLDER = "?", "/"
_OWN_REPORT = re.compile(
    rb'\{\s*"format": ?\d+,\s*"(suite|verdict)"|\{"kind":"noslip-run"|<\?xml.*\s*<\w+ name="noslip"'
)
_MOST_HASHED_BYTES = 32 * 2**20  # a larger file is identified by its size and times
_MOST_TEXT_BYTES = 2**16
_RACY_SECONDS = 2  # a newer file is always hashed, as some file systems have coarse times
_LIBRARIES = (f"{PACKAGE}{os.sep}", f"{Path(os.__file__).parent}{os.sep}")
_SKIPPED = {"site-packages", "dist-packages", "node_modules", "__pycache__", ".git", ".noslip"}
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/", "/System/")
# Each starts with a literal, which makes the search several times quicker.
_FROM = re.compile(r"from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*\)|(?:\\\n|[^\n;#])*)")
_IMPORT = re.compile(r"""import(?:[ \t]+|(?:_module|__)\(\s*["'])([\w., \t]+)""")


class FileHashes(Struct):
    """Fingerprints by path. A folder that was listed has its path end in a separator."""

    files: dict[str, str] = {}
    complete: bool = True  # False where the code may have loaded more, as in a child process

    def unchanged(self, root: Path) -> bool:
        inputs = ((name, old) for name, old in self.files.items() if old != OUTPUT)
        return all(fingerprint(absolute(name, root)) == old for name, old in inputs)


class Observer(Protocol):
    def loaded(self) -> FileHashes:
        """The files loaded so far, by absolute path. Returns the same object until they change."""


def merge_hashes(parts: Iterable[FileHashes]) -> FileHashes:
    """A file with two different fingerprints gets one that never matches."""
    whole = FileHashes()
    for part in parts:
        whole.complete &= part.complete
        for path, old in part.files.items():
            if (other := whole.files.setdefault(path, old)) != old:
                whole.files[path] = OUTPUT if OUTPUT in (old, other) else _AMBIGUOUS
    return whole


class LoadedFileUpdates:
    """`take` gives the observers' files by path from `root`, or None if nothing is new."""

    def __init__(self, observers: Sequence[Observer], root: Path) -> None:
        self._observers, self._root = observers, root
        self._reported: list[FileHashes] | None = None

    def take(self) -> FileHashes | None:
        parts = [observer.loaded() for observer in self._observers]
        if self._reported is not None and all(map(operator.is_, parts, self._reported)):
            return None
        self._reported, whole = parts, merge_hashes(parts)
        files = {relative(path, self._root): old for path, old in whole.files.items()}
        return FileHashes(files, whole.complete)


@lru_cache(MOST_FILES)
def relative(path: str, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix() + "/" * path.endswith(os.sep)


def absolute(name: str, root: Path) -> str:
    return os.path.normpath(root / name) + os.sep * name.endswith("/")


def is_user_file(path: str) -> bool:
    """False for files of the interpreter, the system, installed packages and noslip."""
    parts = path.split(os.sep)  # noqa: PTH206  (pathlib is slow)
    is_system = path.startswith(_SYSTEM) and not path.startswith("/dev/shm/")
    return not (is_system or path.startswith(_LIBRARIES)) and _SKIPPED.isdisjoint(parts)


def is_code(path: str) -> bool:
    return path[path.rfind(".") :] in _CODE


def fingerprint(path: str) -> str:
    try:
        if path.endswith(os.sep):
            names = (entry.name for entry in Path(path).iterdir())
            return digest(sorted(ascii(n) for n in names if not n.startswith((".", "__pycache__"))))
        status = Path(path).stat()
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would consume the agent's data
            return _FOLDER if stat.S_ISDIR(status.st_mode) else ABSENT
        if status.st_size > _MOST_HASHED_BYTES:
            return digest(stamp)
        racy = time.time() - status.st_ctime < _RACY_SECONDS
        return digest_file(Path(path)) if racy else _digest_as_of(path, stamp)
    except (OSError, ValueError):
        return ABSENT


@lru_cache(MOST_FILES)
def _digest_as_of(path: str, stamp: tuple[int, ...]) -> str:
    return digest_file(Path(path))


class FileLog:
    """The files that code wrote, and those that it read, with their fingerprint at first read."""

    def __init__(self) -> None:
        self.read: dict[str, str] = {}
        self.written: set[str] = set()
        self.version = 0  # goes up whenever the result of `loaded` may change
        self._writable: dict[str, int] = {}  # files both read and writable, with their WAL's size

    def note(self, kind: str, path: str) -> str | None:
        """Returns the path if this use makes it an input, `UNSEEN`, or else None."""
        path += os.sep * (kind == LIST and not path.endswith(os.sep))
        if kind == CHILD:
            return UNSEEN
        if not is_user_file(path):
            return None
        if kind == WRITE:
            if path not in self.written and len(self.written) < 20 * MOST_FILES:
                self.written.add(path)
            self._may_change(path)
            return None
        if path not in self.read:
            if path in self.written and not is_code(path):
                return None
            if len(self.read) >= MOST_FILES:
                return UNSEEN
            self.read[path] = fingerprint(path)
        if kind == UPDATE:
            self._may_change(path)
        return path

    def _may_change(self, path: str) -> None:
        if (
            self.read.get(path, OUTPUT) != OUTPUT
            and path not in self._writable
            and not is_code(path)
        ):
            self._writable[path] = _wal_size(path)

    def note_changes(self, *, final: bool = False) -> None:
        """A file that the code changed counts as output rather than input, unless git tracks it."""
        for path, size in list(self._writable.items()):
            changed = fingerprint(path) != self.read[path] or _wal_size(path) != size
            if changed and not _is_tracked(path):
                self.read[path] = OUTPUT
                self.version += 1
            if final or self.read[path] == OUTPUT:  # after the run, changes are not the code's
                self._writable.pop(path, None)

    def is_output(self, path: str) -> bool:
        return self.read[path] == OUTPUT if path in self.read else path in self.written

    def loaded(self, paths: Iterable[str]) -> FileHashes:
        paths = set(paths)
        return FileHashes({p: self.read[p] for p in paths - {UNSEEN}}, complete=UNSEEN not in paths)


def _wal_size(database: str) -> int:
    """Until a SQLite database is closed, its changes may be only in its write-ahead log."""
    with suppress(OSError):
        return Path(f"{database}-wal").stat().st_size
    return 0


@lru_cache(MOST_FILES)
def _is_tracked(path: str) -> bool:
    with suppress(NoslipError, OSError):  # there is no repository
        return bool(git(Path(path).parent, "ls-files", "--", f":(literal){Path(path).name}"))
    return False


def is_report(file: Path) -> bool:
    """Whether noslip wrote it: a JSON or XML report, or a baseline."""
    with suppress(OSError), file.open("rb") as content:
        return bool(_OWN_REPORT.match(content.read(100)))
    return False


def within_file_limit(files: Iterable[Path]) -> list[Path] | None:
    """All the files, or None as soon as there are more than `MOST_PROJECT_FILES`."""
    first = list(islice(files, MOST_PROJECT_FILES + 1))
    return first if len(first) <= MOST_PROJECT_FILES else None


def changed_since(moment: float, root: Path) -> dict[str, float]:
    """The project's files and subfolders that changed, and when. Logs and reports are left out."""
    if (files := within_file_limit(visible_files(root, ignored_too=True))) is None:
        return {str(root): time.time()}
    files = [f for f in (*files, *root.glob(".env*")) if f.suffix not in (".log", ".ipynb")]
    times = {file: changed_at(str(file)) for file in files if file.name != "noslip.yaml"}
    times = {f: at for f, at in times.items() if at < moment or not is_report(f)}
    # A deletion shows only in the folder's time, which new bytecode and reports also change.
    for folder in {file.parent for file in times} - {root}:
        if not (folder / "__pycache__").exists() and not all(map(is_report, folder.iterdir())):
            times[folder] = changed_at(str(folder))
    return {str(path): at for path, at in times.items() if at >= moment}


def changed_at(path: str) -> float:
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_ctime if os.name == "posix" else max(status.st_ctime, status.st_mtime)
    return 0.0


def visible_files(root: Path, *, ignored_too: bool = False) -> Iterator[Path]:
    """The files that are not hidden, ignored by git, or part of a virtual environment."""
    ignored: set[Path] = set()
    if not ignored_too:
        with suppress(NoslipError):  # there is no repository
            ignored = ignored_paths(root)

    def wanted(path: Path) -> bool:
        return not (path.name.startswith(".") or path.name in _SKIPPED or path in ignored)

    for place, folders, files in os.walk(root, followlinks=True):
        if Path(place) != root and ("pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
            continue
        inside = (Path(place, name) for name in folders)
        folders[:] = [f.name for f in inside if wanted(f) and not _is_loop(f, root)]
        yield from (file for name in files if wanted(file := Path(place, name)) and file.is_file())


def _is_loop(folder: Path, root: Path) -> bool:
    """Whether it is a link back to a folder that a walk from `root` is already inside."""
    walked = (above.resolve() for above in folder.parents if above.is_relative_to(root))
    return folder.is_symlink() and folder.resolve() in walked


class ImportFinder:
    """Finds the user's modules that a Python file imports anywhere in its source."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = folders
        self._files_of = cache(lambda name: set(module_files(name, folders)))

    def __call__(self, file: str) -> set[str]:
        found: set[str] = set()
        for name in _imported_names(source_of(file)):
            if level := len(name) - len(name.lstrip(".")):
                package = map(str, Path(file).parents[level - 1 : level])
                found.update(module_files(name[level:], package))
            else:
                found |= self._files_of(name)
        return found


def text_of(file: str) -> str:
    """The text of a source file, or of a file small enough to be settings. Otherwise empty."""
    with suppress(OSError):
        if Path(file).is_file() and (is_code(file) or Path(file).stat().st_size < _MOST_TEXT_BYTES):
            return Path(file).read_text("utf-8-sig", "replace")
    return ""


def source_of(file: str) -> str:
    return text_of(file) if file.endswith(".py") else ""


def imports_dynamically(file: str) -> bool:
    source = source_of(file)
    return any(word in source for word in _DYNAMIC_IMPORTS)


def _imported_names(source: str) -> set[str]:
    """Uses regexes, as parsing a large project would slow every start. May find too many."""
    plain = _IMPORT.findall(_FROM.sub("", source))
    names = {name for line in plain for name in re.findall(r"[\w.]+", line)}
    for origin, members in _FROM.findall(source):
        prefix = origin if origin.endswith(".") else f"{origin}."
        names |= {origin, *(prefix + member for member in re.findall(r"\w+", members))}
    return names


def module_files(name: str, folders: Iterable[str]) -> Iterator[str]:
    """The files that importing `a.b.c` runs, from the first of the folders that has it."""
    for place in folders:
        found = False
        for part in name.split("."):
            place = os.path.join(place, part).rstrip(os.sep)  # noqa: PTH118  (pathlib is slow)
            for file in (f"{place}{os.sep}__init__.py", f"{place}.py"):
                if os.path.isfile(file) and is_user_file(file):  # noqa: PTH113
                    found = True
                    yield file
                    break
            if not os.path.isdir(place):  # noqa: PTH112
                break
        if found:
            return


def named_paths(words: set[str], file: str, root: Path) -> set[str]:
    """The existing paths, in the project or not, that one or two of a file's strings spell."""
    return joined_paths(words | {""}, {*Path(file).parents[:2], root, Path.cwd()}, 2)


def joined_paths(
    words: set[str], homes: set[Path], most_words: int, *, list_folders: bool = False
) -> set[str]:
    """The existing paths made by joining up to `most_words` words onto one of the `homes`.

    With `list_folders`, a word that ends in a slash also names all that its folder holds.
    """
    found, starts = set[str](), set(map(str, homes))
    for _ in range(most_words):
        paths = {(os.path.normpath(os.path.join(s, w)), w) for s in starts for w in words}  # noqa: PTH118
        existing = {(path, word) for path, word in paths if os.path.exists(path)}  # noqa: PTH110
        starts = {path for path, _ in existing} - found
        found |= starts
        listed = (Path(path) for path, word in existing if list_folders and word.endswith("/"))
        found |= {str(entry) for folder in listed for entry in folder.glob("*")}
    return found


def reachable(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found, waiting = set(), list(start)
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += neighbours(file)
    return found
