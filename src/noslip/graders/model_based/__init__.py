"""Graders that ask a model."""

UNCERTIFIED = "judge_uncertified"  # the kind of notice that stops a run
