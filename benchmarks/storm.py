"""Parallel requesters that all pack, and so all want the same node."""

import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.traffic import (
    FLAVORS,
    Json,
    Target,
    amounts,
    candidates_path,
    consumer,
    new_id,
    send_floor,
)

MAX_TRIES = 50
RATE = "placed a second"
Placer = Callable[[Target, str, Sequence[int]], Counter[str]]


def by_candidates(target: Target, guest: str, flavor: Sequence[int]) -> Counter[str]:
    """Pack as a Placement client must: list all, take the fullest, ask again on 409."""
    tally: Counter[str] = Counter()
    for _ in range(MAX_TRIES):
        found = target.call("GET", candidates_path(flavor))
        if not found["allocation_requests"]:
            break
        body = consumer(_fullest(found)["allocations"])
        status, _reply = target.send("PUT", f"/allocations/{guest}", body)
        if status == 204:
            return tally + Counter(placed=1)
        tally["conflicts" if status == 409 else "errors"] += 1
    return tally + Counter({"gave up": 1})


def by_claim(target: Target, guest: str, flavor: Sequence[int], **more: str) -> Counter[str]:
    body = {"resources": amounts(flavor), "strategy": "pack", **more}
    status, _ = target.send("PUT", f"/claims/{guest}", body)
    return Counter({{201: "placed", 409: "conflicts"}.get(status, "errors"): 1})


def storm(target: Target, place: Placer, guests: int, clients: int, seed: int) -> dict[str, float]:
    rng = random.Random(seed + 2)
    work = [(new_id(rng), rng.choice(FLAVORS)) for _ in range(guests)]

    def run(offset: int) -> Counter[str]:
        own = target.again()
        return sum((place(own, *job) for job in work[offset::clients]), Counter())

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        tally = sum(pool.map(run, range(clients)), Counter[str]())
    rate = tally["placed"] / (time.perf_counter() - start)
    counts = {name: tally[name] for name in ("placed", "conflicts", "errors", "gave up")}
    return {RATE: rate, **counts, "overfilled nodes": _overfilled(target)}


def summary(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The median rate with its range, and the counts of all runs together."""
    rates = [each[RATE] for each in runs]
    counts = {name: sum(each[name] for each in runs) for name in runs[0] if name != RATE}
    return {RATE: statistics.median(rates), "slowest": min(rates), "fastest": max(rates), **counts}


def rate(target: Target, request: tuple[str, str], count: int, clients: int) -> float:
    """Requests a second, when as many clients send one of the floors."""

    def run(offset: int) -> None:
        own = target.again()
        for _ in range(offset, count, clients):
            send_floor(own, request)

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(run, range(clients)))
    return count / (time.perf_counter() - start)


def _fullest(found: Json) -> Json:
    def free_memory(request: Json) -> int:
        [node] = request["allocations"]
        memory = found["provider_summaries"][node]["resources"]["MEMORY_MB"]
        return int(memory["capacity"] - memory["used"])

    fullest: Json = min(found["allocation_requests"], key=free_memory)
    return fullest


def _overfilled(target: Target) -> int:
    """Summed from the allocations themselves, not from the server's own account of usage."""
    count = 0
    for provider in target.call("GET", "/resource_providers")["resource_providers"]:
        path = f"/resource_providers/{provider['uuid']}"
        used: Counter[str] = Counter()
        for held in target.call("GET", f"{path}/allocations")["allocations"].values():
            used.update(held["resources"])
        count += any(
            used[name] > (row["total"] - row["reserved"]) * row["allocation_ratio"]
            for name, row in target.call("GET", f"{path}/inventories")["inventories"].items()
        )
    return count
