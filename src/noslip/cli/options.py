"""The options that several commands have in common."""

from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(path_type=Path, dir_okay=False)

config_option = click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path),
    default="noslip.yaml",
    metavar="FILE",
    help="The config file.  [default: noslip.yaml]",
)
suite_option = click.option(
    "--suite", "suites", multiple=True, metavar="NAME", help="Only this suite. May be repeated."
)
output_option = click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=FILE,
    help="Write a report; the extension picks the format. May be repeated.",
)
json_option = click.option("-o", "--output", type=FILE, help="Write it all to a .json file.")


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def json_writer(
    path: Path | None, config: Path, inputs: Iterable[str | Path | None] = ()
) -> Callable[[Any], None]:
    """Check the file of `json_option` before the work starts. The function returned writes it."""
    from noslip.api.output_paths import check_json
    from noslip.core.files import write_json

    check_json(path, config, inputs)
    return lambda value: write_json(path, value) if path else None


def _ranges(_: object, __: object, texts: tuple[str, ...]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for text in texts:
        metric, _, ends = text.rpartition("=")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            raise click.BadParameter(f'"{text}" is no range. Write it as 1:5.') from None
        ranges[metric] = low, high
    return ranges


# For `compare`, `promote FILE` and `accept REASON FILE`.
compare_options = together(
    click.option(
        "--metric",
        "metrics",
        multiple=True,
        metavar="NAME",
        help="Gate only this. May be repeated.",
    ),
    click.option(
        "--range",
        "ranges",
        multiple=True,
        callback=_ranges,
        metavar="[METRIC=]LOW:HIGH",
        help="The scale of the scores.  [default: 0:1]",
    ),
    click.option("--min-effect", type=float, help="The least drop that fails.  [default: 0.02]"),
    click.option("--detect", type=float, help="The drop that a pass rules out.  [default: 0.05]"),
    click.option("--floor", type=float, metavar="MIN", help="Also gate the level of each score."),
    click.option(
        "--on-inconclusive",
        type=click.Choice(["warn", "block"]),
        help="With block, an inconclusive result exits 4.  [default: warn]",
    ),
    click.option("--rebaseline", is_flag=True, help="Set aside edited and removed cases."),
)
