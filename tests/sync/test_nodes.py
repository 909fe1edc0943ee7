"""Nodes that cannot take guests, and clusters that cannot be seen."""

import logging

import pytest

from placement.simulator import Simulator
from tests.support.lab import cluster_settings, with_nodes
from tests.support.server import wait_until
from tests.sync.conftest import SMALL, actions, add_small, build

POOL = {"prod": {"network": "192.0.2.0/24", "range": ["192.0.2.10", "192.0.2.11"]}}


def load(*averages):
    return lambda cluster: setattr(cluster.nodes["pve2"], "loadavg", averages)


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (lambda cluster: cluster.kill_node("pve2"), "offline"),
        (lambda cluster: setattr(cluster.nodes["pve2"], "maintenance", True), "in maintenance"),
        (load(11, 1, 1), "above max_load"),
        (load(1, 9, 1), "above max_load"),
        (load(1, 1, 7), "above max_load"),
    ],
)
def test_a_node_in_trouble_gets_no_new_guests_and_the_refusal_says_why(any_lab, mishap, reason):
    lab = any_lab
    lab.configure(max_load=[10, 8, 6])
    lab.sync()
    mishap(lab.cluster)
    assert lab.sync().problem is None
    assert lab.api.candidates("resources=VCPU:1") == ["lab/pve1", "lab/pve3"]
    assert reason in lab.api.claim("web", SMALL, nodes=["pve2"]).detail

    lab.cluster.revive_node("pve2")
    lab.cluster.nodes["pve2"].maintenance, lab.cluster.nodes["pve2"].loadavg = False, (10, 8, 6)
    lab.sync()
    assert lab.api.claim("web", SMALL, nodes=["pve2"]).status == 201


def test_a_hanging_node_is_disabled_and_the_round_goes_on(lab):
    lab.sim.forward_timeout = 600
    add_small(lab, 100, "pve2")
    lab.sync()
    lab.cluster.hang_node("pve2")
    add_small(lab, 101, "pve3")
    lab.configure(node_timeout=1)
    # On a busy machine, a healthy node may miss so short a deadline too.
    wait_until(lambda: lab.sync().problem is None and lab.used("pve3") == SMALL)
    assert lab.provider("pve2").labels["disabled_because"] == "not answering"
    assert lab.used("pve2") == SMALL


def test_a_cordoned_node_stays_disabled_until_the_cordon_is_lifted(lab):
    lab.sync()
    lab.api.put("/traits/CUSTOM_CORDONED").ok()
    node = lab.provider("pve1")
    lab.api.set_on_provider(node.uuid, "traits", [*node.traits, "CUSTOM_CORDONED"])
    lab.sync()
    assert "cordoned" in lab.api.claim("web", SMALL, nodes=["pve1"]).detail
    lab.api.set_on_provider(
        node.uuid, "traits", [*lab.provider("pve1").traits - {"CUSTOM_CORDONED"}]
    )
    lab.sync()
    assert lab.provider("pve1").traits == node.traits


def test_a_dead_nodes_guests_keep_allocations_vmids_and_addresses_over_a_restart(make_lab):
    lab = make_lab(vmid_range=[100, 101], vmid_cooldown=0, top={"ip_pools": POOL})
    add_small(lab, 100, "pve2", config={"ipconfig0": "ip=192.0.2.10/24"})
    lab.sync()
    before = lab.provider("pve2")
    lab.cluster.kill_node("pve2")
    lab.sync(after=3600)
    lab.site.restart()
    lab.sync(after=3600)
    after = lab.provider("pve2")
    assert (after.used, after.inventories) == (SMALL, before.inventories)
    assert after.traits == before.traits | {"COMPUTE_STATUS_DISABLED"}
    place = lab.api.claim("web", SMALL, ip_pool="prod").ok()["placement"]
    assert (place["vmid"], place["ip"]) == (101, "192.0.2.11")


def test_sync_fails_over_to_the_next_url(make_lab):
    lab = make_lab(per_node=True)
    lab.sync()
    lab.cluster.kill_node("pve1")
    add_small(lab, 100, "pve2")
    assert lab.sync().problem is None
    assert lab.used("pve2") == SMALL


def test_a_node_that_changes_pool_keeps_its_guests(make_lab):
    lab = make_lab(pools={"gold": ["pve1"], "silver": ["pve2"]})
    add_small(lab, 100, "pve1")
    lab.sync()
    lab.configure(pools={"gold": [], "silver": ["PVE1", "pve2", "pve9"]})
    assert "pools.silver names pve9" in lab.sync().warnings[0]
    silver = lab.api.candidates("resources=VCPU:1&required=CUSTOM_POOL_SILVER")
    assert (silver, lab.used("pve1")) == (["lab/pve2", "lab/pve1"], SMALL)
    [aggregate] = lab.provider("pve2").aggregates
    assert lab.api.candidates(f"resources=VCPU:1&member_of={aggregate}") == silver


