"""Each gate of a noslip.yaml as a test.

pytest loads this in every project that has noslip installed, so the rest of noslip is imported
only once a config is collected, and none is collected unless asked for: a run costs money.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import noslip

if TYPE_CHECKING:
    from noslip.api.testing import GateKey
    from noslip.core.results import RunResult

_NAMES = ("noslip.y*ml", "noslip[._-]*.y*ml", "*.noslip.y*ml")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("noslip").addoption
    add("--noslip", action="store_true", help="Collect each gate of every noslip.yaml as a test.")
    add("--noslip-tier", default="nightly", metavar="TIER", help="pr, merge, nightly or yours.")
    add("--noslip-seed", type=int, metavar="N", help="Fix the choice of samples.")
    add("--noslip-base", metavar="REF", help="The git ref that this change would merge into.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "noslip: a gate of a noslip.yaml")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> "ConfigFile | None":
    if file_path.suffix not in (".yaml", ".yml") or ".github" in file_path.parts:
        return None
    asked = parent.config.getoption("noslip") or parent.session.isinitpath(file_path)
    if asked and any(fnmatchcase(file_path.name, name) for name in _NAMES):
        return ConfigFile.from_parent(parent, path=file_path)
    return None


class ConfigFile(pytest.File):
    """Runs once, for all of its selected tests, so that they share one false-red budget."""

    _outcome: "RunResult | str | None" = None  # text says why there is no result

    def collect(self) -> Iterator["SuiteNode"]:
        from noslip.api.arguments import project_at
        from noslip.api.testing import gate_keys

        try:
            self.project = project_at(self.path)
            suites = gate_keys(self.project, self.config.getoption("noslip_tier"))
        except noslip.NoslipError as error:
            raise self.CollectError(_safe(str(error))) from None
        for name, keys in suites.items():
            yield SuiteNode.from_parent(self, name=name, keys=keys)

    def outcome(self) -> "RunResult | str":
        from noslip.api.testing import once

        if self._outcome is None:
            xdist = getattr(self.config, "workerinput", None)
            self._outcome = (
                once(self.project, xdist["testrunuid"], self._run) if xdist else self._run()
            )
        return self._outcome

    def _run(self) -> "RunResult | str":
        ours = (i for i in self.session.items if isinstance(i, GateItem) and i.file is self)
        names = ("tier", "seed", "base")
        options = {name: self.config.getoption(f"noslip_{name}") for name in names}
        try:
            with self._ending_when_stuck():
                result = noslip.run(self.project, suites=[item.suite for item in ours], **options)
        except noslip.NoslipError as error:
            return str(error)
        for notice in (notice for notice in result.notices if notice.warning):
            self.warn(pytest.PytestWarning(_safe(notice.message)))
        return result

    @contextmanager
    def _ending_when_stuck(self) -> Iterator[None]:
        """Under xdist, a worker that ends would count as a failed test."""
        from noslip.usercode.stuck import ending_when_stuck

        capture: Any = self.config.pluginmanager.getplugin("capturemanager")
        with ExitStack() as stack:
            if not hasattr(self.config, "workerinput"):
                with capture.global_and_fixture_disabled() if capture else nullcontext():
                    stderr = os.dup(2)
                stack.callback(os.close, stderr)
                stack.enter_context(ending_when_stuck(stderr))
            yield


class SuiteNode(pytest.Collector):
    def __init__(self, *, keys: "list[GateKey]", **node: Any) -> None:
        super().__init__(**node)
        self._keys = keys

    def collect(self) -> Iterator["GateItem"]:
        if not self._keys:  # the suite can still crash or fail to measure
            yield GateItem.from_parent(self, name="runs", key=None, place=(0, 1))
        seen: Counter[object] = Counter()
        for key in self._keys:
            kind, metric, by = key
            name = f"{kind}-{metric}{f'-by-{by}' if by else ''}"
            name += f"-{seen[key] + 1}" if seen[key] else ""
            place = seen[key], self._keys.count(key)
            yield GateItem.from_parent(self, name=_safe(name), key=key, place=place)
            seen[key] += 1


class GateItem(pytest.Item):
    def __init__(self, *, key: "GateKey | None", place: tuple[int, int], **node: Any) -> None:
        super().__init__(**node)
        self._key, self._place = key, place
        file = self.getparent(ConfigFile)
        assert file is not None and self.parent is not None
        self.file, self.suite = file, self.parent.name
        self.add_marker("noslip")

    def setup(self) -> None:
        """An outage is raised here, where pytest counts it as an error and not as a failure."""
        from noslip.api.testing import gate_outcome

        if isinstance(outcome := self.file.outcome(), str):
            pytest.fail(_safe(outcome), pytrace=False)
        self._conclusion, self._message = gate_outcome(outcome, self.suite, self._key, self._place)
        if self._conclusion.verdict == "error":
            pytest.fail(self._message, pytrace=False)

    def runtest(self) -> None:
        verdict, why = self._conclusion.verdict, self._conclusion.reason
        if self._conclusion.blocks:
            pytest.fail(self._message, pytrace=False)
        if verdict != "pass":
            reason = why if verdict == "skipped" else f"{verdict}: {why}"
            raise pytest.skip.Exception(_safe(reason), _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        section = self.file.project.section["suites"][self.suite]
        return self.path, section.lines.get(section.keys, 1) - 1, f"{self.suite}: {self.name}"


def _safe(text: str) -> str:
    from noslip.core.masking import redact
    from noslip.core.text import printable

    return printable(redact(text))
