"""A suite that is ready to run, wherever its samples come from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from noslip.baseline.state import BaselineState
from noslip.core.files import LoadedFiles
from noslip.core.records import Case, Metric, Sample
from noslip.core.results import Notice, RunRecord, SuiteResult
from noslip.datasets.dataset import Dataset
from noslip.gates.base import GateOptions
from noslip.gates.verdict import Conclusion
from noslip.runner.sampler import Sampler


class Source(Protocol):
    """A live agent with its graders, or samples that were taken elsewhere."""

    @property
    def concurrency(self) -> int: ...

    @property
    def available(self) -> Mapping[str, int] | None:
        """How many samples each case has, when no more can be made."""

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        """`earlier` is a try at this sample that left something unmeasured."""


@dataclass(frozen=True)
class PreparedSuite:
    name: str
    dataset: Dataset
    source: Source
    metrics: dict[str, Metric]
    gates: Sequence[GateOptions]  # those of this tier
    baseline_state: BaselineState = field(default_factory=BaselineState)
    graders: dict[str, str] = field(default_factory=dict)  # content hashes
    files: dict[str, str] = field(default_factory=dict)  # content hashes of the watched files
    loaded: Callable[[], LoadedFiles | None] = lambda: None  # known once it has run
    code: str = ""  # changes when the agent's options or files do
    remembered: frozenset[str] = frozenset()  # the metrics that a baseline keeps by case
    left_out: Sequence[GateOptions] = ()  # gates on judges that this tier does not run
    fewest_repeats: int = 1  # for gates that will be applied elsewhere
    partial: str | None = None  # why this run cannot be promoted, if that is known already
    origin: RunRecord | None = None  # of the run that took the answers, when regrading
    inputs: Callable[[], str] = str  # as in `RunRecord`, once the run is over
    sampler: Sampler | None = None  # the live agent behind `source`, if there is one
    obstacle: Conclusion | None = None  # why no sample is worth taking
    incomplete: Conclusion | None = None  # as in `Circumstances`, and so are the next two
    awaits_promotion: bool = False
    gated_elsewhere: bool = False  # a shard, or the baseline's side of a comparison
    notices: Sequence[Notice] = ()
    afterwords: Sequence[Callable[[SuiteResult], Iterable[Notice]]] = ()  # notices from the result
