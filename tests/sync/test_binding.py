"""Claims and their guests: binding, following, vanishing, and races with a round."""

import math

import pytest

from placement.store import guest_rows
from tests.sync.conftest import GIB, SMALL, actions, add_small, build, free


def standing(lab, name="web"):
    claim = lab.claimed(name)
    return claim["status"]["state"], claim["placement"]["node"]


def during_the_survey(lab, deed):
    """After the guests were listed, and before anything is written."""
    return lab.sim.hook("GET", "/cluster/tasks", lambda _: deed())


@pytest.fixture
def web(lab):
    """A claim on pve2."""
    lab.sync()
    return lab.api.claim("web", SMALL, nodes=["pve2", "pve3"]).ok()


@pytest.mark.both_databases
def test_a_clone_on_its_way_is_charged_in_full_on_the_claimed_node_and_only_there(any_lab):
    lab = any_lab
    lab.cluster.cache_statistics(math.inf)
    lab.sync()
    claim = lab.api.claim("web", SMALL, nodes=["pve2"]).ok()
    vmid, nothing = claim["placement"]["vmid"], {"cores": None, "memory_mb": None, "disk_gb": None}
    small = {"lock": None, "cores": 1, "memory": "1024", "scsi0": "local-lvm:4", "name": "web"}
    for step in (
        lambda: build(lab, claim, "pve1", name=None, config={"lock": "clone"}, **nothing),
        lab.cluster.publish,
        lambda: lab.cluster.configure_guest(vmid, **small),
        lambda: lab.cluster.move_guest(vmid, "pve2"),
        lambda: lab.cluster.configure_guest(vmid, cores=2, memory="4096", scsi0="local-lvm:20"),
    ):
        step()
        lab.sync(after=61)
        assert (lab.used("pve1"), lab.used("pve2")) == ({}, SMALL)
        assert standing(lab) == ("bound", "pve2")
    assert actions(lab) == ["claimed", "bound"]


def test_a_guest_larger_than_its_claim_is_charged_in_full(lab, web):
    build(lab, web, memory_mb=8 * GIB, cores=1)
    lab.sync()
    assert lab.used("pve2") == SMALL | {"MEMORY_MB": 8 * GIB}


def test_a_guest_of_another_name_is_flagged_until_it_is_renamed(lab, web):
    vmid = build(lab, web, name="stranger")
    lab.sync()
    assert "stranger" in lab.sync().warnings[0]
    assert "stranger" in lab.claimed("web")["status"]["message"]
    lab.cluster.configure_guest(vmid, name="WEB.example.org")
    lab.sync()
    assert lab.claimed("web")["status"]["message"] is None
    assert actions(lab) == ["claimed", "bound", "flagged"]


def test_a_new_guest_that_stays_unlocked_elsewhere_is_followed(lab, web):
    vmid = build(lab, web, "pve1", config={"lock": "backup"})
    lab.sync()
    lab.sync(after=1000)
    lab.cluster.configure_guest(vmid, lock=None)
    lab.sync()
    lab.sync(after=299)
    assert standing(lab) == ("bound", "pve2")
    lab.sync(after=1)
    assert standing(lab) == ("bound", "pve1")
    assert (lab.used("pve1"), lab.used("pve2")) == (SMALL, {})


def test_ha_overfills_a_node_and_the_books_follow_at_once(lab, web):
    lab.cluster.add_storage("ceph", shared=True)
    lab.cluster.add_guest(100, "pve1", memory_mb=62 * GIB)
    lab.cluster.add_guest(101, "pve2", memory_mb=8 * GIB)
    vmid = build(lab, web)
    lab.sync()
    lab.cluster.kill_node("pve2")
    lab.cluster.move_guest(101, "pve1")
    lab.cluster.move_guest(vmid, "pve1", "ceph")
    lab.sync()
    assert (free(lab, "pve1", "MEMORY_MB"), lab.used("pve2")) == (-10 * GIB, {})
    assert (lab.used("pve1")["DISK_GB"], lab.used("ceph")["DISK_GB"]) == (16, 20)
    assert standing(lab) == ("bound", "pve1")
    assert actions(lab).count("followed") == 2


def test_a_migration_in_flight_counts_on_both_nodes(any_lab):
    lab = any_lab
    add_small(lab, 100, "pve1")
    lab.sync()
    lab.cluster.task_seconds = math.inf
    lab.cluster.migrate_guest(100, "pve2")
    lab.sync()
    assert lab.used("pve1") == lab.used("pve2") == SMALL
    lab.cluster.finish_tasks()
    lab.sync()
    assert (lab.used("pve1"), lab.used("pve2")) == ({}, SMALL)


