"""A run's identity, and its result from those of its suites."""

import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from noslip.core.git import current_commit, unmerged_ci_ref
from noslip.core.results import Notice, RunRecord, RunResult, SuiteResult
from noslip.gates.verdict import conclude_run


def _new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class RunHeader:
    config: str  # the config file's name
    tier: str
    seed: int = 0
    commit: str | None = None
    unmerged_ref: str | None = None
    id: str = field(default_factory=_new_id)
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    _began: float = field(default_factory=time.perf_counter)

    @classmethod
    def begin(cls, config: Path, tier: str, seed: int = 0) -> Self:
        """A run that starts now, in the folder of `config`. The file need not exist."""
        folder = config.parent
        return cls(config.name, tier, seed, current_commit(folder), unmerged_ci_ref(folder))

    @property
    def record(self) -> RunRecord:
        return RunRecord(id=self.id, started=self.started, tier=self.tier, commit=self.commit)

    def result(self, suites: Sequence[SuiteResult], notices: Iterable[Notice] = ()) -> RunResult:
        conclusion = conclude_run(suites)
        return RunResult(
            verdict=conclusion.verdict,
            cause=conclusion.cause,
            reason=conclusion.reason,
            exit_code=conclusion.exit_code,
            deciding_suite=conclusion.deciding,
            tier=self.tier,
            id=self.id,
            started=self.started,
            seconds=round(time.perf_counter() - self._began, 3),
            seed=self.seed,
            config=self.config,
            commit=self.commit,
            unmerged_ref=self.unmerged_ref,
            suites=tuple(suites),
            notices=tuple(notices),
        )
