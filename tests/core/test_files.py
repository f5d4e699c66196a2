"""Glob patterns, as `watch` and `files` take them."""

import pytest

from noslip.core.errors import NoslipError
from noslip.core.files import matches, matching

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
def test_a_pattern_names_the_same_files_once_they_are_deleted(root, pattern, names):
    assert matching(root, [pattern]) == sorted(root / name for name in names)
    for name in FILES:
        (root / name).unlink()
    assert [name for name in FILES if matches(root / name, root, [pattern])] == names


def test_a_path_outside_the_root_matches_a_pattern_that_leads_there(root):
    gone = root.parent / "lib" / "gone.py"
    assert matches(gone, root, ["../lib/*.py"])
    assert matches(gone, root, [str(gone.parent)])
    assert not matches(gone, root, ["**"])


@pytest.mark.parametrize("pattern", ["", "/src/*.py", "src/**.py"])
def test_a_malformed_pattern_is_refused(root, pattern):
    with pytest.raises(NoslipError, match="is not a glob from the config's folder"):
        matching(root, [pattern])