def test_a_guest_whose_config_cannot_be_read_keeps_its_last_charge(lab):
    add_small(lab, 100, "pve1", config={"scsi1": "local-lvm:5"})
    lab.sync()
    lab.site.restart()
    lab.sim.fail("GET", "*/100/pending", times=None)
    add_small(lab, 101, "pve2")
    assert "config of guest 100" in lab.sync().warnings[0]
    assert (lab.used("pve1"), lab.used("pve2")) == (SMALL | {"DISK_GB": 25}, SMALL)


@pytest.mark.both_databases
def test_a_vanished_guest_is_freed_after_its_grace_and_binds_again_on_return(lab, web):
    add_small(lab, 100, "pve1")
    vmid = build(lab, web)
    lab.sync()
    lab.cluster.remove_guest(100)
    lab.cluster.remove_guest(vmid)
    lab.sync()
    lab.sync(after=299)
    assert lab.used("pve1") == lab.used("pve2") == SMALL
    lab.sync(after=1)
    assert lab.used("pve1") == lab.used("pve2") == {}
    assert standing(lab) == ("lapsed", "pve2")
    assert lab.api.get("/guests").ok()["guests"] == []

    build(lab, web, "pve3")
    lab.sync()
    assert (standing(lab), lab.used("pve3")) == (("bound", "pve3"), SMALL)


def test_a_hold_lapses_only_in_a_healthy_round_begun_after_its_deadline(lab, web):
    during_the_survey(lab, lambda: lab.clock.advance(3601))
    lab.sync()
    assert standing(lab) == ("held", "pve2")
    lab.sync()
    assert (standing(lab), lab.used("pve2")) == (("lapsed", "pve2"), {})


def test_a_round_undoes_no_claim_or_resize_made_while_it_read(lab, web):
    vmid = build(lab, web)
    lab.sync()
    lab.cluster.configure_guest(vmid, cores=3)

    def claim_and_resize():
        lab.api.claim("new", SMALL, nodes=["pve1"]).ok()
        lab.api.claim("web", SMALL | {"VCPU": 8}, nodes=["pve2", "pve3"]).ok()

    during_the_survey(lab, claim_and_resize)
    lab.sync()
    assert (lab.used("pve1"), lab.used("pve2")) == (SMALL, SMALL | {"VCPU": 8})


@pytest.mark.parametrize("claimed", [True, False])
def test_a_round_undoes_no_move_made_while_it_read(lab, web, claimed):
    vmid = build(lab, web)
    lab.sync()
    if not claimed:
        lab.api.delete("/claims/web").ok()

    def move():
        lab.api.post(f"/guests/lab/{vmid}/move", {"target": "pve3"}).ok()
        lab.api.post(f"/guests/lab/{vmid}/move/confirm").ok()

    during_the_survey(lab, move)
    lab.sync()
    assert (lab.used("pve2"), lab.used("pve3")) == ({}, SMALL)


def test_a_round_does_not_bring_back_a_guest_whose_claim_went_while_it_read(lab, web):
    vmid = build(lab, web)

    def undo():
        lab.cluster.remove_guest(vmid)
        lab.api.delete("/claims/web").ok()

    during_the_survey(lab, undo)
    lab.sync()
    assert lab.api.get("/guests").ok()["guests"] == []


def test_a_guest_is_stopped_since_the_round_that_first_saw_it_so(lab):
    def since():
        with lab.site.ledger.read() as reading:
            return guest_rows.require(reading.connection, "lab", 100).stopped_since

    add_small(lab, 100, "pve2", running=False)
    first = lab.sync().checked_at
    lab.cluster.kill_node("pve2")
    lab.sync(after=1000)
    assert since() == first
    lab.cluster.revive_node("pve2")
    lab.cluster.start_guest(100)
    lab.sync()
    assert since() is None


@pytest.mark.both_databases
def test_guests_are_listed_by_page_and_filter(lab):
    for vmid in (100, 101, 102):
        add_small(lab, vmid, "pve1", template=vmid == 102)
    lab.cluster.add_guest(103, "pve2", "lxc")
    lab.sync()

    def listed(query):
        page = lab.api.get(f"/guests?{query}").ok()
        return [guest["vmid"] for guest in page["guests"]], page["next"]

    assert listed("node=pve1&limit=2") == ([100, 101], "lab/101")
    assert listed("node=pve1&after=lab/101") == listed("template=true") == ([102], None)
    assert listed("type=LXC") == ([103], None)
    [guest] = lab.api.get("/guests?vmid=100").ok()["guests"]
    assert (guest["resources"], guest["running"], guest["blockers"]) == (SMALL, True, [])
    assert lab.api.get("/guests?after=nonsense").status == 400
