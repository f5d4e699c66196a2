"""Telling a failure of something that an agent depends on from the agent's own bug.

`raised` reads a Python exception and `printed` a program's stderr, both into records that
`error_kinds` judges by one set of rules. `hangs` watches a sample that neither answers nor fails,
and `handled` the calls whose failure an agent catches.
"""
