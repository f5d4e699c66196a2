from pathlib import Path
from typing import Any

import click

from noslip.cli._shared import config_option, output_option, suite_option


@click.command()
@config_option
@click.option("--tier", default="nightly", show_default=True, help="pr, merge, nightly or yours.")
@suite_option
@click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case.")
@click.option("--repeats", type=click.IntRange(1, 1000), metavar="K", help="Samples a case.")
@click.option("-j", "--concurrency", type=click.IntRange(1), metavar="N", help="Samples at once.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Fix the choice of samples.")
@click.option("--cache/--no-cache", default=True, help="Reuse cached calls where the tier allows.")
@click.option("--resume", is_flag=True, help="Carry on the last run, if it was cut short.")
@click.option("--base", metavar="REF", help="The git ref that this change would merge into.")
@click.option("--regrade", metavar="RUN", help="Grade a stored run's answers; call no agent.")
@output_option
def run(config: Path, outputs: tuple[Path, ...], **request: Any) -> int:
    """Run the agent on its cases and gate the result."""
    from noslip import api
    from noslip.cli._publish import check_outputs, publish
    from noslip.config.project import load_project
    from noslip.reports.progress import ProgressDisplay

    paths = [path.absolute() for path in outputs]  # an agent may change the working folder
    check_outputs(paths)
    root = load_project(config).root
    with ProgressDisplay() as progress:
        result = api.run(config, progress=progress, **request)
    publish(result, root, paths)
    return result.exit_code


COMMANDS = [run]
