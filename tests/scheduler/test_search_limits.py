"""The search stays small. Work is counted, never timed."""

from collections import Counter

import pytest

from placement.scheduler import arrange
from placement.scheduler.query import Group, Preference, Query, SearchTooLarge
from placement.scheduler.search import search
from placement.scheduler.snapshot import Snapshot
from tests.scheduler.clusters import asking, device_groups, provider, with_devices


@pytest.fixture
def steps(monkeypatch):
    """Counts the providers that walks try."""
    tried, admits = Counter(), arrange._Walk._admits

    def counted(*arguments):
        tried["all"] += 1
        return admits(*arguments)

    monkeypatch.setattr(arrange._Walk, "_admits", counted)
    return tried


@pytest.mark.parametrize("isolate", [False, True])
def test_a_limit_builds_only_what_it_returns(steps, isolate):
    found = search(
        Snapshot(with_devices(10, 8)), device_groups(6, isolate=isolate), Preference(), 10
    )
    assert len({tuple(found.providers(index)) for index in range(10)}) == 10
    assert 0 < steps["all"] < 200


@pytest.mark.parametrize("isolate", [False, True])
def test_nine_groups_on_eight_devices_are_refused_by_counting(steps, isolate):
    assert not search(
        Snapshot(with_devices(10, 8)), device_groups(9, isolate=isolate), Preference(), 10
    )
    assert steps["all"] == 0


def test_a_misfit_that_sums_cannot_see_is_not_tried_in_every_order(steps):
    devices = [provider(f"gpu{number}", "pve", VGPU=3) for number in range(16)]
    query = Query(tuple(Group(str(number + 1), {"VGPU": 2}) for number in range(17)))
    assert not search(Snapshot([provider("pve"), *devices]), query, Preference(), 10)
    assert 0 < steps["all"] < 1000


def test_a_hopeless_puzzle_is_refused_rather_than_run_for_ever(monkeypatch):
    monkeypatch.setattr(arrange, "MAX_DEAD_ENDS", 500)
    devices = [provider(f"gpu{number}", "pve", VGPU=150 + number) for number in range(20)]
    query = Query(tuple(Group(str(number + 1), {"VGPU": 100 + number}) for number in range(21)))
    with pytest.raises(SearchTooLarge, match="fewer groups"):
        search(Snapshot([provider("pve"), *devices]), query, Preference(), 10)


def test_the_cap_is_shared_fairly_among_roots_and_announced():
    small = [provider("small", VCPU=64), provider("small-gpu", "small", VGPU=6)]
    found = search(Snapshot([*with_devices(3, 8), *small]), device_groups(6), Preference(), cap=301)
    assert found.truncated
    roots = Counter(found.root_uuid(index) for index in range(len(found)))
    assert roots == {"pve0": 100, "pve1": 100, "pve2": 100, "small": 1}


@pytest.mark.parametrize(
    ("cap", "limit", "count", "cut"),
    [(5, None, 5, False), (4, None, 4, True), (4, 99, 4, True), (4, 2, 2, False)],
)
def test_the_cap_is_announced_only_when_it_cuts(cap, limit, count, cut):
    nodes = Snapshot(provider(f"pve{number}", VCPU=8 + number) for number in range(5))
    found = search(nodes, asking(VCPU=1), Preference(), limit, cap)
    assert (len(found), found.truncated, found.root_uuid(0)) == (count, cut, "pve4")


@pytest.fixture
def storages(api):
    node = api.add_provider("pve", VCPU=8)
    for number in range(8):
        api.add_provider(f"disk{number}", node, DISK_GB=1000 + number)


def test_a_claims_small_disks_do_not_crowd_out_its_large_ones(api, storages, steps):
    sizes = [*range(100, 111), *range(700, 708)]
    placed = api.claim("db", {"VCPU": 1}, disks=[{"size": size} for size in sizes]).ok()
    assert [disk["size"] for disk in placed["placement"]["disks"]] == sizes
    assert steps["all"] < 200


def test_a_claim_gives_up_sooner_than_a_query_since_writers_wait_for_it(api, storages, steps):
    refused = api.claim("db", {"VCPU": 1}, disks=[{"size": size} for size in range(510, 519)])
    assert refused.code == "placement.search_too_large"
    assert steps["all"] < 50_000


def test_a_queued_claims_round_does_not_list_every_way_to_lay_out_its_disks(site, storages, steps):
    site.api.claim("full", {"VCPU": 8}).ok()
    assert site.api.claim("db", {"VCPU": 1}, disks=[{"size": 1}] * 8, wait=True).status == 202
    site.run("queue")
    assert steps["all"] < 200
