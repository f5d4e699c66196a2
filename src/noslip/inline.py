"""A suite written in Python, in place of a section of noslip.yaml."""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from noslip import api
from noslip.config.project import Project, read_project
from noslip.config.section import Section
from noslip.core.errors import NoslipError, Unavailable
from noslip.core.files import digest
from noslip.core.records import to_json
from noslip.core.results import GateResult, RunResult, SuiteResult
from noslip.core.text import clip, plural, printable, some
from noslip.reports import wording

if TYPE_CHECKING:
    from noslip.promotion import Promotion

_Part = Callable[..., Any] | Mapping[str, Any]
_MOST_LINES = 10  # of gates, and of cases

# Config names a function as `module:name`, so the ones passed in are given a name here.
given = SimpleNamespace()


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
        dataset: str | PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]],
        agent: _Part,
        graders: Mapping[str, _Part] | None = None,
        gates: Sequence[Mapping[str, Any]] = (),
        root: str | PathLike[str] | None = None,
        **config: Any,
    ) -> None:
        caller = Path(sys._getframe(1).f_globals.get("__file__", "notebook"))
        self.name, self.root = name, Path(caller.parent if root is None else root).resolve()
        self._dataset: Any = fspath(dataset) if isinstance(dataset, PathLike) else dataset
        if not isinstance(self._dataset, str | Mapping):
            self._dataset = list(self._dataset)
        self._agent, self._graders = agent, dict(graders or {})
        self._gates, self._config = list(gates), config

    def run(self, **options: Any) -> RunResult:
        """Takes the options of `noslip.run`."""
        with self._project() as project:
            return api.run(project, **options)

    def assert_passes(self, **options: Any) -> RunResult:
        """Run, and raise AssertionError on a fail or `Unavailable` if it could not measure."""
        __tracebackhide__ = True
        result = self.run(**options)
        suite = result.suites[0]
        if result.verdict == "error":
            raise Unavailable(explain(result, suite, suite.gates))
        if result.exit_code:
            raise AssertionError(explain(result, suite, suite.gates))
        if result.verdict == "inconclusive":
            warnings.warn(explain(result, suite, suite.gates), InconclusiveWarning, stacklevel=2)
        return result

    def promote(self, run: str = "latest") -> "list[Promotion]":
        """As `noslip promote`."""
        with self._project() as project:
            return api.promote(project, run=run)

    def rebaseline(self) -> list[str]:
        """As `noslip rebaseline`. Returns what was done, in sentences."""
        from noslip.promotion.rebaseline import rebaseline

        with self._project() as project:
            return api.wait_for(rebaseline(project))

    def accept(self, reason: str, *, up_to: float | None = None) -> list[str]:
        """As `noslip accept`. Returns what was done, in sentences."""
        from noslip.promotion.accept import accept

        with self._project() as project:
            return accept(project, reason, up_to=up_to)

    @contextmanager
    def _project(self) -> Iterator[Project]:
        place = f'Suite("{self.name}")'
        with TemporaryDirectory() as folder:
            dataset, rows = self._dataset, Path(folder, "cases.jsonl")
            if isinstance(dataset, list):
                rows.write_bytes(b"".join(to_json(case) + b"\n" for case in dataset))
                dataset = str(rows)
            suite = {
                "dataset": dataset,
                "agent": self._named("agent", self._agent, "python"),
                "graders": {
                    metric: self._named(f"grader-{metric}", grader, "value", type="python")
                    for metric, grader in self._graders.items()
                },
                "gates": self._gates,
            }
            section = Section(self._config | {"suites": {self.name: suite}}, place)
            try:
                yield read_project(section, self.root / place)
            except NoslipError as error:
                said = str(error).replace(f"{rows}, line", f"{place}, case")
                raise type(error)(said.replace(str(rows), "the dataset")) from None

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
        setattr(given, name, options[key])
        return {**options, key: f"{__name__}:given.{name}"}


def explain(result: RunResult, suite: SuiteResult, gates: Iterable[GateResult]) -> str:
    """A test's message: those of the gates that hold it up, and the cases behind them."""
    open_gates = wording.by_urgency(
        gate for gate in gates if gate.blocking and gate.verdict not in ("pass", "skipped")
    )
    lines = []
    if suite.verdict == "error" or all(g.verdict != suite.verdict for g in suite.gates):
        lines.append(f"{suite.verdict}: {suite.reason}")
    for gate in open_gates[:_MOST_LINES]:
        cases = f" Cases: {some(gate.violations)}." if gate.violations else ""
        lines.append(f"{gate.verdict}: {gate.title}: {gate.reason}{cases}")
    if len(open_gates) > _MOST_LINES:
        lines.append(f"and {plural(len(open_gates) - _MOST_LINES, 'more gate')}")
    failed = {gate.metric for gate in open_gates if gate.verdict == "fail"}
    moves = {m.name: m for m in (*suite.broken, *suite.moved) if m.metric in failed}
    for move in list(moves.values())[:_MOST_LINES]:
        score = wording.movement(move, suite.scales[move.metric])
        lines.append(f"  {clip(move.name, 60)}: {move.metric} {score}, {clip(move.reason)}")
    lines.append(f"({wording.provenance(result)})")
    return printable("\n".join(lines))
