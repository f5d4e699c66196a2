"""What an agent needs of its machine, so that a cluster's machine that differs is noticed."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

from noslip.agents.remote.messages import MissingItem
from noslip.core.files import digest_files
from noslip.usercode.dependencies import is_user_file

# Modules that look something up on behalf of their caller.
_INTERMEDIARIES = (
    "os.",
    "collections.abc.",
    "importlib.",
    "noslip.runtime.hooks.",
    "noslip.usercode.namespaces.",
)


class MissedLookups:
    """The modules and variables that the project's own code asked for in vain, raising or not."""

    def __init__(self, reference: str) -> None:
        self._package = reference.partition(":")[0].partition(".")[0]
        self._asked: dict[str, MissingItem] = {}

    def watch(self) -> None:
        """For the rest of the process. `getenv`, `get` and `in` all end in `__getitem__`."""
        environ: Any = type(os.environ)
        get = environ.__getitem__

        def noting(variables: Any, name: Any) -> Any:
            try:
                return get(variables, name)
            except KeyError:
                # The project may also hand the name to a library that reads settings.
                callers = [frame for frame, _ in walk_stack(sys._getframe().f_back)]
                naming = (frame for frame in callers if name in frame.f_code.co_consts)
                if any(map(self._is_own, (*callers[:1], *naming))):
                    self._asked[f"${name}"] = MissingItem("variable", os.fsdecode(name))
                raise

        environ.__getitem__ = noting
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Notes every import, since a module that is found may still fail for lack of another."""
        if self._is_own(frame := sys._getframe().f_back):
            only_looks = frame and frame.f_back and frame.f_back.f_code.co_name == "find_spec"
            others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
            if not (only_looks and any(finder.find_spec(name, path) for finder in others)):
                self._asked[name] = MissingItem("module", name)

    def take(self) -> list[MissingItem]:
        asked, self._asked = self._asked, {}
        return [item for key, item in list(asked.items()) if key not in sys.modules]

    def _is_own(self, frame: FrameType | None) -> bool:
        while frame and (module := f"{frame.f_globals.get('__name__')}.").startswith(
            _INTERMEDIARIES
        ):
            frame = frame.f_back
        if frame is None or (file := frame.f_code.co_filename).startswith("<"):
            return False
        return is_user_file(file) or module.startswith(f"{self._package}.")


def own_modules(reference: str) -> list[str]:
    """The imported modules that no release number stands for: the agent's, and any in checkouts."""
    package = reference.partition(":")[0].partition(".")[0]
    standard = sysconfig.get_path("stdlib")

    def is_own(name: str, file: Path) -> bool:
        top = name.partition(".")[0]
        if top in ("noslip", "__main__", "__mp_main__", "sitecustomize"):
            return False
        installed = {"site-packages", "dist-packages"}.intersection(file.parts)
        return top == package or not (installed or file.is_relative_to(standard))

    return [name for name, file in _sources(list(sys.modules)).items() if is_own(name, file)]


def module_hashes(names: Iterable[str]) -> dict[str, str]:
    return {
        name: digest_files(file.parent, [file])[file.name] for name, file in _sources(names).items()
    }


def _sources(names: Iterable[str]) -> dict[str, Path]:
    files = {}
    for name in names:
        with suppress(TypeError):  # vars(), since a lazy module imports when asked for anything
            file = Path(vars(sys.modules.get(name)).get("__file__"))  # type: ignore[arg-type]
            if file.suffix == ".py" and file.is_file():
                files[name] = file
    return files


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
