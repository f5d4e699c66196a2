"""A scripted judge behind a real loopback server."""

import json
import re

from noslip.store.runs import Store

JUDGE = {"type": "judge", "model": "judge", "rubric": "correctness"}


def part(seen, name):
    """One fenced part of the evidence that the judge was shown."""
    found = re.search(rf"<({name}-[0-9a-f]+)>\n(.*)\n</\1>", seen.prompt, re.DOTALL)
    return found and found[2]


def said(verdict, reason="It is as I say."):
    if isinstance(verdict, bool):
        verdict = "pass" if verdict else "fail"
    return json.dumps({"reason": reason, "verdict": verdict})


def fair(seen):
    return said(part(seen, "answer") == part(seen, "reference"))


def judgements(server):
    """The requests that showed evidence, which a check of the served version does not."""
    return [seen for seen in server.requests if "That is all the evidence" in str(seen.body)]


def configure(project, server, grader=JUDGE, models=None, **suite):
    top = {"models": {"judge": server.model()} | (models or {})}
    project.configure(top, **({"graders": {"good": grader}} | suite))


def answer(project, output, **case):
    """One case, with a recorded answer. Returns the suite's key for it."""
    project.jsonl("cases.jsonl", [{"id": "c", "input": "Is it?", "expected": "yes"} | case])
    project.jsonl("answers.jsonl", [{"id": "c"} | output])
    return {"agent": {"recorded": "answers.jsonl"}}


def scores(project, metric="good"):
    """The stored scores of the latest run."""
    with Store(project.root) as store:
        samples = store.samples(store.find().id, "main")
        return [sample.scores[metric] for sample in samples if metric in sample.scores]


def notice(result, kind):
    return next((found for found in result.suites[0].notices if found.kind == kind), None)
