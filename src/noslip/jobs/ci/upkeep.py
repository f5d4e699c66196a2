"""The edits that CI makes to the baselines: promoted runs, and renewed judge certificates."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from noslip.baseline.certificate import certificates_path
from noslip.baseline.file import read_baseline
from noslip.config.project import Project
from noslip.errors import NoslipError
from noslip.files import replacing
from noslip.jobs.ci.proposal import Edit, Superseded
from noslip.jobs.promote import promote_run
from noslip.results import Result
from noslip.runner.scope import changed_files
from noslip.store.portable import import_run
from noslip.store.runs import Store


@contextmanager
def promotion(file: Path) -> Iterator[Edit]:
    """`file` is a portable run, so the job that may write never runs the agent."""
    with TemporaryDirectory() as scratch, Store(Path(scratch)) as store:
        run = store.find(import_run(store, file))
        result = store.result(run.id)

        def edit(folder: Path) -> list[str]:
            if run.id in (promoted := _promoted(folder, result)):
                return [f"Run {run.id} is promoted already."]
            try:
                promotions = promote_run(store, run, folder)
            except NoslipError as refusal:
                known = {record.id for suite in result.suites for record in suite.history}
                if result.exit_code or result.unmerged_ref or promoted <= known:
                    raise
                raise Superseded(f"{refusal} A newer promotion has taken its place.") from None
            return [n for p in promotions for n in (f"{p.suite}: promoted run {p.run}.", *p.notes)]

        yield edit


def _promoted(folder: Path, result: Result) -> set[str]:
    baselines = (read_baseline(folder, suite.name) for suite in result.suites)
    return {run.id for baseline in baselines if baseline for run in baseline.runs}


def renewal(project: Project) -> Edit:
    """The certificates that `noslip calibrate` has just written."""
    changed = set(changed_files(project.root, "HEAD"))
    paths = (certificates_path(project.baselines.resolve(), name) for name in project.suites())
    renewed = [path for path in paths if path in changed and path.exists()]

    def edit(folder: Path) -> list[str]:
        if not renewed:
            raise Superseded("No certificate has changed.")
        for path in renewed:
            with replacing(folder / path.name) as file:
                file.write(path.read_bytes())
        return [f"Renewed {path.name}." for path in renewed]

    return edit
