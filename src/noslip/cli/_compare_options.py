"""The options that set the terms of a comparison, for `compare` and `promote FILE`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from noslip.comparison import CompareOptions
    from noslip.config.project import Project

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = [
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
]


def terms_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def read_terms(project: "Project | None", given: dict[str, Any]) -> "CompareOptions":
    """A config gives its alpha, and the gates that a full run of each suite has."""
    from noslip.comparison import CompareOptions

    terms = {name: value for name, value in given.items() if value is not None}
    terms["ranges"] = dict(map(_range, given["ranges"]))
    if project:
        terms["alpha"] = project.options.alpha
    if (
        project
        and terms.keys().isdisjoint(("min_effect", "detect", "floor"))
        and not terms["metrics"]
    ):
        terms["gates"] = {
            name: [
                g for g in suite["gates"].items() if "nightly" in (g["tiers"].data or ["nightly"])
            ]
            for name, suite in project.suites().items()
        }
    return CompareOptions(**terms)


def _range(text: str) -> tuple[str, tuple[float, float]]:
    metric, _, ends = text.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise click.BadParameter(f'"{text}" is no range. Write it as 1:5.', param_hint="--range")
    return metric, (low, high)
