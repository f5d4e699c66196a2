"""Make a baseline, pass a harmless change, and catch one that breaks a slice."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def noslip(folder, command, expect=0, quiet=False):
    print(f"\n$ noslip {command}", flush=True)
    output = subprocess.DEVNULL if quiet else None
    done = subprocess.run(
        [sys.executable, "-m", "noslip", *command.split()], cwd=folder, stdout=output, check=False
    )
    if done.returncode != expect:
        sys.exit(f"That exited {done.returncode}, not {expect}.")


def edit_prompt(folder, old, new):
    prompt = folder / "prompts" / "system.md"
    prompt.write_text(prompt.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def heading(text):
    print(f"\n\n=== {text} ===", flush=True)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        unwanted = shutil.ignore_patterns(".noslip", "baselines", "__pycache__")
        folder = shutil.copytree(Path(__file__).parent, Path(scratch, "booking"), ignore=unwanted)

        heading("1. Two nightly runs become the baseline (the agent stands in for a model)")
        for night in (1, 2):
            noslip(folder, f"run --seed {night}", quiet=True)
            noslip(folder, "promote")

        heading("2. A harmless change: the prompt asks for a warmer greeting")
        edit_prompt(folder, '"Hello."', '"Hello, and thanks for travelling with us!"')
        noslip(folder, "run --tier merge --seed 3")

        heading("3. A tidy-up of the prompt loses the rule for flexible refunds")
        edit_prompt(folder, "- Refund 100% of a flexible fare.\n", "")
        noslip(folder, "run --tier merge --seed 4", expect=1)
        print("\nThat run exited 1, so CI would stop the change.")


if __name__ == "__main__":
    main()
