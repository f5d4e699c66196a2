"""What a workflow must know of a repository: where things are, how to install, which secrets."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any

from noslip.config.project import DEFAULT_FILE, Project
from noslip.core.errors import NoslipError
from noslip.core.files import reading, shown
from noslip.core.git import git, path_in_repository

_PIP = "python -m pip install"
# A requirement that says where noslip is: "noslip @ URL", or a URL or path that holds its name.
_LOCATED = re.compile(
    r"^[ \t]*(?:noslip *(?:\[[^\]]*\])? *@|(?:-e +)?[^\s#]*/\S*noslip)", re.MULTILINE | re.I
)
_NAMED = re.compile(r"^[ \t]*noslip(?![\w.-])", re.MULTILINE | re.I)
_EXAMPLE = "noslip @ git+https://HOST/OWNER/noslip@COMMIT"
_COMMON_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")


def project_name(project: Project) -> str:
    """For files, checks and branches. One repository may hold several configs."""
    words = re.findall(r"[A-Za-z0-9]+", path_in_repository(project.path).rpartition(".")[0])
    return "-".join(["noslip", *(word for word in words if word != "noslip")])


def top_folder(project: Project) -> Path:
    return project.path.parents[path_in_repository(project.path).count("/")]


def config_argument(project: Project) -> str:
    path = path_in_repository(project.path)
    return "" if path == DEFAULT_FILE else f" -c {quote(path)}"


def default_branch(project: Project) -> str:
    with suppress(NoslipError):
        remote = git(project.root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
        return remote.strip().removeprefix("origin/")
    with suppress(NoslipError):
        branches = git(project.root, "branch", "--format=%(refname:short)").split()
        if "master" in branches and "main" not in branches:
            return "master"
    return "main"


@dataclass(frozen=True)
class Installation:
    commands: list[str]
    environment: str | None = None  # a virtual environment that they make, to put on the PATH
    warning: str | None = None


def installation(project: Project, source: str | None, command: str | None) -> Installation:
    """Never by bare name: noslip is not on PyPI, so anyone could publish under that name."""
    if command:
        return Installation([command])
    top = top_folder(project)
    found = [way for folder in dict.fromkeys([project.root, top]) for way in _ways(folder, top)]
    if source:
        return _from_source(source, found[0][0] if found else Installation([]))
    if located := [way for way, needs in found if _LOCATED.search(needs)]:
        return located[0]
    advice = f'Write it as "{_EXAMPLE}", or use --from URL or --install COMMAND.'
    if any(_NAMED.search(needs) for _, needs in found):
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
    """Each way to install the project's own needs, with those needs as lines of requirements."""
    place = folder.relative_to(top)
    if (lock := folder / "uv.lock").exists():
        sync = "uv sync --locked" + f" --project {quote(place.as_posix())}" * (folder != top)
        needs = "\n".join(
            package["name"] + ("" if "registry" in package.get("source", {}) else " @ elsewhere")
            for package in _toml(lock).get("package", [])
        )
        yield Installation([f"{_PIP} uv", sync], (place / ".venv").as_posix()), needs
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


def run_secrets(project: Project, given: Sequence[str]) -> list[str]:
    """The variables that a run needs. Unless told otherwise, an agent gets the usual two keys."""
    if not all(name.isascii() and name.isidentifier() for name in given):
        raise NoslipError("--secret takes the name of a variable, not its value.")
    models = project.section["models"].entries().values()
    keys = [
        str(model["api_key_env"].data or f"{model['provider'].data or 'openai'}_api_key".upper())
        for model in models
    ]
    written = [*named_variables(project.options.models), *named_variables(project.options.suites)]
    return _usable([*keys, *written, *(given or _COMMON_KEYS)])


def named_variables(data: Any, key: str = "") -> Iterator[str]:
    """What config data names in `*_env` options and in ${NAME}."""
    if isinstance(data, dict):
        for name, value in data.items():
            yield from named_variables(value, name)
    elif isinstance(data, list):
        for value in data:
            yield from named_variables(value, key)
    elif isinstance(data, str):
        yield from [data] if key.endswith("_env") else re.findall(r"\$\{(\w+)\}", data)


def _usable(names: Sequence[str]) -> list[str]:
    """A secret's name cannot start with GITHUB_, and the runner sets those variables itself."""
    own = (name for name in names if not name.startswith(("GITHUB_", "RUNNER_")))
    return sorted({name for name in own if name not in ("PATH", "HOME", "PWD")})
