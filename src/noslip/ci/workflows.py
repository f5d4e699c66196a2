"""`noslip ci github` and `noslip ci gitlab`: writing a repository's workflows."""

import json
import posixpath
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from noslip.alerts import read_channels
from noslip.ci.installation import find_installation
from noslip.config.project import DEFAULT_FILE, Project
from noslip.core.errors import NoslipError
from noslip.core.files import digest, shown, write_text
from noslip.core.git import git, origin_default_branch, path_in_repository
from noslip.providers.adapters import PROVIDERS
from noslip.providers.models import read_model_options
from noslip.runner.suites.config import SuiteConfig
from noslip.store.database import FOLDER

# Pinned by commit, since a tag can be moved to other code.
_ACTIONS = {
    "checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "setup-python": ("5fda3b95a4ea91299a34e894583c3862153e4b97", "v7.0.0"),
    "cache": ("55cc8345863c7cc4c66a329aec7e433d2d1c52a9", "v6.1.0"),
    "upload-artifact": ("043fb46d1a93c77aae656e7c1c64a875d1fc6a0a", "v7.0.1"),
    "download-artifact": ("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
    "create-github-app-token": ("bcd2ba49218906704ab6c1aa796996da409d3eb1", "v3.2.0"),
}
_ON_DEFAULT_BRANCH = (
    "github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch"
)
_KEEP_DAYS = 14  # of runs in the CI cache, which every job downloads
_SPARE_MINUTES = 15  # beyond a tier's own budget, to install and to upload
_LONGEST_JOB = 360  # minutes, on GitHub's runners


@dataclass(frozen=True)
class Choices:
    source: str | None = None  # where pip finds noslip
    install: str | None = None  # a command that replaces the whole installation
    python: str | None = None
    branch: str | None = None
    secrets: Sequence[str] = ()
    push: bool = False
    after_merge: bool = True
    shards: int = 1
    canary: str | None = None  # a command that prints live traffic
    force: bool = False


def project_name(project: Project) -> str:
    """Names the config's workflows, check and branch, since a repository may hold several."""
    words = re.findall(r"[A-Za-z0-9]+", path_in_repository(project.path).rpartition(".")[0])
    return "-".join(["noslip", *(word for word in words if word != "noslip")])


def write_github(project: Project, choices: Choices) -> list[str]:
    """Returns messages that say what was written and what is left to do."""
    context = _context(project, choices)
    name = context["name"]
    wanted = {"pr": True, "nightly": True, "merged": choices.after_merge}
    wanted |= {"calibrate": context["calibrated"], "canary": bool(choices.canary)}
    folder = context["top"] / ".github" / "workflows"
    files = {
        folder / f"{name}-{kind}.yml": _render(f"github-{kind}", context)
        for kind, needed in wanted.items()
        if needed
    }
    secrets = {*context["secrets"], *context["alert_secrets"], *context["canary_secrets"]}
    access = (
        "Install a GitHub App that may bypass the branch's rules, and set the variable "
        "NOSLIP_APP_CLIENT_ID and the secret NOSLIP_APP_PRIVATE_KEY."
        if choices.push
        else 'Turn on "Allow GitHub Actions to create and approve pull requests".'
    )
    steps = [
        f"Add those of these secrets that you use: {', '.join(sorted(secrets))}.",
        access,
        f'Commit a first baseline, or run "{name} nightly" by hand for one.',
        f'Then require the check "{name}" on {context["branch"]}, and use a merge queue.',
    ]
    return _write(files, choices.force) + _advice(steps, context)


def write_gitlab(project: Project, choices: Choices) -> list[str]:
    context = _context(project, choices)
    name = f".gitlab/{context['name']}.gitlab-ci.yml"
    files = {context["top"] / name: _render("gitlab", context)}
    variables = sorted({*context["secrets"], *context["alert_secrets"]})
    steps = [
        f"Add to .gitlab-ci.yml: include: [{{local: {name}}}]",
        f"Add those of these variables that you use, masked: {', '.join(variables)}.",
        "Add NOSLIP_GITLAB_TOKEN, masked and protected: an access token with write_repository.",
        "Schedule a nightly pipeline on the default branch, and run it for a first baseline.",
    ]
    if context["calibrated"]:
        steps.append("Schedule a weekly one with the variable NOSLIP_TASK=calibrate.")
    return _write(files, choices.force) + _advice(steps, context)


def _context(project: Project, choices: Choices) -> dict[str, Any]:
    """The templates' variables."""
    python = choices.python or f"{sys.version_info.major}.{sys.version_info.minor}"
    if not re.fullmatch(r"3\.\d+(\.\d+)?", python):
        raise NoslipError(f'--python takes a version such as 3.12, not "{python}".')
    channels, name = read_channels(project), project_name(project)
    config = path_in_repository(project.path)
    folder, top = PurePosixPath(config).parent, project.path.parents[config.count("/")]
    judges = (j for suite in project.suites() for _, j in SuiteConfig(project, suite).judges())
    canary = _named_variables(project.options.canary) if choices.canary else ()
    return {
        "choices": choices,
        "name": name,
        "python": python,
        "branch": choices.branch or _default_branch(project),
        "top": top,
        "config": "" if config == DEFAULT_FILE else f" -c {shlex.quote(config)}",
        "state": str(folder / FOLDER),
        "keep_days": _KEEP_DAYS,
        "baselines": posixpath.normpath(folder / project.options.baselines),
        "installation": find_installation(project.root, top, choices.source, choices.install),
        "secrets": _run_secrets(project, choices.secrets),
        "alerts": bool(channels),
        "alert_secrets": sorted({v for channel in channels for v in channel.variables.values()}),
        "canary_secrets": sorted(set(canary)),
        "calibrated": any(judge["calibration"]["cases"].data for judge in judges),
        "minutes": {
            tier: _time_limit(project, tier, least)
            for tier, least in {"pr": 20, "merge": 60, "nightly": 180}.items()
        },
        # GitHub delays or drops scheduled runs at the top of the hour.
        "minute": 5 + int(digest(name), 16) % 50,
    }


def _default_branch(project: Project) -> str:
    if default := origin_default_branch(project.root):
        return default
    with suppress(NoslipError):
        branches = git(project.root, "branch", "--format=%(refname:short)").split()
        if "master" in branches and "main" not in branches:
            return "master"
    return "main"


def _run_secrets(project: Project, given: Sequence[str]) -> list[str]:
    """The variables that a run needs. Without `given`, the agent gets every provider's key."""
    if not all(name.isascii() and name.isidentifier() for name in given):
        raise NoslipError("--secret takes the name of a variable, not its value.")
    models = map(read_model_options, project.section["models"].entries().values())
    names = {model.api_key_env or PROVIDERS[model.provider].key_variable for model in models}
    names.update(_named_variables([project.options.models, project.options.suites]))
    names.update(given or (provider.key_variable for provider in PROVIDERS.values()))
    # The runner sets these itself, and a secret's name cannot start with GITHUB_.
    names -= {"PATH", "HOME", "PWD"}
    return sorted(name for name in names if not name.startswith(("GITHUB_", "RUNNER_")))


def _named_variables(data: Any, key: str = "") -> Iterator[str]:
    """The variables that config data names in `*_env` options and in ${NAME}."""
    if isinstance(data, dict):
        for name, value in data.items():
            yield from _named_variables(value, name)
    elif isinstance(data, list):
        for value in data:
            yield from _named_variables(value, key)
    elif isinstance(data, str):
        yield from [data] if key.endswith("_env") else re.findall(r"\$\{(\w+)\}", data)


def _time_limit(project: Project, tier: str, least: int) -> int:
    """A job's minutes: more than the tier's own limits, so that noslip stops first and reports."""
    options = project.tiers[tier]
    own = max(options.budget.minutes or 0, (options.max_minutes or 0) * len(project.suites()))
    return min(max(least, round(own) + _SPARE_MINUTES), _LONGEST_JOB)


def _action(name: str) -> str:
    commit, version = _ACTIONS[name.partition("/")[0]]
    return f"actions/{name}@{commit} # {version}"


def _render(template: str, context: dict[str, Any]) -> str:
    """Jinja's usual delimiters would clash with GitHub's ${{ }}."""
    environment = Environment(
        "<%",
        "%>",
        "<<",
        ">>",
        "<#",
        "#>",
        loader=PackageLoader("noslip.ci"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: str(value).removesuffix("\n"),  # the calling line adds a newline
    )
    environment.filters |= {"yaml": _yaml_scalar, "shell": shlex.quote}
    environment.globals |= context | {"action": _action, "on_default_branch": _ON_DEFAULT_BRANCH}
    header = f"# Written by `noslip ci {template.partition('-')[0]}`, and yours to edit.\n"
    return header + environment.get_template(f"{template}.yml.j2").render()


def _yaml_scalar(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z.][\w./ -]*\w\*?", text, re.ASCII)
    return text if plain and yaml.safe_load(text) == text else json.dumps(text, ensure_ascii=False)


def _write(files: dict[Path, str], force: bool) -> list[str]:
    edited = [
        shown(path)
        for path, text in files.items()
        if path.exists() and path.read_bytes().replace(b"\r\n", b"\n") != text.encode()
    ]
    if edited and not force:
        raise NoslipError(f"This would overwrite {', '.join(edited)}. Use --force if you mean to.")
    for path, text in files.items():
        write_text(path, text)
    return [f"Wrote {shown(path)}" for path in files]


def _advice(steps: list[str], context: dict[str, Any]) -> list[str]:
    warnings = [context["installation"].warning]
    if not context["alerts"]:
        warnings.append(
            "The config has no alerts, so nobody will hear of a red night. Add one, and write "
            "these files again."
        )
    numbered = [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
    return ["", "Next:", *numbered, *(f"\nWarning: {text}" for text in warnings if text)]
