"""Clusters and nodes that leave: absence alone deletes nothing that anybody holds."""

import pytest

from placement.config.cluster import DEFAULT_JOB_TIMEOUT
from placement.errors import Unavailable
from placement.simulator import Simulator
from placement.upkeep import audit
from tests.operations.support import JobLab
from tests.support import busy
from tests.support.lab import with_nodes
from tests.sync.conftest import SMALL, actions, add_small, build

DISABLED = "COMPUTE_STATUS_DISABLED"
POOL = {"lan": {"network": "192.0.2.0/24", "range": ["192.0.2.10", "192.0.2.11"]}}


def reasons(lab):
    return [node["disabled_because"] for node in lab.api.get("/nodes").ok()["nodes"]]


def disabled(lab):
    """As a client of the Placement API sees it."""
    found = lab.api.get(f"/resource_providers?required={DISABLED}").ok()["resource_providers"]
    return sorted(each["name"] for each in found)


def test_a_stale_clusters_nodes_have_the_disabled_trait_until_a_fit_round(lab):
    lab.sync()
    lab.api.put("/nodes/pve2/cordon").ok()
    lab.cluster.quorate = False
    lab.sync(after=10)
    assert disabled(lab) == ["lab/pve2"]
    lab.sync(after=120)
    assert disabled(lab) == ["lab/pve1", "lab/pve2", "lab/pve3"]
    assert lab.api.claim("web", SMALL).code == "placement.cluster_stale"
    generation = lab.provider("pve1").generation
    lab.api.put("/nodes/pve3/cordon").ok()
    lab.api.delete("/nodes/pve2/cordon").ok()
    lab.sync(after=10)
    assert (len(disabled(lab)), lab.provider("pve1").generation) == (3, generation)

    lab.cluster.quorate = True
    lab.sync()
    assert (disabled(lab), reasons(lab)) == (["lab/pve3"], [None, None, "cordoned"])


def test_a_queued_migration_outlasts_a_stale_spell(make_lab):
    lab = make_lab(allow_migrate=True)
    add_small(lab, 100, "pve1")
    lab.sync()
    lab.api.post("/nodes/pve1/drain", {"migrate": True}).ok()
    lab.cluster.quorate = False
    lab.sync(after=200)
    lab.cluster.quorate = True
    lab.site.run("jobs")
    assert lab.cluster.guests[100].node == "pve1"
    lab.sync()
    lab.site.run("jobs")
    assert lab.cluster.guests[100].node == "pve2"


def test_a_cluster_out_of_the_config_is_disabled_and_kept_until_it_is_back(lab):
    add_small(lab, 100, "pve1")
    lab.sync()
    lab.site.configure(cluster=[])
    lab.site.run("removed clusters")
    assert reasons(lab) == ["in a cluster that is not in the config"] * 3
    assert (lab.api.candidates("resources=VCPU:1"), lab.used("pve1")) == ([], SMALL)
    lab.site.configure(cluster=[lab.settings])
    lab.sync()
    assert disabled(lab) == []


@pytest.mark.both_databases
def test_a_cluster_is_forgotten_only_once_nothing_of_anybodys_is_left_there(make_lab):
    lab = make_lab(4, top=busy.TOP, **busy.CLUSTER)
    owner, admin = busy.fill(lab), lab.api
    admin.post("/guests/lab/100/move", {}).ok()
    stock = {"name": "gpu", "parent_provider_uuid": lab.uuid("pve2")}
    gpu = admin.post("/resource_providers", stock).ok()["uuid"]
    assert "is in the config" in admin.delete("/clusters/lab").detail
    assert "Did you mean lab?" in admin.delete("/clusters/labb").detail

    lab.site.configure(cluster=[])
    refusal = admin.delete("/clusters/lab")
    assert refusal.code == "placement.cluster_in_use"
    for named in ("owner/late", "owner/course", busy.CONSUMER, "gpu", "jobs that have yet to end"):
        assert named in refusal.detail
    lab.site.run("jobs")
    lab.clock.advance(DEFAULT_JOB_TIMEOUT)  # Until then, a job waits for its cluster to return.
    lab.site.run("jobs")
    for claim in owner.get("/claims").ok()["claims"]:
        owner.delete(f"/claims/{claim['name']}").ok()
    owner.delete("/reservations/course").ok()
    owner.delete(f"/allocations/{busy.CONSUMER}").ok()
    admin.delete(f"/resource_providers/{gpu}").ok()

    assert admin.delete("/clusters/LAB").status == 204
    assert (admin.providers(), admin.get("/guests").ok()["guests"]) == ({}, [])
    assert (audit.faults(lab.site.ledger), actions(lab)[-1]) == ([], "cluster_forgotten")
    assert admin.delete("/clusters/lab").status == 404
    lab.site.configure(cluster=[lab.settings])
    lab.sync()
    assert len(admin.get("/guests").ok()["guests"]) == len(lab.cluster.guests)
    assert audit.faults(lab.site.ledger) == []


