"""The files that compiled code may open, such as a FAISS index. They raise no audit event.

Their paths may be computed, so code that uses such a library depends on every data file of its
project, and on any other file or folder that it names.
"""

import ast
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from noslip.usercode.dependencies import (
    MOST_FILES,
    changed_at,
    imports_dynamically,
    is_code,
    is_report,
    is_user_file,
    module_files,
    named_paths,
    text_of,
    visible_files,
    within_file_limit,
)
from noslip.usercode.observing import Observations

# These open a project's files only through Python. Any other package may do so by itself.
_OBSERVED = (sys.stdlib_module_names - {"ctypes", "dbm", "shelve", "sqlite3"}) | {
    *("aiohttp", "anthropic", "dotenv", "httpx", "jinja2", "noslip", "openai", "pydantic"),
    *("requests", "tenacity", "typing_extensions", "yaml"),
}
_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".env", "config.json", "settings.json")
_NO_INPUT = re.compile(
    r"\..*|(README|CHANGELOG|CONTRIBUTING|LICEN[CS]E).*|(Docker|Make)file"
    r"|.*\.(log|ipynb|pyi|sh|go|rs|java|rb|c|cpp|h)"
)
_NO_DATA = (".md", ".rst", ".html", ".css", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".lock")
_QUOTED = re.compile(r"""(?<=["'`])[^"'`\n*?{]{1,200}(?=["'`*?{])""")  # up to a wildcard
_WORD = re.compile(r"[\w./-]+")


class NativeInputs:
    """The files that the code in `loaded` may open. Those under `excluded` must be named by it."""

    def __init__(
        self, loaded: Collection[str], root: Path, options: str = "", excluded: Iterable[Path] = ()
    ) -> None:
        texts = {f: text_of(f) for f in loaded if is_code(f) or f.endswith(_SETTINGS)}
        named: set[str] = set()
        for file, text in (*texts.items(), (str(root / "options"), options)):
            words = set((_QUOTED if is_code(file) else _WORD).findall(text))
            named |= named_paths(words | {os.environ.get(w, "") for w in words}, file, root)
        too_broad = {root, *root.parents, Path.home()}
        self._named = {p for p in map(Path, named) if len(p.parts) > 2 and p not in too_broad}
        top = next((f for f in (root, *root.parents) if (f / ".git").exists()), root)
        sources = (f for f, text in texts.items() if text and Path(f).is_relative_to(top))
        self._home, self._excluded = Path(os.path.commonpath([root, *sources])), set(excluded)

    def __contains__(self, path: Path) -> bool:
        if is_code(path.name) or not is_user_file(str(path)):
            return False
        if path in self._named:
            return True
        if _NO_INPUT.fullmatch(path.name) or self._excluded & {path, *path.parents}:
            return False
        is_data = path.suffix not in _NO_DATA and path.is_relative_to(self._home)
        return is_data or not self._named.isdisjoint(path.parents)

    def __iter__(self) -> Iterator[Path]:
        for place in (self._home, *(p for p in self._named if is_user_file(f"{p}{os.sep}"))):
            files = [place] if place.is_file() else visible_files(place, ignored_too=True)
            yield from filter(self.__contains__, files)


def may_use_native(loaded: Collection[str], root: Path) -> bool:
    """Whether the code among these files may call a compiled library that opens files."""
    python = [file for file in loaded if file.endswith(".py")]
    for file in filter(is_code, set(loaded).difference(python)):
        has_packages = any((folder / "node_modules").is_dir() for folder in Path(file).parents)
        if has_packages or re.search(r"node:sqlite|\.node\b", text_of(file)):
            return True
    beside = {Path(file).parent for file in python}
    folders = [root, root / "src", *(f for f in beside if not (f / "__init__.py").exists())]
    packages = outside_imports(python, list(map(str, folders)))
    return bool(packages - _OBSERVED) or any(map(imports_dynamically, python))


def native_inputs_changed(observations: Observations, root: Path) -> bool:
    """Whether one changed after the modules were imported, so that they may hold stale data."""
    log = observations.log
    inputs = NativeInputs(log.read, root) if may_use_native(log.read, root) else ()
    if (files := within_file_limit(inputs)) is None:
        return True
    changed = (file for file in files if changed_at(str(file)) >= observations.began)
    return not all(log.is_output(str(file)) or is_report(file) for file in changed)


def outside_imports(files: Iterable[str], folders: Sequence[str]) -> set[str]:
    """The packages that these files import from elsewhere than these folders."""
    return {
        name.partition(".")[0]
        for file in files
        for name in _absolute_imports(text_of(file))
        if not set(module_files(name, folders)) - {file}  # a local faiss.py may import the real one
    }


@lru_cache(MOST_FILES)
def _absolute_imports(source: str) -> set[str]:
    names = set()
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
    except (SyntaxError, ValueError):  # written for another Python, so it may import anything
        return {"?"}
    return names
