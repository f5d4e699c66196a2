"""Graders that ask a model."""

KINDS: dict[str, str] = {}
