"""How long other claims wait while the leader moves reservations off a cordoned node."""

import statistics
import time

from benchmarks.traffic import FLAVORS, Json, Target, amounts
from placement.units import format_time

HOUR = 3600
SET_ASIDE = ("pve0", "pve1", "pve2", "pve3")
TIMEOUT = 120
"""Seconds after which it stops waiting for the moves."""
GUEST = {"VCPU": 2, "MEMORY_MB": 16384, "DISK_GB": 20}


def measure(target: Target, reservations: int) -> dict[str, float]:
    """Book, cordon the first set-aside node, and claim and release until that is empty."""
    _book(target, reservations)
    displaced = _displaced(target)
    target.call("PUT", f"/nodes/{SET_ASIDE[0]}/cordon")
    times: list[float] = []
    failed, cordoned = 0, time.monotonic()
    # They move in the order of their starts.
    while not times or _is_displaced(target.call("GET", f"/reservations/{displaced[-1]}")):
        if time.monotonic() - cordoned > TIMEOUT:
            break
        # A new connection each time, so that the leader's worker gets its share.
        client, path = target.again(), f"/claims/other{len(times)}"
        for method, body in (("PUT", {"resources": amounts(FLAVORS[0])}), ("DELETE", None)):
            began = time.perf_counter()
            status, _ = client.send(method, path, body)
            times.append(1000 * (time.perf_counter() - began))
            failed += status >= 300
    seconds = time.monotonic() - cordoned
    # A release that waits counts too, or it could hide the one long wait.
    median, slowest = statistics.median(times[::2]), max(times)
    return {
        "To move": len(displaced),
        "Moved": len(displaced) - len(_displaced(target)),
        "Until moved, s": seconds,
        "Requests": len(times),
        "Failed": failed,
        "Median claim, ms": median,
        "Slowest, ms": slowest,
        "Times the median": slowest / median,
    }


def _book(target: Target, reservations: int) -> None:
    """Twenty overlap at any time, which fills two and a half nodes."""
    for node in SET_ASIDE:
        target.call("PUT", f"/nodes/{node}/set-aside")
    tomorrow = time.time() + 24 * HOUR
    for number in range(reservations):
        start = format_time(tomorrow + number * HOUR)
        body = {"resources": GUEST, "count": 4, "start": start, "duration": "20h"}
        target.call("PUT", f"/reservations/course{number}", body)


def _displaced(target: Target) -> list[str]:
    found = target.call("GET", "/reservations")["reservations"]
    return [each["name"] for each in found if _is_displaced(each)]


def _is_displaced(reservation: Json) -> bool:
    return any(place["node"] == SET_ASIDE[0] for place in reservation["nodes"])
