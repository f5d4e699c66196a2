"""Makes Python import a commit's code wherever it would have imported the checkout's.

An editable install, PYTHONPATH or a line in the agent may point at the user's checkout, and then
every commit would run the same code. A copy of this file is put on PYTHONPATH as `sitecustomize`,
so that it also holds in the Pythons that an agent starts. Those may be older, and lack noslip.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

CHECKOUT, WORKTREE, OWN_HOME = "NOSLIP_CHECKOUT", "NOSLIP_WORKTREE", "NOSLIP_OWN_HOME"
# Beside the worktrees: a list of the modules that changed, and a mark for each found elsewhere.
MODULES, COPIES = "modules", "copies"


class CheckoutRedirect:
    def __init__(self, checkout: Path, worktree: Path, own_home: str) -> None:
        self._checkout, self._worktree, self._own_home = checkout, worktree, own_home
        # A virtual environment, or the temporary folder, may well be inside the checkout.
        homes = (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve(), worktree.parent)
        self._exempt = [home for home in homes if checkout in home.parents]
        self._changed = set((worktree.parent / MODULES).read_text("utf-8").split())

    def moved(self, place: str) -> str:
        """The commit's counterpart of a path to the checkout's code. Others stay as they are."""
        path = Path(place).resolve()
        around = {path, *path.parents}
        installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        if self._checkout not in around or installed or not around.isdisjoint(self._exempt):
            return place
        return str(self._worktree / path.relative_to(self._checkout))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] == "noslip":  # which may itself live in the checkout
            inside = name == "noslip" and self.moved(self._own_home) != self._own_home
            return PathFinder.find_spec(name, [self._own_home]) if inside else None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        if (moved := self.moved(spec.origin)) == spec.origin:
            if name in self._changed and self._worktree not in Path(moved).resolve().parents:
                (self._worktree.parent / COPIES).mkdir(exist_ok=True)
                (self._worktree.parent / COPIES / name).touch()
            return spec
        if Path(moved).is_file():
            return spec_from_file_location(name, moved)
        # At this commit it may have been a module where it is now a package, or the reverse.
        folder = Path(moved).parents[spec.submodule_search_locations is not None]
        found = PathFinder.find_spec(name, [str(folder)])
        if found is None:
            raise ModuleNotFoundError(
                f"{name} is in the checkout but not in this commit", name=name
            )
        return found


def _install() -> None:
    checkout, worktree = Path(os.environ[CHECKOUT]), Path(os.environ[WORKTREE])
    redirect = CheckoutRedirect(checkout, worktree, os.environ[OWN_HOME])
    here = Path(__file__).parent
    sys.path[:] = [redirect.moved(entry) for entry in sys.path if Path(entry) != here]
    sys.meta_path.insert(0, redirect)
    if PathFinder.find_spec(__name__):  # the one that this file has hidden
        del sys.modules[__name__]
        importlib.import_module(__name__)


if __name__ == "sitecustomize":
    _install()
