"""A cluster's spare capacity: who would be left without a node, if some nodes were lost."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from placement.errors import Invalid, did_you_mean
from placement.lazy import cached_property
from placement.model import places
from placement.model.census import Census, Residents
from placement.model.state import ClusterState
from placement.model.workload import APART, Member, Members, Rule, Workload
from placement.planning import rules
from placement.planning.demand import Demand, Mode
from placement.planning.failover.fitting import Fit, Kind, Problem
from placement.planning.failover.restarts import Limit, Restart, Restarts
from placement.planning.rule_units import must_stay_together
from placement.scheduler.model import Allocations
from placement.scheduler.provider_index import Vector

Lost = tuple[int, ...]
"""The nodes that fail at once, as positions in `Restarts.nodes`."""

_NOBODY = Residents()
_NO_RULES = frozenset[Rule]()


class Unit(NamedTuple):
    """Workloads that restart on one node together, or not at all."""

    members: Sequence[Workload]
    source: int
    needs: tuple[int, ...]
    limits: tuple[Limit, ...]
    hosts: frozenset[int]
    apart: frozenset[Rule]


@dataclass
class Loss:
    """What becomes of the workloads of the lost nodes, before capacity is looked at."""

    tied: list[tuple[Workload, int, Restart]] = field(default_factory=list)
    """Each with its node."""
    held: list[tuple[Workload, int, int]] = field(default_factory=list)
    """Those that are moving, each with its lost node and the other, which holds its resources."""
    units: list[list[Unit]] = field(default_factory=list)
    """For each of the problem's kinds."""
    problem: Problem = field(init=False)


