"""Why nodes were ruled out. A second pass over the filters, made only when someone asks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from placement.scheduler import filters, wording
from placement.scheduler.filters import Rule
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED_BECAUSE, VCPU
from placement.scheduler.provider_index import Mask
from placement.scheduler.query import Preference, Query, Slot
from placement.scheduler.search import Candidates, roots_that_fit, search
from placement.scheduler.snapshot import Snapshot
from placement.units import counted


@dataclass(frozen=True)
class Removal:
    rule: str
    reason: str
    nodes: int


@dataclass(frozen=True)
class Miss:
    node: str
    resource_class: str
    asked: int
    free: int
    capacity: int
    used: int
    unallocated: int
    """More than `free` where a disk holds data that no allocation stands for."""

    @property
    def summary(self) -> str:
        name = self.resource_class
        free = wording.quantity(name, self.free, unlike=self.asked)
        asked = wording.figure(name, self.asked, unlike=self.free)
        text = f"{self.node} with {free} free, of {asked} needed"
        if self.unallocated > self.free:
            unallocated = wording.figure(name, self.unallocated)
            text += f": {unallocated} are unallocated, but other data fills them"
        return text


@dataclass(frozen=True)
class Explanation:
    nodes: int
    fit: int
    removed: list[Removal]
    """Each node counts once, under the first rule that it failed."""
    nearest: Miss | None
    """Of the nodes that lack only capacity, the one that lacks least."""

    @property
    def summary(self) -> str:
        return f"{self.tally}; nearest is {self.nearest.summary}" if self.nearest else self.tally

    @property
    def tally(self) -> str:
        if not self.nodes:
            return "There are no nodes"
        counts = [f"{removal.nodes:,} {removal.reason}" for removal in self.removed]
        if self.fit:
            counts.append(f"{self.fit:,} with enough capacity")
        return f"{counted(self.nodes, 'node')}: {', '.join(counts)}"

    def as_dict(self) -> dict[str, Any]:
        return {"summary": self.summary, **asdict(self)}


def explain(snapshot: Snapshot, query: Query) -> Explanation:
    index = snapshot.index
    capacity_aside = [np.ones(len(index.link_root), np.bool_) for _ in query.slots]
    short = np.zeros(index.size, np.bool_)
    tally: Counter[tuple[str, str]] = Counter()
    for rule, removed in removals(snapshot, query):
        if rule.name == "capacity":
            short |= removed
        else:
            for slot in rule.slots:
                capacity_aside[slot] &= rule.passes
        tally.update((rule.name, reason) for reason in reasons(snapshot, rule, removed))
    removed_by = [Removal(rule, reason, count) for (rule, reason), count in tally.items()]
    nodes, nearest = int(index.nodes.sum()), _nearest_miss(snapshot, query, capacity_aside, short)
    return Explanation(nodes, nodes - tally.total(), removed_by, nearest)


def removals(snapshot: Snapshot, query: Query) -> Iterator[tuple[Rule, Mask]]:
    """List each rule, with the nodes that it is the first to remove. All others fit."""
    index = snapshot.index
    options = [_offering(snapshot, slot) for slot in query.slots]
    alive = index.nodes.copy()
    for rule in filters.rules(snapshot, query, options):
        before = alive.copy()
        for slot in rule.slots:
            options[slot] &= rule.passes
            alive &= index.roots_with(options[slot])
        yield rule, before & ~alive
    fits = roots_that_fit(snapshot, query)
    reason = "unable to meet all conditions at once"
    yield Rule("arrangement", reason, fits[index.link_root], ()), alive & ~fits


def reasons(snapshot: Snapshot, rule: Rule, removed: Mask) -> list[str]:
    """Give a reason for each node. A disabled node gives its own, and so does a small one."""
    if rule.name != "disabled" and not rule.asked:
        return [rule.reason] * int(removed.sum())
    nodes = map(snapshot.at, removed.nonzero()[0])
    if rule.asked:
        return [_too_few_threads(node, *rule.asked) or rule.reason for node in nodes]
    return [node.labels.get(DISABLED_BECAUSE, rule.reason) for node in nodes]


def explain_choice(found: Candidates, preference: Preference) -> dict[str, Any]:
    """Explain what was ruled out, and how each of the rest came by its score."""
    ruled_out = explain(found.snapshot, found.query).as_dict()
    return ruled_out | {"strategy": preference.strategy, "scores": found.score_parts()}


def could_ever_fit(snapshot: Snapshot, query: Query) -> bool:
    """Whether it would fit if every node were empty and working."""
    lasting = tuple(each for each in query.restrictions if not each.passing)
    patient = replace(query, restrictions=lasting, skip_disabled="none")
    return len(search(snapshot.emptied(), patient, Preference(), limit=1)) > 0


def _offering(snapshot: Snapshot, slot: Slot) -> Mask:
    """Return the links that have the slot's classes, or all of a node that has none such.

    Otherwise a node's storage would outlast a rule that removes the node itself, and the node
    would be called short of what only the storage lacks.
    """
    index = snapshot.index
    links = np.ones(len(index.link_root), np.bool_)
    for name in slot.resources:
        links &= _having(snapshot, name)
    return links | ~index.roots_with(links)[index.link_root]


def _having(snapshot: Snapshot, resource_class: str) -> Mask:
    """Return the links whose provider has the class, free or not."""
    index = snapshot.index
    return (index.inventory(resource_class).capacity > 0)[index.link_provider]


def _too_few_threads(node: Provider, name: str, amount: int) -> str | None:
    cpus = node.inventories.get(VCPU)
    if name == VCPU and cpus and amount > cpus.max_unit == cpus.total:
        return f"with only {counted(cpus.total, 'thread')}"
    return None


def _nearest_miss(
    snapshot: Snapshot, query: Query, options: list[Mask], short: Mask
) -> Miss | None:
    """Find the node whose worst shortfall, as a share of what was asked, is the smallest.

    A node that has none of a class, such as a GPU, comes after those that have it in use.
    """
    if not short.any():
        return None
    index = snapshot.index
    needs = []  # Class, amount, usable links, and whether they add up or the best one counts.
    for links, slot in zip(options, query.slots, strict=True):
        needs += [(name, amount, links, False) for name, amount in slot.resources.items()]
    for name in sorted(query.contested):
        askers = [links for each, _, links, _ in needs if each == name]
        needs.append((name, query.totals[name], np.logical_or.reduce(askers), True))
    shares = np.zeros((len(needs), index.size))
    equipped = np.ones(index.size, np.bool_)
    for share, (name, amount, links, adds_up) in zip(shares, needs, strict=True):
        equipped &= index.roots_with(links & _having(snapshot, name))
        free = snapshot.free(name)[index.link_provider[links]].clip(min=0)
        (np.add if adds_up else np.maximum).at(share, index.link_root[links], free / amount)
    worst = shares.min(axis=0)
    if not (missing := short & (worst < 1)).any():
        return None
    # Shares are below 1 here, so adding 1 puts every equipped node first.
    root = int(np.where(missing, worst + equipped, -1).argmax())
    name, amount, links, adds_up = needs[shares[:, root].argmin()]
    rows = index.link_provider[links & (index.link_root == root)]
    if not adds_up and len(rows):
        held = index.inventory(name).capacity[rows] > 0
        rows = rows[[np.where(held, snapshot.free(name)[rows], -np.inf).argmax()]]
    capacity, used = index.inventory(name).capacity[rows], snapshot.used(name)[rows]
    free_there, unallocated = (
        int(each(name)[rows].clip(min=0).sum()) for each in (snapshot.free, snapshot.unallocated)
    )
    node = snapshot.at(root).name
    return Miss(node, name, amount, free_there, int(capacity.sum()), int(used.sum()), unallocated)
