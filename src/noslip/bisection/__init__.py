"""`noslip bisect`: the commit that made an agent worse, found in spite of noise.

`ends` and `search` decide, and see commits only as numbers that give samples (`probes`). `job`
connects them to real ones (`sampling`), each of which has its agent in a worktree.
"""
