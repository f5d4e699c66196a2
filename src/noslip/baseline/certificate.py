"""`baselines/<suite>.certificates.json`: every calibration of each judge against people."""

import datetime
from pathlib import Path

from msgspec import Struct

from noslip.core.files import read_stored, write_json

FORMAT = 1


class Certificate(Struct, frozen=True, kw_only=True):
    """Figures, not a verdict: they are checked against what the current config requires."""

    date: datetime.date  # UTC
    model: str  # the version that was served
    prompt: str  # a hash of all that the judge is asked, and of how its reply is scored
    labels: str  # a hash of the labelled cases
    cases: int
    accuracy: float
    kappa: float  # with quadratic weights on a scale
    kappa_low: float  # the lower end of its 95% interval


class _CertificateFile(Struct):
    format: int
    graders: dict[str, list[Certificate]]


def certificates_path(folder: Path, suite: str) -> Path:
    return folder / f"{suite}.certificates.json"


def read_certificates(folder: Path, suite: str) -> dict[str, list[Certificate]]:
    """By grader, the oldest first."""
    path = certificates_path(folder, suite)
    return read_stored(path, _CertificateFile, FORMAT).graders if path.exists() else {}


def add_certificate(folder: Path, suite: str, grader: str, certificate: Certificate) -> Path:
    graders = read_certificates(folder, suite)
    history = graders.setdefault(grader, [])
    if history[-1:] != [certificate]:
        history.append(certificate)
    path = certificates_path(folder, suite)
    write_json(path, _CertificateFile(FORMAT, dict(sorted(graders.items()))))
    return path
