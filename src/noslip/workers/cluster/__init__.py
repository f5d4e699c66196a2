"""Launches workers on the machines of a Dask cluster.

A Dask task only reserves a thread of a Dask worker, and a process beside it (`host`). The client
talks with that process as it does with a local one (`worker`), so time limits, budgets and the
meter stay with the client, and a task that Dask runs twice calls no agent twice.
"""
