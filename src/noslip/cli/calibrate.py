from pathlib import Path

import click

from noslip.cli._shared import config_option, say, suite_option

_FILE = click.Path(path_type=Path, dir_okay=False)
_SHARE = click.FloatRange(0, 1)


@click.command()
@config_option
@suite_option
@click.option("--grader", "graders", multiple=True, metavar="NAME", help="Only this judge.")
@click.option("--cases", type=_FILE, help="Labelled answers, in place of the config's.")
@click.option("--verdicts", type=_FILE, help="Columns human, judge, judge_swapped; calls no model.")
@click.option("--versus", metavar="NAME", help="Compare with this model, or column of --verdicts.")
@click.option("--min-kappa", type=_SHARE, help="With --verdicts: exit 1 below this.")
@click.option("--min-accuracy", type=_SHARE, help="With --verdicts: exit 1 below this.")
@click.option("-o", "--output", type=_FILE, help="Write the figures to a .json file.")
def calibrate(
    config: Path,
    suites: tuple[str, ...],
    graders: tuple[str, ...],
    cases: Path | None,
    verdicts: Path | None,
    versus: str | None,
    min_kappa: float | None,
    min_accuracy: float | None,
    output: Path | None,
) -> int:
    """Measure judges against people's labels, and certify them."""
    import asyncio

    from noslip import calibration as job
    from noslip.calibration.findings import Calibration
    from noslip.calibration.report import as_json, as_lines
    from noslip.config.project import load_project
    from noslip.core.files import write_json
    from noslip.graders.model_based.certification import Requirement

    barred = min_kappa is not None or min_accuracy is not None
    if output and output.suffix.lower() != ".json":
        raise click.UsageError("The name after -o must end in .json.")
    if output and output.resolve() in (path.resolve() for path in (cases, verdicts) if path):
        raise click.UsageError("-o would overwrite the labels. Give it another name.")
    if verdicts and (cases or graders or suites):
        raise click.UsageError("--verdicts takes the place of --cases, --grader and --suite.")
    if barred and not verdicts:
        raise click.UsageError("A configured judge's bar is in the config, under `calibration`.")
    judges: list[Calibration] = []

    def show(findings: Calibration) -> None:
        say(*[""] * bool(judges), *as_lines(findings))
        judges.append(findings)

    async def show_each() -> None:
        async for findings in job.calibrate(load_project(config), suites, graders, cases, versus):
            show(findings)

    if verdicts:
        bar = Requirement(min_kappa=min_kappa or 0, min_accuracy=min_accuracy or 0)
        show(job.calibrate_verdicts(verdicts, versus, bar if barred else None))
    else:
        asyncio.run(show_each())
    if output:
        write_json(output, as_json(judges))
    return int(any(judge.verdict == "rejected" for judge in judges))


COMMANDS = [calibrate]
