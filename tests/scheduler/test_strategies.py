import math
import random

import numpy as np
import pytest

from benchmarks import quality
from placement.scheduler.model import Inventory
from placement.scheduler.names import DISABLED, NUMA_MEMORY_MB, NUMA_VCPU
from placement.scheduler.query import Group, Preference, Query
from placement.scheduler.search import search
from placement.scheduler.snapshot import Snapshot
from placement.scheduler.strategies import STRATEGIES
from placement.scheduler.topsis import topsis_scores
from tests.scheduler.clusters import asking, order, provider, shared

UNEVEN = [
    provider("busy", VCPU=(12, 16), MEMORY_MB=(48, 64)),
    provider("half", VCPU=(8, 16), MEMORY_MB=(32, 64)),
    provider("idle", VCPU=16, MEMORY_MB=64),
]


def test_spread_prefers_the_emptiest_and_pack_the_fullest():
    query = asking(VCPU=4, MEMORY_MB=8)
    assert order(UNEVEN, query) == ["idle", "half", "busy"]
    assert order(UNEVEN, query, strategy="pack") == ["busy", "half", "idle"]
    assert search(Snapshot(UNEVEN), query, Preference()).scores.tolist() == [0.8125, 0.3125, 0.0625]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_equal_nodes_tie_and_go_by_name(strategy):
    nodes = [provider(name, VCPU=(3, 7), MEMORY_MB=(11, 93)) for name in ("pve2", "pve10", "pve1")]
    assert order(nodes, asking(VCPU=1, MEMORY_MB=7), strategy=strategy) == ["pve1", "pve10", "pve2"]


def test_rounding_noise_does_not_break_a_tie():
    # The same three fractions in another order: 0.1 + 0.2 + 0.3 is not 0.3 + 0.2 + 0.1 in floats.
    nodes = [
        provider("a", DISK_GB=(0, 10), MEMORY_MB=(1, 10), VCPU=(2, 10)),
        provider("b", DISK_GB=(2, 10), MEMORY_MB=(1, 10), VCPU=(0, 10)),
    ]
    for strategy in ("spread", "pack"):
        assert order(nodes, asking(DISK_GB=1, MEMORY_MB=1, VCPU=1), strategy=strategy) == ["a", "b"]


@pytest.mark.parametrize(
    ("strategy", "best"),
    [
        ("spread", "ceph+pve"),
        ("weighted", "ceph+pve"),
        ("pack", "pve+zfs"),
        ("keep_room", "pve+zfs"),
    ],
)
def test_the_storage_counts_in_the_score(strategy, best):
    providers = [
        provider("pve", aggregates=["all"], VCPU=16, DISK_GB=(50, 100)),
        provider("zfs", "pve", DISK_GB=(80, 100)),
        shared("ceph", DISK_GB=(100, 1000)),
    ]
    found = order(providers, asking(VCPU=1, DISK_GB=10), strategy=strategy)
    assert (found[0], len(found)) == (best, 3)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_tells_nested_nodes_apart(strategy):
    providers = [shared("ceph", DISK_GB=1000)]
    for name, used in (("a-full", 6), ("b-half", 3), ("c-idle", 0)):
        providers.append(provider(name, aggregates=["all"]))
        providers.append(provider(f"{name}0", name, VCPU=(used, 8), MEMORY_MB=(used, 8)))
    found = order(providers, asking(VCPU=1, MEMORY_MB=1, DISK_GB=1), strategy=strategy)
    fullest_first = ["a-full0+ceph", "b-half0+ceph", "c-idle0+ceph"]
    assert found == (fullest_first if strategy in ("pack", "keep_room") else fullest_first[::-1])


def test_arrangements_of_devices_tie():
    providers = [
        provider("pve", VCPU=8),
        provider("g0", "pve", VGPU=(3, 4)),
        provider("g1", "pve", VGPU=4),
    ]
    found = search(Snapshot(providers), asking(VCPU=4, VGPU=1), Preference())
    assert found.scores.tolist() == [0.5, 0.5]


def test_weighted_follows_its_weights_even_for_a_class_not_asked_for():
    nodes = [
        provider("low-on-disk", MEMORY_MB=(10, 100), DISK_GB=(90, 100)),
        provider("low-on-memory", MEMORY_MB=(60, 100), DISK_GB=(10, 100)),
    ]

    def best(**weights):
        preference = Preference("weighted", weights=weights)
        found = search(Snapshot(nodes), asking(MEMORY_MB=10), preference, 1)
        return found.root_uuid(0), found.scores[0]

    assert best(MEMORY_MB=9, DISK_GB=1) == ("low-on-disk", 0.73)
    assert best(MEMORY_MB=1, DISK_GB=1) == ("low-on-memory", 0.6)


