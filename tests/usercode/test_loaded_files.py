"""`watch` and the answer cache count the files that an agent really loads."""

import json
import os
import sqlite3
import sys
from contextlib import closing

import pytest

from support.watching import FLOOR, TIERS, WORDS, check_kind, outcome, promoted, skipped

PYTHON = {"python": "agent:run"}
BY_NAME = "import importlib\ndef run(i): return importlib.import_module('too' + 'ls').ANSWER"
READS = "def run(i): return open('word' + 's.md').read()"
TOOLS = "tools.py", "ANSWER = '{}'"
CHILD = f"""import subprocess
def run(i): return subprocess.check_output([{sys.executable!r}, '-Sc', 'import cli'], text=True)
"""

# The agent's options, its files, and the file and text of its answer.
AGENTS = {
    "lazy import": (
        PYTHON,
        {"agent.py": "def run(i):\n import tools\n return tools.ANSWER"},
        TOOLS,
    ),
    "by name": (PYTHON, {"agent.py": BY_NAME}, TOOLS),
    "read in a call": (PYTHON, {"agent.py": READS}, WORDS),
    "read at import": (
        PYTHON,
        {"agent.py": "A = open('words.md').read()\nrun = lambda i: A"},
        WORDS,
    ),
    "written back": (
        PYTHON,
        {"agent.py": "A = open('words.md').read()\nopen('words.md', 'a')\nrun = lambda i: A"},
        WORDS,
    ),
    "worker": (PYTHON | {"isolation": "process", "concurrency": 1}, {"agent.py": READS}, WORDS),
    "python -m": (
        {"command": [sys.executable, "-m", "app"]},
        {"app/__main__.py": "print(__import__('too' + 'ls').ANSWER)"},
        TOOLS,
    ),
}
UNOBSERVED = {
    "shell": ({"command": ["sh", "run.sh"]}, {"run.sh": "cat words.md"}, WORDS),
    "python -I": (
        {"command": [sys.executable, "-IS", "cli.py"]},
        {"cli.py": "print(open('words.md').read())"},
        WORDS,
    ),
    "child": (
        PYTHON,
        {"agent.py": CHILD, "cli.py": "print(open('words.md').read(), end='')"},
        WORDS,
    ),
}
C_READ = """import ctypes
libc = ctypes.CDLL(None)
def read(path):
    text, file = ctypes.create_string_buffer(9), libc.open(path.encode(), 0)
    libc.read(file, text, 8), libc.close(file)
    return text.value.decode()
"""
TOKENIZER = """import tokenizers
words = tokenizers.Tokenizer.from_file('model/token' + 'izer.json').to_str()
def run(i): return 'yes' if '"yes"' in words else 'nay'
"""
VOCABULARY = '{{"model": {{"type": "WordLevel", "vocab": {{"{}": 0}}, "unk_token": "?"}}}}'
COMPILED = {
    "tokenizer": (PYTHON, {"agent.py": TOKENIZER}, ("model/tokenizer.json", VOCABULARY)),
    "C in a command": (
        {"command": [sys.executable, "cli.py"]},
        {"cli.py": C_READ + "print(read('ind' + 'ex'))"},
        ("index", "{}"),
    ),
    "C in a named folder": (
        PYTHON,
        {"agent.py": C_READ + "run = lambda i: read(f'.store/{chr(97)}.md')"},
        (".store/a.md", "{}"),
    ),
}
posix = pytest.mark.skipif(os.name != "posix", reason="calls the C library")


@posix
@pytest.mark.parametrize("kind", COMPILED)
def test_a_file_that_compiled_code_opens_counts(project, kind):
    check_kind(project, COMPILED[kind], observed=True)


@posix
def test_compiled_code_counts_ignored_and_new_data_but_no_report_log_or_dataset(project):
    def cached():
        return outcome(project, "--tier", "again")[0]["samples"]["cached"]

    source = C_READ + "def run(i):\n open(f'logs/{i}.json', 'w')\n return read('data/' + 'i')"
    files = {"agent.py": source, "data/.gitignore": "*", "logs/.gitignore": "*"}
    answer = promoted(project, PYTHON | {"concurrency": 1}, files, ("data/i", "{}"))
    project.cli("run", "--tier", "again", "-o", "a.jsonl", "-o", "a.xml", "-o", "a.html")
    project.cases(4)
    assert cached() == 3
    project.write("part-2.parquet", "new")
    assert cached() == 0
    answer("nay")
    assert cached() == 0


@pytest.mark.parametrize(("library", "spared"), [("json", ["main"]), ("numpy", [])])
def test_data_that_nothing_loads_counts_only_beside_a_compiled_library(project, library, spared):
    promoted(project, PYTHON, {"agent.py": f"import {library}\n{READS}"}, WORDS)
    project.write("unrelated.csv", "a,b")
    assert skipped(project) == spared


