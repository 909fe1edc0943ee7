"""Our own routes. They have no versions, and read input as people write it."""

from placement.api.native import (
    adoptions,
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
    usage,
    violations,
)

__all__ = [
    "adoptions",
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
    "usage",
    "violations",
]
