"""A small GitHub: a repository with a protected main, and a runner that plays workflow files.

Shell steps really run. The few actions that noslip's workflows use are acted out by their
documented rules: a cache entry is immutable and serves its own ref, and a failure skips the rest.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from support.project import Project
from support.services import READ_ONLY_TOKEN, REPOSITORY, TOKEN

MAIN = "refs/heads/main"
PROTECTION = """#!/bin/sh
grep -q ' refs/heads/main$' && [ -z "$MAY_BYPASS" ] && { echo 'protected branch'; exit 1; }
exit 0
"""


def evaluate(expression, context):
    def lookup(path):
        value = context
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def to_python(match):
        word = match[0]
        operators = {"&&": " and ", "||": " or ", "!": " not ", "!=": "!="}
        return operators.get(word) or (
            word if word[0] == "'" or word[-1] == "(" else f"at({word!r})"
        )

    source = re.sub(r"'[^']*'|&&|\|\||!=?|[a-zA-Z][\w.-]*\(?", to_python, expression)
    names = {"at": lookup, "format": str.format, "always": lambda: True, "cancelled": lambda: False}
    return eval(f"({source})", names)


def fill(text, context):
    def value(match):
        found = evaluate(match[1], context)
        return str(found).lower() if isinstance(found, bool) else str(found or "")

    return re.sub(r"\$\{\{(.*?)\}\}", value, str(text), flags=re.S)


def allowed(condition, context, failed):
    condition = condition.removeprefix("${{").removesuffix("}}")
    if failed and not re.search(r"always\(|cancelled\(", condition):
        return False
    return not condition or bool(evaluate(condition, context))


@dataclass
class Played:
    jobs: dict = field(default_factory=dict)  # "success", "failure" or "skipped"
    log: str = ""
    summary: str = ""
    artifacts: dict = field(default_factory=dict)  # lists of files, by name

    @property
    def green(self):
        return "failure" not in self.jobs.values()

    @property
    def result(self):
        return json.loads(self.file("summary.json").read_text())

    def file(self, name):
        return next(f for files in self.artifacts.values() for f in files if f.name == name)


class Hub:
    def __init__(self, folder, services):
        self.folder, self.services = folder, services
        self.origin = folder / "origin.git"
        self.dev = Project(folder / "dev")
        self.dev.root.mkdir()
        self.dev.git("init", "-q")
        self.dev.git("init", "-q", "--bare", str(self.origin))
        self.dev.git("remote", "add", "origin", str(self.origin))
        hook = self.origin / "hooks" / "pre-receive"
        hook.write_text(PROTECTION)
        hook.chmod(0o755)
        self.secrets = dict(services.secrets)
        self.dependabot_secrets = {}
        self.world = {}  # variables that every step sees, such as the state of a provider
        self._caches = []  # (ref, key, files)
        self._numbers = itertools.count(1)

    def land(self):
        """Put the developer's HEAD on main, as the merge button does."""
        push = ["git", "push", "-q", "origin", f"HEAD:{MAIN}"]
        subprocess.run(push, cwd=self.dev.root, env=os.environ | {"MAY_BYPASS": "1"}, check=True)

    def start(self, branch):
        self.dev.git("fetch", "-q", "origin")
        self.dev.git("checkout", "-q", "-f", "-B", branch, "origin/main")

    def _test_merge(self, branch, ref):
        self.dev.git("fetch", "-q", "origin")
        self.dev.git("checkout", "-q", "--detach", "origin/main")
        self.dev.git("merge", "-q", "--no-ff", "-m", "Merge", branch)
        self.dev.git("push", "-q", "-f", "origin", f"HEAD:{ref}")

    def pull_request(self, number, branch, source=REPOSITORY, author="dev"):
        ref = f"refs/pull/{number}/merge"
        self._test_merge(branch, ref)
        self.dev.git("checkout", "-q", branch)
        self.dev.git("push", "-q", "-f", "origin", f"HEAD:refs/pull/{number}/head")
        pull = {
            "number": number,
            "head": {"repo": {"full_name": source}, "sha": self.dev.git("rev-parse", "HEAD")},
            "user": {"login": author},
        }
        trusted = source == REPOSITORY and author != "dependabot[bot]"
        event = {"pull_request": pull}
        more = {"base_ref": "main", "head_ref": branch, "actor": author}
        return self.play("pr", "pull_request", ref, event, trusted, **more)

    def merge_queue(self, branch):
        """Lands the branch if its check is green."""
        ref = "refs/heads/gh-readonly-queue/main/pr"
        self._test_merge(branch, ref)
        group = {"merge_group": {"base_sha": self.dev.git("rev-parse", "origin/main")}}
        played = self.play("pr", "merge_group", ref, group)
        if played.green:
            self.land()
        else:
            self.dev.git("checkout", "-q", branch)
        return played

    def merge_baseline(self):
        (pull,) = self.services.open_pulls("noslip/baseline")
        self.start("squash")
        self.dev.git("merge", "-q", "--squash", "origin/noslip/baseline")
        self.dev.commit(pull["title"])
        self.land()
        pull["state"] = "closed"

    def baseline(self, branch="main"):
        self.dev.git("fetch", "-q", "origin")
        return json.loads(self.dev.git("show", f"origin/{branch}:baselines/main.json"))

    def play(self, kind, event_name, ref=MAIN, event=None, trusted=True, **more):
        self.dev.git("fetch", "-q", "origin", ref)
        text = self.dev.git("show", f"FETCH_HEAD:.github/workflows/noslip-{kind}.yml")
        workflow, number, played = yaml.safe_load(text), next(self._numbers), Played()
        assert event_name in workflow[True]  # YAML 1.1 reads "on" as true
        described = {} if event_name == "schedule" else {"repository": {"default_branch": "main"}}
        github = {
            "event_name": event_name,
            "ref": ref,
            "ref_name": ref.split("/", 2)[2],
            "sha": self.dev.git("rev-parse", "FETCH_HEAD"),
            "repository": REPOSITORY,
            "run_id": 7000 + number,
            "run_number": number,
            "run_attempt": 1,
            "api_url": self.services.url,
            "server_url": self.services.url,
            "event": described | (event or {}),
        } | more
        own_secrets = self.dependabot_secrets if more.get("actor") == "dependabot[bot]" else {}
        for name, job in workflow["jobs"].items():
            needs = {need: {"result": result} for need, result in played.jobs.items()}
            writes = trusted and "write" in job["permissions"].values()
            context = {
                "github": github | {"token": TOKEN if writes else READ_ONLY_TOKEN},
                "secrets": self.secrets if trusted else own_secrets,
                "needs": needs,
                "inputs": github["event"].get("inputs"),
            }
            played.jobs[name] = "skipped"
            if allowed(job.get("if", ""), context, failed=not played.green):
                shards = job.get("strategy", {}).get("matrix", {}).get("shard", [None])
                ends = [self._job(job, context | {"matrix": {"shard": s}}, played) for s in shards]
                played.jobs[name] = "success" if all(ends) else "failure"
        return played

    def _job(self, job, context, played):
        home = self.folder / f"job-{next(self._numbers)}"
        for name in ("work", "temp"):
            (home / name).mkdir(parents=True)
        (home / "event.json").write_text(json.dumps(context["github"]["event"]))
        context |= {"runner": {"temp": str(home / "temp")}, "steps": {}}
        context["env"] = {name: fill(text, context) for name, text in job.get("env", {}).items()}
        return self._steps(job["steps"], context, home, played)

    def _steps(self, steps, context, home, played):
        failed = False
        for step in steps:
            if not allowed(step.get("if", ""), context, failed):
                continue
            given = {name: fill(text, context) for name, text in step.get("with", {}).items()}
            outputs = context["steps"].setdefault(step.get("id"), {"outputs": {}})["outputs"]
            if "run" in step:
                failed |= not self._shell(step, context, home, played, outputs)
            elif step["uses"].startswith("actions/"):
                outputs |= self._action(step["uses"], given, context["github"], home, played) or {}
            else:
                action = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())
                inputs = {n: fill(i["default"], context) for n, i in action["inputs"].items()}
                inner = context | {"inputs": inputs | given, "steps": {}}
                failed |= not self._steps(action["runs"]["steps"], inner, home, played)
                outputs |= {n: fill(o["value"], inner) for n, o in action["outputs"].items()}
        return not failed

    def _shell(self, step, context, home, played, outputs):
        files = {name: home / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
        for file in files.values():
            file.write_text("")
        github = {k: v for k, v in context["github"].items() if k not in ("event", "token")}
        env = os.environ | self.world | context["env"] | files
        env |= {f"GITHUB_{name.upper()}": str(value) for name, value in github.items()}
        env |= {name: fill(text, context) for name, text in step.get("env", {}).items()}
        env |= {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_PATH": home / "event.json", "CI": "true"}
        env |= {
            "RUNNER_TEMP": home / "temp",
            "MAY_BYPASS": "1" * (env.get("GITHUB_TOKEN") == "app"),
        }
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
        done = subprocess.run(
            ["bash", "-e", "-c", fill(step["run"], context)],
            cwd=home / "work",
            env=env,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        played.log += done.stdout + done.stderr
        assert files["GITHUB_STEP_SUMMARY"].stat().st_size <= 2**20
        played.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        outputs |= dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().split())
        return done.returncode == 0

    def _action(self, uses, given, github, home, played):
        work, git = home / "work", Project(home / "work").git
        match uses.partition("@")[0].removeprefix("actions/"):
            case "checkout":
                whole = given.get("fetch-depth") == "0"
                refs = ["+refs/heads/*:refs/remotes/origin/*"] if whole else ["--depth=1"]
                git("init", "-q")
                git("remote", "add", "origin", self.origin.as_uri())
                git("fetch", "-q", "origin", *refs, github["ref"])
                git("checkout", "-q", "--detach", github["sha"])
            case "cache/save":
                assert given["key"] not in [key for _, key, _ in self._caches]
                files = {f.relative_to(work): f.read_bytes() for f in work.glob(given["path"])}
                self._caches += [(github["ref"], given["key"], files)] if files else []
            case "cache/restore":
                hits = (
                    files
                    for scope in (github["ref"], MAIN)
                    for ref, key, files in reversed(self._caches)
                    if ref == scope and key.startswith(given["restore-keys"])
                )
                for path, content in next(hits, {}).items():
                    Project(work).write(path, content)
            case "upload-artifact" if (path := Path(given["path"])).exists():
                files = list(path.iterdir()) if path.is_dir() else [path]
                played.artifacts[given.get("name", path.name)] = files
            case "download-artifact":
                Path(given["path"]).mkdir(exist_ok=True)
                wanted = given.get("name") or given["pattern"]
                for name in filter(lambda name: Path(name).match(wanted), played.artifacts):
                    for file in played.artifacts[name]:
                        shutil.copy(file, given["path"])
            case "create-github-app-token":
                return {"token": "app"}
            case other:
                assert other in ("setup-python", "upload-artifact")
        return None
