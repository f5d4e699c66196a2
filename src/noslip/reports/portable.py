"""`.jsonl`: the run with every sample, for `noslip compare` and `noslip promote` elsewhere."""

from pathlib import Path

from noslip.core.results import RunResult
from noslip.store.portable import write_run
from noslip.store.runs import Store


def write_portable(result: RunResult, store: Store, path: Path) -> None:
    write_run(store, result, path)
