"""Projects whose reports are worth reading, and readers for those reports."""

import csv
import json
import threading
from contextlib import contextmanager
from html.parser import HTMLParser

from noslip.viewer.server import Viewer

ONCE = {"tiers": {"nightly": {"repeats": 1, "max_repeats": 1}}}
REGRESSION = {"type": "regression", "metric": "correct"}
BY_SLICE = REGRESSION | {"by": "slice", "min_effect": 0.05, "detect": 0.2}
SHOP = """
    import noslip

    def run(i, trial):
        if {down}:
            raise noslip.Unavailable("the provider answered 503")
        days = 7 if {wrong} else 30
        trial.trace.tool_call("look_up", {{"order": i}}, {{"days": days}})
        return f"You have {{days}} days to return it."
"""

# Each would do something in a page, a CI log, a chat, a spreadsheet or a terminal.
ACTIVE_TEXTS = [
    "</script><script>window.acted=1</script>",
    "<img src=x onerror=window.acted=1>",
    "<!--<script>",
    "::error::boo",
    "a\n::error::boo",
    "x ##[error]boo",
    "@everyone",
    "<!channel>",
    "=1+1",
    "`a` ``` **b** [c](https://example.com) | #12",
    "\x1b[31mred\x1b]0;title\x07",
    "nul\x00here",
    "{{ 7*7 }} ]]> &amp; it's",
]


def shop(project, cases=120, held_out=0):
    """Three slices, all passing, with a baseline. The last `held_out` cases are held out."""
    rows = project.cases(cases, slices=3, expected="30 days")
    for row in rows[len(rows) - held_out :]:
        row["split"] = "holdout"
    project.jsonl("cases.jsonl", rows)
    graders = {"correct": {"type": "contains"}}
    project.configure(ONCE, graders=graders, gates=[REGRESSION, BY_SLICE])
    shop_agent(project)
    project.baseline()


def shop_agent(project, wrong="False", down="False"):
    project.write("agent.py", SHOP.format(wrong=wrong, down=down))


def active_text_run(project):
    """A failing run with each active text as an id, a slice, an input, an answer and a crash."""
    rows = [{"id": text, "slice": text, "input": text, "expected": "yes"} for text in ACTIVE_TEXTS]
    rows += [{"id": f"crash {text}", "input": [text], "expected": "yes"} for text in ACTIVE_TEXTS]
    project.jsonl("cases.jsonl", rows)
    never = {"type": "never", "metric": "correct", "by": "slice"}
    project.configure(ONCE, gates=[REGRESSION, BY_SLICE, never])
    project.passing("True")
    project.baseline()
    project.write(
        "agent.py",
        """
        def run(text, trial):
            if isinstance(text, list):
                raise ValueError(text[0])
            trial.trace.tool_call(text, {text: text}, text)
            return text
        """,
    )
    return project.run()


def written(project, name, *run):
    finished = project.cli("report", *run, "-o", name)
    assert finished.code == 0, finished.text
    return (project.root / name).read_text(encoding="utf-8-sig")


def csv_rows(project):
    written(project, "report.csv")
    with (project.root / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    """A page's tags, its words, and the data of its tables of cases."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.tables, self._words, self._inside = [], [], [], None
        self.feed(source)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self._inside = dict(attrs).get("type", tag)

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside == "application/json":
            self.tables.append(json.loads(data))
        elif self._inside not in ("script", "style"):
            self._words.append(data)


@contextmanager
def viewing(project):
    with Viewer(project.root, 0) as viewer:
        thread = threading.Thread(target=viewer.serve_forever, args=[0.01])
        thread.start()
        try:
            yield viewer
        finally:
            viewer.shutdown()
            thread.join()
