"""Our own routes. They have no versions, and read input as people write it."""

from placement.api.native import claims, events, health, moves

__all__ = ["claims", "events", "health", "moves"]
