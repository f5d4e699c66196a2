"""Metering an agent that knows nothing of noslip: its model calls go through the gateway.

`clients` catches them in a Python agent's HTTP client, and `proxy` serves a command agent.
"""
