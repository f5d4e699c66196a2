"""What a config demands of a judge's certificate, and whether the certificate meets it."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta

from noslip.baseline.certificate import read_certificates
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
    def __init__(self, required: Requirement, prompt: str, context: GraderContext) -> None:
        self._required, self._prompt, self._name = required, prompt, context.name
        certificates = read_certificates(context.project.baselines, context.suite)
        self._history = certificates.get(context.name, [])
        self._today = datetime.now(UTC).date()  # fixed, so that none expires in mid-run

    def notice(self, served: str) -> Notice | None:
        """That the judge is uncertified, or soon will be. `served` is empty while it is unknown."""
        name, required = self._name, self._required
        for_prompt = [each for each in self._history if each.prompt == self._prompt]
        if latest := next((c for c in reversed(for_prompt) if served in ("", c.model)), None):
            if short := required.shortfall(latest.accuracy, latest.kappa, latest.kappa_low):
                why = f"calibration rejected the judge: {short}. Improve it and calibrate again."
                return Notice(UNCERTIFIED, f"{name}: {why}")
            left = required.max_age_days - (self._today - latest.date).days
            if left > _WARNING_DAYS:
                return None
            if left >= 0:
                why = f"the judge's certificate expires in {plural(left, 'day')}. {_ADVICE}"
                return Notice("certificate_expiring", f"{name}: {why}", {"days_left": left})
            days = plural(required.max_age_days, "day")
            why = f"its certificate of {latest.date} is over {days} old"
        elif for_prompt:
            why = f"its certificate is for {for_prompt[-1].model}, and {served} is served"
        elif self._history:
            why = "its prompt, model or settings changed since its certificate"
        else:
            why = "it has no certificate"
        return Notice(UNCERTIFIED, f"{name}: the judge is not certified: {why}. {_ADVICE}")
