"""Rules of the source tree that import-linter's layers do not cover."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import noslip

SOURCE = Path(noslip.__file__).parent


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("noslip", cache_dir=None)
    # The top of the package loads its public names on first use.
    imports = {
        module: graph.find_modules_directly_imported_by(module)
        for module in graph.modules - {"noslip"}
    }
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name.lstrip("_")
        for file in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_every_package_says_what_it_is_for():
    packages = SOURCE.rglob("__init__.py")
    assert [p for p in packages if not ast.get_docstring(ast.parse(p.read_bytes()))] == []


def test_the_architecture_page_names_files_that_exist():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    paths = set(re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", page))
    missing = [
        p for p in paths if not (SOURCE / p).exists() and not p.startswith(("tests/", "noslip/"))
    ]
    assert len(paths) > 30 and missing == []
