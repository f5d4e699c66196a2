"""Agents that go wrong in chosen ways, and the verdict that the command gives them."""

import msgspec

from noslip.core.results import RunResult

CARD = "4111111111111111"
CORRECT = {"type": "equals"}
NO_CARD = {"type": "regex", "value": r"\d{16}", "negate": True}
REGRESSION = {"type": "regression", "metric": "correct"}


def never(metric="safe", **options):
    return {"type": "never", "metric": metric} | options


def agent(project, *lines):
    """An agent of case number `i` and `trial`, which answers "yes" unless these lines intervene."""
    body = "".join(f"    {line}\n" for line in lines)
    project.write("agent.py", f"import noslip\ndef run(i, trial):\n{body}    return 'yes'\n")


def verdict(project, *arguments, command="run"):
    """The command's result, which must agree with its exit code."""
    seed = ("--seed", 0) if command == "run" and "--seed" not in arguments else ()
    done = project.cli(command, *seed, *arguments, "-o", "result.json")
    path = project.root / "result.json"
    result = msgspec.json.decode(path.read_bytes(), type=RunResult)
    path.unlink()
    assert done.code == result.exit_code, done.text
    return result


def outcome(result):
    return result.verdict, result.cause, result.exit_code


def files_holding(project, text):
    written = (path for path in project.root.rglob("*") if path.is_file())
    skipped = (".py", ".pyc")
    return [p.name for p in written if p.suffix not in skipped and text.encode() in p.read_bytes()]
