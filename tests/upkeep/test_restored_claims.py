"""Nothing from a backup is confirmed to a caller until a complete view has checked it."""

import pytest

from placement.upkeep import audit
from tests.lifecycle.support import CONTAINER, POOL, Yard, sized
from tests.upkeep.test_after_a_restore import back_up, restore

STALE = "placement.cluster_stale"
WEB = {"memory_gb": 40, "nodes": ["pve1"], "ip_pool": "ci", "create": CONTAINER}


@pytest.fixture
def yard(make_lab):
    allowed = {"allow_create": True, "allow_destroy": True}
    yard = Yard(make_lab(2, top=POOL, vmid_cooldown=0, **allowed))
    yard.put("bystander", ip_pool="ci", nodes=["pve2"]).ok()  # The pool has two addresses.
    return yard


def built(yard, name, **asked):
    yard.put(name, **asked).ok()
    yard.finish()
    yard.sync()


def replace_web(yard, **other):
    """Back up a bound claim, let another take what it had, and restore."""
    built(yard, "web", **WEB)
    dump = back_up(yard)
    yard.api.delete("/claims/web?destroy=true").ok()
    yard.finish()
    built(yard, "other", **WEB | other)
    restore(yard, dump)


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("other", "code"),
    [
        ({}, "placement.no_available_ip"),
        ({"nodes": ["pve2"]}, "placement.no_available_ip"),
        ({"ip_pool": None}, "placement.not_enough_resources"),
    ],
)
def test_a_bound_claim_whose_guest_was_replaced_waits_and_is_then_refused(yard, other, code):
    replace_web(yard, **other)
    waiting = yard.put("web", **WEB)
    assert (waiting.status, waiting.code) == (503, STALE)
    yard.sync()
    refused = yard.put("web", **WEB)
    assert (refused.status, refused.code) == (409, code)
    assert (yard.overfilled(), audit.faults(yard.site.books)) == ([], [])


def test_a_claim_whose_vmid_went_to_another_claims_guest_is_refused(yard):
    yard.lab.configure(vmid_range=[10000, 10001])
    replace_web(yard)
    yard.sync()
    refused = yard.put("web", **WEB)
    assert (refused.status, "built for another claim" in refused.detail) == (409, True)
    assert "built for another claim" in yard.status("web")["message"]
    yard.api.delete("/claims/web").ok()
    assert (
        yard.api.get("/usages?project_id=admin").ok()["usages"]["INSTANCE"]["consumer_count"] == 1
    )
    assert yard.put("other", 40, adopt=10001, ip_pool="ci").ok()["placement"]["ip"] == "192.0.2.11"


@pytest.mark.parametrize(
    "stranger", [{"name": "payroll"}, {"name": "web", "description": f"pve-placement:{'0' * 32}"}]
)
def test_a_claim_is_not_confirmed_on_a_guest_that_has_replaced_its_own(yard, stranger):
    built(yard, "web", **WEB)
    dump, old = back_up(yard), yard.guest_of("web")
    yard.cluster.remove_guest(old.vmid)
    config = {"ipconfig0": "ip=192.0.2.11/24", **stranger}
    yard.cluster.add_guest(old.vmid, "pve1", config=config)
    restore(yard, dump)
    for _ in range(2):
        yard.sync()
        assert yard.put("web", **WEB).code == "placement.claim_cannot_change"


def test_a_renamed_guest_that_has_its_marker_is_still_its_claims(yard):
    built(yard, "web", **WEB)
    dump = back_up(yard)
    yard.cluster.configure_guest(yard.guest_of("web").vmid, hostname="shop")
    restore(yard, dump)
    yard.sync()
    assert yard.put("web", **WEB).status == 200


def test_an_address_that_dhcp_has_been_given_since_is_not_confirmed(yard):
    dump = back_up(yard)
    yard.cluster.add_subnet("lan", "192.0.2.0/24", dhcp=("192.0.2.10", "192.0.2.50"))
    restore(yard, dump)
    yard.sync(after=70)
    assert "DHCP range" in yard.put("bystander", ip_pool="ci", nodes=["pve2"]).detail


def test_only_puts_on_synced_clusters_wait(yard):
    plain = yard.api.add_provider("unsynced", VCPU=9)
    yard.api.claim("plain", {"VCPU": 1}, nodes=["unsynced"]).ok()
    yard.put("gone").ok()
    yard.api.put("/nodes/pve2/set-aside").ok()
    course = sized(start="now", duration="8h")
    yard.api.put("/reservations/course", course).ok()
    pve1 = yard.lab.uuid("pve1")

    def puts():
        answers = [
            yard.put("bystander", ip_pool="ci", nodes=["pve2"]),
            yard.api.put("/reservations/course", course),
            yard.api.allocate({pve1: {"VCPU": 1}}),
        ]
        return [each.status for each in answers]

    restore(yard, back_up(yard))
    assert puts() == [503] * 3
    assert yard.api.claim("plain", {"VCPU": 1}, nodes=["unsynced"]).status == 200
    assert yard.api.allocate({plain: {"VCPU": 1}}).status == 204
    assert (yard.state("bystander"), yard.api.delete("/claims/gone").status) == ("held", 204)
    yard.sync()
    assert puts() == [200, 200, 204]


def test_a_claim_waits_while_a_node_that_could_have_its_address_is_unread(yard):
    yard.put("plain", nodes=["pve2"]).ok()
    built(yard, "web", ip_pool="ci", nodes=["pve2"], create=CONTAINER)
    dump = back_up(yard)
    yard.cluster.add_guest(100, "pve1", config={"ipconfig0": "ip=192.0.2.10/24"})
    fault = yard.sim.fail("GET", "*/100/pending", times=None)
    restore(yard, dump)
    yard.sync()
    waiting = yard.put("bystander", ip_pool="ci", nodes=["pve2"])
    assert (waiting.code, "The configs of 100" in waiting.detail) == (STALE, True)
    assert yard.put("plain", nodes=["pve2"]).status == 200
    assert yard.put("web", ip_pool="ci", nodes=["pve2"], create=CONTAINER).status == 200

    fault.remove()
    yard.sync()
    assert yard.put("bystander", ip_pool="ci", nodes=["pve2"]).code == "placement.no_available_ip"


def test_a_node_that_is_down_after_a_restore_is_waited_for_until_an_admin_goes_on(yard):
    built(yard, "web", nodes=["pve1"], create=CONTAINER)
    yard.cluster.kill_node("pve1")
    restore(yard, back_up(yard))
    yard.site.restart()
    yard.sync()
    assert yard.put("web", nodes=["pve1"], create=CONTAINER).code == STALE
    assert yard.put("new", ip_pool="ci").code == STALE
    assert yard.put("plain").status == 201

    yard.api.post("/clusters/lab/skip-unread").ok()
    yard.sync()
    assert yard.put("web", nodes=["pve1"], create=CONTAINER).status == 200
    assert yard.put("new", ip_pool="ci").status == 201
