"""`GET /clusters/{name}/failover`."""

import math
import random
from uuid import uuid4

import pytest

from placement.simulator.cpus import ATOM, EPYC
from tests.failover.conftest import GB, reasons, shape
from tests.support.metrics import Scrape


def targets(loss):
    return {each["vmid"]: each["target"] for each in loss["plan"]}


def test_a_yes_has_a_plan_and_a_no_names_who_and_how_much(make_failover_lab):
    lab = make_failover_lab(64, 32, 32)
    for vmid, size in ((100, 20), (101, 12), (102, 16), (103, 16)):
        lab.add(vmid, "pve1", size)
    lab.sync()
    answer = lab.failover("?plan=true")
    plan = targets(answer["nodes"][0])
    assert answer["survives"]
    assert plan[100] == plan[101] != plan[102] == plan[103]
    assert "plan" not in lab.loss("pve1")

    lab.add(104, "pve2", 2)
    lab.sync()
    loss = lab.loss("pve1")
    assert (lab.failover()["survives"], loss["survives"]) == (False, False)
    [reason] = reasons(loss["no_room"]).values()
    assert "2 nodes short of memory" in reason
    assert "10 GiB of memory free, of 12 GiB needed" in reason
    assert loss["shortfall"] == {"MEMORY_MB": 2 * GB}
    metrics = Scrape(lab.api)
    assert metrics.values("failover_survives", cluster="lab") == [0]
    assert metrics.values("failover_no_room", cluster="lab", node="pve1") == [1]


def test_guests_that_can_restart_nowhere_are_tied_and_leave_the_yes(make_failover_lab):
    lab = make_failover_lab(256, 8)
    cluster = lab.cluster
    cluster.nodes["pve1"].bridges.append("vmbr9")
    cluster.add_pci_mapping("gpu", {"pve1": 1})
    cluster.add_file("local:iso/setup.iso", ["pve1"])
    lab.add(100, "pve1", 32, storage="local-lvm")
    lab.add(101, "pve1", 32, config={"net0": "virtio,bridge=vmbr9"})
    lab.add(102, "pve1", 32, config={"hostpci0": "mapping=gpu"})
    lab.add(103, "pve1", 32, config={"ide2": "local:iso/setup.iso,media=cdrom"})
    lab.add(104, "pve1", 32)
    cluster.add_ha_rule("home", [104], nodes="pve1", strict=1)
    lab.add(105, "pve1", 32, running=False)
    lab.add(106, "pve1", 32, template=True)
    lab.sync()
    disk = {"VCPU": 1, "MEMORY_MB": 16 * GB, "DISK_GB": 5}
    held = lab.api.claim("local", disk, storage="local-lvm").ok()["placement"]["vmid"]
    loss = lab.loss("pve1")
    assert (loss["survives"], loss["restarts"]) == (True, 0)
    why = reasons(loss["tied"])
    words = {100: "local-lvm", 101: "vmbr9", 102: "gpu", 103: "setup.iso", 104: "home"}
    assert why.keys() == {*words, held}
    assert all(word in why[vmid] for vmid, word in words.items()), why


def test_claims_and_consumers_without_a_disk_need_room(make_failover_lab):
    lab = make_failover_lab(64, 16)
    lab.sync()
    lab.claim("held", 20).ok()
    lab.api.allocate({lab.lab.uuid("pve1"): {"MEMORY_MB": 20 * GB}}).ok()
    loss = lab.loss("pve1")
    assert ([each["name"] for each in loss["no_room"]], loss["tied"]) == (["held", None], [])
    seen = lab.site.as_role("reader").get("/clusters/LAB/failover").ok()["nodes"][0]["no_room"]
    assert [each["name"] for each in seen] == [None, None]


