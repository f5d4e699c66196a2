"""The commands with which a CI job installs the project's dependencies and noslip."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.files import reading, shown

_PIP = "python -m pip install"
# A requirement that says where noslip is: "noslip @ URL", or a URL or path that holds its name.
_LOCATED = re.compile(
    r"^[ \t]*(?:noslip *(?:\[[^\]]*\])? *@|(?:-e +)?[^\s#]*/\S*noslip)", re.MULTILINE | re.I
)
_NAMED = re.compile(r"^[ \t]*noslip(?![\w.-])", re.MULTILINE | re.I)
_EXAMPLE = "noslip @ git+https://HOST/OWNER/noslip@COMMIT"


@dataclass(frozen=True)
class Installation:
    commands: list[str]
    environment: str | None = None  # a virtual environment that they make, to put on the PATH
    warning: str | None = None


def find_installation(
    root: Path, top: Path, source: str | None, command: str | None
) -> Installation:
    """Looks in the config's folder, `root`, and then in the repository's, `top`.

    noslip is never installed by name: it is not on PyPI, so anyone could publish under that name.
    """
    if command:
        return Installation([command])
    found = [way for folder in dict.fromkeys([root, top]) for way in _ways(folder, top)]
    if source:
        return _from_source(source, found[0][0] if found else Installation([]))
    if located := [way for way, required in found if _LOCATED.search(required)]:
        return located[0]
    advice = f'Write it as "{_EXAMPLE}", or use --from URL or --install COMMAND.'
    if any(_NAMED.search(required) for _, required in found):
        raise NoslipError(f"The project requires noslip by name, but it is not on PyPI. {advice}")
    return Installation(
        [f"{_PIP} -r requirements.txt"],
        warning=f"requirements.txt must say where to get noslip, which is not on PyPI. {advice}",
    )


def _from_source(source: str, own: Installation) -> Installation:
    if not re.search(r"://|^\.{0,2}/", source):
        raise NoslipError(f'--from takes a git URL or a path, not "{source}".')
    if re.search(r"https?://[^/]*@", source):
        raise NoslipError("--from holds a credential, which would be committed. Use --install.")
    if own.environment:
        into = f"uv pip install --python {quote(own.environment)} {quote(source)}"
        return Installation([*own.commands, into], own.environment)
    return Installation([f"{_PIP} {quote(source)}", *own.commands])


def _ways(folder: Path, top: Path) -> Iterator[tuple[Installation, str]]:
    """Each way to install the folder's dependencies, with their list in requirements.txt form."""
    place = folder.relative_to(top)
    if (lock := folder / "uv.lock").exists():
        sync = "uv sync --locked" + f" --project {quote(place.as_posix())}" * (folder != top)
        required = "\n".join(
            package["name"] + ("" if "registry" in package.get("source", {}) else " @ elsewhere")
            for package in _toml(lock).get("package", [])
        )
        yield Installation([f"{_PIP} uv", sync], (place / ".venv").as_posix()), required
    for file in sorted(folder.glob("requirements*.txt"), key=lambda f: (len(f.name), f.name)):
        yield Installation([f"{_PIP} -r {quote((place / file.name).as_posix())}"]), _text(file)
    described = _toml(file) if (file := folder / "pyproject.toml").exists() else {}
    if listed := described.get("project", {}).get("dependencies"):
        command = f"{_PIP} {quote(f'./{place.as_posix()}'.removesuffix('/.'))}"
        yield Installation([command]), "\n".join(listed)


def _toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(file))
    except tomllib.TOMLDecodeError as error:
        raise NoslipError(f"{shown(file)} is not valid TOML: {error}.") from None


def _text(file: Path) -> str:
    with reading(file) as opened:
        return "\n".join(opened.read().splitlines())
