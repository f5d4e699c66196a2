"""Grade live traffic, and roll back a deployment that is worse than the one before.

    receiver, sources -> inbox -> conversations -> grading -> live_gate -> actions

`pipeline` joins the stages, and `service` runs it. Each arrow up to `live_gate` is one transaction
in the suite's database. The gates are rebuilt from that, so the process may be killed at any time.
"""
