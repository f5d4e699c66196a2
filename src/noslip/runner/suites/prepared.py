"""All that the gates must know of a suite in one run, wherever its samples come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from noslip.baseline.state import BaselineState
from noslip.core.files import LoadedFiles
from noslip.core.records import Metric
from noslip.core.results import Notice, RunRecord
from noslip.datasets.dataset import Dataset
from noslip.gates.base import GateOptions
from noslip.gates.verdict import Conclusion


@dataclass(frozen=True)
class PreparedSuite:
    name: str
    dataset: Dataset
    metrics: dict[str, Metric]
    gates: Sequence[GateOptions]  # those of this tier
    baseline_state: BaselineState = field(default_factory=BaselineState)
    available: Mapping[str, int] | None = None  # samples by case id, when no more can be taken
    graders: dict[str, str] = field(default_factory=dict)  # content hashes
    files: dict[str, str] = field(default_factory=dict)  # content hashes of the watched files
    loaded: LoadedFiles | None = None  # what the agent loaded, if its samples are already taken
    code: str = ""  # changes when the agent's options or files do
    baseline_metrics: frozenset[str] = frozenset()  # those that a baseline keeps by case
    left_out: Sequence[GateOptions] = ()  # gates on judges that this tier does not run
    fewest_repeats: int = 1  # for gates that will be applied elsewhere
    partial: str | None = None  # why this run cannot be promoted, if that is known already
    origin: RunRecord | None = None  # of the run that took the answers, when regrading
    obstacle: Conclusion | None = None  # why no sample is worth taking
    incomplete: Conclusion | None = None  # as in `SuiteContext`, and so are the next two
    awaits_promotion: bool = False
    gated_elsewhere: bool = False  # a shard, or the baseline's side of a comparison
    notices: Sequence[Notice] = ()
