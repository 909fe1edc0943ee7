"""The failover check, capacity and admission control, beside Ganeti."""

import random
import statistics
import time
from collections.abc import Iterator
from itertools import product

from benchmarks import ganeti
from benchmarks.planning_labs import SMALL_GUESTS, seeded, synced
from benchmarks.traffic import Json
from tests.support.site import Site

SHAPE = {"memory_mb": 32 * 1024, "cpus": 8}
GANETI_TIMEOUT = 200
_FAILOVER, _CAPACITY = "/clusters/lab/failover", "/clusters/lab/capacity"
_ROUNDS = 31


def verdicts(seeds: int) -> Iterator[tuple[object, ...]]:
    """Count the yeses on clusters that are filled to about the limit."""
    sizes = {"4 nodes": (4, 20, 36), "16 nodes": (16, 110, 165)}
    for name, (nodes, fewest, most) in sizes.items():
        answers = []
        for seed in range(seeds):
            cluster = seeded(seed, nodes, random.Random(seed).randint(fewest, most))
            with synced(cluster) as site:
                found = site.api.get(_FAILOVER).ok()
            exact = (
                {each["node"]: _can_restart(cluster, each["node"]) for each in found["nodes"]}
                if nodes < 5
                else {}
            )
            wrong = [
                n["survives"]
                for n in found["nodes"]
                if exact.get(n["node"], n["survives"]) != n["survives"]
            ]
            answers.append((ganeti.survives(cluster), found["survives"], wrong))
        checked = [sum(wrong.count(said) for *_, wrong in answers) for said in (True, False)]
        yield (
            f"{seeds} of {name}",
            sum(theirs for theirs, _, _ in answers),
            sum(ours for _, ours, _ in answers),
            sum(theirs and not ours for theirs, ours, _ in answers),
            *(checked if nodes < 5 else ["not checked"] * 2),
        )


def counts(seeds: int) -> Iterator[tuple[object, ...]]:
    """Ask both how many more fit with a node to spare. Our time is that of a first request."""
    for seed in range(seeds):
        cluster = seeded(seed, 16, 109)
        theirs, their_seconds = ganeti.fits_surviving(cluster, SHAPE, GANETI_TIMEOUT)
        with synced(cluster) as site:
            seconds, answer = _timed_capacity(site)
        yield (
            seed,
            theirs,
            answer["fits"],
            their_seconds,
            round(1000 * seconds),
            round(their_seconds / seconds),
        )


def at_size(guests: int, database: str) -> dict[str, float]:
    """Time both answers, and claims, on 50 nodes."""
    with synced(seeded(0, 50, guests, SMALL_GUESTS), database) as site:
        figures = {
            "`failover`, a worker's first, ms": 1000 * _timed(site, "GET", _FAILOVER)[0],
            "`failover`, later, ms": 1000 * _timed(site, "GET", _FAILOVER)[0],
        }
        site.restart()
        seconds, answer = _timed_capacity(site)
        figures |= {"`capacity`, a worker's first, ms": 1000 * seconds, "Its count": answer["fits"]}
        figures |= _claims(site, "with capacity to spare")
        _tolerate(site, 1)
        for memory_gb in (32, 6):
            _fill(site, memory_gb)
        return figures | _claims(site, "at the limit")


def _claims(site: Site, when: str) -> dict[str, float]:
    """Time claims of changing sizes with admission on and off in turn. Each is then released."""
    times: dict[int, list[float]] = {0: [], 1: []}
    refused = 0
    for number, tolerate in product(range(_ROUNDS), times):
        _tolerate(site, tolerate)
        # So that a worker has something to catch up on, and has seen the edited config.
        site.api.claim("other", {"MEMORY_MB": 1 + number})
        body = {"resources": {"VCPU": 1, "MEMORY_MB": 1024 + 256 * number}}
        began = time.perf_counter()
        made = site.api.put("/claims/timed", body)
        times[tolerate].append(time.perf_counter() - began)
        assert made.status == 201 or made.code == "placement.failover_at_risk", made.content
        refused += made.status != 201
        for name in ("timed", "other"):
            site.api.delete(f"/claims/{name}")
    off, on = (1000 * statistics.median(each) for each in times.values())
    return {
        f"A claim {when}: off, ms": off,
        f"A claim {when}: on, ms": on,
        f"A claim {when}: on against off": on / off,
        f"A claim {when}: refused, of {_ROUNDS}": refused,
    }


def _fill(site: Site, memory_gb: int) -> None:
    resources, number = {"VCPU": max(1, memory_gb // 8), "MEMORY_MB": memory_gb * 1024}, 0
    while (made := site.api.claim(f"fill{memory_gb}-{number}", resources)).status == 201:
        number += 1
    assert made.status == 409, made.content


def _tolerate(site: Site, failures: int) -> None:
    site.configure(cluster=[site.settings["cluster"][0] | {"tolerate_node_failures": failures}])


def _timed_capacity(site: Site) -> tuple[float, Json]:
    shape = {"resources": {"VCPU": SHAPE["cpus"], "MEMORY_MB": SHAPE["memory_mb"]}}
    return _timed(site, "POST", _CAPACITY, {"shape": shape, "tolerate_node_failures": 1})


def _timed(site: Site, method: str, path: str, body: Json | None = None) -> tuple[float, Json]:
    began = time.perf_counter()
    answer = site.api.request(method, path, body)
    return time.perf_counter() - began, answer.ok()


def _can_restart(cluster: Json, lost: str) -> bool:
    """Try every arrangement, keeping each distinct state of the other nodes once."""
    guests = cluster["guests"]

    def free(name: str) -> tuple[float, float]:
        node, here = cluster["nodes"][name], [g for g in guests if g["node"] == name]
        memory = node["memory_mb"] - sum(each["memory_mb"] for each in here)
        return memory, node["cpus"] * ganeti.CPU_RATIO - sum(each["cpus"] for each in here)

    states = {tuple(free(name) for name in cluster["nodes"] if name != lost)}
    for guest in (each for each in guests if each["node"] == lost):
        states = {
            (*state[:at], (memory - guest["memory_mb"], cpus - guest["cpus"]), *state[at + 1 :])
            for state in states
            for at, (memory, cpus) in enumerate(state)
            if memory >= guest["memory_mb"] and cpus >= guest["cpus"]
        }
    return bool(states)
