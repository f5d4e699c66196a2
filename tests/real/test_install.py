"""The package works once installed, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.real
CHECKOUT = Path(__file__).parents[2]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_run_after_installing(tmp_path, source):
    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, CHECKOUT)
        (requirement,) = tmp_path.glob("*.whl")
    environment = tmp_path / "environment"
    uv("venv", "--python", sys.executable, environment)
    uv("pip", "install", "--python", environment, requirement)
    noslip = environment / ("Scripts" if os.name == "nt" else "bin") / "noslip"
    (folder := tmp_path / "project").mkdir()
    for command in (["init"], ["run", "-o", "report.html"]):
        subprocess.run([noslip, *command], cwd=folder, check=True)
    assert (folder / "report.html").stat().st_size