def test_each_constraint_narrows_the_plan(make_failover_lab):
    lab = make_failover_lab()
    cluster = lab.cluster
    for name, size, cpu in (("a", 64, EPYC), ("b", 256, EPYC), ("c", 16, ATOM), ("d", 128, EPYC)):
        cluster.add_node(name, memory_gb=size, **cpu)
    cluster.add_storage("tank", type="zfspool")
    cluster.add_pci_mapping("gpu", {"a": 1, "b": 1, "d": 1})
    lab.add(100, "a", 1, storage="tank")
    cluster.add_replication(100, "b")
    cluster.add_replication(100, "c", copied=False)
    lab.add(101, "a", 1, config={"cpu": "x86-64-v3"})
    lab.add(102, "a", 1, config={"cpu": "host"})  # A cold start takes whatever CPU it finds.
    lab.add(103, "a", 1, config={"hostpci0": "mapping=gpu"})
    lab.add(104, "d", 1, config={"hostpci0": "mapping=gpu"})
    for vmid, node in ((105, "a"), (106, "c"), (107, "d"), (108, "a"), (109, "a")):
        lab.add(vmid, node, 10 if vmid > 107 else 1)
    cluster.add_ha_rule("apart", [105, 106, 107], affinity="negative")
    cluster.add_ha_rule("together", [108, 109], affinity="positive")
    lab.sync()
    plan = targets(lab.loss("a", "?plan=true"))
    assert plan == {100: "b", 101: "d", 102: "c", 103: "b", 105: "b", 108: "d", 109: "d"}

    lab.api.put("/nodes/b/cordon").ok()
    why = reasons(lab.loss("a")["no_room"])
    assert why.keys() == {100, 103, 105}
    assert "1 node cordoned" in why[100]
    assert "short of CUSTOM_PCI_GPU" in why[103]
    assert "against the HA rule apart" in why[105]


def test_room_that_is_promised_to_a_reservation_is_not_spare(make_failover_lab):
    lab = make_failover_lab(64, 64)
    lab.add(100, "pve1", 40)
    lab.sync()
    lab.api.put("/nodes/pve2/set-aside").ok()
    assert lab.failover()["survives"]
    later = {"start": "2027-06-01T00:00:00Z", "duration": "1h", "count": 1}
    lab.api.put("/reservations/course", later | {"resources": {"MEMORY_MB": "32G"}}).ok()
    assert lab.no_room() == {"pve1": 1}


@pytest.mark.parametrize(
    ("crs", "version", "overfilled"),
    [("basic", 9, ["pve2"]), ("static", 9, []), ("basic", 8, ["pve2"])],
)
def test_proxmoxs_own_choice_is_replayed(make_failover_lab, crs, version, overfilled):
    lab = make_failover_lab(64, 64, 64, version=version)
    lab.cluster.options["crs"] = {"ha": crs}
    lab.add(100, "pve1", 24)
    lab.add(101, "pve2", 56)
    for vmid in (102, 103):
        lab.add(vmid, "pve3", 1)
    for vmid in lab.cluster.guests:
        lab.cluster.add_ha_resource(vmid)
    lab.sync()
    loss = lab.loss("pve1")
    assert (loss["survives"], loss["ha_overfills"]) == (True, overfilled)


def test_two_failures_are_tried_in_pairs(make_failover_lab):
    lab = make_failover_lab(64, 64, 64)
    for number in (1, 2, 3):
        lab.add(100 + number, f"pve{number}", 24)
    lab.sync()
    assert lab.failover()["survives"]
    answer = lab.failover("?tolerate_node_failures=2")
    assert not answer["survives"]
    assert [(each["nodes"], len(each["no_room"])) for each in answer["pairs"]] == [
        (["pve1", "pve2"], 1),
        (["pve1", "pve3"], 1),
        (["pve2", "pve3"], 1),
    ]


def test_an_unknown_or_stale_cluster_gets_no_answer(make_failover_lab):
    lab = make_failover_lab(64, 64)
    lab.sync()
    assert "lab" in lab.api.get("/clusters/lap/failover").detail
    lab.clock.advance(3600)
    assert lab.api.get("/clusters/lab/failover").code == "placement.cluster_stale"
    assert not Scrape(lab.api).values("failover_survives")


