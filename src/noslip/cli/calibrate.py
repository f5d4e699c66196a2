"""`noslip calibrate`."""

from itertools import chain, repeat
from pathlib import Path
from typing import Any

import click

import noslip
from noslip.cli._shared import FILE, config_option, json_option, say, suite_option

_SHARE = click.FloatRange(0, 1)


@click.command()
@config_option
@suite_option
@click.option("--grader", "graders", multiple=True, metavar="NAME", help="Only this judge.")
@click.option("--cases", type=FILE, help="Labelled answers, in place of the config's.")
@click.option("--verdicts", type=FILE, help="Columns human, judge, judge_swapped; calls no model.")
@click.option("--versus", metavar="NAME", help="Compare with this model, or column of --verdicts.")
@click.option("--min-kappa", type=_SHARE, help="With --verdicts: exit 1 below this.")
@click.option("--min-accuracy", type=_SHARE, help="With --verdicts: exit 1 below this.")
@json_option
def calibrate(output: Path | None, **options: Any) -> int:
    """Measure judges against people's labels, and certify them."""
    from noslip.api.outputs import check_json
    from noslip.calibration.report import as_json, as_lines
    from noslip.core.files import write_json

    check_json(output, options["config"], [options["cases"], options["verdicts"]])
    gaps = chain([[]], repeat([""]))  # an empty line between two judges
    judges = noslip.calibrate(progress=lambda judge: say(*next(gaps), *as_lines(judge)), **options)
    if output:
        write_json(output, as_json(judges))
    return int(any(judge.verdict == "rejected" for judge in judges))


COMMANDS = [calibrate]
