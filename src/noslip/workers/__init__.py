"""Worker processes: one `protocol`, its `client` and `server`, and three ways to launch one.

They are `local`, on a Dask `cluster`, and in a git `worktree`. Nothing here knows of agents: a
worker loads its handler by name, and the handlers are in `agents.remote`.
"""
