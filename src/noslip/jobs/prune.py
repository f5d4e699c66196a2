"""`noslip prune`: remove old runs that nothing needs any more."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from noslip.baseline.file import WINDOW, read_baseline
from noslip.config.project import DEFAULT_FILE, load_project
from noslip.store.runs import COMPARISONS, Store, StoredRun

_LONGEST_RUN = timedelta(days=1)  # an unfinished run that is younger may still be under way


class Pruned(NamedTuple):
    removed: list[StoredRun]
    kept: int
    freed_bytes: int


def prune(config: Path, keep_days: int, *, dry_run: bool = False) -> Pruned:
    """Of this config's runs, and of comparisons. Other configs in the folder keep theirs."""
    with Store.beside(config) as store:
        name, folder = _place(config, store)
        runs = [run for run in store.runs() if run.config in (name, COMPARISONS)]
        needed = _in_windows(folder)
        # Their promotion may still be on its way to this branch.
        needed.update([run.id for run in runs if run.promoted][:WINDOW])
        needed.update([run.id for run in runs if run.config == name][:1])
        old = [run for run in runs if run.id not in needed and _is_old(run, keep_days)]
        size = store.size()
        if old and not dry_run:
            store.remove([run.id for run in old])
        return Pruned(old, len(runs) - len(old), max(size - store.size(), 0))


def _place(config: Path, store: Store) -> tuple[str, Path]:
    """The config's name and its baselines. Those who only compare files have no config."""
    if not config.exists() and all(run.config == COMPARISONS for run in store.runs()):
        return DEFAULT_FILE, config.parent / "baselines"
    project = load_project(config)
    return project.path.name, project.baselines


def _in_windows(folder: Path) -> set[str]:
    suites = {path.name.split(".")[0] for path in folder.glob("*.json")}
    baselines = filter(None, (read_baseline(folder, suite) for suite in suites))
    return {run.id for baseline in baselines for run in baseline.runs}


def _is_old(run: StoredRun, keep_days: int) -> bool:
    age = datetime.now(UTC) - datetime.fromisoformat(run.started)
    return age >= timedelta(days=keep_days) and (run.verdict is not None or age > _LONGEST_RUN)
