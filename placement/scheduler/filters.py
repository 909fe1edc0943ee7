"""Which providers could serve each slot. Every rule is written once, for search and explanation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from placement.scheduler import wording
from placement.scheduler.model import Provider
from placement.scheduler.names import CORDONED, DISABLED, SET_ASIDE
from placement.scheduler.provider_index import Mask, ProviderIndex
from placement.scheduler.query import Group, Query, Restriction
from placement.scheduler.snapshot import Snapshot


class Rule(NamedTuple):
    name: str
    reason: str
    """Completes "3 nodes ...", for those that it removes."""
    passes: Mask
    """By link."""
    slots: Iterable[int]
    asked: tuple[str, int] | None = None
    """Of `unit_limits`: the class and the amount."""


def options(snapshot: Snapshot, query: Query) -> list[Mask]:
    """Return, for each slot, the links that pass every rule."""
    masks = list(np.ones((len(query.slots), len(snapshot.index.link_root)), np.bool_))
    for rule in rules(snapshot, query, masks):
        for slot in rule.slots:
            masks[slot] &= rule.passes
    return masks


def rules(snapshot: Snapshot, query: Query, so_far: Sequence[Mask]) -> Iterator[Rule]:
    """Yield the rules in the order that explains best: what a node is, then its state, then its
    capacity.

    The caller narrows `so_far` as it goes, and the last rules build on that.
    """
    index, every = snapshot.index, range(len(query.slots))
    for name, reason, roots in _root_rules(index, query):
        yield Rule(name, reason, roots[index.link_root], every)
    for group in query.groups:
        slots = [each for each in every if query.slots[each].group is group]
        for name, reason, links in _group_rules(index, group, query.pool_names):
            yield Rule(name, reason, links, slots)
        for name, only in group.only:
            asking = [each for each in slots if name in query.slots[each].resources]
            yield Rule(only.rule, only.reason, _links_kept(index, only), asking)
    if index.has_trait(DISABLED) and (disabled := _disabled(index, query)).any():
        enabled = ~(disabled[index.link_root] | disabled[index.link_provider])
        yield Rule("disabled", "disabled", enabled, every)
    for restriction in query.restrictions:
        if restriction.passing:
            roots = _restrict(index, restriction)
            yield Rule(restriction.rule, restriction.reason, roots[index.link_root], every)
    for number, slot in enumerate(query.slots):
        for name, amount in slot.resources.items():
            if (allowed := index.inventory(name).allows(amount)) is not None:
                reason = f"unable to give {wording.quantity(name, amount)} to one guest"
                links = allowed[index.link_provider]
                yield Rule("unit_limits", reason, links, [number], (name, amount))
            fits = snapshot.free(name) >= amount
            yield Rule("capacity", _short_of(name), fits[index.link_provider], [number])
    for name, reason, roots in _counting_rules(snapshot, query, so_far):
        yield Rule(name, reason, roots[index.link_root], every)


def matching_providers(snapshot: Snapshot, group: Group) -> list[Provider]:
    """Return the providers that could serve this group by themselves."""
    index = snapshot.index
    [links] = options(snapshot, Query((group,)))
    return [snapshot.at(row) for row in np.unique(index.link_provider[links])]


def _root_rules(index: ProviderIndex, query: Query) -> Iterator[tuple[str, str, Mask]]:
    if query.nodes_only:
        yield "node", "not nodes", index.nodes
    for restriction in query.restrictions:
        if not restriction.passing:
            yield restriction.rule, restriction.reason, _restrict(index, restriction)
    if query.skip_set_aside and index.has_trait(SET_ASIDE):
        yield "set_aside", "set aside for reservations", ~index.with_any_trait([SET_ASIDE])
    for trait in sorted(query.root_required):
        yield "required", wording.lacking([trait], query.pool_names), index.with_any_trait([trait])
    for trait in sorted(query.root_forbidden):
        yield "forbidden", wording.having(trait, query.pool_names), ~index.with_any_trait([trait])


def _group_rules(
    index: ProviderIndex, group: Group, pools: wording.PoolNames
) -> Iterator[tuple[str, str, Mask]]:
    root, provider = index.link_root, index.link_provider

    if group.in_tree:
        tree = index.root[index.row[group.in_tree]] if group.in_tree in index.row else -1
        inside = index.root[provider] == tree
        reason = f"outside the tree of {group.in_tree}"
        yield "in_tree", reason, inside if group.suffix else inside & (root == tree)
    for clause in group.required:
        has = index.with_any_trait(clause)[provider]
        # Any one of the unsuffixed group's providers may bring a trait; `frames` checks which.
        yield (
            "required",
            wording.lacking(clause, pools),
            has if group.suffix else index.roots_with(has)[root],
        )
    for trait in sorted(group.forbidden):
        yield "forbidden", wording.having(trait, pools), ~index.with_any_trait([trait])[provider]
    if group.member_of:
        members = np.logical_and.reduce([index.in_any_aggregate(c) for c in group.member_of])
        inside = members[provider]
        if not group.suffix:  # A root's aggregates count for its tree, not for what it borrows.
            inside |= members[root] & (index.root[provider] == root)
        yield "member_of", "outside the aggregates asked for", inside
    if group.not_member_of:
        barred = index.in_any_aggregate(group.not_member_of)
        inside = barred[provider] if group.suffix else barred[provider] | barred[root]
        yield "member_of", "in a forbidden aggregate", ~inside


def _counting_rules(
    snapshot: Snapshot, query: Query, so_far: Sequence[Mask]
) -> Iterator[tuple[str, str, Mask]]:
    """Yield sums that rule out a whole tree at once, where `arrange` would have to try and fail."""
    index = snapshot.index
    for name in sorted(query.contested):
        askers = [so_far[i] for i, slot in enumerate(query.slots) if name in slot.resources]
        free = snapshot.free(name)[index.link_provider] * np.logical_or.reduce(askers)
        yield "capacity", _short_of(name), index.sum_by_root(free) >= query.totals[name]
    if wanted := len(query.isolated_slots):
        usable = np.logical_or.reduce([so_far[each] for each in query.isolated_slots])
        reason = f"without {wanted} separate providers"
        yield "group_policy", reason, index.sum_by_root(usable) >= wanted


def _disabled(index: ProviderIndex, query: Query) -> Mask:
    disabled = index.with_any_trait([] if query.skip_disabled == "none" else [DISABLED])
    if query.skip_disabled == "managed":
        disabled &= ~index.owned_by([None]) | index.with_any_trait([CORDONED])
    return disabled


def _restrict(index: ProviderIndex, restriction: Restriction) -> Mask:
    named = index.among(restriction.uuids)
    return named if restriction.keep else ~named


def _links_kept(index: ProviderIndex, only: Restriction) -> Mask:
    kept = _restrict(index, only)[index.link_provider]
    if only.pairs:
        paired = np.zeros_like(kept)
        for roots, providers in only.pairs:
            paired |= (
                index.among(roots)[index.link_root] & index.among(providers)[index.link_provider]
            )
        kept &= paired
    return kept


def _short_of(resource_class: str) -> str:
    return f"short of {wording.noun(resource_class)}"
