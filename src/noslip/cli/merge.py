"""`noslip merge`."""

from pathlib import Path

import click

import noslip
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
    from noslip.api.publishing import Publisher
    from noslip.cli import _console

    publisher = Publisher(config.absolute(), [path.absolute() for path in outputs], alert=alert)
    return publisher.run(lambda project: noslip.merge(shards, config=project, base=base), _console)


COMMANDS = [merge]
