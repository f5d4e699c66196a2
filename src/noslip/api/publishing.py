"""Where a command's verdict goes: the terminal, the report files, the CI service and the alerts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from noslip.api.arguments import project_at
from noslip.api.output_paths import check_reports
from noslip.api.result import Result
from noslip.api.running import Interrupted
from noslip.api.waiting import wait_for
from noslip.config.project import Project
from noslip.config.tiers import DEFAULT_TIER
from noslip.core.errors import NoslipError, StorageError
from noslip.core.git import path_in_repository
from noslip.core.masking import redact
from noslip.core.text import encodable
from noslip.gates.verdict import EXIT_CODES, Conclusion
from noslip.runner.results.header import RunHeader


class Console(Protocol):
    def report(self, result: Result, shard: str | None) -> None: ...
    def annotate(self, lines: Sequence[str]) -> None: ...
    def warn(self, message: str) -> None: ...


@dataclass(frozen=True)
class Publisher:
    """Tells everyone who waits for a verdict, however the command ends."""

    config: Path
    outputs: Sequence[Path]  # absolute, as an agent may change the working folder
    tier: str | None = None
    suites: Sequence[str] = ()
    alert: bool = False
    comment: bool = True  # False for a run that has no verdict on the whole change
    shard: str | None = None  # a shard has no verdict at all: `noslip merge` speaks for it
    inputs: Sequence[Path] = ()  # files that no output may replace, beside the project's

    def run(self, measure: Callable[[Project], Result], console: Console) -> int:
        """Load the project, measure it and publish the result. Returns the exit code."""
        check_reports(self.outputs, self.config, self.inputs)
        with self._reporting_errors(None, console):
            project = project_at(self.config)
        with self._reporting_errors(project, console):
            if self.alert:
                from noslip.alerts import check_ready

                check_ready(project)
            try:
                result = measure(project)
            except Interrupted as interruption:
                result = interruption.result
        return self.publish(result, console, project)

    def publish(self, result: Result, console: Console, project: Project | None = None) -> int:
        try:
            console.report(result, self.shard)
            if problems := self._write_reports(result):
                if not result.exit_code:  # a lost report must not hide a fail
                    raise StorageError(problems)
                console.warn(problems)
        finally:
            self._notify(result, project, console)
        return result.exit_code

    def _write_reports(self, result: Result) -> str:
        """Returns what went wrong. A file that cannot be written does not cost the others."""
        problems = []
        for path in self.outputs:
            try:
                result.write(path)
            except StorageError as error:
                problems.append(str(error))
                with suppress(OSError):  # an earlier run's report must not stand for this one
                    path.unlink()
        return "\n".join(dict.fromkeys(problems))

    @contextmanager
    def _reporting_errors(self, project: Project | None, console: Console) -> Iterator[None]:
        """Without this, CI would show no report, or the one that an earlier run left."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            result = self._error_result(error, project)
            with suppress(NoslipError, OSError):  # the first error is the one to show
                self._write_reports(result)
            self._notify(result, project, console)
            raise

    def _error_result(self, error: BaseException, project: Project | None) -> Result:
        reason, code = f"noslip itself failed: {error!r}", EXIT_CODES["error"]
        if isinstance(error, NoslipError):
            reason, code = str(error), error.exit_code
        elif isinstance(error, KeyboardInterrupt):
            reason = "The run was interrupted."
        stopped = Conclusion.error("stopped", redact(encodable(reason)))
        # A report without a suite would be an empty, and so green, JUnit file.
        names = self.suites or (list(project.suites()) if project else [self.config.stem])
        header = RunHeader.begin(
            project.path if project else self.config, self.tier or DEFAULT_TIER
        )
        run = header.result([stopped.of_suite(name) for name in names])
        return Result._of(replace(run, reason=stopped.reason, exit_code=code), None)

    def _notify(self, result: Result, project: Project | None, console: Console) -> None:
        in_github = os.environ.get("GITHUB_ACTIONS") == "true"
        if not (self.alert or in_github):
            return
        from noslip.ci import github

        config = path_in_repository(project.path if project else self.config.resolve())
        if self.alert and project:
            from noslip.alerts import send
            from noslip.alerts.runs import run_alert

            with suppress(NoslipError):  # a bad `alerts` section is the error being reported
                for delivery in wait_for(send(project, run_alert(result, config))):
                    console.warn(str(delivery))
                    if in_github and not delivery.delivered:
                        console.annotate([github.annotation("warning", "noslip", str(delivery))])
        if in_github and self.shard is None:
            console.annotate(github.annotations(result, project))
            try:
                github.write_step_files(result)
            except OSError as error:
                console.warn(f"Cannot write the job's summary: {error.strerror}.")
            subject = [config, result.tier, *sorted(self.suites)]
            if self.comment and (problem := wait_for(github.comment(result, subject))):
                console.warn(problem)
