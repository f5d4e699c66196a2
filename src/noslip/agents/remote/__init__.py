"""Agents in worker processes. Each has a side in noslip, and a `_handler` in the worker.

`isolated` is a Python agent whose worker takes one sample at a time, here or `on_cluster`.
`commit` is an agent of any kind as it was at a commit, whose one worker takes many at once.
"""
