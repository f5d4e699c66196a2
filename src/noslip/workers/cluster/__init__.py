"""Launches workers on the machines of a Dask cluster.

A Dask task does no more than hold a thread of a Dask worker, and lend it a process (`host`). The
client talks with that process as it does with a local one (`pool`), so time limits, budgets and
the meter stay with the client, and a task that Dask runs twice calls no agent twice.
"""
