"""An orchestrator that claims with plain allocations, and builds its own guests."""

from uuid import uuid4

import pytest

from tests.support.api import holding
from tests.sync.conftest import SMALL, add_small

LINK = "/guests/lab/100/consumer"


def allocate(lab, node="pve1", **options):
    consumer = str(uuid4())
    lab.api.allocate({lab.uuid(node): SMALL}, consumer, **options).ok()
    return consumer


def generation(lab, consumer):
    return lab.api.get(f"/allocations/{consumer}").ok()["consumer_generation"]


def usage(lab):
    return [lab.used(node) for node in ("pve1", "pve2", "pve3")]


@pytest.fixture(params=["call", "tag"])
def consumer(lab, request):
    """On pve1, linked to the guest 100."""
    lab.sync()
    consumer = allocate(lab)
    tags = {"tags": f"prod;nova-{consumer}"} if request.param == "tag" else {}
    add_small(lab, 100, "pve1", config=tags)
    lab.sync()
    if request.param == "call":
        lab.api.put(LINK, {"consumer_uuid": consumer.upper()}).ok()
    return consumer


def test_a_linked_guest_counts_once_and_its_consumer_is_not_written(lab, consumer):
    assert lab.used("pve1") == SMALL
    lab.cluster.configure_guest(100, cores=5)
    lab.sync()
    assert lab.used("pve1") == SMALL | {"VCPU": 5}
    assert generation(lab, consumer) == 1


def test_a_pending_migration_is_left_alone(lab, consumer):
    migration, source = str(uuid4()), {lab.uuid("pve1"): SMALL}
    handover = {consumer: holding({}, 1), migration: holding(source, type="MIGRATION")}
    lab.api.post("/allocations", handover).ok()
    lab.sync(after=1000)
    assert usage(lab) == [SMALL, {}, {}]
    lab.api.allocate({lab.uuid("pve2"): SMALL}, consumer).ok()
    for _ in range(2):
        lab.sync(after=1000)
        assert usage(lab) == [SMALL, SMALL, {}]
    lab.cluster.move_guest(100, "pve2")
    lab.sync()
    assert usage(lab) == [SMALL, SMALL, {}]
    lab.api.delete(f"/allocations/{migration}").ok()
    lab.sync()
    assert (usage(lab), generation(lab, consumer)) == ([{}, SMALL, {}], 1)


def test_a_guest_that_moves_unasked_takes_its_consumer_along(lab, consumer):
    lab.cluster.move_guest(100, "pve3")
    lab.sync()
    assert usage(lab) == [{}, {}, SMALL]
    assert lab.api.held_by(consumer) == {lab.uuid("pve3"): SMALL}
    assert lab.api.delete(f"/allocations/{consumer}").status == 204  # It is still a plain one.


def test_a_guest_that_outlives_its_consumer_stays_counted(lab, consumer):
    lab.api.delete(f"/allocations/{consumer}").ok()
    lab.sync()
    assert lab.used("pve1") == SMALL
    lab.api.allocate({lab.uuid("pve1"): SMALL}, consumer).ok()
    lab.sync()
    assert lab.used("pve1") == SMALL


def test_a_clone_that_copied_the_tag_is_counted_by_itself(lab):
    lab.sync()
    consumer = allocate(lab)
    for vmid in (100, 101):
        add_small(lab, vmid, "pve1", config={"tags": consumer})
    for _ in range(2):
        lab.sync()
        assert lab.used("pve1")["VCPU"] == 4
    assert "Remove the tag" in lab.api.delete(LINK).detail


def test_a_claimer_links_only_its_own_consumer_to_a_free_guest(lab):
    lab.sync()
    team, other = lab.site.as_role("claimer", "team"), lab.site.as_role("claimer", "other")
    first, second = ({"consumer_uuid": allocate(lab, project="team")} for _ in range(2))
    add_small(lab, 100, "pve1")
    add_small(lab, 101, "pve1")
    lab.sync()
    assert other.put(LINK, first).status == 403
    assert team.put(LINK, {"consumer_uuid": str(uuid4())}).status == 400
    assert [team.put(LINK, first).status for _ in range(2)] == [200, 200]
    assert team.put(LINK, second).code == "placement.cannot_link"
    assert team.put("/guests/lab/101/consumer", first).code == "placement.cannot_link"
    assert other.delete(LINK).status == 403
    assert lab.used("pve1")["VCPU"] == 6
    assert [team.delete(LINK).status for _ in range(2)] == [204, 204]
    lab.sync()
    assert lab.used("pve1")["VCPU"] == 8


