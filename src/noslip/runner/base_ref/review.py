"""What a reviewer must know of a change that its verdict cannot tell.

A change brings its own config and baseline, so it can turn itself green. That may be right, and
it must never be quiet.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from noslip.baseline.amendments import read_amendments
from noslip.baseline.file import baseline_path
from noslip.baseline.quarantine import quarantine_path, read_quarantine
from noslip.config.project import Project, read_project
from noslip.config.yaml_file import parse_yaml
from noslip.core.errors import NoslipError
from noslip.core.git import changed_files, committed_text, fork_point
from noslip.core.results import GateResult, Notice, RunResult
from noslip.core.text import clip, plural, some
from noslip.runner.base_ref.loosening import loosenings
from noslip.store.runs import Store

_RUNS_SEARCHED = 30  # stored runs, for the default branch's latest verdict on a gate


def change_notices(project: Project, base: str | None) -> list[Notice]:
    """How the change since `base` alters the rules that it is judged by."""
    if not base:
        return []
    fork, changed = fork_point(project.root, base), set(changed_files(project.root, base))
    edits: list[str] = []
    text = committed_text(project.root, fork, project.path) if project.path in changed else None
    if text is not None:
        try:
            before = read_project(parse_yaml(text, project.path.name), project.path)
            edits += loosenings(before, project)
        except NoslipError:
            edits.append(f"edits {project.path.name} so that its gates cannot be compared")
    for suite in project.suites():
        edits += _baseline_edits(project, suite, fork, changed)
    return [Notice("loosened", f"This change {edit}.") for edit in dict.fromkeys(edits)]


def _baseline_edits(project: Project, suite: str, fork: str, changed: set[Path]) -> Iterator[str]:
    folder = project.baselines.resolve()
    if (path := baseline_path(folder, suite)) in changed:
        existed = committed_text(project.root, fork, path) is not None
        verb = "deletes" if not path.exists() else "edits" if existed else "adds"
        yield f"{verb} the baseline of {suite}, which only a promotion should write"
    if (path := quarantine_path(folder, suite)) in changed:
        try:
            known = msgspec.json.decode(committed_text(project.root, fork, path) or "")["cases"]
        except (msgspec.DecodeError, KeyError, TypeError):
            known = {}
        if new := [
            case_id
            for case_id, entry in read_quarantine(folder, suite).items()
            if known.get(case_id, {}).get("hash") != entry.hash
        ]:
            yield f"quarantines {plural(len(new), 'case')} of {suite}: {some(new)}"
    for name, amendment in read_amendments(folder, suite).items():
        if folder / name not in changed:
            continue
        if amendment.kind == "accept":
            metrics = some(dict.fromkeys(allowance.metric for allowance in amendment.allowances))
            yield f'accepts a drop of {metrics} in {suite}: "{clip(amendment.reason, 300)}"'
        for noun, names in (("case", amendment.cases), ("grader", amendment.graders)):
            if names:
                yield f"resets the history of {plural(len(names), noun)} in {suite}: {some(names)}"


def with_review(result: RunResult, changes: list[Notice], store: Store) -> RunResult:
    """`changes` are those of `change_notices`."""
    notices = (*changes, *_inherited_failures(result, store), *result.notices)
    return msgspec.structs.replace(result, notices=notices)


def _inherited_failures(result: RunResult, store: Store) -> Iterator[Notice]:
    """The failed gates that the default branch's latest run of them failed too.

    Only in CI: elsewhere a stored run may have been of uncommitted work.
    """
    unexplained = {_identity(s.name, g) for s in result.suites for g in s.gates if _failed(g)}
    if not result.unmerged_ref or not unexplained:
        return
    finished = [run for run in store.runs(result.config) if run.verdict and run.id != result.id]
    for earlier in (store.result(run.id) for run in finished[:_RUNS_SEARCHED]):
        for suite in () if earlier.unmerged_ref else earlier.suites:
            decided = {
                _identity(suite.name, gate): gate
                for gate in suite.gates
                if gate.verdict in ("pass", "fail")
            }
            titles = [g.title for key, g in decided.items() if key in unexplained and _failed(g)]
            unexplained -= decided.keys()
            if titles:
                commit = f" at {earlier.commit[:7]}" if earlier.commit else ""
                yield Notice(
                    "already_failing",
                    f"Already failing on the default branch{commit} ({earlier.tier}, "
                    f"{earlier.started[:10]}): {some(titles)} in {suite.name}. This change may "
                    "not be the cause.",
                )


def _failed(gate: GateResult) -> bool:
    return gate.blocking and gate.verdict == "fail"


def _identity(suite: str, gate: GateResult) -> tuple[str, str, float | None]:
    return suite, gate.title, None if gate.type == "regression" else gate.bar
