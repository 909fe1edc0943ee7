"""What is said when somebody breaks a rule in Proxmox, and how it is mended."""

import pytest

from tests.rules.conftest import ETCD, WINDOWS
from tests.support.metrics import Scrape


@pytest.mark.both_databases
def test_members_that_are_migrated_onto_one_node_are_told_of_until_that_is_mended(racks):
    group = {"name": "db", "policy": "anti-affinity"}
    vmids = [racks.run_guest(f"db-{n}", group=group) for n in range(3)]
    racks.sync(after=1)
    assert (racks.broken(), Scrape(racks.api).values("violations")) == ({}, [0])
    for vmid in vmids:
        racks.cluster.move_guest(vmid, "pve5")
    racks.sync(after=1)
    assert (racks.broken(), Scrape(racks.api).values("violations")) == ({"db": vmids}, [1])
    assert racks.status("db-1")["message"] == (
        "Its place breaks a rule. db-0, db-1 and db-2 are on pve5, "
        "a node already holding a member of the anti-affinity group db."
    )
    stranger = racks.site.as_role("reader", "other")
    assert racks.broken(stranger) == {"a group of admin": vmids}
    assert "db" not in stranger.get("/violations").content.decode()

    racks.site.restart()
    racks.sync(after=1)
    moves = racks.api.post("/clusters/lab/rebalance", {"migrate": True}).ok()["moves"]
    assert [move["goal"] for move in moves[:2]] == ["rule", "rule"]
    racks.sync(after=1)
    assert (racks.broken(), racks.actions("db")) == ({"db": vmids}, ["rule_broken"])
    assert "db-0, db-1 and db-2 are on pve5" in racks.api.get("/ui/").content.decode()
    racks.finish()
    racks.sync(after=1)
    assert (racks.broken(), racks.status("db-1")["message"]) == ({}, None)
    assert racks.actions("db") == ["rule_broken", "rule_mended"]


def test_a_message_has_one_sentence_for_each_node_and_counts_the_rest(racks):
    for vmid, node in enumerate(("pve2", "pve4", "pve2", "pve2", "pve2", "pve4", "pve2"), 100):
        racks.add(vmid, node, 1, name=f"w-{vmid}")
    racks.rule(windows=WINDOWS | {"match": {"name": "w-*"}})
    [found] = racks.api.get("/violations").ok()["violations"]
    shared, alone, rest = found["message"].split(". ")
    assert shared.startswith(
        "lab/100 (w-100), lab/102 (w-102), lab/103 (w-103) and lab/104 (w-104) are on pve2, a node"
    )
    assert alone.startswith("lab/101 (w-101) is on pve4, a node")
    assert rest == "2 more break it too."


def test_each_kind_of_broken_rule_is_listed(racks):
    racks.tagged(100, "pve1", "windows")
    racks.add(101, "pve1", 1, name="etcd-1")
    racks.add(102, "pve3", 1, name="etcd-2")
    racks.tagged(103, "pve1", "soft")
    racks.tagged(104, "pve1", "soft")
    soft = {"match": {"tag": "soft"}, "policy": "soft-anti-affinity"}
    racks.rule(windows=WINDOWS, etcd=ETCD | {"across": "rack"}, soft=soft)
    vmid = racks.run_guest("licensed", required=["CUSTOM_POOL_WIN"])
    racks.sync(after=1)
    assert racks.broken() == {}
    for each in (100, 102, vmid):
        racks.cluster.move_guest(each, "pve2")
    racks.sync(after=1)
    assert racks.broken() == {"windows": [100], "etcd": [101, 102], "licensed": [vmid]}
    racks.cluster.configure_guest(100, tags="linux")
    racks.cluster.move_guest(102, "pve6")
    racks.lab.configure(pools={"win": ["pve2"]})
    racks.sync(after=1)
    assert racks.broken() == {"etcd": [102]}
    racks.site.configure(rules={})
    assert racks.broken() == {}


def test_a_split_group_gathers_in_the_rack_that_has_most_of_it(racks):
    for vmid, node in enumerate(("pve1", "pve3", "pve4", "pve5"), 100):
        racks.tagged(vmid, node, "app")
    racks.rule(app={"match": {"tag": "app"}, "policy": "affinity", "across": "rack"})
    assert racks.broken() == {"app": [100, 103]}
    plan = racks.api.post("/clusters/lab/rebalance?dry_run=true", {}).ok()
    assert ([m["vmid"] for m in plan["moves"]], plan["after"]["violations"]) == ([100, 103], [])


def test_a_guest_that_breaks_a_rule_can_be_adopted_and_resized(racks):
    racks.tagged(100, "pve2", "windows")
    racks.rule(windows=WINDOWS)
    racks.api.put("/claims/old", {"adopt": 100}).ok()
    racks.sync(after=1)
    assert "the rule windows requires" in racks.status("old")["message"]
    assert racks.claim("old", 8, adopt=100).status == 200


def test_a_claim_that_names_a_removed_node_is_still_judged_and_mended(racks):
    vmid = racks.run_guest("licensed", required=["CUSTOM_POOL_WIN"], nodes=["pve1", "pve3"])
    racks.sync(after=1)
    racks.cluster.move_guest(vmid, "pve2")
    del racks.cluster.nodes["pve3"]
    for _ in range(3):
        racks.sync(after=4000)
    assert "pve3" not in [each["node"] for each in racks.api.get("/nodes").ok()["nodes"]]
    found = racks.api.get("/violations").ok()["violations"]
    assert [(each["kind"], each["vmids"]) for each in found] == [
        ("nodes", [vmid]),
        ("required", [vmid]),
    ]
    moves = racks.api.post("/clusters/lab/rebalance?dry_run=true", {}).ok()["moves"]
    assert [(move["vmid"], move["target"]) for move in moves] == [(vmid, "pve1")]
