"""What 200 rules add to a quiet round of sync, and to a claim."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count

from benchmarks.planning_labs import SMALL_GUESTS, seeded, synced
from benchmarks.traffic import Json
from tests.support.site import Site

RULES, GUESTS = 200, 5000
_SIZE = {"VCPU": 1, "MEMORY_MB": 512}


def rules() -> Json:
    """Between them they select every guest, by each kind of selector, and ask for all kinds."""
    asks = [{"policy": "anti-affinity"}, {"required": ["CUSTOM_CLUSTER_LAB"]}, {"pinned": True}]
    found = {}
    for n in range(RULES):
        vmids = list(range(100 + n, 100 + GUESTS, RULES))
        matches = {"tag": f"t{n}"}, {"name": f"g{n}-*"}, {"proxmox_pool": f"p{n}"}, {"vmid": vmids}
        found[f"r{n}"] = {"match": matches[n % 4], **asks[n % 3]}
    return found


def measure(databases: tuple[str, str]) -> Iterator[tuple[str, float, float, float]]:
    """Time two services on like clusters in turn: one without rules, and one with."""
    cluster = seeded(0, 50, GUESTS, SMALL_GUESTS[:6])
    for index, guest in enumerate(cluster["guests"]):
        n = index % RULES
        guest["more"] = {"name": f"g{n}-{index}", "pool": f"p{n}", "config": {"tags": f"t{n}"}}
    numbers = count()
    work: dict[str, tuple[int, Callable[[Site], object]]] = {
        "A quiet round": (7, lambda site: site.service.syncer.run_once(site.term)),
        "A plain claim": (101, lambda site: site.api.claim(f"c{next(numbers)}", _SIZE).ok()),
        "A claim that an anti-affinity rule selects": (
            15,
            lambda site: site.api.claim(f"g9-new{next(numbers)}", _SIZE).ok(),
        ),
    }
    with ExitStack() as stack:
        sites = [stack.enter_context(synced(cluster, database)) for database in databases]
        sites[1].configure(rules=rules())
        for name, (rounds, do) in work.items():
            times = zip(*([_ms(do, site) for site in sites] for _ in range(rounds)), strict=True)
            without, with_rules = map(statistics.median, times)
            yield name, without, with_rules, with_rules / without


def _ms(do: Callable[[Site], object], site: Site) -> float:
    began = time.perf_counter()
    do(site)
    return 1000 * (time.perf_counter() - began)
