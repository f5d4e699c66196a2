"""The commands' help, and the reference that is generated from it."""

import runpy
import subprocess
import sys
from pathlib import Path

import click

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_commands.py"))


def test_the_command_reference_is_current():
    written = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert written == GENERATOR["render"](), "Run `python docs/generate_commands.py`."


def test_every_command_and_option_has_help():
    for context in GENERATOR["contexts"]():
        options = [each for each in context.command.params if isinstance(each, click.Option)]
        for each in [context.command, *options]:
            assert (each.help or "").partition("[default")[0], (context.command_path, each.name)


def test_help_imports_no_feature_or_heavy_library():
    script = "import sys, noslip.cli; noslip.cli.dispatch(['--help']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "noslip.cli.commands.running" in loaded
    assert not loaded & {"noslip.api", "noslip.config", "numpy", "yaml", "rich", "asyncio"}
