"""Writes commands.md from the commands' own help. Run `python docs/generate_commands.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from noslip.cli.commands import root

PAGE = Path(__file__).with_name("commands.md")


def contexts(context: click.Context | None = None) -> Iterator[click.Context]:
    """One for every command, each group before its members."""
    context = context or click.Context(root, info_name="noslip")
    yield context
    if isinstance(context.command, click.Group):
        for name, command in sorted(context.command.commands.items()):
            yield from contexts(click.Context(command, context, name))


def render() -> str:
    top, *others = contexts()
    index = [
        f"| [`{c.command_path}`](#{c.command_path.replace(' ', '-')}) | {_summary(c)} |"
        for c in others
    ]
    blocks = [
        "# Commands",
        "<!-- Written by generate_commands.py. Edit the commands' help, and run it again. -->",
        *_description(top),
        "Every command takes `-h` or `--help`. Each has a function in [the Python API](api.md), "
        "except `view`.",
        "\n".join(["| Command | What it does |", "|---|---|", *index]),
        *(block for context in others for block in _section(context)),
    ]
    return "\n\n".join(blocks) + "\n"


def _summary(context: click.Context) -> str:
    return context.command.get_short_help_str(200)


def _section(context: click.Context) -> Iterator[str]:
    usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
    yield f"{'#' * len(context.command_path.split())} {context.command_path}"
    yield f"```text\n{usage}\n```"
    yield from _description(context)
    options = [each for each in context.command.params if isinstance(each, click.Option)]
    records = filter(None, (option.get_help_record(context) for option in options))
    rows = [f"| `{_cell(flags)}` | {_cell(meaning)} |" for flags, meaning in records]
    if rows:
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])


def _description(context: click.Context) -> Iterator[str]:
    """Click keeps the line breaks of a paragraph that starts with a backspace."""
    for paragraph in inspect.cleandoc(context.command.help or "").split("\n\n"):
        verbatim = inspect.cleandoc(paragraph.removeprefix("\b"))
        yield f"```text\n{verbatim}\n```" if paragraph.startswith("\b") else paragraph


def _cell(text: str) -> str:
    return re.sub(r"\s+", " ", text).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
