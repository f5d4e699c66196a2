"""A scratch project that tests drive as a user would."""

import io
import json
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from textwrap import dedent

import yaml

import noslip
from noslip.cli import dispatch


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def text(self):
        """Everything printed, on one line, so that wrapping does not matter."""
        return " ".join((self.out + self.err).split())


class Project:
    def __init__(self, root):
        self.root = root
        self.config = root / "noslip.yaml"

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    def jsonl(self, name, rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def cases(self, count, slices=1, **fields):
        """Cases c0, c1, ... whose input is their number and whose right answer is "yes"."""
        rows = [
            {"id": f"c{i}", "input": i, "expected": "yes", "slice": f"s{i % slices}"} | fields
            for i in range(count)
        ]
        self.jsonl("cases.jsonl", rows)
        return rows

    def passing(self, condition):
        """An agent that is right where the expression holds, of case number `i` and `trial`."""
        source = f"import random\ndef run(i, trial):\n    return 'yes' if {condition} else 'no'\n"
        self.write("agent.py", source)

    def configure(self, top=None, **suite):
        """One suite, "main". Keywords replace its keys, and `top` adds top-level ones."""
        defaults = {
            "dataset": "cases.jsonl",
            "agent": {"python": "agent:run"},
            "graders": {"correct": {"type": "equals"}},
        }
        config = {"suites": {"main": defaults | suite}} | (top or {})
        self.config.write_text(yaml.safe_dump(config, sort_keys=False))

    def run(self, **options):
        return noslip.run(self.config, **({"seed": 0} | options))

    def baseline(self, nights=1, **options):
        for night in range(nights):
            self.run(**({"seed": 1000 + night} | options))
            noslip.promote(self.config)

    def cli(self, *arguments):
        """The command, in this process: quick."""
        out, err = io.StringIO(), io.StringIO()
        with chdir(self.root), redirect_stdout(out), redirect_stderr(err):
            code = dispatch([str(argument) for argument in arguments])
        return Finished(code, out.getvalue(), err.getvalue())

    def process(self, *arguments, timeout=120, **options):
        """The command in a process of its own, for signals, exits and consoles."""
        command = [sys.executable, "-m", "noslip", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.root, capture_output=True, timeout=timeout, check=False, **options
        )
        out, err = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        return Finished(done.returncode, out, err)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "init.defaultBranch=main", *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def commit(self, message="change"):
        if not (self.root / ".git").exists():
            self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")
