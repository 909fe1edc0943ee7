from dataclasses import replace

import pytest

from placement.scheduler import filters
from placement.scheduler.explain import Miss, could_ever_fit, explain
from placement.scheduler.model import Inventory
from placement.scheduler.names import DISABLED, DISABLED_BECAUSE
from placement.scheduler.query import Group, Query
from placement.scheduler.snapshot import Snapshot
from tests.scheduler.clusters import asking, device_groups, provider, shared, with_devices

GOLD = "CUSTOM_POOL_GOLD"


def test_each_node_is_counted_once_under_the_first_rule_that_it_fails():
    full = {"MEMORY_MB": (8000, 8192)}
    resting = {"traits": [GOLD, DISABLED], "labels": {DISABLED_BECAUSE: "in maintenance"}}
    nodes = [provider(f"lab/other{n}", **full) for n in range(12)]
    nodes += [provider(f"lab/resting{n}", **resting, **full) for n in range(2)]
    nodes += [provider(f"lab/full{n}", traits=[GOLD], **full) for n in range(25)]
    nodes += [
        provider("lab/pve7", traits=[GOLD], MEMORY_MB=(5120, 8192)),
        shared("ceph", DISK_GB=9),
    ]
    query = Query((Group("", {"MEMORY_MB": 4096}, (frozenset([GOLD]),)),), skip_disabled="all")

    told = explain(Snapshot(nodes), query)

    assert told.summary == (
        "40 nodes: 12 not in pool gold, 2 in maintenance, 26 short of memory; "
        "nearest is lab/pve7 with 3 GiB of memory free, of 4 GiB needed"
    )
    assert told.nearest == Miss("lab/pve7", "MEMORY_MB", 4096, 3072, 8192, 5120, 3072)


def test_the_nearest_miss_is_judged_by_its_worst_shortfall():
    nodes = [
        provider("a", VCPU=(1, 4), MEMORY_MB=(90, 100)),
        provider("b", VCPU=4, MEMORY_MB=(50, 100)),
    ]
    told = explain(Snapshot(nodes), asking(VCPU=4, MEMORY_MB=100))
    assert told.summary.endswith("nearest is b with 50 MiB of memory free, of 100 MiB needed")


def test_the_nearest_miss_has_the_class_if_any_node_does():
    nodes = [provider("a", VCPU=4), provider("b", VCPU=(4, 4), PGPU=(1, 1)), provider("c", VCPU=4)]
    for asked in (asking(PGPU=1), asking(VCPU=2, PGPU=1)):
        assert explain(Snapshot(nodes), asked).nearest.node == "b"
    assert explain(Snapshot(nodes[:1]), asking(PGPU=1)).nearest == Miss("a", "PGPU", 1, 0, 0, 0, 0)


def test_groups_that_fit_one_by_one_are_short_in_sum():
    told = explain(Snapshot(with_devices(2, 8)), device_groups(9))
    assert told.summary == "2 nodes: 2 short of VGPU; nearest is pve0 with 8 VGPU free, of 9 needed"


def test_a_unit_limit_is_not_called_a_lack_of_room():
    nodes = Snapshot([provider("pve", VCPU=(0, Inventory(8, max_unit=8, allocation_ratio=4)))])
    assert explain(nodes, asking(VCPU=9)).summary == "1 node: 1 with only 8 threads"
    nodes = Snapshot([provider("pve", VCPU=(0, Inventory(16, max_unit=8)))])
    assert explain(nodes, asking(VCPU=9)).summary == "1 node: 1 unable to give 9 vCPUs to one guest"


def test_a_near_miss_is_not_rounded_into_a_fit():
    told = explain(Snapshot([provider("pve", MEMORY_MB=4095)]), asking(MEMORY_MB=4096))
    assert told.summary.endswith("with 4,095 MiB of memory free, of 4,096 MiB needed")


@pytest.mark.parametrize(("cpus", "ever"), [(8, True), (9, False)])
def test_full_and_disabled_nodes_could_fit_later_but_small_ones_never(cpus, ever):
    nodes = Snapshot([provider("pve", traits=[DISABLED], VCPU=(8, 8))])
    assert could_ever_fit(nodes, replace(asking(VCPU=cpus), skip_disabled="all")) is ever


def test_the_route_explains_only_when_asked(api, monkeypatch):
    api.add_provider("pve1", VCPU=8, MEMORY_MB=1000)
    api.add_provider("pve2", VCPU=1, MEMORY_MB=1000)
    passes, rules = [], filters.rules
    monkeypatch.setattr(filters, "rules", lambda *given: passes.append(1) or rules(*given))
    path = "/allocation_candidates?resources=VCPU:2,MEMORY_MB:500"

    assert set(api.get(path).ok()) == {"allocation_requests", "provider_summaries", "scores"}
    assert len(passes) == 1

    told = api.get(f"{path}&explain=true").ok()["explanation"]
    assert told["removed"] == [{"rule": "capacity", "reason": "short of vCPUs", "nodes": 1}]
    assert told["scores"] == [
        {"node": "pve1", "score": 0.625, "parts": {"MEMORY_MB": 0.5, "VCPU": 0.25}}
    ]


def test_the_config_sets_the_defaults_and_a_request_overrides_them(make_site):
    api = make_site(
        scheduler={"strategy": "Weighted", "weights": {"vcpu": 1}, "max_candidates": 2}
    ).api
    for name, cpus, memory in (("cpus", 64, 10), ("memory", 4, 1000), ("neither", 2, 2)):
        api.add_provider(name, VCPU=cpus, MEMORY_MB=memory)
    query = "resources=VCPU:1,MEMORY_MB:1"
    assert api.candidates(query) == ["cpus", "memory"]
    assert api.get(f"/allocation_candidates?{query}").ok()["truncated"] is True
    assert api.candidates(f"{query}&weights=MEMORY_MB:1&limit=1") == ["memory"]
    assert api.candidates(f"{query}&strategy=PACK&limit=1") == ["neither"]
    assert api.candidates(f"{query}&strategy=keep-room&keep_room_for=VCPU:2&limit=1") == ["neither"]
