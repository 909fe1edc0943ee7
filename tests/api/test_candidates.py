"""The route for candidates: its query, and its reply in every version."""

from uuid import uuid4

import pytest

from placement.api.compat.candidate_reply import AllocationCandidates
from placement.api.routing import field_as_of
from placement.api.versions import LATEST
from tests.support.api import holding

PATH = "/allocation_candidates"
SHARES = "MISC_SHARES_VIA_AGGREGATE"
STORAGE, RACK = str(uuid4()), str(uuid4())


@pytest.fixture
def cloud(api):
    """Two nodes on one shared storage. The first has two GPUs."""
    gold = {"traits": ["CUSTOM_POOL_GOLD"], "aggregates": [STORAGE, RACK]}
    first = api.add_provider("pve1", VCPU=8, MEMORY_MB=8192, **gold)
    api.add_provider("pve2", traits=["CUSTOM_POOL_TIN"], aggregates=[STORAGE], VCPU=16)
    api.add_provider("ceph", traits=[SHARES], aggregates=[STORAGE], DISK_GB=100)
    for name in ("gpu0", "gpu1"):
        api.add_provider(name, parent=first, VGPU=1)
    return api.providers()


def test_each_filter_narrows_the_candidates(api, cloud):
    two_gpus = "resources1=VGPU:1&resources2=VGPU:1&group_policy=isolate"
    for query, found in {
        "resources=VCPU:2": ["pve2", "pve1"],
        "resources=VCPU:2&strategy=pack&limit=1": ["pve1"],
        "resources=VCPU:9": ["pve2"],
        "resources=VCPU:2&required=CUSTOM_POOL_GOLD": ["pve1"],
        "resources=VCPU:2&required=!CUSTOM_POOL_GOLD": ["pve2"],
        "resources=VCPU:2&required=in:CUSTOM_POOL_TIN,HW_NUMA_ROOT": ["pve2"],
        f"resources=VCPU:2&member_of=!{RACK}": ["pve2"],
        f"resources=VCPU:2&in_tree={cloud['gpu0']}": ["pve1"],
        "resources=VCPU:2,DISK_GB:9": ["ceph+pve2", "ceph+pve1"],
        "resources=VGPU:1&root_required=CUSTOM_POOL_TIN": [],
        f"resources=VGPU:1&member_of={RACK}": ["gpu0", "gpu1"],
        f"resources1=VGPU:1&member_of1={RACK}": [],
        two_gpus: ["gpu0+gpu1"] * 2,
        f"{two_gpus}&same_subtree=1,2": [],
    }.items():
        assert api.candidates(query) == found, query


def test_shared_storage_must_itself_be_in_the_aggregate_asked_for(api, cloud):
    query = f"resources=VCPU:1,DISK_GB:1&member_of={RACK}"
    assert api.candidates(query) == []
    api.set_on_provider(cloud["ceph"], "aggregates", [STORAGE, RACK])
    assert api.candidates(query) == ["ceph+pve1"]


def test_an_unknown_pool_lists_the_known_ones(api, cloud):
    refused = api.get(f"{PATH}?resources=VCPU:1&required=CUSTOM_POOL_GLOD", version=None)
    assert refused.status == 400
    assert refused.detail.endswith("Known pools: CUSTOM_POOL_GOLD, CUSTOM_POOL_TIN.")


def test_a_bad_query_says_what_is_wrong(api):
    for query, words in {
        "": "Ask for something",
        "resources=VCPU": "Must be like VCPU:2",
        "resources=VCPU:0": "amount of VCPU",
        "resources=vcpu:1": "Did you mean VCPU?",
        "resources=VCPU:1&limit=0": "limit: Must be a whole number",
        "resources=VCPU:1&strategy=pakc": "Did you mean pack?",
        "resources=VCPU:1&required=HW_NUMA_ROOT,!HW_NUMA_ROOT": "both requires and forbids",
        "resources=VCPU:1&same_subtree=_x": "no group's suffix",
        "resources1=VCPU:1&resources2=VCPU:1": "give group_policy",
    }.items():
        refused = api.get(f"{PATH}?{query}")
        assert (refused.status, words in refused.detail) == (400, True), refused.detail


def test_the_cap_is_announced_when_it_cuts(site, cloud):
    path = f"{PATH}?resources=VCPU:1"
    assert "truncated" not in site.api.get(path).ok()
    site.configure(scheduler={"max_candidates": 1})
    site.restart()
    cut = site.api.get(path).ok()
    assert (cut["truncated"], len(cut["allocation_requests"])) == (True, 1)


def test_a_candidate_can_be_put_back_as_it_is(api, cloud):
    path, consumer = f"{PATH}?resources=VCPU:2,DISK_GB:60&resources_gpu=VGPU:1", uuid4()
    best = api.get(path).ok()["allocation_requests"][0]
    api.put(f"/allocations/{consumer}", holding({}) | best).ok()
    assert api.held_by(consumer).keys() == {cloud[name] for name in ("pve1", "ceph", "gpu0")}
    assert api.get(path).ok()["allocation_requests"] == []


def test_the_reply_has_exactly_its_schemas_keys_in_every_version(api, cloud):
    """It is joined from bytes, so only this ties it to the schema that documents it."""
    for version in range(10, LATEST + 1):
        schema = field_as_of(version, AllocationCandidates).schema
        request_keys = {"allocations"} | ({"mappings"} if version >= 34 else set())
        summary_keys = {"resources"} | ({"traits"} if version >= 17 else set())
        summary_keys |= {"parent_provider_uuid", "root_provider_uuid"} if version >= 29 else set()
        queries = ["resources=VCPU:1", "resources=VCPU:1,DISK_GB:1&explain=true"]
        queries += ["resources=VCPU:1&resources1=VGPU:1"] if version >= 29 else []
        for query in queries:
            reply = api.get(f"{PATH}?{query}", version=f"1.{version}").ok()
            assert schema.dump(schema.load(reply)) == reply, (version, query)
            assert len(reply["scores"]) == len(reply["allocation_requests"]) == 2
            assert all(each.keys() == request_keys for each in reply["allocation_requests"])
            summaries = reply["provider_summaries"]
            assert all(each.keys() == summary_keys for each in summaries.values())
            assert ("MEMORY_MB" in summaries[cloud["pve1"]]["resources"]) == (version >= 27)
            assert (cloud["gpu1"] in summaries) == (version >= 29)


def test_the_same_query_follows_every_change_of_traits_and_usage(site):
    api, reader = site.api, site.as_role("reader")
    node = api.add_provider("pve1", VCPU=2)

    def ask():
        return reader.get(f"{PATH}?resources=VCPU:2&required=!CUSTOM_OLD")

    assert ask().status == 400
    api.put("/traits/CUSTOM_OLD").ok()
    assert [len(ask().ok()["allocation_requests"]) for _ in range(2)] == [1, 1]
    api.allocate({node: {"VCPU": 1}}, str(uuid4())).ok()
    assert ask().ok()["allocation_requests"] == []
    api.delete("/traits/CUSTOM_OLD").ok()
    assert ask().status == 400
