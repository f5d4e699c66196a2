"""`noslip view`."""

from contextlib import suppress
from pathlib import Path

import click

from noslip.cli._shared import config_option, say
from noslip.core.errors import NoslipError

_USUAL_PORT = 7575


@click.command()
@config_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"0 takes any free port.  [default: {_USUAL_PORT} if it is free]",
)
@click.option("--open", "browse", is_flag=True, help="Open it in a browser.")
def view(config: Path, port: int | None, browse: bool) -> None:
    """Browse runs, trends and the canary, on this machine only."""
    import webbrowser

    from noslip.store.runs import Store
    from noslip.viewer.server import Viewer

    with Store.beside(config) as store:
        root = store.root
    try:
        viewer = Viewer(root, _USUAL_PORT if port is None else port)
    except NoslipError:
        if port is not None:
            raise
        viewer = Viewer(root, 0)
    with viewer, suppress(KeyboardInterrupt):
        say(f"Serving {viewer.url} until Ctrl-C.")
        if browse:
            webbrowser.open(viewer.url)
        viewer.serve_forever()


COMMANDS = [view]
