"""`executor: dask`: the worker processes of `isolation`, on the machines of a Dask cluster.

A sample is one Dask task, which does no more than hold a thread of a Dask worker and lend it a
process (`host`). noslip then talks with that process as it does with a local one (`remote`), so
time limits, budgets and the meter stay here, and a task that Dask runs twice calls no agent twice.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from noslip.core.errors import NoslipError

if TYPE_CHECKING:
    from noslip.agents.base import AgentContext
    from noslip.agents.isolation import notes
    from noslip.agents.isolation.workers import Workers
    from noslip.agents.python import PythonAgentOptions


def open_cluster(
    options: "PythonAgentOptions", context: "AgentContext", load: "notes.Load", ready: "notes.Ready"
) -> "Workers":
    """Nothing is contacted before the first sample."""
    if not find_spec("distributed"):
        raise NoslipError("This executor needs noslip's dask extra: `pip install distributed`.")
    from noslip.agents.cluster.connection import Connection
    from noslip.agents.cluster.remote import Cluster
    from noslip.agents.cluster.shipment import Shipment

    given = None if isinstance(options.executor, str) else options.executor
    shipment = Shipment(options, given, context, load, ready)
    return Cluster(Connection(given), shipment, options.timeout)
