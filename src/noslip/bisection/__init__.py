"""`noslip bisect`: the commit that made an agent worse, found in spite of noise.

`ends` and `search` decide, and see commits only as numbers that give samples (`probes`). `job`
connects them to real ones: a worktree and a process for each (`worktrees`, `remote`, `worker`).
"""
