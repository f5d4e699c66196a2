"""Writing samples as they finish: at once when they are slow, in batches when they are quick."""

import asyncio
import time

from noslip.core.masking import MASK, Masker, SecretScanner
from noslip.core.records import Case, Sample, to_json
from noslip.core.results import CaseTable
from noslip.store.held_out import forget_held_out
from noslip.store.privacy import (
    errors_in,
    masked,
    masked_case,
    masker_for,
    scores_only,
    sensitive_text,
    with_masked_flag,
)
from noslip.store.runs import Store

_BATCH_SECONDS = 0.025  # the most finished work that killing the process can lose
_MASK = MASK.encode()
_UNBATCHED = 16  # the first samples are not batched, in case a short run gets stuck
_QUICK_SECONDS = 0.005  # no paid call is this quick


class SampleWriter:
    def __init__(self, store: Store, run: str, suite: str) -> None:
        self._store, self._place = store, (run, suite)
        self._suite = store.begin_suite(run, suite)
        self._scanner = SecretScanner()
        self._samples: list[tuple[int, str, int, bytes]] = []
        self._cases: list[tuple[str, bytes]] = []
        self._masked_cases: list[tuple[str, bytes]] = []
        self._known_cases: set[str] = set()
        self._flushed, self._added = 0.0, 0
        self._timer: asyncio.TimerHandle | None = None
        self._flush_failed = False

    def add(self, case: Case, content_hash: str, sample: Sample) -> Sample:
        """Queue the sample, and return it as it will be stored: safe to show."""
        if case.held_out:
            sample = scores_only(sample)
        if sample.failure:  # the agent may have changed a key in the environment by now
            self._scanner.refresh()
        original, body, masker = sample, to_json(sample), self._scanner.masker
        sensitive = bool(sensitive_text(sample))
        if sensitive or errors_in(sample) or masker.found_in(body):
            sample = masked(sample, masker := masker_for(sample))
            body = to_json(sample)
        if _MASK in body:
            body = to_json(sample := with_masked_flag(sample, original))
        self._samples.append((self._suite, sample.case, sample.repeat, body))
        if not case.held_out and (sensitive or content_hash not in self._known_cases):
            self._add_case(case, content_hash, masker, sensitive=sensitive)
        self._added += 1
        due = self._added <= _UNBATCHED or time.monotonic() - self._flushed > _BATCH_SECONDS
        if due or self._flush_failed:
            self.flush()
        return sample

    def flush_soon(self, sample: Sample) -> None:
        """Schedules a flush, since in a live run the next `add` may be a long way off."""
        if not self._samples:
            return
        if sample.usage.get("latency", 0) > _QUICK_SECONDS and not sample.cached:
            asyncio.get_running_loop().call_soon(self._flush_later)  # batches those that end now
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._flush_later)

    def _add_case(self, case: Case, content_hash: str, masker: Masker, *, sensitive: bool) -> None:
        self._known_cases.add(content_hash)
        body = to_json(case)
        if sensitive or masker.found_in(body):  # an answer often echoes what the input held
            body = to_json(masked_case(case, masker))
            self._masked_cases.append((content_hash, body))
        else:
            self._cases.append((content_hash, body))

    def _flush_later(self) -> None:
        try:
            if self._samples:
                self.flush()
        except Exception:  # the next `add` flushes again, and can raise it
            self._flush_failed = True

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._flush_failed = None, False
        self._store.add_samples(self._samples, self._cases, self._masked_cases)
        self._samples, self._cases, self._masked_cases = [], [], []
        self._flushed = time.monotonic()

    def finish(self, table: CaseTable) -> None:
        self.flush()
        self._store.finish_suite(*self._place, table)
        forget_held_out(self._store, *self._place, table)