def test_killing_each_node_and_applying_its_plan_overfills_nothing(make_failover_lab):
    chance = random.Random(1)
    lab = make_failover_lab(48, 64, 96, 128, 64, tolerate_node_failures=1)
    cluster = lab.cluster
    lab.sync()
    for number in range(60):
        size = chance.choice([2, 3, 6, 10, 16])
        if (made := lab.claim(f"g{number}", size)).status == 201:
            place = made.json["placement"]
            lab.add(place["vmid"], place["node"], size)
    lab.sync()
    assert 20 < len(cluster.guests) < 60
    for name in cluster.nodes:
        plan = lab.loss(name, "?plan=true")["plan"]
        cluster.kill_node(name)
        for each in plan:
            cluster.move_guest(each["vmid"], each["target"])
            assert cluster.why_not_start(each["vmid"]) is None
        for node in cluster.nodes.values():
            used = sum(g.memory_mb for g in cluster.guests.values() if g.node == node.name)
            assert used <= (0 if node.name == name else node.memory_gb * GB)
        cluster.revive_node(name)
        for each in plan:
            cluster.move_guest(each["vmid"], name)


def test_doctor_suggests_spare_room_where_there_are_ha_guests(make_failover_lab, run):
    lab = make_failover_lab(64, 64)
    lab.add(100, "pve1", 1)

    def suggests():
        return (
            "tolerate_node_failures = 1" in run("doctor", "--config", str(lab.site.config_file)).out
        )

    assert not suggests()
    lab.cluster.add_ha_resource(100)
    assert suggests()
    lab.lab.configure(tolerate_node_failures=1)
    assert not suggests()


def test_a_linked_guest_needs_all_its_memory_however_little_its_consumer_holds(make_failover_lab):
    lab, consumer = make_failover_lab(64, 16), str(uuid4())
    lab.add(100, "pve1", 40)
    lab.cluster.add_ha_resource(100)
    lab.sync()
    lab.api.allocate({lab.lab.uuid("pve1"): {"MEMORY_MB": GB}}, consumer).ok()
    lab.api.put("/guests/lab/100/consumer", {"consumer_uuid": consumer}).ok()
    loss = lab.loss("pve1")
    assert (loss["shortfall"], loss["ha_overfills"]) == ({"MEMORY_MB": 24 * GB}, ["pve2"])
    assert "holds less memory" in lab.api.post("/guests/lab/100/move", {}).detail


def test_ha_counts_a_migrating_guest_on_both_its_nodes(make_failover_lab):
    lab = make_failover_lab(64, 16, 64, 64)
    for vmid, node, size in ((100, "pve1", 24), (101, "pve4", 1)):
        lab.add(vmid, node, size)
        lab.cluster.add_ha_resource(vmid)
    lab.sync()
    assert lab.loss("pve1")["ha_overfills"] == ["pve2"]
    lab.cluster.task_seconds = math.inf
    lab.cluster.migrate_guest(101, "pve2")
    lab.sync()
    assert lab.loss("pve1")["ha_overfills"] == []


def test_no_reason_names_another_projects_claim_or_group(make_failover_lab):
    lab = make_failover_lab(64, 64)
    for vmid, node in ((100, "pve1"), (101, "pve2"), (102, "pve1"), (103, "pve1")):
        lab.add(vmid, node, 1)
    lab.cluster.add_ha_rule("apart", [100, 101], affinity="negative")
    lab.cluster.add_ha_rule("together", [102, 103], affinity="positive")
    lab.sync()
    group = {"name": "secret-group", "policy": "anti-affinity"}
    lab.claim("secret-1", 1, adopt=101).ok()
    lab.claim("secret-2", 1, adopt=103, group=group).ok()
    lab.claim("secret-3", 1, group=group).ok()
    assert "secret-group" in reasons(lab.loss("pve1")["no_room"])[102]
    reader = lab.site.as_role("reader")
    answer = reader.get("/clusters/lab/failover?plan=true").ok()
    assert "holding 101" in reasons(answer["nodes"][0]["no_room"])[100]
    removed = reader.post("/clusters/lab/capacity", {"shape": shape(1), "remove_nodes": ["pve1"]})
    assert "secret" not in f"{answer} {removed.ok()}"