def test_forgetting_a_renamed_clusters_old_name_frees_none_of_its_guests_addresses(make_lab):
    lab = make_lab(top={"ip_pools": POOL})
    add_small(lab, 100, "pve1", config={"ipconfig0": "ip=192.0.2.10/24"})
    lab.sync()
    lab.configure(name="LAB")
    lab.sync()
    assert lab.api.delete("/clusters/lab").status == 204
    assert sorted(lab.api.providers()) == ["LAB/pve1", "LAB/pve2", "LAB/pve3"]
    assert lab.api.claim("web", SMALL, ip_pool="lan").ok()["placement"]["ip"] == "192.0.2.11"


def test_a_claim_that_was_promised_a_place_in_a_forgotten_cluster_queues_again(make_lab):
    job_lab = JobLab(make_lab(1, allow_destroy=True, vmid_range=[100, 100]))
    job_lab.run_guest("victim", preemptible=True)
    job_lab.sync()
    job_lab.put("urgent", priority=5, preempt=True, wait="1h").ok()
    job_lab.work()
    assert "cool down" in job_lab.status("urgent")["message"]
    job_lab.lab.configure(name="new")
    job_lab.sync()
    assert job_lab.api.delete("/clusters/lab").status == 204
    job_lab.work(1)
    assert job_lab.lab.claimed("urgent")["placement"]["cluster"] == "new"
    assert audit.faults(job_lab.site.ledger) == []


def test_a_round_under_way_does_not_bring_a_forgotten_cluster_back(lab):
    def forget(_):
        lab.site.configure(cluster=[])
        lab.api.delete("/clusters/lab").ok()

    lab.sync()
    lab.sim.hook("GET", "/cluster/resources", forget)
    with pytest.raises(Unavailable, match="forgotten"):
        lab.sync()
    assert (lab.api.providers(), lab.api.delete("/clusters/lab").status) == ({}, 404)


def test_a_node_that_left_its_cluster_goes_with_the_last_thing_held_on_it(lab):
    lab.sync()
    vmid = build(lab, lab.api.claim("web", SMALL, nodes=["pve3"]).ok())
    lab.api.claim("waiting", SMALL, nodes=["pve3"]).ok()
    lab.sync()
    lab.api.put("/nodes/pve3/cordon").ok()
    lab.cluster.remove_guest(vmid)
    del lab.cluster.nodes["pve3"]
    lab.sync()
    lab.sync(after=300)
    assert (reasons(lab)[2], lab.used("pve3")) == ("no longer synced", SMALL)
    lab.api.delete("/claims/waiting").ok()
    lab.sync()
    assert "lab/pve3" not in lab.api.providers()
    assert lab.api.claim("web", SMALL).status == 409  # It has lapsed, and its place is gone.
    assert lab.api.delete("/claims/web").status == 204
    assert audit.faults(lab.site.ledger) == []


def test_an_empty_provider_that_is_gone_stays_for_what_an_operator_added(lab):
    fast = lab.cluster.add_storage("fast")
    lab.sync()
    lab.api.put("/traits/CUSTOM_NVME").ok()
    before = lab.provider("pve1/fast")
    lab.api.set_on_provider(before.uuid, "traits", [*before.traits, "CUSTOM_NVME"])
    fast.disabled = True
    lab.sync()
    assert [name for name in lab.api.providers() if "fast" in name] == ["lab/pve1/fast"]
    fast.disabled = False
    lab.sync()
    assert lab.provider("pve1/fast").traits == before.traits | {"CUSTOM_NVME"}
    fast.disabled = True
    lab.sync()
    assert lab.api.delete(f"/resource_providers/{before.uuid}").status == 204


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_node_that_was_split_off_does_not_pass_for_its_cluster(lab):
    add_small(lab, 100, "pve2")
    lab.sync()
    alone = with_nodes(1, standalone=True, clock=lab.clock)
    alone.access = lab.cluster.access
    with Simulator(alone) as split:
        lab.configure(urls=[split.url, lab.sim.url], verify_tls=False)
        assert "a standalone node, without pve2, pve3" in lab.sync().problem
        assert lab.sync().problem is None
        lab.configure(urls=[split.url])
        for _ in range(2):
            assert lab.sync(after=1000).problem
        assert lab.used("pve2") == SMALL
        lab.configure(nodes=["pve1"])
        assert lab.sync().problem is None


def test_a_standalone_node_may_found_a_cluster(make_lab):
    lab = make_lab(1, standalone=True)
    lab.sync()
    lab.cluster.standalone = False
    lab.cluster.add_node("pve2")
    assert (lab.sync().problem, len(lab.api.providers())) == (None, 2)


def test_an_empty_list_of_resources_is_not_believed(lab):
    add_small(lab, 100, "pve1")
    lab.sync()
    lab.sim.hook("GET", "/cluster/resources", lambda call: call.reply.clear(), True, times=None)
    for _ in range(2):
        assert "lack even the node" in lab.sync(after=1000).problem
    assert lab.used("pve1") == SMALL
