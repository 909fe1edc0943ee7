"""How the choice of victims grows with their number."""

import statistics

from benchmarks.traffic import Target

GUESTS = 2048
SMALL_MB = 256
"""So many of these fill the one node."""
ROUNDS = 7


def measure(target: Target, victims: tuple[int, ...]) -> dict[str, float]:
    """Fill the node with preemptible claims, and time a dry run that would evict so many."""
    small = {"resources": {"MEMORY_MB": SMALL_MB}, "preemptible": True}
    for first in range(0, GUESTS, 256):
        claims = [{"name": f"small{number}", **small} for number in range(first, first + 256)]
        target.call("POST", "/claims", {"claims": claims})
    times: dict[int, list[float]] = {count: [] for count in victims}
    for count in victims * ROUNDS:
        body = {"resources": {"MEMORY_MB": count * SMALL_MB}, "priority": 1, "preempt": True}
        ms, reply = target.timed("PUT", "/claims/urgent?dry_run=true", body)
        assert len(reply["status"]["victims"]) == count, reply["status"]
        times[count].append(ms)
    medians = {f"{count} victims, ms": statistics.median(times[count]) for count in victims}
    return medians | {"Growth": max(medians.values()) / min(medians.values())}
