"""What a run concluded. Reports read these and compute nothing."""

from collections.abc import Iterable
from typing import Any, Literal, cast

import msgspec
from msgspec import Struct

from noslip.core.files import LoadedFiles
from noslip.core.records import Metric, to_json
from noslip.core.text import plural

FORMAT = 1

Verdict = Literal["fail", "error", "inconclusive", "pass", "skipped"]
Policy = Literal["warn", "block"]  # what an inconclusive verdict does
# docs/config.md says what each one means.
Cause = Literal[
    "cleared",
    "drop",
    "level",
    "violation",
    "crashed",
    "unmeasured",
    "outage",
    "timed_out",
    "stopped",
    "unseen_trace",
    "lost_scores",
    "missing_cases",
    "ruler_changed",
    "no_baseline",
    "no_history",
    "new_cases",
    "unconfirmed_gain",
    "limit",
    "unanswered",
    "quarantined",
    "ungated",
    "empty_baseline",
    "undecided",
    "no_gate",
    "left_out",
    "not_applicable",
    "untouched",
]
CURED_BY_PROMOTION: tuple[Cause, ...] = ("no_baseline", "no_history", "empty_baseline", "new_cases")
# The part of a baseline that a run is compared with.
ReferenceName = Literal["window", "anchor", "latest"]
_PRECEDENCE: tuple[Verdict, ...] = ("fail", "error", "inconclusive", "pass")


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The first verdict that applies; `skipped` only when there is no other."""
    present = set(verdicts)
    return next((verdict for verdict in _PRECEDENCE if verdict in present), "skipped")


def blocks(verdict: Verdict, on_inconclusive: Policy) -> bool:
    """Whether the verdict makes the exit code non-zero."""
    return on_inconclusive == "block" if verdict == "inconclusive" else verdict in ("fail", "error")


class Notice(Struct, frozen=True):
    """Something to know that does not change the verdict. `kind` and `figures` are for programs."""

    kind: str
    message: str
    figures: dict[str, float] = {}
    warning: bool = True  # False for a plain fact


class Coverage(Struct, frozen=True, kw_only=True):
    """Counts of the cases that a gate applies to. `new` and `lost` may be estimates."""

    cases: int
    sampled: int
    unanswered: int = 0  # sampled, and no sample gave an answer that could be checked
    not_applicable: int = 0  # sampled, and outside the grader's scope
    known: int = 0  # scored in the baseline
    new: int = 0  # scored now, and not in the baseline
    lost: int = 0  # scored in the baseline, and no longer
    quarantined: int = 0


class GateResult(Struct, frozen=True, kw_only=True):
    """One gate on one group of cases.

    For a regression gate the figures are the change from the baseline, as a share of the score's
    range or of a quantity's baseline. For the others they are the level, in the metric's unit.
    """

    type: str
    metric: str
    slice: str | None = None  # the group's value, whichever field `by` names
    by: str | None = None
    verdict: Verdict
    cause: Cause | None = None
    reason: str
    blocking: bool = True  # False for a group too small to gate, and a gate that does not apply
    on_inconclusive: Policy = "warn"
    coverage: Coverage | None = None
    measure: str | None = None  # when not the mean: "pass^3", "p95"
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    bar: float | None = None
    min_effect: float | None = None
    baseline: float | None = None  # the reference's level
    reference: ReferenceName | None = None
    cases: int = 0
    violations: tuple[str, ...] = ()  # ids of visible cases that broke a `never` gate

    @property
    def measured(self) -> str:
        return f"{self.metric} {self.measure}" if self.measure else self.metric

    @property
    def title(self) -> str:
        group = "" if self.slice is None else f" [{self.by}={self.slice}]"
        return f"{self.type} {self.measured}{group}"

    @property
    def counts_as(self) -> Verdict:
        """A gate that had to be skipped has proved nothing."""
        return "inconclusive" if self.verdict == "skipped" else self.verdict

    @property
    def blocks(self) -> bool:
        return self.blocking and blocks(self.counts_as, self.on_inconclusive)


class Estimate(Struct, frozen=True):
    """A mean with its 95% interval and its denominator. None when nothing was measured."""

    mean: float | None
    low: float | None
    high: float | None
    cases: int
    samples: int = 0
    unmeasured: int = 0
    not_applicable: int = 0
    baseline: float | None = None
    anchor: float | None = None


class Move(Struct, frozen=True):
    """A slice's or a case's score on one metric, beside the baseline's."""

    name: str
    metric: str
    now: float
    before: float | None
    cases: int = 1
    slice: str | None = None
    reason: str = ""  # for a case: what the grader said of its worst sample
    low: float | None = None  # for a slice: the 95% interval of `now`
    high: float | None = None


class FailureGroup(Struct, frozen=True):
    """Samples that crashed, or went unmeasured, for one cause."""

    outcome: Literal["crashed", "unmeasured"]
    message: str
    detail: str
    count: int
    cases: tuple[str, ...]  # the first few


