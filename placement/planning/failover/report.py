"""What becomes of each workload when nodes are lost, with the reasons in words."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from placement.model import places
from placement.model.workload import Workload
from placement.planning.failover.restarts import Limit, Restart
from placement.planning.failover.spare import Lost, Spare, Unit, in_order
from placement.planning.plan import Stuck
from placement.scheduler import wording
from placement.scheduler.names import DISABLED, DISABLED_BECAUSE
from placement.scheduler.provider_index import Vector


@dataclass(frozen=True)
class PlannedRestart:
    workload: Workload
    source: str
    target: str


@dataclass(frozen=True)
class Outcome:
    nodes: Sequence[str]
    """Those that are lost."""
    plan: Sequence[PlannedRestart]
    no_room: Sequence[Stuck]
    tied: Sequence[Stuck]
    shortfall: Mapping[str, int]
    """By class: what the nodes that come nearest would need more."""


def outcome(spare: Spare, lost: Lost) -> Outcome:
    names = [places.node_name(node) for node in spare.restarts.nodes]
    loss, free = spare.loss(lost), spare.free_without(lost)
    plan = [PlannedRestart(each, names[source], names[end]) for each, source, end in loss.held]
    stranded: list[Unit] = []
    for alike, counts in zip(loss.units, spare.fit(lost).placed, strict=True):
        units = sorted(alike, key=lambda unit: in_order(unit.members[0]))
        targets = np.repeat(np.arange(len(names)), counts).tolist()
        stranded += units[len(targets) :]
        for unit, at in zip(units, targets, strict=False):
            free[:, at] -= unit.needs
            plan += [PlannedRestart(each, names[unit.source], names[at]) for each in unit.members]
    reasons: dict[object, str] = {}
    no_room = []
    for unit in stranded:
        if (key := (unit.needs, unit.limits, len(unit.members))) not in reasons:
            reasons[key] = _why_no_room(spare, lost, unit, free)
        no_room += [Stuck(each, reasons[key]) for each in unit.members]
    tied = [Stuck(each, _why_tied(spare, lost, restart)) for each, _, restart in loss.tied]
    shortfall = _shortfall(spare, stranded, free)
    for each in (plan, no_room, tied):
        each.sort(key=lambda row: in_order(row.workload))
    return Outcome([names[at] for at in lost], plan, no_room, tied, shortfall)


def _why_tied(spare: Spare, lost: Lost, restart: Restart) -> str:
    lasting = [each for each in restart.limits if each.is_lasting]
    others = (at for at in range(len(spare.restarts.nodes)) if at not in lost)
    why = restart.tie or _tally(_first_limit(lasting, at) or "" for at in others)
    return f"It can restart nowhere: {why}."


def _why_no_room(spare: Spare, lost: Lost, unit: Unit, free: Vector) -> str:
    nodes, dimensions = spare.restarts.nodes, spare.restarts.dimensions

    def reason(at: int) -> str:
        if DISABLED in nodes[at].traits:
            return str(nodes[at].labels.get(DISABLED_BECAUSE, "disabled"))
        short = (
            d.name
            for d, n, left in zip(dimensions, unit.needs, free[:, at], strict=True)
            if n > left
        )
        lacks = (f"short of {wording.noun(name)}" for name in short)
        fallback = next(lacks, "taking a guest that it must avoid")
        return _first_limit(unit.limits, at) or fallback

    tally = _tally(reason(at) for at in range(len(nodes)) if at not in lost)
    whom = "it" if len(unit.members) == 1 else f"the {len(unit.members)} that must stay together"
    why = f"No node can take {whom}: {tally or 'there is no other node'}."
    if (at := _nearest(unit, free)) is None:
        return why
    lacks = [
        f"{wording.quantity(d.name, int(left), unlike=n)} free, "
        f"of {wording.figure(d.name, n, unlike=int(left))} needed"
        for d, n, left in zip(dimensions, unit.needs, free[:, at], strict=True)
        if n > left
    ]
    nearest = f" {places.node_name(nodes[at])} comes nearest, with {' and '.join(lacks)}."
    return why + nearest if lacks else why


def _shortfall(spare: Spare, stranded: Iterable[Unit], free: Vector) -> dict[str, int]:
    lacking: Counter[str] = Counter()
    free = free.copy()
    for unit in stranded:
        at = _nearest(unit, free)
        there = np.zeros(len(unit.needs)) if at is None else free[:, at]
        for dimension, need, left in zip(spare.restarts.dimensions, unit.needs, there, strict=True):
            lacking[dimension.name] += int(max(0, need - left))
        np.maximum(there - unit.needs, 0, out=there)
    return dict(+lacking)


def _nearest(unit: Unit, free: Vector) -> int | None:
    """Find the open host on which the least share of its needs is lacking."""
    needs = np.array(unit.needs, np.float64)[:, None]
    lack = (np.maximum(needs - free, 0) / np.maximum(needs, 1)).sum(axis=0).tolist()
    is_open = (free[0] >= 0).tolist()
    return min((at for at in sorted(unit.hosts) if is_open[at]), key=lack.__getitem__, default=None)


def _first_limit(limits: Iterable[Limit], at: int) -> str | None:
    return next((each.reason for each in limits if at not in each.nodes), None)


def _tally(reasons: Iterable[str]) -> str:
    counted = Counter(reasons).most_common()
    return ", ".join(f"{n} {'node' if n == 1 else 'nodes'} {reason}" for reason, n in counted)