def test_keep_room_fills_a_gap_where_pack_would_spoil_a_large_place():
    nodes = [
        provider("exactly-one", VCPU=(50, 64), MEMORY_MB=(208, 256)),
        provider("loose-gap", VCPU=(0, 64), MEMORY_MB=(0, 256)),
        provider("tight-gap", VCPU=(30, 64), MEMORY_MB=(150, 256)),
    ]
    small, large = asking(VCPU=2, MEMORY_MB=4), {"VCPU": 14, "MEMORY_MB": 48}
    assert order(nodes, small, strategy="pack")[0] == "exactly-one"
    kept = order(nodes, small, strategy="keep_room", keep_room_for=large)
    assert kept == ["tight-gap", "loose-gap", "exactly-one"]


def test_keep_room_counts_places_cell_by_cell():
    providers = [
        provider("pve", VCPU=(10, 64), MEMORY_MB=256),
        provider("cell0", "pve", **{NUMA_VCPU: (2, 16), NUMA_MEMORY_MB: 128}),
        provider("cell1", "pve", **{NUMA_VCPU: (0, 16), NUMA_MEMORY_MB: 128}),
    ]
    query = Query((Group("", {"VCPU": 2}), Group("_cell", {NUMA_VCPU: 2})))
    preference = Preference("keep_room", keep_room_for={"VCPU": 14, "MEMORY_MB": 48})
    found = search(Snapshot(providers), query, preference)
    assert [found.providers(index)[1] for index in (0, 1)] == ["cell1", "cell0"]
    assert [
        (each["parts"]["places_lost"], each["parts"]["places_left"]) for each in found.score_parts()
    ] == [(0, 2), (1, 1)]


def test_keep_room_leaves_more_large_places_than_pack():
    assert (
        quality.measure("keep_room", 3).large_placeable > quality.measure("pack", 3).large_placeable
    )


def plain_topsis(nodes, cpus, memory):
    """The definition, in quadratic time. A node is (cpus used, cpus, memory used, memory)."""
    table = []
    for chosen in range(len(nodes)):
        row = []
        for offset, asked in ((0, cpus), (2, memory)):
            loads = [
                (node[offset] + (index == chosen) * (asked or node[offset + 1])) / node[offset + 1]
                for index, node in enumerate(nodes)
            ]
            row += [
                1 + math.sqrt(math.fsum(load**2 for load in loads) / len(loads)),
                1 + max(loads),
            ]
        table.append(row)
    scaled = np.array(table) / np.linalg.norm(table, axis=0) * np.array([1, 2, 5, 10]) / 18
    to_best, to_worst = (
        np.linalg.norm(scaled - end, axis=1) for end in (scaled.min(0), scaled.max(0))
    )
    return to_worst / (to_best + to_worst)


@pytest.mark.parametrize("seed", range(20))
def test_linear_topsis_gives_the_scores_of_its_definition(seed):
    rng = random.Random(seed)
    nodes = [
        (rng.uniform(0, 40), rng.choice([8, 16, 64]), rng.uniform(0, 200), rng.choice([64, 256]))
        for _ in range(rng.randint(2, 12))
    ]
    cpus, memory = rng.choice([0, 0.5, 4]), rng.uniform(1, 32)
    columns = dict(
        zip(
            ("cpus_used", "cpus_total", "memory_used", "memory_total"),
            np.array(nodes).T,
            strict=True,
        )
    )
    scores = topsis_scores(**columns, cpus=cpus, memory=memory).scores
    assert scores == pytest.approx(plain_topsis(nodes, cpus, memory), abs=1e-9)


def test_topsis_loads_ignore_the_ratio_but_the_filter_does_not():
    nodes = [
        provider("overcommitted", VCPU=(16, Inventory(8, allocation_ratio=16)), MEMORY_MB=(8, 64)),
        provider("plain", VCPU=(4, 8), MEMORY_MB=(8, 64)),
        provider("reserved", VCPU=8, MEMORY_MB=(0, Inventory(64, reserved=63))),
    ]
    assert order(nodes, asking(VCPU=1, MEMORY_MB=4), strategy="topsis") == [
        "plain",
        "overcommitted",
    ]


def test_topsis_counts_full_nodes_of_the_cluster_but_not_disabled_or_foreign_ones():
    sizes = [(2, 8, 30, 64), (6, 8, 10, 64), (8, 8, 64, 64)]
    nodes = [
        provider(f"n{i}", owner="lab", VCPU=(a, b), MEMORY_MB=(c, d))
        for i, (a, b, c, d) in enumerate(sizes)
    ]
    nodes.append(provider("down", owner="lab", traits=[DISABLED], VCPU=(99, 8), MEMORY_MB=64))
    nodes.append(provider("far", owner="other", VCPU=(99, 8), MEMORY_MB=64))
    found = search(Snapshot(nodes), asking(VCPU=1, MEMORY_MB=4), Preference("topsis"))
    assert found.scores == pytest.approx(sorted(plain_topsis(sizes, 1, 4)[:2], reverse=True))
