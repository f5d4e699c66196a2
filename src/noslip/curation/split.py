"""`noslip dataset split`: a held-out share of every slice, which is stable as the set grows.

Every case is marked, so that a later split can tell the new cases, which nobody has tuned the
agent on, from those that have been visible.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from noslip.core.errors import NoslipError, suggest
from noslip.core.files import digest, shown
from noslip.core.records import Case
from noslip.curation.similarity import duplicate_key, grouped
from noslip.curation.target import TargetDataset
from noslip.datasets.cases import label
from noslip.datasets.dataset import distinct_cases
from noslip.datasets.editing import Edit
from noslip.datasets.editing.files import edited, locked, save
from noslip.datasets.formats import read_rows
from noslip.datasets.row import column_key

HOLDOUT, VISIBLE, RELEASED = "holdout", "dev", "released"
DEFAULT_SHARE = 0.2


@dataclass(frozen=True)
class Split:
    name: str  # of the dataset
    cases: int
    held_out: int
    entered: int
    released: int
    marked: int  # cases whose `split` was written


def split(target: TargetDataset, share: float | None, by: str, turnover: float = 0.0) -> Split:
    """`turnover` is the share of the held-out cases that are released and replaced."""
    column = target.options.columns.get("split", "split")
    if not isinstance(column, str):
        raise NoslipError("`columns` must give split a single column.")
    with locked(target.path):
        if not (cases := list(distinct_cases(pairs := target.read()))):
            raise NoslipError(f"{shown(target.path)} holds no cases.")
        changed = assign(cases, share, column_key(by), turnover)
        ids, contents = (case.id for _, case in pairs), {}
        for path in target.files():
            rows = enumerate(next(ids) for _ in read_rows(path, target.column_names))
            changes = {i: {column: changed[case_id]} for i, case_id in rows if case_id in changed}
            if changes:
                contents[path] = edited(path, Edit(changes), target.column_names)
        for path, content in contents.items():
            save(path, content)
    entered, released = (list(changed.values()).count(mark) for mark in (HOLDOUT, RELEASED))
    held_out = sum(case.held_out for case in cases) + entered - released
    return Split(target.name, len(cases), held_out, entered, released, len(changed))


def assign(cases: Sequence[Case], share: float | None, by: str, turnover: float) -> dict[str, str]:
    """The new `split` values, by id. They do not depend on the order of the cases."""
    fields = {"slice", "tags", "expected", *(name for case in cases for name in case.fields)}
    if by not in fields:
        raise NoslipError(f'No case has a "{by}". {suggest(by, fields)}')
    held_out_count = sum(case.held_out for case in cases)
    if turnover and not held_out_count:
        raise NoslipError("No case is held out yet. Run `noslip dataset split` without --rotate.")
    if share is None:  # keep the share among the cases that an earlier split marked
        assigned = sum(case.split is not None for case in cases)
        share = held_out_count / assigned if 0 < held_out_count < assigned else DEFAULT_SHARE
    # Cases with the same input go together, or the visible one would give the other away.
    shuffled = sorted(cases, key=lambda case: digest(case.id))
    same_input = grouped(shuffled, lambda case: duplicate_key(case.input)).values()
    strata = grouped(same_input, lambda unit: label(unit[0].get(by)) or "")
    held = {name: list(filter(_has_held_out, units)) for name, units in strata.items()}
    wanted = _apportion({name: sum(map(len, units)) for name, units in strata.items()}, share)
    leaving = _apportion({name: len(units) for name, units in held.items()}, turnover)
    changed = {case.id: VISIBLE for case in cases if case.split is None}
    for name, units in strata.items():
        released, kept = held[name][: leaving[name]], held[name][leaving[name] :]
        changed |= {case.id: RELEASED for unit in released for case in unit if case.held_out}
        changed |= {case.id: HOLDOUT for unit in kept for case in unit if case.split is None}
        room = wanted[name] - sum(map(len, kept))
        free = [unit for unit in units if not _has_held_out(unit)]
        for unit in sorted(free, key=_exposure):
            if room > 0 and (turnover or not held_out_count or not _exposure(unit)):
                changed |= dict.fromkeys((case.id for case in unit), HOLDOUT)
                room -= len(unit)
    return changed


def _has_held_out(unit: Sequence[Case]) -> bool:
    return any(case.held_out for case in unit)


def _exposure(unit: Sequence[Case]) -> int:
    """New cases are held out first, and released ones last."""
    return max({None: 0, RELEASED: 2}.get(case.split, 1) for case in unit)


def _apportion(sizes: dict[str, int], share: float) -> dict[str, int]:
    """Whole numbers near each size's share that add up to the share of the total."""
    counts = {name: int(size * share + 1e-9) for name, size in sizes.items()}
    spare = round(sum(sizes.values()) * share) - sum(counts.values())
    by_remainder = sorted(sizes, key=lambda n: (counts[n] - sizes[n] * share, digest(n)))
    return counts | {name: counts[name] + 1 for name in by_remainder[:spare]}
