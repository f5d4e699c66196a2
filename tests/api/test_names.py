"""The public names, and the types that they hand out."""

import inspect
import subprocess
import sys
import typing
from pathlib import Path

import msgspec
import pytest

import noslip
from noslip.api.gate_types import GateConfig
from noslip.config.project import SuiteOptions
from noslip.gates import KINDS


def functions():
    for name in noslip.__all__:
        found = getattr(noslip, name)
        if inspect.isfunction(found):
            yield found
        elif inspect.ismodule(found) and found is not noslip.types:
            yield from (getattr(found, each) for each in found.__all__)
    for owner in (noslip.Result, noslip.Suite):
        methods = inspect.getmembers(owner, inspect.isfunction)
        yield from (method for name, method in methods if not name.startswith("_"))


def classes_in(hint, seen):
    if typing.get_origin(hint):
        for part in typing.get_args(hint):
            classes_in(part, seen)
    elif inspect.isclass(hint) and hint.__module__.startswith("noslip") and hint not in seen:
        seen.add(hint)
        for name, field in typing.get_type_hints(hint).items():
            if not name.startswith("_"):
                classes_in(field, seen)


def test_every_returned_type_is_exported():
    returned = set()
    for function in functions():
        classes_in(typing.get_type_hints(function)["return"], returned)
    public = [getattr(home, name) for home in (noslip, noslip.types) for name in home.__all__]
    assert {noslip.types.GateResult, noslip.Score} <= returned
    assert sorted(f"{c.__module__}.{c.__name__}" for c in returned if c not in public) == []


def test_the_top_level_stays_small_and_documented():
    assert len(noslip.__all__) <= 35 and set(noslip.__all__) <= set(dir(noslip))
    assert [function.__name__ for function in functions() if not function.__doc__] == []


def test_type_checkers_see_the_same_names_as_programs():
    declared = inspect.getsource(noslip).partition("if TYPE_CHECKING:\n")[2].partition("else:")[0]
    names = {}
    exec(inspect.cleandoc("\n" + declared), {}, names)
    assert names == {name: getattr(noslip, name) for name in noslip.__all__}


def test_no_subpackage_hides_a_public_name():
    packages = {path.stem for path in Path(noslip.__path__[0]).iterdir()}
    assert packages & set(noslip.__all__) == {"types"}


@pytest.mark.parametrize("config", typing.get_args(GateConfig))
def test_a_gates_type_has_the_keys_of_its_options(config):
    hints = typing.get_type_hints(config)
    (kind,) = typing.get_args(hints.pop("type"))
    fields = msgspec.structs.fields(KINDS[kind][0])
    plain = typing.get_type_hints(KINDS[kind][0])  # without the limits
    assert hints == {field.name: plain[field.name] for field in fields if field.name != "type"}
    required = {field.name for field in fields if field.required}
    assert config.__required_keys__ == required | {"type"}


def test_suite_takes_every_key_of_a_suite_and_kind_of_gate():
    assert set(SuiteOptions.__struct_fields__) <= inspect.signature(noslip.Suite).parameters.keys()
    assert len(typing.get_args(GateConfig)) == len(KINDS)


@pytest.mark.slow
def test_mypy_catches_a_misspelt_option(project):
    source = """\
        import noslip
        suite = noslip.Suite("s", dataset=[], agent=str, gates=[{"type": "never", "metric": "m"}])
        verdict: str = suite.run(tier="pr", seed=1).suites[0].gates[0].verdict
        suite.assert_passes(teir="pr")
        noslip.run(repeats="3")
        noslip.Suite("s", dataset=[], agent=str, gates=[{"type": "floor", "metric": "m", "mni": 1}])
        noslip.compair("a", "b")
        noslip.dataset.split(holdot=0.2)
        """
    command = [sys.executable, "-m", "mypy", project.write("script.py", source).name]
    said = subprocess.run(command, cwd=project.root, capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in said.splitlines() if ": error:" in line} == set("45678")
