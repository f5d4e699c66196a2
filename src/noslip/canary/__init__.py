"""Grade live traffic, and roll back a deployment that is worse than the one before.

    receiver, sources -> inbox -> intake -> marking -> watch -> decision -> actions

Each arrow up to `watch` is one transaction in the suite's database, and `watch` is rebuilt from
what they stored, so the process may be killed at any moment.
"""