class SampleCounts(Struct, frozen=True):
    total: int = 0
    cached: int = 0
    crashed: int = 0
    unmeasured: int = 0


class Audit(Struct, frozen=True):
    """What a run's audits showed of a cascade's stages."""

    correction: float  # the judge's mean score less the stages', as a share of the range
    samples: float  # that were due for an audit


class RunRecord(Struct, frozen=True, kw_only=True):
    """What a baseline remembers of a promoted run as a whole."""

    id: str
    started: str
    tier: str
    commit: str | None = None
    code: str = ""  # a hash of the agent's options and watched files
    inputs: str = ""  # a hash of the further files that it loaded, where those are known
    models: tuple[str, ...] = ()  # the versions that were served to the agent
    means: dict[str, float] = {}
    holdout: dict[str, float] = {}  # the held-out means
    usd_per_sample: float = 0.0
    cache_rate: float = 0.0
    passed: bool = False  # if so, its failed calls are known to be harmless
    failed_calls: dict[str, float] | None = None  # shares of its samples, by `Sample`'s key
    audits: dict[str, Audit] | None = None  # by metric; None in runs that did not record them


class SuiteResult(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    cause: Cause | None = None
    reason: str
    blocks: bool = False
    deciding_gate: int | None = None  # its place in `gates`
    cases: int = 0  # in the dataset
    cases_new: int = 0  # of those, unknown to the baseline
    cases_run: int = 0
    cost_usd: float = 0.0
    samples: SampleCounts = SampleCounts()
    metrics: dict[str, Estimate] = {}
    scales: dict[str, Metric] = {}
    gates: tuple[GateResult, ...] = ()
    broken: tuple[Move, ...] = ()  # always passed, and now failed every repeat
    slices: tuple[Move, ...] = ()  # every slice and grader, the worst move first
    moved: tuple[Move, ...] = ()  # the cases that fell furthest
    failures: tuple[FailureGroup, ...] = ()
    quarantined: tuple[Move, ...] = ()
    visible: dict[str, Estimate] = {}  # beside `holdout`, when the suite has that split
    holdout: dict[str, Estimate] = {}
    new: dict[str, Estimate] = {}  # on the cases that the baseline does not know
    notices: tuple[Notice, ...] = ()
    record: RunRecord | None = None  # this run, as promotion would remember it
    history: tuple[RunRecord, ...] = ()  # the baseline's runs, oldest first
    changed_files: tuple[str, ...] = ()  # watched files, since the last promotion

    @property
    def has_own_verdict(self) -> bool:
        """Whether something other than a gate kept it from passing, such as a changed ruler."""
        return self.deciding_gate is None and self.verdict != "pass"

    @property
    def new_case_scores(self) -> str:
        """No regression gate sees these cases, so the headline gives their score."""
        means = [
            f"{self.scales[name].show(found.mean)} on {name}"
            for name, found in self.new.items()
            if found.mean is not None
        ]
        verb = "scores" if self.cases_new == 1 else "score"
        return f"{plural(self.cases_new, 'new case')} {verb} {', '.join(means[:3])}" * bool(means)

    @property
    def new_cases_note(self) -> str:
        return self.new_case_scores and f"{self.new_case_scores}."


class RunResult(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    verdict: Verdict
    cause: Cause | None = None
    reason: str
    exit_code: int
    deciding_suite: int | None = None  # its place in `suites`
    tier: str
    id: str
    started: str  # ISO 8601, UTC
    seconds: float
    seed: int
    config: str  # the config file's name
    commit: str | None = None
    unmerged_ref: str | None = None  # set when CI ran this off the default branch
    suites: tuple[SuiteResult, ...] = ()
    notices: tuple[Notice, ...] = ()

    def __post_init__(self) -> None:
        # Some stored results of format 1 have neither `cause` nor `blocks`.
        for suite in self.suites if self.exit_code else ():
            if not suite.cause and suite.verdict in ("fail", "error", self.verdict):
                msgspec.structs.force_setattr(suite, "blocks", True)

    def to_dict(self) -> dict[str, Any]:
        """The `.json` summary."""
        return cast("dict[str, Any]", msgspec.json.decode(to_json(self)))


class CaseTable(Struct, frozen=True, kw_only=True):
    """A run's figures for each case of a suite, as columns. Promotion and reports read it."""

    ids: list[str]
    hashes: list[str]
    slices: list[str | None]
    held_out: list[bool]
    now: dict[str, list[float | None]]  # mean by metric
    before: dict[str, list[float | None]]
    evidence: dict[str, list[str]]  # the live scores to remember, in the baseline's notation
    graders: dict[str, str]  # content hashes
    files: dict[str, str] = {}  # content hashes of the watched files
    loaded: LoadedFiles | None = None
    amendments: list[str] = []  # the files of `rebaseline` and `accept` that the run obeyed
    restart: dict[str, list[str] | None] = {}  # accepted drops: case ids by metric, or all
    partial: str | None = None  # why the run does not cover the suite
