"""Where a run goes: the terminal, the files that -o names, the CI service and the alerts."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from noslip.api import wait_for
from noslip.cli._inputs import refuse_overwriting
from noslip.cli._shared import say
from noslip.config.project import Project, load_project
from noslip.core.errors import NoslipError, StorageError
from noslip.core.git import current_commit, unmerged_ci_ref
from noslip.core.masking import redact
from noslip.core.results import RunResult
from noslip.core.text import encodable
from noslip.gates.verdict import EXIT_CODES, Conclusion
from noslip.reports import wording, writer_for
from noslip.reports.terminal import print_report
from noslip.runner.changes import path_in_repository
from noslip.runner.session import new_run_id
from noslip.store.runs import Store


def check_outputs(outputs: Sequence[Path]) -> None:
    """Call before a run, so that a bad name costs no calls."""
    for path in outputs:
        writer_for(path)


def publish(result: RunResult, root: Path, outputs: Sequence[Path]) -> None:
    """Report a result that no config describes, such as a comparison."""
    with _printing():
        print_report(result)
    try:
        _write_reports(result, root, outputs)
    finally:
        _tell_github(result, None)


@contextmanager
def _printing() -> Iterator[None]:
    """A reader that has gone, as `| head` does, must cost neither the reports nor the exit code."""
    try:
        yield
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit


def _write_reports(result: RunResult, root: Path, outputs: Sequence[Path]) -> None:
    try:
        with Store(root) as store:
            _write_files(result, store, outputs)
    except StorageError as error:
        if not result.exit_code:
            raise
        say(str(error), error=True)  # a lost report must not hide a fail


def _write_files(result: RunResult, store: Store, outputs: Sequence[Path]) -> None:
    """A file that cannot be written does not cost the others."""
    problems = []
    for path in outputs:
        try:
            writer_for(path)(result, store, path)
        except StorageError as error:
            problems.append(str(error))
            with suppress(OSError):  # an earlier run's report must not stand for this one
                path.unlink()
    if problems:
        raise StorageError("\n".join(problems))


@dataclass(frozen=True)
class Audience:
    """Everyone who waits for a verdict. They hear of it however the command ends."""

    config: Path
    outputs: Sequence[Path]  # absolute, as an agent may change the working folder
    tier: str
    suites: Sequence[str] = ()
    alert: bool = False
    comment: bool = True  # False for a run that has no verdict on the whole change
    shard: str | None = None  # a shard has no verdict at all: `noslip merge` speaks for it

    def hear(self, measure: Callable[[Project], RunResult]) -> int:
        """Load the project, measure it and tell everyone. Returns the exit code."""
        check_outputs(self.outputs)
        with self._reporting_stops(None):
            project = load_project(self.config)
        refuse_overwriting(project, self.outputs)
        with self._reporting_stops(project):
            if self.alert:
                from noslip.alerts import check_ready

                check_ready(project)
            result = measure(project)
        try:
            with _printing():
                self._print(result)
            _write_reports(result, project.root, self.outputs)
        finally:
            self._tell_services(result, project)
        return result.exit_code

    def _print(self, result: RunResult) -> None:
        if self.shard is None or result.exit_code:
            print_report(result)
            return
        say(*(f"{suite.name}: {wording.effort(suite)}" for suite in result.suites))
        say(f"Shard {self.shard} is done. `noslip merge` gives the verdict on all the shards.")

    @contextmanager
    def _reporting_stops(self, project: Project | None) -> Iterator[None]:
        """Without this, CI would show no report, or the one that an earlier run left."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            result = self._stopped(error, project)
            with (
                suppress(NoslipError, OSError),  # the first error is the one to show
                TemporaryDirectory() as folder,
                Store(Path(folder)) as store,
            ):
                store.begin_run(result.id, result.config, result.started, result.tier, None)
                store.finish_run(result)
                _write_files(result, store, self.outputs)
            self._tell_services(result, project)
            raise

    def _stopped(self, error: BaseException, project: Project | None) -> RunResult:
        reason, code = f"noslip itself failed: {error!r}", EXIT_CODES["error"]
        if isinstance(error, NoslipError):
            reason, code = str(error), error.exit_code
        elif isinstance(error, KeyboardInterrupt):
            reason = "The run was interrupted."
        reason = redact(encodable(reason))
        # A report without a suite would be an empty, and so green, JUnit file.
        names = self.suites or (list(project.suites()) if project else [self.config.stem])
        folder = project.root if project else self.config.parent
        return RunResult(
            verdict="error",
            cause="stopped",
            deciding_suite=0,
            reason=reason,
            exit_code=code,
            tier=self.tier,
            id=new_run_id(),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            seconds=0.0,
            seed=0,
            config=self.config.name,
            commit=current_commit(folder),
            unmerged_ref=unmerged_ci_ref(folder),
            suites=tuple(Conclusion.error("stopped", reason).of_suite(name) for name in names),
        )

    def _tell_services(self, result: RunResult, project: Project | None) -> None:
        config = path_in_repository(project.path if project else self.config.resolve())
        if self.alert and project:
            _send_alerts(result, project, config)
        if self.shard is None:
            subject = [config, result.tier, *sorted(self.suites)]
            _tell_github(result, project, subject if self.comment else None)


def _in_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _tell_github(
    result: RunResult, project: Project | None, subject: Sequence[str] | None = None
) -> None:
    """With a `subject`, the pull request's comment on it is kept up to date as well."""
    if not _in_github():
        return
    from noslip.ci import github

    with _printing():
        for line in github.annotations(result, project):
            click.echo(line)
    try:
        github.write_step_files(result)
    except OSError as error:
        say(f"Cannot write the job's summary: {error.strerror}.", error=True)
    if subject and (problem := wait_for(github.comment(result, subject))):
        say(problem, error=True)


def _send_alerts(result: RunResult, project: Project, config: str) -> None:
    from noslip.alerts import send
    from noslip.alerts.runs import run_alert

    with suppress(NoslipError):  # a bad `alerts` section is the error being reported
        for delivery in wait_for(send(project, run_alert(result, config))):
            say(str(delivery), error=True)
            if not delivery.delivered and _in_github():
                from noslip.ci.github import annotation

                click.echo(annotation("warning", "noslip", str(delivery)))
