"""`noslip prune`: remove old runs that nothing needs any more."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from noslip.baseline.file import WINDOW, read_baseline
from noslip.config.project import DEFAULT_FILE, load_project
from noslip.store.database import CACHE_FILE, FOLDER
from noslip.store.runs import COMPARISONS, Store, StoredRun, remove_runs

_LONGEST_RUN = timedelta(days=1)  # an unfinished run that is younger may still be under way


class Pruned(NamedTuple):
    removed: list[StoredRun]
    kept: int
    freed_bytes: int
    emptied_cache: bool = False  # to make room on a full disk


def prune(config: Path, keep_days: int, *, dry_run: bool = False) -> Pruned:
    """Runs of the folder's other config files are kept, since their baselines are not known.

    Runs without a config file are pruned too: comparisons, and those of suites written in Python.
    """
    root, name, baselines = _locate(config)
    if not (root / FOLDER).is_dir():
        return Pruned([], 0, 0)
    with Store(root, to_prune=True) as store:
        runs = [r for r in store.runs() if r.config == name or not (root / r.config).is_file()]
    needed = _in_windows(baselines)
    for owner in {run.config for run in runs} - {COMPARISONS}:
        own = [run for run in runs if run.config == owner]
        # A promoted run may be waiting in a pull request, and not yet in this branch's baseline.
        needed.update([own[0].id], [run.id for run in own if run.promoted][:WINDOW])
    old = [run for run in runs if run.id not in needed and _is_old(run, keep_days)]
    cache = store.path.with_name(CACHE_FILE)
    cached = cache.exists()
    freed = 0 if dry_run else remove_runs(store.path, [run.id for run in old])
    return Pruned(old, len(runs) - len(old), freed, cached and not cache.exists())


def _locate(config: Path) -> tuple[Path, str, Path]:
    """The folder, the config's name and its baselines. A folder of stored runs needs no config."""
    file = config / DEFAULT_FILE if config.is_dir() else config
    if file.name == DEFAULT_FILE and not file.exists() and (file.parent / FOLDER).is_dir():
        return file.parent, file.name, file.parent / "baselines"
    project = load_project(config)
    return project.root, project.path.name, project.baselines


def _in_windows(folder: Path) -> set[str]:
    suites = {path.name.split(".")[0] for path in folder.glob("*.json")}
    baselines = filter(None, (read_baseline(folder, suite) for suite in suites))
    return {run.id for baseline in baselines for run in baseline.runs}


def _is_old(run: StoredRun, keep_days: int) -> bool:
    age = datetime.now(UTC) - datetime.fromisoformat(run.started)
    return age >= timedelta(days=keep_days) and (run.verdict is not None or age > _LONGEST_RUN)
