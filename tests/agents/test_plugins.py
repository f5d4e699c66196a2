"""The manual's plugin, packed as a wheel and installed by pip, adds a grader and an agent."""

import os
import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "graders.md"


def pack(folder):
    page = MANUAL.read_text(encoding="utf-8").partition("## Plugins")[2]
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    groups = tomllib.loads(blocks["toml"])["project"]["entry-points"]
    groups["noslip.graders"] |= {"equals": "noslip_acme:brevity", "lost": "noslip_acme:lost"}
    details = {
        "METADATA": "Metadata-Version: 2.1\nName: noslip-acme\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
        "entry_points.txt": "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
            for group, points in groups.items()
        ),
    }
    path = folder / "noslip_acme-1.0-py3-none-any.whl"
    with ZipFile(path, "w") as wheel:
        wheel.writestr("noslip_acme.py", blocks["python"])
        for name, content in details.items():
            wheel.writestr(f"noslip_acme-1.0.dist-info/{name}", content)
    return path


@pytest.mark.skipif(not find_spec("pip"), reason="needs pip")
@pytest.mark.slow
def test_an_installed_plugin_works_like_a_built_in(project, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*pip, "--target", site, pack(site)], check=True, capture_output=True)
    environment = os.environ | {"PYTHONPATH": str(site)}
    rows = [{"id": "short", "input": "hi"}, {"id": "long", "input": "hello to you"}]
    project.jsonl("cases.jsonl", rows)

    def run(grader):
        gates = [{"type": "never", "metric": "brief"}]
        project.configure(agent={"parrot": 2}, graders={"brief": grader}, gates=gates)
        return project.process("run", env=environment)

    built_in = {"type": "equals", "value": "hi hi"}
    done = run({"type": "all", "of": [{"type": "brevity", "words": 4}, built_in]})
    assert done.code == 1 and 'Violated in 1 of 2 cases: "long"' in done.text
    assert "has 6 words" in done.text
    done = run({"type": "brevity", "word": 4})
    assert done.code == 2 and 'unknown key "word". Did you mean "words"?' in done.text
    done = run({"type": "lost"})
    assert done.code == 2 and 'Cannot load "lost" from noslip_acme:lost' in done.text