def test_a_node_list_limits_the_providers_but_not_the_vmids_or_shared_disks(lab):
    lab.cluster.add_storage("ceph", shared=True)
    add_small(lab, 100, "pve3", storage="ceph")
    lab.sync()
    lab.configure(nodes=["pve1"], vmid_range=[100, 199])
    lab.sync()
    assert set(lab.api.providers()) == {"lab/pve1", "lab/ceph"}
    assert lab.used("ceph") == {"DISK_GB": 20}
    assert lab.api.claim("web", SMALL).ok()["placement"]["vmid"] == 101


FAULTS = {
    "VM.Audit": lambda lab: lab.cluster.revoke("/vms", "VM.Audit"),
    "quorum": lambda lab: setattr(lab.cluster, "quorate", False),
    "127.0.0.1": lambda lab: lab.sim.drop("GET", "*", times=None),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_an_unfit_view_releases_nothing_and_in_time_closes_only_its_cluster(lab, cause, caplog):
    with Simulator(with_nodes(1, name="edge", version=8, clock=lab.clock)) as edge:
        lab.site.configure(cluster=[lab.settings, cluster_settings(edge)])
        add_small(lab, 100, "pve1")
        lab.sync()
        build(lab, lab.api.claim("bound", SMALL, cluster="lab", nodes=["pve2"]).ok())
        lab.api.claim("waiting", SMALL, cluster="lab", nodes=["pve3"], hold="1m").ok()
        lab.sync()

        FAULTS[cause](lab)
        lab.cluster.remove_guest(100)
        lab.sync(after=10)
        health = lab.api.get("/healthz").ok()["clusters"]["lab"]
        assert health["state"] == "failing"
        assert cause in health["cause"]
        assert lab.api.put(
            "/claims/early?dry_run=true", {"resources": SMALL, "cluster": "lab"}
        ).ok()

        lab.sync(after=3600)
        lab.sync(after=3600)
        assert [lab.used(node) for node in ("pve1", "pve2", "pve3")] == [SMALL] * 3
        refusal = lab.api.claim("late", SMALL, cluster="lab")
        assert (refusal.status, cause in refusal.detail) == (503, True)
        assert lab.api.claim("late", SMALL).ok()["placement"]["cluster"] == "edge"
        assert lab.api.candidates("resources=VCPU:1") == ["edge/pve1"]
        assert lab.claimed("waiting")["held"]
        assert lab.api.delete("/claims/waiting").status == 204
    logged = [each.getMessage() for each in caplog.records if each.levelno == logging.ERROR]
    assert [cause in line for line in logged] == [True]
    assert actions(lab).count("sync_failing") == 1


def test_an_unfit_view_still_keeps_a_new_guests_vmid_from_being_handed_out(make_lab):
    lab = make_lab(vmid_range=[100, 199])
    lab.sync()
    lab.cluster.revoke("/storage", "Datastore.Audit", "Datastore.AllocateSpace")
    add_small(lab, 100, "pve1")
    assert "Datastore.Audit" in lab.sync().problem
    assert lab.used("pve1") == SMALL
    assert lab.api.claim("web", SMALL).ok()["placement"]["vmid"] == 101


def test_a_password_signs_in_a_wrong_one_is_named_and_neither_is_logged(lab, caplog):
    caplog.set_level(logging.DEBUG, "placement")
    user, _, realm = lab.cluster.access.user.partition("@")
    lab.configure(token=None, user=user, realm=realm, password="not-the-password")
    problem = lab.sync().problem
    assert problem
    lab.configure(password=lab.cluster.access.password)
    assert lab.sync().problem is None
    said = problem + caplog.text + lab.api.get("/events").content.decode()
    assert "not-the-password" not in said
    assert lab.cluster.access.password not in said


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_tls_is_verified_unless_that_is_turned_off(lab):
    lab.configure(ca_file=None)
    assert "certificate" in lab.sync().problem.lower()
    assert lab.api.providers() == {}
    lab.configure(verify_tls=False)
    assert lab.sync().problem is None


def test_a_token_file_that_goes_missing_is_named(lab, tmp_path):
    (file := tmp_path / "token").write_text(lab.sim.token + "\n")
    lab.configure(token=None, token_file=str(file))
    assert lab.sync().problem is None
    file.unlink()
    assert str(file) in lab.sync().problem
