"""The `.json` summary."""

from pathlib import Path

from noslip.files import write_json
from noslip.results import Result
from noslip.store.runs import Store


def write_summary(result: Result, store: Store, path: Path) -> None:
    write_json(path, result.to_dict())
