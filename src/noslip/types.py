"""The types that the API takes and returns, beyond those at the top of `noslip`."""

from noslip.api.cache import CacheInfo
from noslip.api.comparing import CompareArguments
from noslip.api.gate_types import (
    CeilingConfig,
    FloorConfig,
    GateConfig,
    NeverConfig,
    RegressionConfig,
)
from noslip.api.result import GradedSample
from noslip.api.running import Interrupted, RunArguments
from noslip.api.workflows import Deferral
from noslip.baseline.certificate import Certificate
from noslip.baseline.quarantine import QuarantineEntry
from noslip.bisection.report import BisectResult, Blame, Suspect
from noslip.calibration.figures import Calibration, Disagreement
from noslip.canary.service import CanaryOutcome
from noslip.core.errors import StorageError
from noslip.core.records import Failure, Metric, ModelCall, Sample
from noslip.core.results import (
    Audit,
    Cause,
    Coverage,
    Estimate,
    FailureGroup,
    GateResult,
    Move,
    Notice,
    RunRecord,
    SampleCounts,
    SuiteResult,
    Verdict,
)
from noslip.curation.add import Addition
from noslip.curation.check import DatasetFinding, Review, SliceCoverage
from noslip.curation.diff import Change, Difference
from noslip.curation.importing import ImportResult
from noslip.curation.split import Split
from noslip.datasets.row import Row
from noslip.planning.planner import Reach, Spending, SuitePlan, TierPlan
from noslip.project.check import Checkup
from noslip.project.prune import Pruned
from noslip.promotion.promote import Promotion
from noslip.stats.agreement import Figure
from noslip.store.cache import CacheUsage
from noslip.store.canary.results import CanaryStatus
from noslip.store.runs import StoredRun

__all__ = [
    "Addition",
    "Audit",
    "BisectResult",
    "Blame",
    "CacheInfo",
    "CacheUsage",
    "Calibration",
    "CanaryOutcome",
    "CanaryStatus",
    "Cause",
    "CeilingConfig",
    "Certificate",
    "Change",
    "Checkup",
    "CompareArguments",
    "Coverage",
    "DatasetFinding",
    "Deferral",
    "Difference",
    "Disagreement",
    "Estimate",
    "Failure",
    "FailureGroup",
    "Figure",
    "FloorConfig",
    "GateConfig",
    "GateResult",
    "GradedSample",
    "ImportResult",
    "Interrupted",
    "Metric",
    "ModelCall",
    "Move",
    "NeverConfig",
    "Notice",
    "Promotion",
    "Pruned",
    "QuarantineEntry",
    "Reach",
    "RegressionConfig",
    "Review",
    "Row",
    "RunArguments",
    "RunRecord",
    "Sample",
    "SampleCounts",
    "SliceCoverage",
    "Spending",
    "Split",
    "StorageError",
    "StoredRun",
    "SuitePlan",
    "SuiteResult",
    "Suspect",
    "TierPlan",
    "Verdict",
]
