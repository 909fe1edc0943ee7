"""Nothing from a backup is confirmed to a caller until a complete view has checked it."""

import pytest

from placement.upkeep import audit
from tests.operations.support import CONTAINER, POOL, JobLab, sized
from tests.upkeep.test_after_a_restore import back_up, restore

STALE = "placement.cluster_stale"
WEB = {"memory_gb": 40, "nodes": ["pve1"], "ip_pool": "ci", "create": CONTAINER}


@pytest.fixture
def job_lab(make_lab):
    allowed = {"allow_create": True, "allow_destroy": True}
    job_lab = JobLab(make_lab(2, top=POOL, vmid_cooldown=0, **allowed))
    job_lab.put("bystander", ip_pool="ci", nodes=["pve2"]).ok()  # The pool has two addresses.
    return job_lab


def built(job_lab, name, **asked):
    job_lab.put(name, **asked).ok()
    job_lab.finish()
    job_lab.sync()


def replace_web(job_lab, **other):
    """Back up a bound claim, let another take what it had, and restore."""
    built(job_lab, "web", **WEB)
    dump = back_up(job_lab)
    job_lab.api.delete("/claims/web?destroy=true").ok()
    job_lab.finish()
    built(job_lab, "other", **WEB | other)
    restore(job_lab, dump)


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("other", "code"),
    [
        ({}, "placement.no_available_ip"),
        ({"nodes": ["pve2"]}, "placement.no_available_ip"),
        ({"ip_pool": None}, "placement.not_enough_resources"),
    ],
)
def test_a_bound_claim_whose_guest_was_replaced_waits_and_is_then_refused(job_lab, other, code):
    replace_web(job_lab, **other)
    waiting = job_lab.put("web", **WEB)
    assert (waiting.status, waiting.code) == (503, STALE)
    job_lab.sync()
    refused = job_lab.put("web", **WEB)
    assert (refused.status, refused.code) == (409, code)
    assert (job_lab.overfilled(), audit.faults(job_lab.site.ledger)) == ([], [])


def test_a_claim_whose_vmid_went_to_another_claims_guest_is_refused(job_lab):
    job_lab.lab.configure(vmid_range=[10000, 10001])
    replace_web(job_lab)
    job_lab.sync()
    refused = job_lab.put("web", **WEB)
    assert (refused.status, "built for another claim" in refused.detail) == (409, True)
    assert "built for another claim" in job_lab.status("web")["message"]
    job_lab.api.delete("/claims/web").ok()
    assert (
        job_lab.api.get("/usages?project_id=admin").ok()["usages"]["INSTANCE"]["consumer_count"]
        == 1
    )
    assert (
        job_lab.put("other", 40, adopt=10001, ip_pool="ci").ok()["placement"]["ip"] == "192.0.2.11"
    )


@pytest.mark.parametrize(
    "stranger", [{"name": "payroll"}, {"name": "web", "description": f"pve-placement:{'0' * 32}"}]
)
def test_a_claim_is_not_confirmed_on_a_guest_that_has_replaced_its_own(job_lab, stranger):
    built(job_lab, "web", **WEB)
    dump, old = back_up(job_lab), job_lab.guest_of("web")
    job_lab.cluster.remove_guest(old.vmid)
    config = {"ipconfig0": "ip=192.0.2.11/24", **stranger}
    job_lab.cluster.add_guest(old.vmid, "pve1", config=config)
    restore(job_lab, dump)
    for _ in range(2):
        job_lab.sync()
        assert job_lab.put("web", **WEB).code == "placement.claim_cannot_change"


def test_a_renamed_guest_that_has_its_marker_is_still_its_claims(job_lab):
    built(job_lab, "web", **WEB)
    dump = back_up(job_lab)
    job_lab.cluster.configure_guest(job_lab.guest_of("web").vmid, hostname="shop")
    restore(job_lab, dump)
    job_lab.sync()
    assert job_lab.put("web", **WEB).status == 200


def test_an_address_that_dhcp_has_been_given_since_is_not_confirmed(job_lab):
    dump = back_up(job_lab)
    job_lab.cluster.add_subnet("lan", "192.0.2.0/24", dhcp=("192.0.2.10", "192.0.2.50"))
    restore(job_lab, dump)
    job_lab.sync(after=70)
    assert "DHCP range" in job_lab.put("bystander", ip_pool="ci", nodes=["pve2"]).detail


def test_only_puts_on_synced_clusters_wait(job_lab):
    plain = job_lab.api.add_provider("unsynced", VCPU=9)
    job_lab.api.claim("plain", {"VCPU": 1}, nodes=["unsynced"]).ok()
    job_lab.put("gone").ok()
    job_lab.api.put("/nodes/pve2/set-aside").ok()
    course = sized(start="now", duration="8h")
    job_lab.api.put("/reservations/course", course).ok()
    pve1 = job_lab.lab.uuid("pve1")

    def puts():
        answers = [
            job_lab.put("bystander", ip_pool="ci", nodes=["pve2"]),
            job_lab.api.put("/reservations/course", course),
            job_lab.api.allocate({pve1: {"VCPU": 1}}),
        ]
        return [each.status for each in answers]

    restore(job_lab, back_up(job_lab))
    assert puts() == [503] * 3
    assert job_lab.api.claim("plain", {"VCPU": 1}, nodes=["unsynced"]).status == 200
    assert job_lab.api.allocate({plain: {"VCPU": 1}}).status == 204
    assert (job_lab.state("bystander"), job_lab.api.delete("/claims/gone").status) == ("held", 204)
    job_lab.sync()
    assert puts() == [200, 200, 204]


def test_a_claim_waits_while_a_node_that_could_have_its_address_is_unread(job_lab):
    job_lab.put("plain", nodes=["pve2"]).ok()
    built(job_lab, "web", ip_pool="ci", nodes=["pve2"], create=CONTAINER)
    dump = back_up(job_lab)
    job_lab.cluster.add_guest(100, "pve1", config={"ipconfig0": "ip=192.0.2.10/24"})
    fault = job_lab.sim.fail("GET", "*/100/pending", times=None)
    restore(job_lab, dump)
    job_lab.sync()
    waiting = job_lab.put("bystander", ip_pool="ci", nodes=["pve2"])
    assert (waiting.code, "The configs of 100" in waiting.detail) == (STALE, True)
    assert job_lab.put("plain", nodes=["pve2"]).status == 200
    assert job_lab.put("web", ip_pool="ci", nodes=["pve2"], create=CONTAINER).status == 200

    fault.remove()
    job_lab.sync()
    assert (
        job_lab.put("bystander", ip_pool="ci", nodes=["pve2"]).code == "placement.no_available_ip"
    )


def test_a_node_that_is_down_after_a_restore_is_waited_for_until_an_admin_goes_on(job_lab):
    built(job_lab, "web", nodes=["pve1"], create=CONTAINER)
    job_lab.cluster.kill_node("pve1")
    restore(job_lab, back_up(job_lab))
    job_lab.site.restart()
    job_lab.sync()
    assert job_lab.put("web", nodes=["pve1"], create=CONTAINER).code == STALE
    assert job_lab.put("new", ip_pool="ci").code == STALE
    assert job_lab.put("plain").status == 201

    job_lab.api.post("/clusters/lab/skip-unread").ok()
    job_lab.sync()
    assert job_lab.put("web", nodes=["pve1"], create=CONTAINER).status == 200
    assert job_lab.put("new", ip_pool="ci").status == 201
