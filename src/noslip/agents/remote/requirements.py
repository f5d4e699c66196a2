"""What an agent needs of its machine, so that a cluster's machine that differs is noticed."""

import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any, Literal, NamedTuple

from noslip.core.files import digest_file
from noslip.runtime.hooks import import_hook, reporting_unset
from noslip.runtime.patches import install
from noslip.usercode.dependencies import is_user_file

# Modules that look something up on behalf of their caller.
_INTERMEDIARIES = (
    "os.",
    "collections.abc.",
    "importlib.",
    "noslip.runtime.hooks.",
    "noslip.usercode.namespaces.",
)


class MissingItem(NamedTuple):
    kind: Literal["module", "file", "variable"]
    name: str


class MissedLookups:
    """The modules and variables that the project's code looked for and did not find."""

    def __init__(self, package: str) -> None:
        self._package = package  # the agent's, which may be installed
        self._asked: dict[str, MissingItem] = {}
        install(reporting_unset, self._note_unset)
        install(import_hook, self)

    def take(self) -> list[MissingItem]:
        asked, self._asked = self._asked, {}
        return [item for key, item in list(asked.items()) if key not in sys.modules]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Notes every import, since a module that is found may still fail for lack of another."""
        if self._is_own(caller := sys._getframe(1)):
            only_looks = caller.f_back and caller.f_back.f_code.co_name == "find_spec"
            others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
            if not (only_looks and any(finder.find_spec(name, path) for finder in others)):
                self._asked[name] = MissingItem("module", name)

    def _note_unset(self, name: Any, caller: FrameType) -> None:
        # The project may also hand the name to a library that reads settings.
        naming = (frame for frame, _ in walk_stack(caller) if name in frame.f_code.co_consts)
        if any(map(self._is_own, (caller, *naming))):
            self._asked[f"${name}"] = MissingItem("variable", os.fsdecode(name))

    def _is_own(self, caller: FrameType) -> bool:
        for frame, _ in walk_stack(caller):
            module, file = f"{frame.f_globals.get('__name__')}.", frame.f_code.co_filename
            if not module.startswith(_INTERMEDIARIES):
                in_package = module.startswith(f"{self._package}.")
                return not file.startswith("<") and (is_user_file(file) or in_package)
        return False


def module_hashes(names: list[str], package: str) -> dict[str, str]:
    """Of those that are imported. By default: of the agent's package, and of any in checkouts."""
    standard = sysconfig.get_path("stdlib")

    def is_own(name: str, file: Path) -> bool:
        top = name.partition(".")[0]
        if top in ("noslip", "__main__", "__mp_main__", "sitecustomize"):
            return False
        installed = {"site-packages", "dist-packages"}.intersection(file.parts)
        return top == package or not (installed or file.is_relative_to(standard))

    hashes = {}
    for name in names or list(sys.modules):
        with suppress(TypeError):  # vars(), since a lazy module imports when asked for anything
            file = Path(vars(sys.modules.get(name)).get("__file__"))  # type: ignore[arg-type]
            if file.suffix == ".py" and (names or is_own(name, file)) and file.is_file():
                hashes[name] = digest_file(file)
    return hashes


def missing_in(error: BaseException | None) -> list[MissingItem]:
    """The module, file or environment variable whose absence raised this, if any."""
    for _ in range(10):  # a chain of causes may be a circle
        match error:
            case ModuleNotFoundError(name=str(name)):
                return [MissingItem("module", name)]
            case FileNotFoundError(filename=str() | Path() as file):
                return [MissingItem("file", str(Path(file).absolute()))]
            case KeyError(args=(str(name),)) if name.isupper():
                return [MissingItem("variable", name)]
        error = error and error.__cause__
    return []
