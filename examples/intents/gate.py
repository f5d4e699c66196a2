"""Gate a real classifier on all of CLINC150: unchanged, then without one domain's training rows.

    python examples/intents/gate.py DATA_FOLDER [DOMAIN]

The folder holds clinc150_val.csv and clinc150_test.csv, with the columns id, input, expected and
slice (the domain). The data is by Larson et al. (2019), under CC BY 3.0: clinc/oos-eval on GitHub.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def write_project(folder, data):
    suite = {
        "dataset": str(data / "clinc150_test.csv"),
        "agent": {"python": "classifier:classify"},
        "graders": {"correct": {"type": "equals"}},
        "gates": [
            {"type": "regression", "metric": "correct"},
            {"type": "regression", "metric": "correct", "by": "slice", "min_effect": 0.05},
        ],
    }
    config = {"suites": {"intents": suite}, "tiers": {"nightly": {"repeats": 1}}}
    (folder / "noslip.yaml").write_text(json.dumps(config))
    shutil.copy(Path(__file__).with_name("classifier.py"), folder)


def train(folder, data, without=None):
    with (data / "clinc150_val.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    with (folder / "train.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row for row in rows if row["slice"] != without)


def noslip(folder, command):
    print(f"\n$ noslip {command}", flush=True)
    code = subprocess.call([sys.executable, "-m", "noslip", command], cwd=folder)
    print(f"exit {code}", flush=True)
    return code


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=lambda name: Path(name).resolve())
    parser.add_argument("domain", nargs="?", default="banking")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_project(folder, arguments.data)
        train(folder, arguments.data)
        codes = [noslip(folder, command) for command in ("run", "promote", "run")]
        print(f"\nRetraining without the {arguments.domain} domain.")
        train(folder, arguments.data, without=arguments.domain)
        codes.append(noslip(folder, "run"))
    sys.exit(codes != [0, 0, 0, 1])


if __name__ == "__main__":
    main()
