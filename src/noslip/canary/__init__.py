"""Grade live traffic, and roll back a deployment that is worse than the one before.

    receiver, sources -> inbox -> conversations -> grading -> gate_set -> decisions -> actions

Each arrow up to `gate_set` is one transaction in the suite's database, and the gates' state is
rebuilt from what they stored, so the process may be killed at any moment.
"""
