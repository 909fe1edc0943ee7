from placement.simulator import Simulator
from tests.drain.conftest import DRAIN
from tests.support.lab import cluster_settings, with_nodes

CORDON = "/nodes/pve1/cordon"
SMALL = {"resources": {"VCPU": 1}}


def test_a_cordon_works_at_once_survives_sync_and_is_lifted_at_once(drain_lab):
    drain_lab.sync()
    before = drain_lab.lab.provider("pve1").traits
    for reason in ("New fans.", None):
        assert drain_lab.api.put("/nodes/PVE1/cordon", {"reason": reason}).ok()["cordoned"]
        assert "1 cordoned" in drain_lab.put("x", nodes=["pve1"]).detail
        assert "lab/pve1" not in drain_lab.api.candidates("resources=VCPU:1")
        drain_lab.sync()
    assert drain_lab.api.delete(CORDON).ok()["disabled"] is False
    assert drain_lab.put("x", nodes=["pve1"]).status == 201
    drain_lab.sync()
    assert drain_lab.lab.provider("pve1").traits == before
    assert drain_lab.actions("lab/pve1") == ["cordoned", "uncordoned"]
    assert drain_lab.api.get("/events?subject=lab/pve1").ok()["events"][-1]["why"] == "New fans."


def test_lifting_a_cordon_leaves_an_offline_node_disabled_until_it_is_back(drain_lab):
    drain_lab.sync()
    drain_lab.api.put(CORDON).ok()
    drain_lab.cluster.kill_node("pve1")
    drain_lab.sync()
    lifted = drain_lab.api.delete(CORDON).ok()
    assert (lifted["cordoned"], lifted["disabled_because"]) == (False, "offline")
    assert drain_lab.put("x", nodes=["pve1"]).status == 409
    drain_lab.cluster.revive_node("pve1")
    drain_lab.sync()
    assert drain_lab.put("x", nodes=["pve1"]).status == 201


def test_a_provider_that_sync_does_not_manage_is_cordoned_and_drained(api):
    first = api.add_provider("pve1", VCPU=8)
    api.put("/claims/web", SMALL).ok()
    api.allocate({first: {"VCPU": 1}}).ok()
    api.add_provider("pve2", VCPU=8)
    api.add_provider("off", traits=["COMPUTE_STATUS_DISABLED"], MEMORY_MB=8)
    assert "allow_migrate" in api.post(DRAIN, {"migrate": True}).detail
    plan = api.post(f"/nodes/{first}/drain").ok()
    assert [(m["guest"], m["target"], m["command"]) for m in plan["moves"]] == [
        ("web", "pve2", None)
    ]
    assert "only its owner can move it" in plan["stuck"][0]["why"]
    assert api.candidates("resources=VCPU:1") == ["pve2"]
    assert api.delete(CORDON).ok()["disabled"] is False
    assert api.usage(first) == {"VCPU": 2}
    assert api.get("/claims/web").ok()["status"]["move"]["state"] == "reverted"
    api.put("/nodes/off/cordon").ok()
    assert api.delete("/nodes/off/cordon").ok()["disabled"] is True


def test_a_name_in_two_clusters_is_refused_with_the_choices(drain_lab):
    with Simulator(with_nodes(1, name="far", clock=drain_lab.clock)) as far:
        drain_lab.site.configure(cluster=[drain_lab.lab.settings, cluster_settings(far)])
        drain_lab.sync()
    answer, uuid = drain_lab.api.put(CORDON), drain_lab.lab.uuid("pve1")
    assert answer.status == 400
    assert "far/pve1" in answer.detail
    assert f"lab/pve1 ({uuid})" in answer.detail
    assert drain_lab.api.put(f"/nodes/{uuid}/cordon").ok()["cluster"] == "lab"
    assert "no node pve9" in drain_lab.api.get("/nodes/pve9/drain").detail
