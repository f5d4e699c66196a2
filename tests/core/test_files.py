"""Glob patterns, as `watch` and `files` take them."""

import pytest

from noslip.core.errors import NoslipError
from noslip.core.files import matching

FILES = ["a.py", ".env", "src/b.py", "src/.hidden/c.py", "src/deep/d.txt", "{x,y}.txt"]


@pytest.fixture
def root(tmp_path):
    for name in [*FILES, "src/__pycache__/b.pyc"]:
        (path := tmp_path / "app [v2]" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return tmp_path / "app [v2]"


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        (".", FILES),
        ("./**", FILES),
        ("*.py", ["a.py"]),
        ("*env", [".env"]),
        ("**/*.py", ["a.py", "src/b.py", "src/.hidden/c.py"]),
        ("src", FILES[2:5]),
        ("src/", FILES[2:5]),
        ("s?c/**", FILES[2:5]),
        ("src/*.py", ["src/b.py"]),
        ("{x,y}.txt", ["{x,y}.txt"]),
        ("A.py*x", []),
    ],
)
def test_the_files_that_a_pattern_names(root, pattern, names):
    assert matching(root, [pattern]) == sorted(root / name for name in names)


def test_a_pattern_may_lead_out_of_the_root(root):
    assert matching(root / "src", ["../*.py"]) == [root / "src/../a.py"]


@pytest.mark.parametrize("pattern", ["", "/src/*.py", "src/**.py"])
def test_a_malformed_pattern_is_refused(root, pattern):
    with pytest.raises(NoslipError, match="is not a glob from the config's folder"):
        matching(root, [pattern])
