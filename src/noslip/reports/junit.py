"""JUnit XML: a test for each gate, red exactly when the run's exit code is."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from noslip.core.files import replacing
from noslip.core.results import GateResult, RunResult, SuiteResult
from noslip.core.text import clip, visible
from noslip.reports import outline, wording
from noslip.store.runs import Store

_CASES_NAMED = 10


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
        for title, content in _tests(result, suite):
            name = clip(visible(title), 300)
            seen[name] += 1  # GitLab shows only the first test of a name
            name += f" ({seen[name]})" if seen[name] > 1 else ""
            classname = f"noslip.{visible(suite.name)}"
            SubElement(element, "testcase", classname=classname, name=name).append(content)
        if notices := [notice.message for notice in (*result.notices, *suite.notices)]:
            SubElement(element, "system-out").text = visible("\n".join(notices))
        _count(element)
    _count(root)
    indent(root)
    with replacing(path) as file:
        ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
        file.write(b"\n")


def _tests(result: RunResult, suite: SuiteResult) -> Iterator[tuple[str, Element]]:
    yield from ((gate.title, _content(gate, _detail(result, suite, gate))) for gate in suite.gates)
    # A verdict that comes from no gate, such as a changed ruler's, is a test of its own.
    alike = [gate for gate in suite.gates if gate.blocking and gate.counts_as == suite.verdict]
    if not any(gate.blocks or not suite.blocks for gate in alike):
        yield "suite", _content(suite, _causes(suite))


def _content(tested: GateResult | SuiteResult, detail: str) -> Element:
    """The element inside a `testcase`, whose tag gives the outcome."""
    message = visible(f"{tested.verdict}: {tested.reason}")
    if tested.blocks:
        content = Element("error" if tested.verdict == "error" else "failure", message=message)
    elif tested.verdict != "pass":
        content = Element("skipped", message=message)
    else:
        content = Element("system-out")
    content.text = f"{message}\n{visible(detail)}".strip()  # GitLab ignores the attribute
    return content


def _detail(result: RunResult, suite: SuiteResult, gate: GateResult) -> str:
    lines = [wording.gate_figures(gate, suite.scales.get(gate.metric))]
    if gate.blocks and gate.verdict != "error":
        moves = [
            move
            for move in outline.first_per_case((*suite.broken, *suite.moved))
            if move.metric == gate.metric and (gate.by != "slice" or move.slice == gate.slice)
        ][:_CASES_NAMED]
        lines += [f"{m.name}: {wording.movement(m, suite)}, {m.reason}" for m in moves]
        lines += [wording.rerun(result, suite, move.name) for move in moves[:1]]
    elif gate.blocks and gate.slice is None:
        lines.append(_causes(suite))
    return "\n".join(filter(None, lines))


def _causes(suite: SuiteResult) -> str:
    return "\n".join(
        f"{wording.failure_count(group)}: {group.message}\n{group.detail}".strip()
        for group in suite.failures[:5]
    )


def _count(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
