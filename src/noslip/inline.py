"""A suite written in Python, in place of a section of noslip.yaml."""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Unpack

from noslip.api import baselines, running
from noslip.api.arguments import StrPath
from noslip.api.gate_types import GateConfig
from noslip.api.result import Result
from noslip.api.running import RunArguments
from noslip.config.project import Project, read_project
from noslip.config.section import Section
from noslip.core.errors import NoslipError, Unavailable
from noslip.core.files import digest
from noslip.core.records import Case
from noslip.promotion.promote import Promotion
from noslip.reports.assertion import explain

_Part = Callable[..., Any] | Mapping[str, Any]

# Of the suite that last started in this thread or task: two of one name may run at once.
_functions: ContextVar[dict[str, Any]] = ContextVar("functions")


class _GivenFunctions:
    """Config names a function as `module:name`, so the ones passed in are given a name here."""

    def __getattr__(self, name: str) -> Any:
        if name not in (functions := _functions.get({})):
            raise AttributeError(name)
        return functions[name]


given = _GivenFunctions()


class InconclusiveWarning(UserWarning):
    """The run neither passed nor failed, and the suite does not block on that."""


class Suite:
    """Takes the keys of a suite in noslip.yaml, with a function wherever one can stand.

    `dataset` may be a list of cases. Further keywords are top-level keys, such as `models` and
    `tiers`. Paths start at `root`, by default the folder of the file that makes the suite.
    """

    def __init__(
        self,
        name: str,
        *,
        dataset: StrPath | Mapping[str, Any] | Iterable[Case | Mapping[str, Any]],
        agent: _Part,
        graders: Mapping[str, _Part] | None = None,
        gates: Sequence[GateConfig] = (),
        watch: Sequence[str] = (),
        root: StrPath | None = None,
        **config: Any,
    ) -> None:
        caller = Path(sys._getframe(1).f_globals.get("__file__", "notebook"))
        self.name, self.root = name, Path(caller.parent if root is None else root).resolve()
        self._last_run: str | None = None
        self._cases: dict[str, list[Any]] = {}
        if not isinstance(dataset, str | PathLike | Mapping):
            self._cases[name], dataset = list(dataset), ""
        self._agent, self._graders, self._config = agent, dict(graders or {}), config
        self._keys = {
            "dataset": fspath(dataset) if isinstance(dataset, PathLike) else dataset,
            "gates": list(gates),
            "watch": [watch] if isinstance(watch, str) else list(watch),
        }

    def run(self, **options: Unpack[RunArguments]) -> Result:
        """As `noslip.run`."""
        self._last_run = None
        result = running.run(self._project(), **options)
        self._last_run = result.id
        return result

    async def arun(self, **options: Unpack[RunArguments]) -> Result:
        """As `noslip.arun`."""
        self._last_run = None
        result = await running.arun(self._project(), **options)
        self._last_run = result.id
        return result

    def assert_passes(self, **options: Unpack[RunArguments]) -> Result:
        """Run, and raise AssertionError on a fail or `Unavailable` if it could not measure."""
        __tracebackhide__ = True
        result = self.run(**options)
        message = explain(result, result.suites[0], result.suites[0].gates)
        if result.verdict == "error":
            raise Unavailable(message)
        if result.exit_code:
            raise AssertionError(message)
        if result.verdict == "inconclusive":
            warnings.warn(message, InconclusiveWarning, stacklevel=2)
        return result

    def promote(self, run: str | Result | None = None) -> list[Promotion]:
        """As `noslip.promote`. The default is this object's last run, or else the latest."""
        return baselines.promote(self._project(), run=run or self._last_run or "latest")

    def rebaseline(self) -> list[str]:
        """As `noslip.rebaseline`."""
        return baselines.rebaseline(self._project())

    def accept(self, reason: str, *, up_to: float | None = None) -> list[str]:
        """As `noslip.accept`."""
        return baselines.accept(reason, config=self._project(), up_to=up_to)

    def _project(self) -> Project:
        _functions.set({})
        graders = {
            metric: self._named(f"grader-{metric}", grader, "value", type="python")
            for metric, grader in self._graders.items()
        }
        suite = {"agent": self._named("agent", self._agent, "python"), "graders": graders}
        place = f'Suite("{self.name}")'
        section = Section(self._config | {"suites": {self.name: self._keys | suite}}, place)
        return replace(read_project(section, self.root / place), cases=self._cases)

    def _named(self, role: str, part: _Part, key: str, **implied: str) -> Any:
        """The name is part of a grader's hash, so it must be the same in every process."""
        options = implied | {key: part} if callable(part) else part
        if not isinstance(options, Mapping) or not callable(options.get(key)):
            return options
        if options.get("isolation") == "process" or options.get("executor"):
            raise NoslipError(
                'Another process must import the agent: give it as "module:function".'
            )
        name = re.sub(r"\W", "_", f"{self.name}_{role}_{digest([self.name, role])}")
        _functions.get()[name] = options[key]
        return {**options, key: f"{__name__}:given.{name}"}
