from tests.rebalance.conftest import PATH, routes


def moved(plan):
    return {move["vmid"] for move in plan["moves"]}


def test_who_is_left_alone(make_rebalance_lab):
    lab = make_rebalance_lab(32, 256, 256)
    lab.sync()
    lab.claim("unbuilt", 12, nodes=["pve1"]).ok()
    lab.api.put("/allocations/" + "1" * 32, plain_consumer(lab, 12)).ok()
    for vmid in (200, 201, 202):
        lab.add(vmid, "pve1", 8)
    lab.add(203, "pve1", 8, type="lxc")
    lab.add(204, "pve1", 8, config={"lock": "backup"})
    lab.cluster.add_ha_resource(200)
    lab.cluster.add_ha_resource(201, **{"auto-rebalance": 0})
    lab.sync()
    assert moved(lab.plan()) == {200, 201, 202}
    assert moved(lab.plan(restart_containers=True)) == {200, 201, 202, 203}

    lab.cluster.options["crs"] = {"ha": "dynamic", "ha-auto-rebalance": 1}
    lab.sync(after=3600)
    plan = lab.plan()
    assert (moved(plan), plan["left_alone"]) == ({201, 202}, {"containers": 1, "ha_balanced": 1})
    stuck = {each["vmid"]: each["reason"] for each in plan["stuck"]}
    assert ("own balancer" in stuck[200], "locked (backup)" in stuck[204]) == (True, True)
    assert plan["after"]["overfull"] == ["pve1"]

    lab.clock.advance(3600)
    assert lab.rebalance().code == "placement.cluster_stale"
    assert lab.api.get(PATH.replace("lab", "other")).status == 404


def plain_consumer(lab, memory_gb):
    held = {lab.lab.uuid("pve1"): {"resources": {"MEMORY_MB": memory_gb * 1024}}}
    whose = {"project_id": "p", "user_id": "u", "consumer_type": "INSTANCE"}
    return {"allocations": held, "consumer_generation": None, **whose}


def test_a_local_disk_and_a_closed_node_are_avoided(make_rebalance_lab):
    lab = make_rebalance_lab(64, 128, 64)
    lab.add(100, "pve1", 16, storage="local-lvm")
    lab.add(101, "pve1", 15)
    lab.sync()
    lab.api.put("/nodes/pve2/cordon").ok()
    assert routes(lab.plan()) == [(101, "pve1", "pve3")]


def test_broken_groups_and_ha_rules_are_mended_and_a_group_moves_as_one(make_rebalance_lab):
    lab = make_rebalance_lab(64, 64, 64)
    lab.sync()
    web = [lab.run_guest(f"web{n}", group={"name": "web", "policy": "anti-affinity"}) for n in "ab"]
    pair = [lab.run_guest(f"db{n}", 12, group={"name": "db", "policy": "affinity"}) for n in "ab"]
    lab.sync()
    home = lab.nodes()[pair[0]]
    for vmid in web:
        lab.cluster.move_guest(vmid, home)
    lab.add(300, home, 30, config={"lock": "backup"})
    for vmid in (301, 302):
        lab.add(vmid, home, 1)
        lab.cluster.add_ha_resource(vmid)
    lab.cluster.add_ha_rule("dns", [301, 302], affinity="negative")
    lab.sync(after=1)
    lab.sync(after=3600)
    plan = lab.rebalance().ok()
    broken = {each["rule"]: each["vmids"] for each in plan["before"]["violations"]}
    assert (broken, plan["after"]["violations"]) == ({"dns": [301, 302], "web": web}, [])
    assert [move["goal"] for move in plan["moves"]][:4] == ["rule", "rule", "load", "load"]
    assert [move["vmid"] for move in plan["moves"]][2:4] == pair
    for vmid, _, target in routes(plan):
        lab.cluster.move_guest(vmid, target)
    lab.sync(after=1)
    assert (lab.progress()["state"], lab.plan()["moves"]) == ("done", [])


def test_a_failed_failover_check_is_mended_where_room_is_kept_for_it(make_rebalance_lab):
    lab = make_rebalance_lab(64, 64, 64, 64, tolerate_node_failures=1)
    lab.add(100, "pve1", 40)
    for number in range(12):
        lab.add(101 + number, f"pve{2 + number % 3}", 8)
    lab.sync()
    plan = lab.rebalance(migrate=True).ok()
    assert [move["goal"] for move in plan["moves"]] == ["failover"]
    assert (plan["before"]["survives"], plan["after"]["survives"]) == (False, True)
    assert (lab.run_out()["state"], lab.failover()["survives"]) == ("done", True)
    assert lab.plan()["moves"] == []


def test_a_guest_is_not_sent_there_and_back_when_one_move_mends_both(make_rebalance_lab):
    lab = make_rebalance_lab(64, 64)
    lab.add(100, "pve1", 11)
    for vmid in (101, 102):
        lab.add(vmid, "pve1", 12)
        lab.cluster.add_ha_resource(vmid)
    lab.cluster.add_ha_rule("dns", [101, 102], affinity="negative")
    lab.add(200, "pve1", 30, type="lxc")
    lab.add(201, "pve2", 36, type="lxc")
    lab.sync()
    plan = lab.plan()
    assert (plan["before"]["overfull"], len(plan["before"]["violations"])) == (["pve1"], 1)
    assert (plan["after"]["overfull"], plan["after"]["violations"]) == ([], [])
    assert (routes(plan), plan["complete"]) == ([(101, "pve1", "pve2")], True)
