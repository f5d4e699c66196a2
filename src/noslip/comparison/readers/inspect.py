"""Inspect's logs: `.json`, and `.eval`, which is a zip file with a member for each sample."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from noslip.comparison.finished_suite import MAX_REPEATS, FinishedSuite
from noslip.comparison.locator import Locator
from noslip.comparison.readers.fields import score_of, slice_of
from noslip.core.errors import NoslipError
from noslip.core.records import Case, Score
from noslip.datasets.documents import parse_json
from noslip.datasets.limits import MIB, opened_zip
from noslip.traces.messages import message_text

if sys.version_info >= (3, 14):  # Inspect packs with Zstandard
    from zipfile import ZipFile
else:
    from backports.zstd.zipfile import ZipFile

MAX_UNPACKED_BYTES = 16 * 1024 * MIB
MAX_MEMBER_BYTES = 256 * MIB
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer


class _InspectScore(Struct):
    value: Any = None
    explanation: Any = None


class _Choice(Struct):
    message: dict[str, Any] = {}


class _InspectOutput(Struct):
    choices: list[_Choice] = []
    completion: Any = None


class _InspectSample(Struct):
    id: int | str
    epoch: int = 1
    input: str | list[dict[str, Any]] | None = None
    target: Any = None
    choices: Any = None
    output: _InspectOutput = field(default_factory=_InspectOutput)
    scores: dict[str, _InspectScore] | None = None
    metadata: Any = None
    error: dict[str, Any] | None = None
    total_time: Any = None
    model_usage: dict[str, dict[str, Any]] = {}
    attachments: dict[str, str] = {}


class _InspectDataset(Struct):
    sample_ids: list[int | str] | None = None


class _Config(Struct):
    epochs: int | None = None


class _Eval(Struct):
    task: str
    dataset: _InspectDataset = field(default_factory=_InspectDataset)
    config: _Config = field(default_factory=_Config)


class _Log(Struct):
    eval: _Eval
    status: str = "started"
    samples: list[_InspectSample] | None = None


def read_log(document: Any, locator: Locator) -> FinishedSuite:
    log = msgspec.convert(document, _Log)
    return _finished_suite(log, log.samples or (), locator)


def read_archive(locator: Locator) -> FinishedSuite:
    with opened_zip(locator.path, "an Inspect log", MAX_UNPACKED_BYTES, ZipFile) as archive:
        members = {member.filename: member for member in archive.infolist()}  # a retry replaces
        if any(member.file_size > MAX_MEMBER_BYTES for member in members.values()):
            raise NoslipError(
                f"{locator} holds a sample over the limit of {MAX_MEMBER_BYTES // MIB} MiB."
            )

        def member(name: str) -> Any:
            with archive.open(members[name]) as file:
                text = file.read(members[name].file_size + 1).decode()
            return parse_json(text, f"{locator}, in {name}")

        head = "header.json" if "header.json" in members else "_journal/start.json"
        names = (name for name in members if name.startswith("samples/") and name.endswith(".json"))
        samples = (msgspec.convert(member(name), _InspectSample) for name in names)
        return _finished_suite(msgspec.convert(member(head), _Log), samples, locator)


def _finished_suite(
    log: _Log, samples: Iterable[_InspectSample], locator: Locator
) -> FinishedSuite:
    locator.choose([log], lambda _: {"task": log.eval.task}, ["task"])
    name = re.sub(r"[^\w-]+", "-", log.eval.task.rpartition("/")[2]).strip("-")
    finished = FinishedSuite(str(locator), "Inspect", name or "inspect")
    for sample in samples:
        finished.numbered |= isinstance(sample.id, int)
        _add(finished, sample)
    if log.status != "success":
        finished.partial = f'Inspect\'s status is "{log.status}"'
    # A log that was cut short lacks samples that it had planned.
    epochs = min(log.eval.config.epochs or 1, MAX_REPEATS)
    for case_id in map(str, log.eval.dataset.sample_ids or ()) if finished.samples else ():
        for _ in range(epochs - len(finished.samples.get(case_id, ()))):
            finished.add(Case(case_id, None), {}, error="the log lacks the sample")
    return finished


def _add(finished: FinishedSuite, sample: _InspectSample) -> None:
    def resolved(text: str) -> str:
        return sample.attachments.get(text.removeprefix("attachment://"), text)

    content: Any = sample.input
    if isinstance(content, list):  # without the ids, which differ on every run
        content = [{"role": m.get("role"), "content": resolved(message_text(m))} for m in content]
    elif content:
        content = resolved(content)
    fields = (
        {"choices": sorted(map(str, sample.choices))} if isinstance(sample.choices, list) else {}
    )
    # Choices may be shuffled for each run, and the target's letter with them.
    target = None if fields else sample.target or None
    case = Case(str(sample.id), content, target, slice_of(sample.metadata), fields=fields)
    choices = sample.output.choices
    answer = resolved(message_text(choices[0].message)) if choices else sample.output.completion
    if sample.error or not sample.scores:
        error = str((sample.error or {}).get("message") or "Inspect did not score the sample")
        finished.add(case, {}, answer, error=error)
        return
    counts = [n for use in sample.model_usage.values() if type(n := use.get("total_tokens")) is int]
    usage = {"latency": sample.total_time, "tokens": sum(counts) if counts else None}
    finished.add(case, dict(_scores(sample.scores)), answer, usage=usage)


def _scores(scores: dict[str, _InspectScore]) -> Iterator[tuple[str, Score]]:
    for scorer, score in scores.items():
        parts = score.value if isinstance(score.value, dict) else {"": score.value}
        for key, value in parts.items():
            graded = _GRADES.get(value, value) if isinstance(value, str) else value
            yield f"{scorer}/{key}" if key else scorer, score_of(graded, score.explanation)
