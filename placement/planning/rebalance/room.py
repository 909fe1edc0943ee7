"""Making room on one node by moving its guests elsewhere, where no single move would help."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from placement.errors import Refusal
from placement.model.workload import Workload
from placement.planning import constraints
from placement.planning.demand import Demand
from placement.planning.failover.spare import Lost, Spare, in_order
from placement.planning.rebalance.layout import CLASSES, Layout
from placement.planning.rebalance.options import Attempt, Moves, Options, Table, Unit, first
from placement.planning.rebalance.safeguard import Safeguard
from placement.scheduler.provider_index import Vector

TRIES = 3
"""How many guests room is sought for, and on how many nodes for each."""
MOST_CLEARED = 8
"""Units that may make way for one."""


def for_unit(options: Options, layout: Layout, unit: Unit) -> Iterator[list[Moves]]:
    """Give ways to move a unit that fits nowhere. Its own moves come last in each."""
    rest = layout.state.disregarding(unit.members)
    try:
        hosts = [
            at
            for at in np.flatnonzero(layout.is_open).tolist()
            if all(
                constraints.allow(rest, Demand.to_move(w), layout.uuid(at)) for w in unit.members
            )
        ]
    except Refusal:
        return
    lacks = unit.needs - (layout.capacity - layout.used)
    for at in _nearest(layout, hosts, lacks):
        cleared = _cleared(options, layout, at, lacks[at], lambda now: partial(options.moves, now))
        if cleared and (own := options.moves(cleared[1], unit, at)):
            yield [*cleared[0], own]


def for_failover(
    options: Options, layout: Layout
) -> Iterator[tuple[Lost, Sequence[Workload], list[Moves]]]:
    """Give ways to let more guests restart after some loss, which make no other loss worse."""
    spare = layout.spare
    failing = filter(partial(_has_enough, spare), spare.in_doubt(layout.losses))
    stranded = ((lost, *each) for lost in failing for each in _stranded(spare, lost))
    for lost, members, hosts, lacks in islice(stranded, TRIES * TRIES):
        open_hosts = [at for at in sorted(hosts) if at not in lost and layout.is_open[at]]
        for at in _nearest(layout, open_hosts, lacks):
            cleared = _cleared(options, layout, at, lacks[at], partial(Safeguard, options))
            if cleared and cleared[1].spare.left(lost) < spare.left(lost):
                yield lost, members, cleared[0]


def _has_enough(spare: Spare, lost: Lost) -> bool:
    """Say whether the other nodes have enough in sum. No move changes that."""
    loss, free = spare.loss(lost), spare.free_without(lost)
    pairs = zip(loss.problem.kinds, loss.units, strict=True)
    needs = sum((np.multiply(kind.needs, len(units)) for kind, units in pairs), np.zeros(len(free)))
    return bool((needs <= np.maximum(free, 0).sum(axis=1))[: len(CLASSES)].all())


def _stranded(
    spare: Spare, lost: Lost
) -> Iterator[tuple[Sequence[Workload], Iterable[int], Vector]]:
    """Give one unit of each kind that has no room, with what each node lacks for it."""
    free = spare.free_without(lost)[: len(CLASSES)].T
    for units, counts in zip(spare.loss(lost).units, spare.fit(lost).placed, strict=True):
        needs = np.array(units[0].needs[: len(CLASSES)], np.float64)
        free = free - counts[:, None] * needs
        if counts.sum() < len(units):
            last = max(units, key=lambda unit: in_order(unit.members[0]))
            yield last.members, last.hosts, needs - free


def _nearest(layout: Layout, hosts: Iterable[int], lacks: Vector) -> list[int]:
    """Pick the nodes that lack least, among those that lack something and could give it."""
    short = [at for at in hosts if (lacks[at] > 0).any() and (lacks[at] <= layout.used[at]).all()]
    shares = (lacks / np.maximum(layout.capacity, 1)).max(axis=1)
    return sorted(short, key=lambda at: shares[at])[:TRIES]


def _cleared(
    options: Options, layout: Layout, at: int, lack: Vector, attempt_on: Callable[[Layout], Attempt]
) -> tuple[list[Moves], Layout] | None:
    """Free this much on a node: by the cheapest unit that is enough, or else the largest first."""
    chain: list[Moves] = []
    while (is_short := lack > 0).any():
        table = Table(layout, options.units(layout, at))
        met = np.minimum(table.needs[:, is_short] / lack[is_short], 1).mean(axis=1)[:, None]
        ranked = table.ranked(met > 0, -met, table.costs[:, None])
        moves = first(table, ranked, attempt_on(layout)) if len(chain) < MOST_CLEARED else None
        if moves is None:
            return None
        before, layout = layout, layout.after(moves)
        lack = lack - (before.used[at] - layout.used[at])
        chain.append(moves)
    return chain, layout
