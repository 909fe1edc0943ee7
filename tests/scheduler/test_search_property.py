"""The search against an enumerator that tries every provider for every slot."""

import random
from collections import Counter
from itertools import product

import pytest

from placement.scheduler.explain import explain
from placement.scheduler.model import Inventory, Provider
from placement.scheduler.names import SHARES
from placement.scheduler.query import Group, Preference, Query
from placement.scheduler.search import search
from placement.scheduler.snapshot import Snapshot
from placement.scheduler.strategies import STRATEGIES

CLASSES = ("VCPU", "DISK_GB", "VGPU", "FPGA")
TRAITS = ("A", "B", "C")
AGGREGATES = ("x", "y")


def some(rng, items, chance):
    return frozenset(item for item in items if rng.random() < chance)


def random_cluster(rng):
    providers = []
    # Like providers are common on purpose: they are what the walk treats as interchangeable.
    uniform = rng.random() < 0.4
    for index in range(rng.randint(2, 7)):
        parent = rng.choice(providers) if providers and rng.random() < 0.7 else None
        inventory = {
            name: Inventory(2)
            if uniform
            else Inventory(
                rng.randint(1, 5),
                max_unit=rng.choice([2, 9, 9]),
                step_size=rng.choice([1] * 7 + [2]),
            )
            for name in sorted(some(rng, CLASSES, 0.9 if uniform else 0.7))
        }
        providers.append(
            Provider(
                uuid=f"p{index}",
                name=f"p{index}",
                root_uuid=parent.root_uuid if parent else f"p{index}",
                parent_uuid=parent and parent.uuid,
                inventories=inventory,
                used={name: 1 for name in inventory if rng.random() < 0.15},
                traits=some(rng, TRAITS, 0.5) | some(rng, [SHARES], 0.2),
                aggregates=some(rng, AGGREGATES, 0.5),
            )
        )
    return providers


def random_query(rng, providers):
    def group(suffix, fewest):
        names = rng.sample(CLASSES, rng.randint(fewest, 2))
        return Group(
            suffix,
            {name: rng.choice([1, 1, 2]) for name in names},
            required=tuple(
                frozenset(rng.sample(TRAITS, rng.randint(1, 2))) for _ in some(rng, "12", 0.15)
            ),
            forbidden=some(rng, TRAITS, 0.05),
            member_of=tuple(frozenset([each]) for each in sorted(some(rng, AGGREGATES, 0.07))),
            not_member_of=some(rng, AGGREGATES, 0.04),
            in_tree=rng.choice(providers).uuid if rng.random() < 0.08 else None,
        )

    suffixes = "123"[: rng.randint(0, 3)]
    groups = [group(suffix, int(suffix == "1")) for suffix in suffixes]
    if not groups or rng.random() < 0.6:
        groups.append(group("", 1))
    subtrees = [some(rng, suffixes, 0.7) for _ in some(rng, "12", 0.25)]
    return Query(
        tuple(groups),
        isolate=rng.random() < 0.4,
        same_subtree=tuple(filter(None, subtrees)),
        root_required=some(rng, TRAITS, 0.05),
        root_forbidden=some(rng, TRAITS, 0.05),
        one_provider_per_tree=rng.random() < 0.15,
    )


def enumerate_candidates(providers, query):
    """By root, every valid choice of a provider for each slot."""
    by_root = {}
    for root in (p for p in providers if p.parent_uuid is None):
        if query.root_required - root.traits or query.root_forbidden & root.traits:
            continue
        tree = [p for p in providers if p.root_uuid == root.uuid]
        aggregates = frozenset().union(*(p.aggregates for p in tree))
        reach = [
            p for p in providers if p in tree or (SHARES in p.traits and p.aggregates & aggregates)
        ]
        each = [[p for p in reach if serves(providers, root, p, slot)] for slot in query.slots]
        by_root[root.uuid] = {
            tuple(p.uuid for p in chosen)
            for chosen in product(*each)
            if go_together(providers, query, chosen)
        }
    return by_root


def serves(providers, root, provider, slot):
    group = slot.group
    for name, amount in slot.resources.items():
        inventory = provider.inventories.get(name)
        if not inventory or amount > inventory.max_unit or amount % inventory.step_size:
            return False
    counted = [provider] if group.suffix else [provider, root]
    tree = next((p.root_uuid for p in providers if p.uuid == group.in_tree), None)
    return (
        (tree is None or all(p.root_uuid == tree for p in counted))
        and not group.forbidden & provider.traits
        and (not group.suffix or all(clause & provider.traits for clause in group.required))
        and any(
            all(clause & p.aggregates for clause in group.member_of)
            for p in counted
            if p.root_uuid == provider.root_uuid
        )
        and not any(group.not_member_of & p.aggregates for p in counted)
    )


def go_together(providers, query, chosen):
    parents = {p.uuid: p.parent_uuid for p in providers}

    def is_under(uuid, top):
        return uuid is not None and (uuid == top or is_under(parents[uuid], top))

    pairs = list(zip(query.slots, chosen, strict=True))
    for provider in chosen:
        taken = sum((Counter(slot.resources) for slot, p in pairs if p is provider), Counter())
        for name, amount in taken.items():
            inventory = provider.inventories[name]
            if amount > min(inventory.max_unit, inventory.total - provider.used.get(name, 0)):
                return False
    loose_traits = frozenset().union(*(p.traits for slot, p in pairs if not slot.group.suffix))
    wanted = [clause for group in query.groups if not group.suffix for clause in group.required]
    suffixed = [p.uuid for slot, p in pairs if slot.group.suffix]
    subtrees = [[p.uuid for slot, p in pairs if slot.group.suffix in s] for s in query.same_subtree]
    spans_trees = len({p.uuid for p in chosen}) == len({p.root_uuid for p in chosen})
    return (
        all(clause & loose_traits for clause in wanted)
        and (not query.isolate or len(set(suffixed)) == len(suffixed))
        and all(any(all(is_under(u, top) for u in uuids) for top in uuids) for uuids in subtrees)
        and (spans_trees or not query.one_provider_per_tree)
    )


@pytest.mark.parametrize("batch", range(5))
def test_the_search_finds_exactly_what_brute_force_does(batch):
    with_candidates = 0
    for seed in range(batch * 500, batch * 500 + 500):
        rng = random.Random(seed)
        providers = random_cluster(rng)
        query, snapshot = random_query(rng, providers), Snapshot(providers)
        preference = Preference(rng.choice(list(STRATEGIES)))
        by_root = enumerate_candidates(providers, query)

        found = search(snapshot, query, preference)
        listed = [tuple(found.providers(index)) for index in range(len(found))]
        assert sorted(listed) == sorted(set().union(*by_root.values())), seed

        scores = found.scores.tolist()
        assert scores == sorted(scores, reverse=True), seed
        assert all(0 <= score <= 1 for score in scores), seed
        best = search(snapshot, query, preference, limit=3)
        assert best.scores.tolist() == scores[:3], seed
        assert {tuple(best.providers(index)) for index in range(len(best))} <= set(listed), seed

        told = explain(snapshot, query)
        nodes = [p.uuid for p in providers if p.parent_uuid is None and SHARES not in p.traits]
        assert told.fit == sum(bool(by_root.get(uuid)) for uuid in nodes), seed
        assert told.fit + sum(removal.nodes for removal in told.removed) == len(nodes), seed
        with_candidates += bool(listed)
    assert with_candidates > 150
