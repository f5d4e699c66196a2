"""Where a finished run goes: the terminal, and the files that -o names."""

from collections.abc import Sequence
from pathlib import Path

from noslip.reports import writer_for
from noslip.reports.terminal import print_report
from noslip.results import Result
from noslip.store.runs import Store


def check_outputs(outputs: Sequence[Path]) -> None:
    """Call before a run, so that a bad name costs no calls."""
    for path in outputs:
        writer_for(path)


def publish(result: Result, root: Path, outputs: Sequence[Path]) -> None:
    print_report(result)
    with Store(root) as store:
        for path in outputs:
            writer_for(path)(result, store, path)
