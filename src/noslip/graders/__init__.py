"""Graders score one output. The types that a config can name are in kinds/."""

from noslip.graders.build import build_grader
from noslip.graders.kinds import KINDS

__all__ = ["KINDS", "build_grader"]
