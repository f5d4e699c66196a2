"""What an agent needs of its machine, so that a copy elsewhere can be told from the real thing."""

import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from noslip.agents.isolation import notes
from noslip.files import digest_files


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


def lack_in(error: BaseException | None) -> notes.Lack | None:
    """The module, file or environment variable for want of which this was raised."""
    for _ in range(10):  # a chain of causes may be a circle
        match error:
            case ModuleNotFoundError(name=str(name)):
                return notes.Lack("module", name)
            case FileNotFoundError(filename=str() | Path() as file):
                return notes.Lack("file", str(Path(file).absolute()))
            case KeyError(args=(str(name),)) if name.isupper():
                return notes.Lack("variable", name)
        error = error and error.__cause__
    return None
