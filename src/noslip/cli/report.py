from contextlib import ExitStack
from pathlib import Path

import click

from noslip.cli._shared import config_option, output_option, say


@click.command()
@config_option
@click.argument("run", default="latest")
@output_option
@click.pass_context
def report(context: click.Context, config: Path, run: str, outputs: tuple[Path, ...]) -> None:
    """Show a finished run again, or write its reports.

    RUN is `latest`, the start or end of a stored run's id, or a .jsonl report. The exit code is 0
    whatever the verdict.
    """
    from tempfile import TemporaryDirectory

    from noslip.core.files import shown
    from noslip.reports import writer_for
    from noslip.reports.terminal import print_report
    from noslip.store.portable import import_run
    from noslip.store.runs import Store

    writers = [(path, writer_for(path)) for path in outputs]
    if any(path.exists() for path in outputs):
        _spare_inputs(config, outputs)
    with ExitStack() as stack:
        if run.lower().endswith(".jsonl"):
            store = stack.enter_context(Store(Path(stack.enter_context(TemporaryDirectory()))))
            run = import_run(store, Path(run))
        else:
            store = stack.enter_context(Store.beside(config))
            named = context.get_parameter_source("config") != click.core.ParameterSource.DEFAULT
            run = store.find(run, config.name if named and not config.is_dir() else None).id
        result = store.result(run)
        if not writers:
            print_report(result)
        for path, write in writers:
            write(result, store, path)
            say(f"Wrote {shown(path)}: run {result.id}, {result.verdict}.")


def _spare_inputs(config: Path, outputs: tuple[Path, ...]) -> None:
    from noslip.cli._inputs import refuse_overwriting
    from noslip.config.project import load_project
    from noslip.core.errors import NoslipError

    try:
        project = load_project(config)
    except NoslipError:  # a stored run needs no config
        return
    refuse_overwriting(project, outputs)


COMMANDS = [report]
