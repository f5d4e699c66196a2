"""Asking a model to judge: the prompt, its reply, and the judge's certificate."""

UNCERTIFIED = "judge_uncertified"  # the kind of notice that stops a run
