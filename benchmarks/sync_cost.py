"""What a first import and a quiet round of sync cost."""

import statistics
import time
from contextlib import closing
from pathlib import Path

from benchmarks import simulated
from tests.support.site import Clock, Site

QUIET_ROUNDS = 5


def measure(folder: Path, nodes: int, guests: int, latency: float) -> dict[str, float]:
    with simulated.cluster(nodes, guests, latency) as cluster:
        url = f"sqlite:///{folder}/ledger.db"
        with closing(Site(folder, url, {"cluster": [cluster]}, Clock())) as site:
            return _rounds(site, guests)


def _rounds(site: Site, guests: int) -> dict[str, float]:
    site.run()
    first = _timed_round(site)
    before = site.ledger.current().snapshot.providers
    memory = sum(provider.used.get("MEMORY_MB", 0) for provider in before.values())
    assert memory == guests * simulated.GUEST_MEMORY_MB, f"Only {memory} MB were counted."
    # Old enough that each quiet round also reads its share of the configs again.
    site.clock.advance(600)
    quiet = []
    for _ in range(QUIET_ROUNDS):
        site.clock.advance(10)
        quiet.append(_timed_round(site))
    after = site.ledger.current().snapshot.providers
    return {
        "First import, s": first,
        "Quiet round, ms": round(1000 * statistics.median(quiet)),
        "Providers written in quiet rounds": sum(after[u] != before.get(u) for u in after),
    }


def _timed_round(site: Site) -> float:
    began = time.perf_counter()
    [health] = site.service.syncer.run_once(site.term)
    assert not health.problem, health.problem
    return time.perf_counter() - began
