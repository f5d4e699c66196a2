"""`noslip calibrate`: measure a judge against people's labels, and certify it or not."""

from noslip.calibration.certify import calibrate, calibrate_verdicts

__all__ = ["calibrate", "calibrate_verdicts"]
