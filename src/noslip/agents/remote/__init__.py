"""Agents that run in worker processes.

`isolated` is a Python agent whose workers take one sample at a time, here or `on_cluster`.
`commit` is an agent of any kind as it was at a commit, whose one worker takes many at once.
"""
