"""`noslip init`: write a small project that works."""

from importlib.resources import files
from pathlib import Path

from noslip.core.errors import NoslipError
from noslip.core.files import shown, write_json, write_text
from noslip.project.schema import config_schema

_STARTER = {
    "noslip.yaml": "noslip.yaml",
    "evals/starter_agent.py": "agent.py.txt",
    "evals/cases.csv": "cases.csv",
}
SCHEMA_FILE = "evals/noslip.schema.json"


def init_project(folder: Path) -> list[Path]:
    paths = [folder / name for name in (*_STARTER, SCHEMA_FILE)]
    if taken := next((path for path in paths if path.exists()), None):
        raise NoslipError(f"{shown(taken)} already exists, and init overwrites nothing.")
    for name, source in _STARTER.items():
        write_text(folder / name, (files(__package__) / "starter" / source).read_text("utf-8"))
    write_json(folder / SCHEMA_FILE, config_schema())
    return paths
