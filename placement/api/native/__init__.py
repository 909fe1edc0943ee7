"""Our own routes. They have no versions, and read input as people write it."""

from placement.api.native import (
    claims,
    clusters,
    drains,
    events,
    failover,
    guests,
    health,
    jobs,
    moves,
    nodes,
    rebalance,
    reservations,
    rolls,
)

__all__ = [
    "claims",
    "clusters",
    "drains",
    "events",
    "failover",
    "guests",
    "health",
    "jobs",
    "moves",
    "nodes",
    "rebalance",
    "reservations",
    "rolls",
]
