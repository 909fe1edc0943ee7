"""Our own routes. They have no versions, and read input as people write it."""

from placement.api.native import (
    claims,
    drains,
    events,
    guests,
    health,
    jobs,
    moves,
    nodes,
    reservations,
)

__all__ = [
    "claims",
    "drains",
    "events",
    "guests",
    "health",
    "jobs",
    "moves",
    "nodes",
    "reservations",
]
