"""What a config demands of a judge's certificate, and whether the certificate meets it."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta

from noslip.baseline.certificate import Certificate, read_certificates
from noslip.config.section import Options
from noslip.core.results import Notice
from noslip.core.text import plural
from noslip.graders.base import GraderContext
from noslip.graders.judging import UNCERTIFIED

_WARNING_DAYS = 14
_ADVICE = "Run `noslip calibrate` and commit its file."


class Requirement(Options, frozen=True, kw_only=True):
    cases: str | None = None  # answers that people labelled
    min_kappa: Annotated[float, Meta(ge=0, le=1)] = 0.6
    min_accuracy: Annotated[float, Meta(ge=0, le=1)] = 0.0
    max_age_days: Annotated[int, Meta(ge=1)] = 90

    def shortfall(self, accuracy: float, kappa: float, kappa_low: float) -> str | None:
        if round(kappa, 6) < self.min_kappa:
            return f"its kappa is {kappa:.3f}, under the {self.min_kappa:g} required"
        if round(accuracy, 6) < self.min_accuracy:
            return f"its accuracy is {accuracy:.1%}, under the {self.min_accuracy:.1%} required"
        if kappa_low <= 0 < self.min_kappa:
            return "there are too few labelled cases to tell its agreement from chance"
        return None


class Certification:
    def __init__(self, requirement: Requirement, prompt: str, context: GraderContext) -> None:
        self._requirement, self._name = requirement, context.name
        history = read_certificates(context.project.baselines, context.suite).get(context.name, [])
        self._has_history = bool(history)
        self._for_prompt = [certificate for certificate in history if certificate.prompt == prompt]
        self._today = datetime.now(UTC).date()  # fixed, so that none expires in mid-run
        self.served: str | None = None  # unknown until the judge's model has been asked

    def _latest(self) -> Certificate | None:
        return next((c for c in reversed(self._for_prompt) if self.served in (None, c.model)), None)

    def _days_left(self, certificate: Certificate) -> int:
        age = self._today - certificate.date
        return self._requirement.max_age_days - age.days

    def problem(self) -> str | None:
        """Why the judge's scores cannot be used, if they cannot."""
        if latest := self._latest():
            if short := self._requirement.shortfall(
                latest.accuracy, latest.kappa, latest.kappa_low
            ):
                return f"calibration rejected the judge: {short}. Improve it and calibrate again."
            if self._days_left(latest) >= 0:
                return None
            days = plural(self._requirement.max_age_days, "day")
            why = f"its certificate of {latest.date} is over {days} old"
        elif self._for_prompt:
            why = (
                f"its certificate is for {self._for_prompt[-1].model}, and {self.served} is served"
            )
        elif self._has_history:
            why = "its prompt, model or settings changed since its certificate"
        else:
            why = "it has no certificate"
        return f"the judge is not certified: {why}. {_ADVICE}"

    def notices(self) -> Iterator[Notice]:
        if problem := self.problem():
            yield Notice(UNCERTIFIED, f"{self._name}: {problem}")
        elif (latest := self._latest()) and (left := self._days_left(latest)) <= _WARNING_DAYS:
            message = f"the judge's certificate expires in {plural(left, 'day')}. {_ADVICE}"
            yield Notice("certificate_expiring", f"{self._name}: {message}", {"days_left": left})
