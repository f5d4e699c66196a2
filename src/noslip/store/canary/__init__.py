"""A canary's database, one for each suite."""

from noslip.store.canary.database import canary_status, database_path, dequeue, queued_cases
from noslip.store.canary.results import CanaryStatus

__all__ = ["CanaryStatus", "canary_status", "database_path", "dequeue", "queued_cases"]
