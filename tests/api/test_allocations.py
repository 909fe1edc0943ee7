"""Allocations, usages and the reshaper."""

from uuid import uuid4

import pytest

from tests.support.api import holding

pytestmark = pytest.mark.both_databases

GUEST, OTHER = str(uuid4()), str(uuid4())


def test_a_consumer_is_written_at_the_generation_last_read(api, node):
    api.allocate({node: {"VCPU": 1}}, GUEST).ok()
    for stale in (None, 0, 2):
        refused = api.allocate({node: {"VCPU": 2}}, GUEST, generation=stale)
        assert (refused.status, refused.code) == (409, "placement.concurrent_update")
        assert "consumer generation conflict" in refused.detail
    api.allocate({node: {"MEMORY_MB": 512}}, GUEST, generation=1).ok()
    assert api.get(f"/resource_providers/{node}/allocations").ok()["allocations"] == {
        GUEST: {"resources": {"MEMORY_MB": 512}, "consumer_generation": 2}
    }
    api.allocate({}, GUEST, generation=2).ok()
    assert api.usage(node) == {"VCPU": 0, "MEMORY_MB": 0}
    assert api.delete(f"/allocations/{GUEST}").status == 404


def test_a_failed_first_write_leaves_no_consumer(api, node):
    for status, wanted in [
        (409, {node: {"VCPU": 9}}),
        (409, {node: {"VGPU": 1}}),
        (400, {node: {"CUSTOM_NONE": 1}}),
        (400, {node: {"VCPU": 1}, OTHER: {"VCPU": 1}}),
    ]:
        assert api.allocate(wanted, GUEST).status == status
        assert api.get(f"/allocations/{GUEST}").ok() == {"allocations": {}}
    api.allocate({node: {"VCPU": 8}}, GUEST, generation=None).ok()


def test_ratio_reserve_and_unit_limits_decide_what_fits(api):
    limits = {"min_unit": 4, "max_unit": 10, "step_size": 2}
    node = api.add_provider(
        "pve1", VCPU={"total": 10, "reserved": 2, "allocation_ratio": 2, **limits}
    )
    asked = (2, 5, 12, 10, 8, 6)
    assert [n for n in asked if api.allocate({node: {"VCPU": n}}).status == 204] == [10, 6]
    assert "16 of 16 are in use" in api.allocate({node: {"VCPU": 4}}).detail


def test_an_overfull_provider_may_shrink_but_not_grow(api, node):
    api.allocate({node: {"VCPU": 8}}, GUEST).ok()
    api.set_on_provider(node, "inventories", {"VCPU": {"total": 4}})
    api.allocate({node: {"VCPU": 6}}, GUEST, generation=1).ok()
    assert api.allocate({node: {"VCPU": 7}}, GUEST, generation=2).status == 409


def test_several_consumers_are_written_as_one(api, node):
    api.allocate({node: {"VCPU": 8}}, GUEST).ok()

    def hand_over(amount):
        both = {OTHER: holding({node: {"VCPU": amount}}), GUEST: holding({}, generation=1)}
        return api.post("/allocations", both).status, api.held_by(GUEST), api.held_by(OTHER)

    assert hand_over(9) == (409, {node: {"VCPU": 8}}, {})
    assert hand_over(8) == (204, {}, {node: {"VCPU": 8}})


def test_the_oldest_body_still_works(api, node):
    listed = [{"resource_provider": {"uuid": node}, "resources": {"VCPU": 2}}]
    api.put(f"/allocations/{GUEST}", {"allocations": listed}, version=None).ok()
    assert api.get(f"/allocations/{GUEST}", version=None).ok() == {
        "allocations": {node: {"resources": {"VCPU": 2}, "generation": 2}}
    }
    assert api.get(f"/allocations/{GUEST}").ok()["consumer_type"] == "unknown"


def test_usages_are_summed_by_project_user_and_type(api, node):
    for project, kind, cpus in [
        ("web", "VM", 1),
        ("web", "VM", 2),
        ("web", "CT", 4),
        ("x", "VM", 1),
    ]:
        api.allocate({node: {"VCPU": cpus}}, project=project, type=kind).ok()

    def usages(more="", **options):
        return api.get(f"/usages?project_id=web{more}", **options).ok()["usages"]

    vms = {"VM": {"VCPU": 3, "consumer_count": 2}}
    assert usages(version="1.37") == {"VCPU": 7}
    assert usages() == vms | {"CT": {"VCPU": 4, "consumer_count": 1}}
    assert usages("&consumer_type=VM&user_id=tester") == vms
    assert usages("&consumer_type=all") == {"all": {"VCPU": 7, "consumer_count": 3}}
    assert usages("&consumer_type=unknown") == usages("&user_id=another") == {}


def test_a_claimer_changes_only_its_own_projects_consumers(site, node):
    team, wanted = site.as_role("claimer", "team"), {node: {"VCPU": 1}}
    site.api.allocate(wanted, OTHER, project="rival").ok()
    mine = holding(wanted, project="team")
    for refused in (
        team.allocate(wanted, project="rival"),
        team.allocate(wanted, OTHER, generation=1, project="team"),
        team.allocate({}, OTHER, generation=1, project="rival"),
        team.delete(f"/allocations/{OTHER}"),
        team.post("/allocations", {GUEST: mine, OTHER: holding({}, 1, "team")}),
    ):
        assert refused.status == 403
    assert (team.held_by(OTHER), team.held_by(GUEST)) == (wanted, {})
    team.put(f"/allocations/{GUEST}", mine).ok()
    team.delete(f"/allocations/{GUEST}").ok()


def test_a_claims_consumer_can_be_read_but_not_written(api, node):
    consumer = api.claim("web", {"VCPU": 2}).ok()["placement"]["consumer_uuid"]
    read = api.get(f"/allocations/{consumer}").ok()["consumer_generation"]
    emptied = {consumer: holding({}, read)}
    stock = api.get(f"/resource_providers/{node}/inventories").ok()
    for refused in (
        api.allocate({node: {"VCPU": 1}}, consumer, generation=read),
        api.post("/allocations", emptied),
        api.post("/reshaper", {"inventories": {node: stock}, "allocations": emptied}),
        api.delete(f"/allocations/{consumer}"),
    ):
        assert (refused.status, refused.code) == (409, "placement.consumer.managed")
    assert api.held_by(consumer) == {node: {"VCPU": 2}}


def test_a_reshape_moves_a_class_and_its_allocations_or_nothing(api):
    node = api.add_provider("pve1", VGPU=4)
    child = api.add_provider("gpu", parent=node)
    api.allocate({node: {"VGPU": 2}}, GUEST).ok()

    def reshape(total=4, node_at=2, guest_at=1, to=child, moved=True):
        inventories = {
            node: {"inventories": {}, "resource_provider_generation": node_at},
            to: {"inventories": {"VGPU": {"total": total}}, "resource_provider_generation": 0},
        }
        allocations = {GUEST: holding({to: {"VGPU": 2}}, guest_at)} if moved else {}
        return api.post("/reshaper", {"inventories": inventories, "allocations": allocations})

    assert reshape(node_at=1).code == reshape(guest_at=2).code == "placement.concurrent_update"
    assert reshape(to=OTHER).code == "placement.resource_provider.not_found"
    assert reshape(moved=False).code == "placement.inventory.inuse"
    assert reshape(total=1).status == 409
    assert (api.usage(node), api.usage(child)) == ({"VGPU": 2}, {})
    assert reshape().status == 204
    assert (api.usage(node), api.usage(child)) == ({}, {"VGPU": 2})
