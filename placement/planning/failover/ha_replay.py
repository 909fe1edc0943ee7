"""Where Proxmox's own HA would restart a lost node's guests. It does not look at free memory."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from placement.model import places, usage
from placement.model.guest import Guest
from placement.model.workload import Rule, Workload
from placement.planning import ha
from placement.planning.failover.spare import Lost, Spare
from placement.scheduler.model import Allocations
from placement.scheduler.names import MEMORY_MB, VCPU
from placement.scheduler.provider_index import Vector
from placement.scheduler.search import SCORE_DIGITS
from placement.scheduler.topsis import topsis_scores


@dataclass(frozen=True)
class HaScheduler:
    """The datacenter's `crs`."""

    mode: str = "basic"
    """`dynamic` is replayed as `static`, since measured use is not known."""
    counts_all_guests: bool = True
    """Before Proxmox 9.1 it sees only the guests that it manages."""

    @classmethod
    def of(cls, mode: str | None, version: str | None) -> "HaScheduler":
        release = [int(number) for number in re.findall("[0-9]+", version or "")[:2]]
        return cls(mode or cls.mode, not release or release >= [9, 1])


class HaReplay:
    def __init__(self, spare: Spare, scheduler: HaScheduler) -> None:
        self._spare, self._scheduler, nodes = spare, scheduler, spare.restarts.nodes
        self._names = [places.node_name(node) for node in nodes]
        self._nodes = dict(zip(self._names, nodes, strict=True))
        self._totals = np.array(
            [
                [n.inventories[c].total if c in n.inventories else 0 for n in nodes]
                for c in (VCPU, MEMORY_MB)
            ],
            np.float64,
        )
        self._load = np.zeros((3, len(nodes)))
        """CPUs, memory and guests, by node."""
        self._managed: dict[int, list[tuple[Guest, Workload]]] = defaultdict(list)
        self._partners: dict[Rule, dict[int, int]] = defaultdict(dict)
        for at, name in enumerate(self._names):
            for each in spare.workloads_on(at):
                guest = each.guest
                if (
                    not (guest and guest.node == name and guest.facts.running)
                    or guest.missing_since
                ):
                    continue
                if guest.facts.ha_managed or scheduler.counts_all_guests:
                    self._load[:, at] += self._weight(guest, at)
                if guest.facts.ha_managed and guest.facts.migrating_to in self._nodes:
                    target = self._names.index(guest.facts.migrating_to)
                    self._load[:, target] += self._weight(guest, target)
                if guest.facts.ha_managed:
                    self._managed[at].append((guest, each))
                    for rule in _ha_rules(each):
                        self._partners[rule][guest.vmid] = at

    def overfills(self, lost: Lost) -> list[str]:
        """Name the nodes to which HA would send more than they have free."""
        # These do not start. HA knows nothing of the operator's rules, though.
        settings, found = self._spare.state.settings, self._spare.loss(lost).tied
        tied = {each.uuid for each, _, why in found if why.tie or not each.selected_by(settings)}
        homeless = [pair for at in lost for pair in self._managed[at] if pair[1].uuid not in tied]
        arriving = defaultdict(list)
        for workload, at in self._choices(homeless, lost):
            arriving[at].append(workload.in_full().local(self._spare.state.snapshot))
        return sorted(self._names[at] for at, held in arriving.items() if self._overfills(at, held))

    def targets(self, node: str, workloads: Iterable[Workload]) -> dict[str, str]:
        """Find where HA would send these, were their node in maintenance. All go by UUID."""
        restarts, leaving = self._spare.restarts, [(w.guest, w) for w in workloads if w.guest]
        choices = self._choices(leaving, (restarts.position[node],))
        return {workload.uuid: restarts.nodes[at].uuid for workload, at in choices}

    def _choices(
        self, homeless: Iterable[tuple[Guest, Workload]], lost: Lost
    ) -> Iterator[tuple[Workload, int]]:
        online = [
            a for a, n in enumerate(self._nodes.values()) if ha.is_available(n) and a not in lost
        ]
        load, moved = self._load.copy(), dict[int, int]()
        for guest, workload in sorted(homeless, key=lambda pair: _service_id(pair[0])):
            if allowed := self._allowed(guest, workload, lost, online, moved):
                scores = dict(zip(online, self._scores(guest, load, online).tolist(), strict=True))
                at = moved[guest.vmid] = min(allowed, key=lambda a: (-scores[a], self._names[a]))
                load[:, at] += self._weight(guest, at)
                yield workload, at

    def _overfills(self, at: int, held: list[Allocations]) -> bool:
        node = self._spare.state.snapshot.providers[self._spare.restarts.nodes[at].uuid]
        taken = usage.by_class(usage.total(held))
        return any(taken.get(name, 0) > max(0, node.free(name)) for name in (VCPU, MEMORY_MB))

    def _allowed(
        self, guest: Guest, workload: Workload, lost: Lost, online: list[int], moved: dict[int, int]
    ) -> set[int]:
        allowed = set(online)
        for ranking in ha.node_rules(guest):
            best = ha.favoured(ranking, self._nodes, [self._names[at] for at in lost])
            allowed = {at for at in allowed if self._names[at] in best}
        for rule in _ha_rules(workload):
            partners = {moved.get(v, at) for v, at in self._partners[rule].items()}.difference(lost)
            if partners:
                allowed = allowed & partners if rule.together else allowed - partners
        return allowed

    def _scores(self, guest: Guest, load: Vector, online: list[int]) -> Vector:
        if self._scheduler.mode == "basic":
            return -load[2, online]
        cpus, memory = _size(guest)
        rating = topsis_scores(
            cpus_used=load[0, online],
            cpus_total=self._totals[0, online],
            memory_used=load[1, online],
            memory_total=self._totals[1, online],
            cpus=cpus,
            memory=memory,
        )
        return rating.scores.round(SCORE_DIGITS)

    def _weight(self, guest: Guest, at: int) -> tuple[float, float, int]:
        cpus, memory = _size(guest)
        return cpus or self._totals[0, at], memory, 1


def _size(guest: Guest) -> tuple[float, int]:
    taken, cpus = usage.by_class(guest.charge or {}), guest.facts.ha_cpus
    return taken.get(VCPU, 0) if cpus is None else cpus, taken.get(MEMORY_MB, 0)


def _service_id(guest: Guest) -> str:
    """HA takes its resources in the order of these."""
    return f"{'vm' if guest.kind == 'qemu' else 'ct'}:{guest.vmid}"


def _ha_rules(workload: Workload) -> list[Rule]:
    return [rule for rule in workload.own_rules if rule.kind == "ha_rule"]
