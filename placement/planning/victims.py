"""Whom to evict so that a claim fits. Pure."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, islice

from placement.model import usage
from placement.scheduler.model import Allocations
from placement.scheduler.query import Preference, Query
from placement.scheduler.search import search
from placement.scheduler.snapshot import Snapshot

MOST_PLACES = 2000
MOST_COMBINATIONS = 2000
"""For each size of set up to `_SMALL_SET`, and fewer for larger ones.

Past it a set is still without a needless victim, if not the smallest.
"""
_SMALL_SET = 6

Shortfall = Mapping[tuple[str, str], int]
"""By provider and class."""


@dataclass(frozen=True)
class EvictionCost:
    """What evicting one workload would free, and how much it is worth keeping."""

    uuid: str
    holds: Allocations
    expired: bool
    priority: int
    born: tuple[float, int]

    @property
    def tier(self) -> tuple[bool, int]:
        return not self.expired, 0 if self.expired else self.priority

    @property
    def worth(self) -> tuple[tuple[bool, int], float, int]:
        """The least goes first: expired, then lowest priority, then youngest."""
        return self.tier, -self.born[0], -self.born[1]

    def frees(self, provider: str, resource_class: str) -> int:
        return self.holds.get(provider, {}).get(resource_class, 0)


def choose(
    snapshot: Snapshot, query: Query, preference: Preference, candidates: Sequence[EvictionCost]
) -> list[EvictionCost]:
    """The victims for the place that costs least; none if no eviction would be enough.

    Of two sets, the cheaper is the one with, in this order: the lower highest priority, fewer
    victims that have not expired, fewer victims, and less worth. Then the strategy decides.
    """
    lifted = usage.without(snapshot, usage.total(each.holds for each in candidates))
    found = search(lifted, query, preference, limit=MOST_PLACES)
    by_provider: dict[str, list[EvictionCost]] = {}
    for each in candidates:
        victim = replace(each, holds=usage.across_spaces(snapshot, each.holds))
        for provider in victim.holds:
            by_provider.setdefault(provider, []).append(victim)
    shortfalls = dict.fromkeys(
        tuple(
            ((uuid, name), amount - free)
            for uuid, name, amount in usage.entries(found.allocations(index))
            if amount > (free := snapshot.free_on(uuid, name))
        )
        for index in range(len(found))
    )
    best: list[EvictionCost] = []
    for shortfall in map(dict, filter(None, shortfalls)):
        useful = {v.uuid: v for key in shortfall for v in by_provider[key[0]] if v.frees(*key)}
        chosen = cheapest(shortfall, sorted(useful.values(), key=lambda each: each.worth), best)
        best = min(best or chosen, chosen, key=_cost)
    by_uuid = {each.uuid: each for each in candidates}
    return [by_uuid[each.uuid] for each in best]


def cheapest(
    shortfall: Shortfall, by_worth: list[EvictionCost], rival: list[EvictionCost]
) -> list[EvictionCost]:
    """The victims that make up the shortfall at least cost, unless `rival` is clearly cheaper."""
    # No more worthy a tier is touched than has to be.
    pool: list[EvictionCost] = []
    for victim in by_worth:
        if pool and victim.tier != pool[-1].tier and _covers(shortfall, pool):
            break
        pool.append(victim)
    # Put back as many as fit, the most worthy first.
    spare = {key: sum(v.frees(*key) for v in pool) - lack for key, lack in shortfall.items()}
    chosen: list[EvictionCost] = []
    for victim in reversed(pool):
        left = {key: amount - victim.frees(*key) for key, amount in spare.items()}
        if min(left.values()) >= 0:
            spare = left
        else:
            chosen.append(victim)
    chosen.reverse()
    if rival and chosen[-1].tier > rival[-1].tier:
        return chosen
    # That can keep one large guest at the price of several small ones.
    for size in range(_fewest(shortfall, pool), len(min(chosen, rival or chosen, key=len)) + 1):
        if size < len(chosen):
            most = MOST_COMBINATIONS * _SMALL_SET // max(size, _SMALL_SET)
            sets = islice(combinations(pool, size), most)
            chosen = min([chosen, *(list(s) for s in sets if _covers(shortfall, s))], key=_cost)
    return chosen


def _fewest(shortfall: Shortfall, pool: Sequence[EvictionCost]) -> int:
    """How many victims it takes at the very least."""
    return 1 + max(
        bisect_left(list(accumulate(sorted((v.frees(*key) for v in pool), reverse=True))), lack)
        for key, lack in shortfall.items()
    )


def _covers(shortfall: Shortfall, victims: Sequence[EvictionCost]) -> bool:
    return all(sum(v.frees(*key) for v in victims) >= lack for key, lack in shortfall.items())


def _cost(by_worth: list[EvictionCost]) -> tuple[object, ...]:
    alive = sum(not victim.expired for victim in by_worth)
    return by_worth[-1].tier, alive, len(by_worth), [victim.worth for victim in by_worth[::-1]]
