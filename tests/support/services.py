"""One loopback stand-in for GitHub, Slack, PagerDuty and a webhook, and their limits."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

REPOSITORY = "acme/agent"
TOKEN = "ghs_may_write_0123456789"
READ_ONLY_TOKEN = "ghs_read_only_0123456789"
ROUTING_KEY = "0123456789abcdef0123456789abcdef"
SLACK_PATH = "/services/T000/B000/very-secret-path"

# Each stays plain text in every output.
AWKWARD = (
    "</script><img src=x onerror=alert(1)> ::error::boom ##[error]boom @everyone <!channel> "
    "=1+1 `tick` ``` \x1b[31mred \x00 %0A\n::stop-commands::x"
)


class Services:
    def __init__(self):
        self.requests = []  # (method, path, status)
        self.faults = []  # (part of a path, status, whether the request takes effect anyway)
        self.comments, self.pulls = [], []
        self.messages, self.hooks, self.events = [], [], []
        self.incidents = {}  # the open ones, by de-duplication key
        self.pages = 0  # incidents ever opened
        self.bots_may_open_pulls = True
        self.public = False
        self.protected_by = "ruleset"  # or "branch protection"
        self.merge_queue, self.required_checks = True, ["noslip"]  # of main
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.alerts = [
            {"type": "slack"},
            {"type": "pagerduty", "url": f"{self.url}/v2/enqueue"},
            {"type": "webhook", "url": f"{self.url}/hook"},
        ]
        self.secrets = {
            "SLACK_WEBHOOK_URL": self.url + SLACK_PATH,
            "PAGERDUTY_ROUTING_KEY": ROUTING_KEY,
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def refused(self):
        return [request for request in self.requests if request[2] in (400, 401, 404, 422)]

    def comment(self, pull, body, kind="User"):
        entry = {"id": len(self.comments) + 1, "pull": pull, "body": body, "user": {"type": kind}}
        self.comments.append(entry | {"author_association": "NONE"})
        return entry

    def reports_on(self, pull):
        ours = (c for c in self.comments if c["pull"] == pull and c["user"]["type"] == "Bot")
        return [comment["body"] for comment in ours]

    def _handler(services):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, body, headers = services._answer(self.command, self.path, self.headers, raw)
                services.requests.append((self.command, self.path, status))
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(data)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PATCH = respond

            def log_message(self, *_):
                pass

        return Handler

    def _answer(self, method, path, headers, raw):
        fault = next((f for f in self.faults if f[0] in f"{method} {path}"), None)
        if fault is None or fault[2]:
            status, body, *extra = self._route(method, path, headers, raw)
        if fault:
            self.faults.remove(fault)
            return fault[1], f"trouble at {path}", {"retry-after": "0", "Location": "/elsewhere"}
        return status, body, extra[0] if extra else {}

    def _route(self, method, path, headers, raw):
        body = json.loads(raw) if raw else None
        if path == SLACK_PATH:
            return self._slack(body)
        if path == "/v2/enqueue":
            return self._pagerduty(body) if len(raw) <= 512_000 else (400, "too large")
        if path == "/hook":
            self.hooks.append((headers, body))
            return 200, ""
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        if "Authorization" not in headers and method == "GET":
            if not self.public:
                return 404, {"message": "Not Found"}
        elif token not in (TOKEN, READ_ONLY_TOKEN):
            return 401, {"message": "Bad credentials"}
        if path == "/graphql":  # a query needs no more than a read-only token
            assert "{owner}/{name}".format(**body["variables"]) == REPOSITORY
            pull = {"isMergeQueueEnabled": self.merge_queue}
            return 200, {"data": {"repository": {"pullRequest": pull}}}
        if method != "GET" and token != TOKEN:
            return 403, {"message": "Resource not accessible by integration"}
        if len((body or {}).get("body", "")) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}
        parts = urlsplit(path)
        query = {key: values[0] for key, values in parse_qs(parts.query).items()}
        return self._github(method, parts.path, query, body)

    def _github(self, method, path, query, body):
        route = f"{method} {path.removeprefix(f'/repos/{REPOSITORY}/')}"
        number = int(found[0]) if (found := re.search(r"\d+", route)) else None
        match re.sub(r"\d+", "N", route):
            case "GET issues/N/comments":
                size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
                listed = [comment for comment in self.comments if comment["pull"] == number]
                link = f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next"'
                more = {"Link": link} if len(listed) > size * page else {}
                return 200, listed[size * (page - 1) : size * page], more
            case "POST issues/N/comments":
                return 201, self.comment(number, body["body"], "Bot")
            case "PATCH issues/comments/N":
                self.comments[number - 1].update(body)
                return 200, self.comments[number - 1]
            case "GET rules/branches/main":
                checks = [{"context": name} for name in self.required_checks]
                rules = [{"type": "deletion"}, *[{"type": "merge_queue"}] * self.merge_queue]
                kind = "required_status_checks"
                rules.append({"type": kind, "parameters": {kind: checks}})
                return 200, rules * (self.protected_by == "ruleset")
            case "GET branches/main":
                names = self.required_checks * (self.protected_by != "ruleset")
                return 200, {"protection": {"required_status_checks": {"contexts": names}}}
            case "GET pulls":
                return 200, self.open_pulls(query["head"].removeprefix("acme:"))
            case "POST pulls" if not self.bots_may_open_pulls:
                return 403, {"message": "GitHub Actions is not permitted to create pull requests."}
            case "POST pulls" if self.open_pulls(body["head"]):
                return 422, {"message": "A pull request already exists"}
            case "POST pulls":
                number = 900 + len(self.pulls)
                address = f"{self.url}/pull/{number}"
                self.pulls.append(body | {"number": number, "state": "open", "html_url": address})
                return 201, self.pulls[-1]
            case "PATCH pulls/N":
                self.pulls[number - 900].update(body)
                return 200, self.pulls[number - 900]
        return 404, {"message": "Not Found"}

    def open_pulls(self, head):
        return [pull for pull in self.pulls if pull["head"] == head and pull["state"] == "open"]

    def _slack(self, message):
        limits = {"header": 150, "section": 3000}
        blocks = message["blocks"]
        fits = all(0 < len(block["text"]["text"]) <= limits[block["type"]] for block in blocks)
        if not fits or len(blocks) > 50 or len(message["text"]) > 40_000:
            return 400, "invalid_payload"
        self.messages.append(message)
        return 200, "ok"

    def _pagerduty(self, event):
        key, payload = event.get("dedup_key", ""), event.get("payload", {})
        described = (
            0 < len(payload.get("summary", "")) <= 1024
            and payload.get("source")
            and payload.get("severity") in ("critical", "error", "warning", "info")
        )
        valid = {"trigger": described, "resolve": key}.get(event["event_action"])
        if event["routing_key"] != ROUTING_KEY or len(key) > 255 or not valid:
            return 400, {"status": "invalid event"}
        self.events.append(event)
        if event["event_action"] == "resolve":
            self.incidents.pop(key, None)
        elif key not in self.incidents:
            self.incidents[key] = event
            self.pages += 1
        return 202, {"status": "success", "dedup_key": key}


def said(message):
    """All the text of a Slack message."""
    return "\n".join(block["text"]["text"] for block in message["blocks"])


@pytest.fixture
def services(monkeypatch):
    """Running, with the alerts' credentials set and no pause before a retry."""
    monkeypatch.setattr("noslip.core.http.RETRY_PAUSES", (0, 0, 0))
    with Services() as running:
        for name, value in running.secrets.items():
            monkeypatch.setenv(name, value)
        yield running
