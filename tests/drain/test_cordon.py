from placement.simulator import Simulator
from tests.drain.conftest import DRAIN
from tests.support.lab import cluster_settings, with_nodes

CORDON = "/nodes/pve1/cordon"
SMALL = {"resources": {"VCPU": 1}}


def test_a_cordon_works_at_once_survives_sync_and_is_lifted_at_once(dock):
    dock.sync()
    before = dock.lab.provider("pve1").traits
    for reason in ("New fans.", None):
        assert dock.api.put("/nodes/PVE1/cordon", {"reason": reason}).ok()["cordoned"]
        assert "1 cordoned" in dock.put("x", nodes=["pve1"]).detail
        assert "lab/pve1" not in dock.api.candidates("resources=VCPU:1")
        dock.sync()
    assert dock.api.delete(CORDON).ok()["disabled"] is False
    assert dock.put("x", nodes=["pve1"]).status == 201
    dock.sync()
    assert dock.lab.provider("pve1").traits == before
    assert dock.actions("lab/pve1") == ["cordoned", "uncordoned"]
    assert dock.api.get("/events?subject=lab/pve1").ok()["events"][-1]["why"] == "New fans."


def test_lifting_a_cordon_leaves_an_offline_node_disabled_until_it_is_back(dock):
    dock.sync()
    dock.api.put(CORDON).ok()
    dock.cluster.kill_node("pve1")
    dock.sync()
    lifted = dock.api.delete(CORDON).ok()
    assert (lifted["cordoned"], lifted["disabled_because"]) == (False, "offline")
    assert dock.put("x", nodes=["pve1"]).status == 409
    dock.cluster.revive_node("pve1")
    dock.sync()
    assert dock.put("x", nodes=["pve1"]).status == 201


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


def test_a_name_in_two_clusters_is_refused_with_the_choices(dock):
    with Simulator(with_nodes(1, name="far", clock=dock.clock)) as far:
        dock.site.configure(cluster=[dock.lab.settings, cluster_settings(far)])
        dock.sync()
    answer, uuid = dock.api.put(CORDON), dock.lab.uuid("pve1")
    assert answer.status == 400
    assert "far/pve1" in answer.detail
    assert f"lab/pve1 ({uuid})" in answer.detail
    assert dock.api.put(f"/nodes/{uuid}/cordon").ok()["cluster"] == "lab"
    assert "no node pve9" in dock.api.get("/nodes/pve9/drain").detail
