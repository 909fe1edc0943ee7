"""Our own routes. They have no versions, and read input as people write it."""

from placement.api.native import claims, events, guests, health, jobs, moves, nodes

__all__ = ["claims", "events", "guests", "health", "jobs", "moves", "nodes"]
