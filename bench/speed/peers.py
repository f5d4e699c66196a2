"""Installs each peer by name into an environment of its own: python peers.py FOLDER"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PYTHON_PEERS = {
    "pydantic-evals": ["pydantic-evals", "openai"],
    "deepeval": ["deepeval", "openai"],
    "inspect": ["inspect-ai", "openai"],
}


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def node_is_recent():
    version = shutil.which("node") and subprocess.check_output(["node", "--version"], text=True)
    return bool(version) and int(version[1:].split(".")[0]) >= 22


def main(folder):
    uv = sys.executable, "-m", "uv", "--quiet"
    for name, packages in PYTHON_PEERS.items():
        if not (folder / name).exists():
            run(*uv, "venv", "--python", sys.executable, folder / name)
        run(*uv, "pip", "install", "--compile-bytecode", "--python", folder / name, *packages)
    if not (folder / "node").exists() and not node_is_recent():
        run("micromamba", "create", "-yq", "-p", folder / "node", "-c", "conda-forge", "nodejs>=22")
    if not (folder / "promptfoo/node_modules").exists():
        path = os.pathsep.join([str(folder / "node/bin"), os.environ["PATH"]])
        quiet = "--ignore-scripts", "--no-audit", "--no-fund"
        prefix = "--prefix", folder / "promptfoo"
        run("npm", "install", *prefix, *quiet, "promptfoo", env=os.environ | {"PATH": path})


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