class Spare:
    def __init__(
        self, state: ClusterState, census: Census, restarts: Restarts, taken: Allocations
    ) -> None:
        """`taken` counts as in use beyond the state's snapshot, and may be negative."""
        self.state, self.census, self.restarts = state, census, restarts
        self._taken = taken
        self._left: dict[Lost, int] = {}

    def losses(self, most: int) -> list[Lost]:
        """List every way to lose up to so many nodes."""
        nodes = range(len(self.restarts.nodes))
        return [lost for count in range(1, most + 1) for lost in combinations(nodes, count)]

    def domains(self, label: str) -> dict[str, Lost]:
        """List the nodes that have each value of this label."""
        values, nodes = places.domains(self.state.snapshot, label), self.restarts.nodes
        if not (names := sorted({values[node.uuid] for node in nodes if node.uuid in values})):
            known = {key for node in nodes for key in node.labels.get(places.LABELS, ())}
            hint = did_you_mean(label, known) or " Labels are set in [cluster.node.NAME]."
            raise Invalid(f"No node of {self.census.cluster} has the label {label}.{hint}")
        return {
            name: tuple(at for at, node in enumerate(nodes) if values.get(node.uuid) == name)
            for name in names
        }

    @cached_property
    def _free(self) -> Vector:
        return self.restarts.free(self.state.snapshot, self._taken)

    def in_doubt(self, losses: Sequence[Lost]) -> list[Lost]:
        """Leave out the losses for which there is plainly enough capacity."""
        are_easy = Problem.are_easy([self.loss(lost).problem for lost in losses], self._free)
        return [lost for lost, is_easy in zip(losses, are_easy, strict=True) if not is_easy]

    def free_without(self, lost: Lost) -> Vector:
        free = self._free.copy()
        free[:, lost] = -1
        return free

    def fit(self, lost: Lost) -> Fit:
        """Find the best placement that can be had."""
        problem, free = self.loss(lost).problem, self.free_without(lost)
        quick = problem.quick(free)
        return problem.thorough(free, quick) if quick.left else quick

    def left(self, lost: Lost) -> int:
        """Count the workloads for which `fit` has no place."""
        if lost not in self._left:
            self._left[lost] = self.fit(lost).left if self.in_doubt([lost]) else 0
        return self._left[lost]

    def loss(self, lost: Lost) -> Loss:
        """Sort the workloads of these nodes. It is redone only if they or their rules change."""
        residents = [self._residents(at) for at in lost]
        ruled = {
            rule: self.members[rule] for at in lost for rule in self._members_on(at) if rule.hard
        }
        premises, key = (self.restarts, residents[1:], ruled), f"loss {lost}"
        if (known := residents[0].memo.get(key)) is None or known[0] != premises:
            known = premises, self._loss(lost)
            if residents[0] is not _NOBODY:
                residents[0].memo[key] = known
        loss: Loss = known[1]
        return loss

    @cached_property
    def members(self) -> Members:
        """Where the members of each rule are."""
        members: dict[Rule, dict[str, Member]] = defaultdict(dict)
        for at in range(len(self.restarts.nodes)):
            for rule, here in self._members_on(at).items():
                members[rule] |= here
        return members

    def workloads_on(self, at: int) -> list[Workload]:
        return list(self._residents(at).workloads.values())

    def _residents(self, at: int) -> Residents:
        return self.census.by_node.get(self.restarts.nodes[at].uuid, _NOBODY)

    def _members_on(self, at: int) -> Members:
        return self._residents(at).members(self.state.settings, self.restarts.nodes[at].uuid)

    def _loss(self, lost: Lost) -> Loss:
        loss, restarts, dead = Loss(), self.restarts, frozenset(lost)
        going: dict[str, tuple[Workload, int, Restart]] = {}
        for at in lost:
            for each in self._residents(at).workloads.values():
                if (restart := restarts[each]) is None:
                    continue
                others = _ends(restarts, each, at) - dead if each.move else None
                if restart.tie or (restart.able <= dead and len(dead) < len(restarts.nodes)):
                    loss.tied.append((each, at, restart))
                elif others and restarts.is_open[other := others.pop()]:
                    loss.held.append((each, at, other))
                else:
                    going[each.uuid] = each, at, restart
        units = self._in_domains(list(self._units(going, [w for w, _, _ in loss.tied])), dead)
        rivals = Counter(rule for unit in units for rule in unit.apart)
        listed = {hosts: tuple(sorted(hosts - dead)) for hosts in {unit.hosts for unit in units}}
        kinds: dict[Kind, list[Unit]] = defaultdict(list)
        for unit in units:
            apart = unit.apart and frozenset(rule for rule in unit.apart if rivals[rule] > 1)
            kinds[Kind(unit.needs, listed[unit.hosts], apart, len(unit.members))].append(unit)
        order = sorted(kinds, key=lambda kind: _turn(kind, len(restarts.nodes)))
        loss.units = [kinds[kind] for kind in order]
        counted = [(kind, len(kinds[kind])) for kind in order]
        loss.problem = Problem(counted, len(restarts.nodes), len(restarts.dimensions))
        return loss

    def _units(
        self, going: Mapping[str, tuple[Workload, int, Restart]], down: Sequence[Workload]
    ) -> Iterator[Unit]:
        workloads, settings = [], self.state.settings
        for each, source, restart in going.values():
            if each.rules(settings):
                workloads.append(each)
            else:
                yield Unit([each], source, restart.needs, restart.limits, restart.hosts, _NO_RULES)
        if not workloads:
            return
        workloads.sort(key=in_order)
        hard = {rule for each in workloads for rule in each.rules(settings) if rule.hard}
        members = {rule: self.members[rule] for rule in hard}
        # Only those that go on running elsewhere hold the others to a node, or keep them off it.
        state = ClusterState(self.state.snapshot, self.state.settings, members=members)
        state = state.disregarding([*workloads, *down])
        for together in must_stay_together(settings, workloads):
            (_, source, first), *others = (going[each.uuid] for each in together)
            restarts = [first, *(restart for _, _, restart in others)]
            limits = [limit for each in restarts for limit in each.limits]
            for each in together:
                found = rules.affinity(state, Demand(each, Mode.RESTART))
                limits += [self.restarts.limit(rule, is_lasting=False) for rule in found]
            yield Unit(
                together,
                source,
                tuple(map(sum, zip(*(each.needs for each in restarts), strict=True))),
                tuple(limits),
                first.hosts.intersection(*(limit.nodes for limit in limits)),
                frozenset(
                    r for each in together for r in each.rules(settings) if r.policy == APART
                ),
            )

    def _in_domains(self, units: list[Unit], dead: frozenset[int]) -> list[Unit]:
        """Settle the domain of each unit that a rule across a label ties to another of these.

        The packing knows only nodes, so it could otherwise break that rule.
        """
        by_rule: dict[Rule, list[int]] = defaultdict(list)
        for number, unit in enumerate(units):
            own = {rule for each in unit.members for rule in each.rules(self.state.settings)}
            for rule in (rule for rule in own if rule.hard and rule.across):
                by_rule[rule].append(number)
        for rule in sorted((rule for rule in by_rule if len(by_rule[rule]) > 1), key=repr):
            numbers, labels = by_rule[rule], places.domains(self.state.snapshot, str(rule.across))
            domain = [labels.get(node.uuid) for node in self.restarts.nodes]
            usable = (
                at for n in numbers for at in units[n].hosts - dead if self.restarts.is_open[at]
            )
            ranked = [
                name for name, _ in Counter(domain[at] for at in sorted(usable)).most_common()
            ]
            for turn, number in enumerate(numbers):
                share = ranked[:1] if rule.together else ranked[turn :: len(numbers)]
                nodes = frozenset(at for at, name in enumerate(domain) if name in share)
                unit = units[number]
                limit = Limit(f"outside the {rule.across} that {rule} leaves it", nodes, False)
                units[number] = unit._replace(
                    limits=(*unit.limits, limit), hosts=unit.hosts & nodes
                )
        return units


def in_order(workload: Workload) -> tuple[object, ...]:
    """Sort by VMID, and then those without one, so that every process gives the same plan."""
    return workload.vmid is None, workload.vmid, workload.label


def _ends(restarts: Restarts, workload: Workload, at: int) -> set[int]:
    move = workload.moving
    return (
        {restarts.position.get(end, at) for end in (move.source_uuid, move.target_uuid)}
        if move
        else set()
    )


def _turn(kind: Kind, nodes: int) -> tuple[object, ...]:
    """Let those with few hosts choose first, and then the largest. No name decides anything."""
    sizes = [-amount for amount in kind.needs]
    return 2 * len(kind.hosts) > nodes, sizes, kind.hosts, kind.weight, sorted(map(str, kind.apart))
