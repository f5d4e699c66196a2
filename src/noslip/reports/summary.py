"""The `.json` summary."""

from pathlib import Path

from noslip.core.files import write_json
from noslip.core.results import RunResult
from noslip.store.runs import Store


def write_summary(result: RunResult, store: Store, path: Path) -> None:
    write_json(path, result.to_dict())
