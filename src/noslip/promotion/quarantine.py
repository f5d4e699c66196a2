"""`noslip quarantine`: edit a suite's list by hand."""

from collections.abc import Sequence

from noslip.baseline.file import read_baseline, today
from noslip.baseline.quarantine import QuarantineEntry, read_quarantine, write_quarantine
from noslip.config.project import Project
from noslip.core.errors import NoslipError
from noslip.core.text import some
from noslip.runner.suites.spec import load_suites


def listed(project: Project, suites: Sequence[str] = ()) -> dict[str, dict[str, QuarantineEntry]]:
    return {name: read_quarantine(project.baselines, name) for name in project.suites(suites)}


async def add(project: Project, ids: Sequence[str], reason: str, suites: Sequence[str] = ()) -> str:
    """Returns the name of the suite that holds the cases."""
    if not reason.strip():
        raise NoslipError("Give the reason for the quarantine; reviewers will read it.")
    async with load_suites(project, suites) as specs:  # a case's hash covers what its graders read
        datasets = {spec.name: spec.dataset for spec in specs}
    name = _only_suite(
        [n for n, d in datasets.items() if set(ids) <= d.positions.keys()], ids, "has"
    )
    dataset, entries = datasets[name], read_quarantine(project.baselines, name)
    nights = baseline.nights if (baseline := read_baseline(project.baselines, name)) else 0
    for case_id in ids:
        content = dataset.hashes[dataset.positions[case_id]]
        entries[case_id] = QuarantineEntry(reason, today(), content, nights)
    write_quarantine(project.baselines, name, entries)
    return name


def remove(project: Project, ids: Sequence[str], suites: Sequence[str] = ()) -> str:
    lists = listed(project, suites)
    name = _only_suite([n for n, e in lists.items() if set(ids) <= e.keys()], ids, "quarantines")
    kept = {case_id: entry for case_id, entry in lists[name].items() if case_id not in ids}
    write_quarantine(project.baselines, name, kept)
    return name


def _only_suite(names: Sequence[str], ids: Sequence[str], verb: str) -> str:
    if not names:
        raise NoslipError(f"No suite {verb} {'all of ' * (len(ids) > 1)}{some(ids)}.")
    if len(names) > 1:
        raise NoslipError(f"More than one suite {verb} {some(ids)}. Name one with --suite.")
    return names[0]
