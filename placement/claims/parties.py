"""The guests that leave a node, in parties that must go to one node together, or not at all."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from placement.claims import selection
from placement.claims.move_targets import Journey, Mover
from placement.claims.residents import Resident
from placement.model import usage
from placement.model.usage import Relocation
from placement.planning.packing import Option
from placement.scheduler.model import Allocations
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.scheduler.query import Restriction
from placement.scheduler.search import search
from placement.scheduler.snapshot import Snapshot

TOGETHER, APART = "affinity", "anti-affinity"
_SOFT_DEMERITS = {"soft-affinity": -1, "soft-anti-affinity": 1}


@dataclass(frozen=True)
class Tie:
    """A group or an HA rule."""

    policy: str
    name: str
    project: str | None = None


@dataclass(frozen=True)
class Traveller:
    resident: Resident
    mover: Mover
    journey: Journey


@dataclass(frozen=True, eq=False)
class Destination(Option):
    taken: Allocations
    relocations: tuple[Relocation, ...]
    """One for each of the party."""


@dataclass(frozen=True, eq=False)
class Party:
    travellers: Sequence[Traveller]

    @property
    def size(self) -> tuple[int, ...]:
        totals = [each.journey.query.totals for each in self.travellers]
        return tuple(sum(t.get(name, 0) for t in totals) for name in (MEMORY_MB, VCPU, DISK_GB))

    @property
    def ties(self) -> list[Tie]:
        return [tie for each in self.travellers for tie in ties_of(each.resident)]

    @property
    def apart(self) -> frozenset[Tie]:
        return frozenset(tie for tie in self.ties if tie.policy == APART)

    def destinations(
        self, snapshot: Snapshot, planned: Mapping[Tie, Counter[str]], limit: int
    ) -> Iterator[Destination]:
        """Best first. `planned` counts by node the members of each tie that have a target."""
        if sum(tie.policy == APART for tie in self.ties) > len(self.apart):
            return  # Bound both to stay together and to keep apart.
        first, *others = (each.journey for each in self.travellers)
        query, demerits = first.query, Counter(first.preference.demerits)
        for tie in self.ties:
            if tie.policy == APART and planned.get(tie):
                closed = Restriction("group", tie.name, frozenset(planned[tie]), keep=False)
                query = selection.restricted(query, closed)
            for node, count in planned.get(tie, {}).items():
                demerits[node] += count * _SOFT_DEMERITS.get(tie.policy, 0)
        preference = replace(first.preference, demerits=demerits)
        replicas = usage.total(each.journey.replicas for each in self.travellers)
        snapshot = usage.without(snapshot, replicas, excess=False)
        found = search(snapshot, query, preference, None if others else limit)
        for index in range(len(found)):
            node, taken = found.root_uuid(index), found.allocations(index)
            relocations = [first.relocation(found, index)]
            for journey in others:
                there = Restriction("group", "elsewhere", frozenset([node]))
                left = charged(snapshot, taken)
                also = search(left, selection.restricted(journey.query, there), preference, 1)
                if not len(also):
                    break
                taken = usage.total([taken, also.allocations(0)])
                relocations.append(journey.relocation(also))
            else:
                taken = usage.beyond(taken, replicas)
                everywhere = usage.entries(usage.across_spaces(snapshot, taken))
                needs = {(uuid, name): n for uuid, name, n in everywhere}
                yield Destination(node, needs, taken, tuple(relocations))


def ties_of(resident: Resident) -> Iterator[Tie]:
    if (claim := resident.claim) and (group := claim.asked.group):
        yield Tie(group.policy, f"the group {group.name}", claim.project)
    for rule in resident.guest.facts.ha_rules if resident.guest else ():
        if policy := {"together": TOGETHER, "apart": APART}.get(rule["kind"]):
            yield Tie(policy, f"the HA rule {rule['name']}")


def inseparable(residents: Sequence[Resident]) -> list[list[Resident]]:
    """Each resident once, with all those that it must stay with."""
    sets: list[tuple[set[Tie], list[Resident]]] = []
    for resident in residents:
        ties = {tie for tie in ties_of(resident) if tie.policy == TOGETHER}
        members = [resident]
        for joined in [each for each in sets if each[0] & ties] if ties else ():
            sets.remove(joined)
            ties, members = ties | joined[0], joined[1] + members
        sets.append((ties, members))
    return [members for _, members in sets]


def charged(snapshot: Snapshot, taken: Allocations) -> Snapshot:
    """For searches only: the snapshot as if this were held too."""
    known = snapshot.providers
    used = usage.total([taken, {uuid: known[uuid].used for uuid in taken}])
    return snapshot.updated([replace(known[uuid], used=used[uuid]) for uuid in used])
