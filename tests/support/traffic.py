"""Made-up production traffic, and a canary process to send it to."""

import json
import queue
import random
import re
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request

GOOD, BAD = "Your booking is confirmed.", "Sorry, I cannot."
GRADERS = {
    "correct": {"type": "equals"},
    "helpful": {"type": "contains", "value": "confirmed"},
    "no_card": {"type": "regex", "value": r"\d{16}", "negate": True},
}
REGRESSION = {"type": "regression", "metric": "helpful"}
NEVER = {"type": "never", "metric": "no_card"}
_NOTE = """
import json, os, sys
names = ("NOSLIP_DEPLOYMENT", "NOSLIP_PREVIOUS", "NOSLIP_IDEMPOTENCY_KEY")
with open("rollbacks.jsonl", "a") as log:
    print(json.dumps(json.load(sys.stdin) | {name: os.environ[name] for name in names}), file=log)
sys.exit("the cluster is away" if os.path.exists("broken") else 0)
"""


def configure(project, gates=(REGRESSION, NEVER), graders=GRADERS, top=None, **canary):
    """There is no agent.py: a canary must not need one."""
    project.cases(4, slices=2)
    project.write("rollback.py", _NOTE)
    defaults = {"rollback": {"command": [sys.executable, "-S", "rollback.py"]}, "settle_seconds": 0}
    top = {"canary": defaults | canary} | (top or {})
    project.configure(top=top, graders=graders, gates=[dict(gate) for gate in gates])


def rollbacks(project):
    log = project.root / "rollbacks.jsonl"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def rows(count, rates, seed=0, first=0, **fields):
    """Log rows, each from one of the deployments in `rates`, which is right that often."""
    chance = random.Random(seed)
    return [
        {
            "id": f"t{first + i}",
            "deployment": (name := chance.choice(list(rates))),
            "input": f"question {first + i}",
            "output": GOOD if chance.random() < rates[name] else BAD,
        }
        | fields
        for i in range(count)
    ]


def pairs(attributes):
    return [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()]


def span(trace, number=1, parent=None, **attributes):
    return {
        "traceId": f"{trace + 1:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(10**18 + number),
        "endTimeUnixNano": str(10**18 + 1000 - number),
        "attributes": pairs(attributes),
    }


def chat(trace, answer=GOOD, number=1, parent=None, **attributes):
    said = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(
            [{"role": "user", "parts": [{"type": "text", "content": f"question {trace}"}]}]
        ),
        "gen_ai.output.messages": json.dumps(
            [{"role": "assistant", "parts": [{"type": "text", "content": answer}]}]
        ),
    }
    return span(trace, number, parent, **said | attributes)


def export(spans, version="v1"):
    resource = {"attributes": pairs({"service.version": version})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Listening:
    """`noslip canary --listen` on a free loopback port."""

    def __init__(self, project, *arguments):
        command = [sys.executable, "-m", "noslip", "canary", "--listen", "0", *arguments]
        self.process = subprocess.Popen(
            command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.lines, self._origins = [], queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                self.lines.append(line)
                if found := re.match(r"Listening on (http://127\.0\.0\.1:\d+)", line):
                    self._origins.put(found[1])
        self._origins.put(None)

    def __enter__(self):
        self.origin = self._origins.get(timeout=120)
        assert self.origin, "".join(self.lines)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()

    def wait(self):
        code = self.process.wait(120)
        self._reader.join(10)
        return code

    def request(self, path, body=None, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            with self._opener.open(
                urllib.request.Request(self.origin + path, body, named)
            ) as reply:
                return reply.status, reply.read(), reply.headers
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read(), error.headers

    def post(self, body, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.request("/v1/traces", data, **{"Content_Type": "application/json"} | headers)
