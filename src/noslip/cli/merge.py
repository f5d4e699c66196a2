from pathlib import Path

import click

from noslip.cli._shared import config_option, output_option


@click.command()
@config_option
@click.argument("shards", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--base", metavar="REF", help="The git ref that this change would merge into.")
@click.option("--alert", is_flag=True, help="Send the verdict to the config's alerts.")
@output_option
def merge(
    config: Path, shards: tuple[Path, ...], base: str | None, alert: bool, outputs: tuple[Path, ...]
) -> int:
    """Gate the samples of all a run's shards together."""
    from noslip import api
    from noslip.cli._publish import Audience
    from noslip.config.tiers import DEFAULT_TIER
    from noslip.runner import merge as job

    files, reports = ([path.absolute() for path in paths] for paths in (shards, outputs))
    return Audience(config.absolute(), reports, DEFAULT_TIER, alert=alert).hear(
        lambda project: api.reviewed(project, base, lambda: api.wait_for(job.merge(project, files)))
    )


COMMANDS = [merge]
