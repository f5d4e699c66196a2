"""The options of a comparison, for `compare`, `promote FILE` and `accept REASON FILE`."""

import click

from noslip.cli._shared import together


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
