"""A suite's committed files, compared with its current cases and graders."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from noslip.baseline.amendments import Allowance, Amendment, read_amendments
from noslip.baseline.file import Baseline, read_baseline
from noslip.baseline.grader_hash import changed_indirectly, same_grader
from noslip.baseline.quarantine import QuarantineEntry, read_quarantine
from noslip.core.text import plural, some


@dataclass(frozen=True)
class RulerChange:
    """The new hash of each case and grader that differs from the baseline's; None if removed."""

    cases: dict[str, str | None] = field(default_factory=dict)
    graders: dict[str, str | None] = field(default_factory=dict)
    through: list[str] = field(default_factory=list)  # data files and imports that changed graders

    def __bool__(self) -> bool:
        return bool(self.cases or self.graders)

    def __str__(self) -> str:
        parts = []
        for noun, changes in (("case", self.cases), ("grader", self.graders)):
            for verb, gone in (("edited", False), ("removed", True)):
                if names := [name for name, now in changes.items() if (now is None) == gone]:
                    parts.append(f"{plural(len(names), noun)} {verb} ({some(names)})")
        hint = f", through {some(self.through)} (a grader's `files` says which data counts)"
        return "; ".join(parts) + hint * bool(self.through)


@dataclass(frozen=True)
class BaselineState:
    baseline: Baseline | None = None  # without the history that amendments made obsolete
    unacknowledged: RulerChange = field(default_factory=RulerChange)
    amendments: dict[str, Amendment] = field(default_factory=dict)
    quarantine: dict[str, QuarantineEntry] = field(default_factory=dict)
    unguarded: tuple[str, ...] = ()  # metrics whose history was dropped and not regraded

    @property
    def allowances(self) -> list[Allowance]:
        return [allowance for entry in self.amendments.values() for allowance in entry.allowances]

    def accepted_broken(self, metric: str) -> set[str]:
        return {case for entry in self.amendments.values() for case in entry.broken.get(metric, ())}

    def compared_with(
        self, cases: Mapping[str, str], graders: Mapping[str, str], unchecked: Collection[str]
    ) -> "BaselineState":
        """`cases` and `graders` give the current hashes. `unchecked` graders are not in this run.

        History that the amendments acknowledge as outdated is removed from the baseline, in place.
        """
        if (baseline := self.baseline) is None:
            return self
        amendments, change, unguarded = self.amendments.values(), RulerChange(), []
        for case_id, record in list(baseline.cases.items()):
            if (now := cases.get(case_id)) != record.hash:
                if any(entry.cases.get(case_id, "") == now for entry in amendments):
                    del baseline.cases[case_id]
                else:
                    change.cases[case_id] = now
        for name, before in list(baseline.graders.items()):
            if name in unchecked or same_grader(now := graders.get(name), before):
                continue
            acknowledging = (e for e in amendments if name in e.graders)
            entry = next((e for e in acknowledging if same_grader(e.graders[name], now)), None)
            if entry is None:
                change.graders[name] = now
                change.through.extend(changed_indirectly(before, now))
                continue
            _replace_history(baseline, name, entry.regraded.get(name, {}))
            if now is not None and not entry.regraded.get(name):
                unguarded.append(name)
        return replace(self, unacknowledged=change, unguarded=tuple(unguarded))

    def without_changed(self) -> "BaselineState":
        """Drops, in place, the history of the changed cases and graders."""
        if self.baseline:
            for case_id in self.unacknowledged.cases:
                del self.baseline.cases[case_id]
            for metric in self.unacknowledged.graders:
                _replace_history(self.baseline, metric, {})
        return replace(self, unacknowledged=RulerChange())


def read_baseline_state(
    folder: Path,
    suite: str,
    cases: Mapping[str, str],
    graders: Mapping[str, str],
    unchecked: Collection[str] = (),
) -> BaselineState:
    baseline, amendments = read_baseline(folder, suite), read_amendments(folder, suite)
    quarantine = {i: e for i, e in read_quarantine(folder, suite).items() if cases.get(i) == e.hash}
    stored = BaselineState(baseline, amendments=amendments, quarantine=quarantine)
    return stored.compared_with(cases, graders, unchecked)


def _replace_history(baseline: Baseline, metric: str, regraded: Mapping[str, str]) -> None:
    del baseline.graders[metric]
    for run in baseline.runs:
        run.means.pop(metric, None)
        run.holdout.pop(metric, None)
    baseline.forget_audits(metric)
    for case_id, record in baseline.cases.items():
        record.broken = tuple(name for name in record.broken if name != metric)
        for history in (record.scores, record.anchor):
            history.pop(metric, None)
            if case_id in regraded:
                history[metric] = regraded[case_id]
