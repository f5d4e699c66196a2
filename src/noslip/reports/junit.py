"""JUnit XML: a test for each gate, red exactly when the run's exit code is."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from noslip.core.files import replacing
from noslip.core.results import GateResult, RunResult, SuiteResult, Verdict
from noslip.core.text import clip, visible
from noslip.reports import outline, wording
from noslip.store.runs import Store

_Outcome = Literal["failure", "error", "skipped"] | None  # None is a pass
_CASES_NAMED = 10


class _Test(NamedTuple):
    name: str
    outcome: _Outcome
    verdict: Verdict
    message: str
    detail: str = ""


def write_junit(result: RunResult, store: Store, path: Path) -> None:
    root = Element("testsuites", name="noslip", time=f"{result.seconds:.3f}")
    # A run that stopped at its config has no suite, and an empty report would read as green.
    whole = SuiteResult(
        name="run", verdict=result.verdict, reason=result.reason, blocks=bool(result.exit_code)
    )
    for suite in result.suites or [whole]:
        element = SubElement(root, "testsuite", name=visible(suite.name), timestamp=result.started)
        properties = SubElement(element, "properties")
        for name in ("id", "tier", "seed", "commit"):
            if (value := getattr(result, name)) is not None:
                SubElement(properties, "property", name=name, value=visible(str(value)))
        seen: Counter[str] = Counter()
        for test in _tests(result, suite):
            name = clip(visible(test.name), 300)
            seen[name] += 1  # GitLab shows only the first test of a name
            _add(element, suite, f"{name} ({seen[name]})" if seen[name] > 1 else name, test)
        if notices := [notice.message for notice in (*result.notices, *suite.notices)]:
            SubElement(element, "system-out").text = visible("\n".join(notices))
        _count(element)
    _count(root)
    indent(root)
    with replacing(path) as file:
        ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
        file.write(b"\n")


def _tests(result: RunResult, suite: SuiteResult) -> Iterator[_Test]:
    yield from (_gate_test(result, suite, gate) for gate in suite.gates)
    # A verdict that no gate carries, such as a changed ruler's, is a test of its own.
    alike = [gate for gate in suite.gates if gate.blocking and gate.counts_as == suite.verdict]
    if not any(gate.blocks or not suite.blocks for gate in alike):
        outcome = _outcome(suite.verdict, blocks=suite.blocks)
        yield _Test("suite", outcome, suite.verdict, suite.reason, _causes(suite))


def _outcome(verdict: Verdict, *, blocks: bool) -> _Outcome:
    if blocks:
        return "error" if verdict == "error" else "failure"
    return None if verdict == "pass" else "skipped"


def _gate_test(result: RunResult, suite: SuiteResult, gate: GateResult) -> _Test:
    outcome = _outcome(gate.verdict, blocks=gate.blocks)
    lines = [wording.gate_figures(gate, suite.scales.get(gate.metric))]
    if outcome == "failure":
        moves = [
            move
            for move in outline.first_per_case((*suite.broken, *suite.moved))
            if move.metric == gate.metric and (gate.by != "slice" or move.slice == gate.slice)
        ][:_CASES_NAMED]
        scale = suite.scales[gate.metric]
        lines += [f"{m.name}: {wording.movement(m, scale)}, {m.reason}" for m in moves]
        lines += [wording.rerun(result, suite, move.name) for move in moves[:1]]
    elif outcome == "error" and gate.slice is None:
        lines.append(_causes(suite))
    return _Test(gate.title, outcome, gate.verdict, gate.reason, "\n".join(filter(None, lines)))


def _causes(suite: SuiteResult) -> str:
    return "\n".join(
        f"{wording.failure_count(group)}: {group.message}\n{group.detail}".strip()
        for group in suite.failures[:5]
    )


def _add(parent: Element, suite: SuiteResult, name: str, test: _Test) -> None:
    case = SubElement(parent, "testcase", classname=f"noslip.{visible(suite.name)}", name=name)
    message = visible(f"{test.verdict}: {test.message}")
    child = SubElement(case, test.outcome or "system-out")
    if test.outcome:
        child.set("message", message)
    child.text = f"{message}\n{visible(test.detail)}".strip()  # GitLab reads no attribute


def _count(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