def link(api, consumer):
    return api.put(LINK, {"consumer_uuid": consumer})


def test_only_an_admin_links_a_guest_that_was_there_before_the_consumer(lab):
    add_small(lab, 100, "pve1")
    lab.sync()
    late = allocate(lab, project="team")
    refusal = link(lab.site.as_role("claimer", "team"), late)
    assert (refusal.code, "Tag it" in refusal.detail) == ("placement.cannot_link", True)
    assert lab.used("pve1")["VCPU"] == 4
    link(lab.api, late).ok()
    assert lab.used("pve1") == SMALL
    assert lab.api.get(f"/guests?consumer_uuid={late.upper()}").ok()["guests"][0]["vmid"] == 100


def test_a_claimers_link_takes_no_charge_off_a_node_that_its_consumer_does_not_bear(lab):
    lab.sync()
    team, tiny = lab.site.as_role("claimer", "team"), str(uuid4())
    elsewhere = allocate(lab, "pve2", project="team")
    lab.api.allocate({lab.uuid("pve1"): {"MEMORY_MB": 96}}, tiny, project="team").ok()
    add_small(lab, 100, "pve1")
    lab.sync()
    before = usage(lab)
    assert "not yet built on the node" in link(team, elsewhere).detail
    assert "3.9 GiB of memory more" in link(team, tiny).detail
    lab.sync()
    assert usage(lab) == before


def test_a_link_whose_consumer_is_gone_stays_its_projects(lab):
    lab.sync()
    team, other = lab.site.as_role("claimer", "team"), lab.site.as_role("claimer", "other")
    consumer = allocate(lab, project="team")
    add_small(lab, 100, "pve1")
    lab.sync()
    link(team, consumer).ok()
    team.delete(f"/allocations/{consumer}").ok()
    other.allocate({lab.uuid("pve1"): SMALL}, consumer, project="other").ok()
    for _ in range(2):
        assert (link(other, consumer).status, other.delete(LINK).status) == (409, 403)
        lab.sync()
        assert lab.used("pve1")["VCPU"] == 4
    link(team, allocate(lab, project="team")).ok()
    assert lab.used("pve1")["VCPU"] == 4


@pytest.mark.parametrize("how", ["call", "tag"])
def test_the_next_guest_on_a_vmid_is_linked_to_its_own_consumer(lab, consumer, how):
    lab.api.delete(f"/allocations/{consumer}").ok()
    lab.cluster.remove_guest(100)
    if how == "call":
        lab.sync()
    theirs = allocate(lab, project="team")
    add_small(lab, 100, "pve1", config={"tags": theirs} if how == "tag" else {})
    lab.sync()
    if how == "call":
        link(lab.site.as_role("claimer", "team"), theirs).ok()
    assert lab.used("pve1") == SMALL


def test_another_projects_consumer_of_the_same_size_does_not_pass_for_a_migration(lab, consumer):
    allocate(lab, project="other")
    lab.api.delete(f"/allocations/{consumer}").ok()
    lab.sync()
    assert lab.used("pve1")["VCPU"] == 4


def test_a_guest_stays_counted_where_it_is_when_its_consumer_leaves_nothing_there(lab, consumer):
    migration = allocate(lab)
    lab.api.post("/allocations", {consumer: holding({lab.uuid("pve2"): SMALL}, 1)}).ok()
    lab.sync()
    lab.api.delete(f"/allocations/{migration}").ok()
    for _ in range(2):
        lab.sync()
        assert usage(lab) == [SMALL, SMALL, {}]
    lab.cluster.move_guest(100, "pve2")
    lab.sync()
    assert usage(lab) == [{}, SMALL, {}]