@pytest.mark.parametrize("kind", [*AGENTS, *UNOBSERVED])
@pytest.mark.slow
def test_a_file_that_the_agent_loads_counts_and_no_other(project, kind):
    check_kind(project, (AGENTS | UNOBSERVED)[kind], observed=kind in AGENTS)


def test_a_new_file_in_a_folder_that_the_agent_lists_counts(project):
    source = "import glob\ndef run(i): return open(max(glob.glob('facts/*'))).read()"
    promoted(project, PYTHON, {"agent.py": source}, ("facts/a", "{}"))
    project.write("facts/b", "nay")
    assert not skipped(project)


def test_a_file_that_the_agent_looked_for_in_vain_counts(project):
    source = "import pathlib\ndef run(i): return 'nay' if pathlib.Path('off').exists() else 'yes'"
    promoted(project, PYTHON, {"agent.py": source}, WORDS)
    project.write("off", "")
    assert outcome(project, "--tier", "again")[0]["samples"]["cached"] == 0
    assert not skipped(project)


def test_a_database_counts_unless_it_is_the_agents_log(project):
    def write(word):
        with closing(sqlite3.connect(project.root / "k b.db")) as db:
            db.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT '{word}'")

    source = """
        import sqlite3
        def run(i):
            sqlite3.connect("log.db").executescript(
                "PRAGMA synchronous=0; CREATE TABLE IF NOT EXISTS t(a); INSERT INTO t VALUES (1)"
            )
            db = sqlite3.connect("file:k%20b.db?mode=ro", uri=True)
            return db.execute("SELECT * FROM t").fetchone()[0]
        """
    write("yes")
    promoted(project, PYTHON | {"concurrency": 1}, {"agent.py": source}, WORDS)
    assert outcome(project, "--tier", "again")[0]["samples"]["cached"] == 3
    write("nay")
    assert outcome(project, "--tier", "again")[0]["metrics"]["correct"]["mean"] == 0


def test_what_the_agent_writes_and_what_git_ignores_stay_out_of_the_baseline(project):
    source = """
        def run(i):
            open("calls", "a").write("x")
            open("calls").read(), open(".env").read()
            return open("words.md").read()
        """
    promoted(project, PYTHON, {"agent.py": source, ".env": "KEY=1"}, WORDS)
    baseline = json.loads((project.root / "baselines/main.json").read_text())
    assert list(baseline["loaded"]["files"]) == ["agent.py", "words.md"]
    assert outcome(project, "--tier", "again")[0]["samples"]["cached"] == 3


@pytest.mark.parametrize("why", ["older baseline", "newer agent", "new dependencies"])
def test_the_suite_runs_when_the_baseline_cannot_tell_what_it_loads(project, why):
    promoted(project, PYTHON, {"agent.py": READS, "new.md": "yes"}, WORDS)
    path = project.root / "baselines/main.json"
    if why == "older baseline":
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if not line.startswith('"loaded"')))
    elif why == "newer agent":
        project.write("agent.py", "def run(i): return open('new.md').read()")
    project.commit()
    project.write("requirements.txt" if why == "new dependencies" else "new.md", "nay")
    assert not skipped(project)


def test_each_suite_counts_its_own_files_and_those_that_it_shares(project):
    project.cases(2)
    shared = "import functools\n@functools.cache\ndef word(): return open('words.md').read()"
    grader = "def ok(output):\n import rules\n return output == rules.RIGHT"
    files = {"shared.py": shared, "checks.py": grader, "rules.py": "RIGHT = 'yes'"}
    for name in "ab":
        files[f"{name}.md"] = ""
        files[f"{name}.py"] = (
            f"import shared\nrun = lambda i: open('{name}.md').read() + shared.word()"
        )
    for name, content in (files | {"words.md": "yes", ".gitignore": "__pycache__"}).items():
        project.write(name, content)
    graders = {"a": {"type": "equals"}, "b": {"type": "python", "value": "checks:ok"}}
    common = {"dataset": "cases.jsonl", "watch": ["cases.jsonl"], "gates": FLOOR}
    suites = {
        name: common | {"agent": {"python": f"{name}:run"}, "graders": {"correct": grader}}
        for name, grader in graders.items()
    }
    project.configure(TIERS | {"suites": suites})
    for shard in (1, 2):
        project.cli("run", "--shard", f"{shard}/2", "--seed", 1, "-o", f"{shard}.jsonl")
    assert (project.cli("merge", "1.jsonl", "2.jsonl").code, project.cli("promote").code) == (0, 0)
    project.commit()
    for name, spared in {"a.md": ["b"], "b.md": ["a"], "rules.py": ["a"], "words.md": []}.items():
        project.write(name, "RIGHT = 'edited'")
        assert skipped(project) == spared
        project.git("checkout", ".")


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_watch_pattern_that_matches_nothing_is_refused(project, command):
    project.cases(2)
    project.passing(True)
    project.configure(watch=["agent.py", "promts/**"])
    done = project.cli(command)
    assert (done.code, 'watch matches no file: "promts/**"' in done.text) == (2, True)
