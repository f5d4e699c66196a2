"""The edits that CI makes to the baselines: promoted runs, and renewed judge certificates."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from noslip.baseline.certificate import certificates_path
from noslip.baseline.file import read_baseline
from noslip.ci.proposal import Edit, Superseded
from noslip.config.project import Project
from noslip.core.errors import NoslipError
from noslip.core.files import replacing
from noslip.core.git import changed_files
from noslip.core.results import RunRecord, RunResult
from noslip.promotion.promote import promote_run
from noslip.store.portable import open_run_file


@contextmanager
def promotion(file: Path) -> Iterator[Edit]:
    """`file` is a portable run, so the job that may write never runs the agent."""
    store, result = open_run_file(file)
    with store:
        run = store.find(result.id)

        def edit(folder: Path) -> list[str]:
            promoted = list(_promoted(folder, result))
            if any(theirs.id == run.id for _, theirs in promoted):
                return [f"Run {run.id} is promoted already."]
            # If newer code was promoted while this run was going, its old scores must stay out.
            later = [(ours, theirs) for ours, theirs in promoted if theirs.started > ours.started]
            outdated = f"Run {run.id} is left out: newer code has been promoted since."
            if any(ours.code != theirs.code for ours, theirs in later):
                raise Superseded(outdated)
            try:
                promotions = promote_run(store, run, folder)
            except NoslipError:
                if later and not result.exit_code and not result.unmerged_ref:
                    raise Superseded(outdated) from None
                raise
            return [n for p in promotions for n in (f"{p.suite}: promoted run {p.run}.", *p.notes)]

        yield edit


def _promoted(folder: Path, result: RunResult) -> Iterator[tuple[RunRecord, RunRecord]]:
    """Each suite's record of this run, beside each run in that suite's baseline."""
    for suite in result.suites:
        if suite.record and (baseline := read_baseline(folder, suite.name)):
            yield from ((suite.record, run) for run in baseline.runs)


def renewal(project: Project) -> Edit:
    """An edit that copies in the certificates that `noslip calibrate` has just written."""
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
