import pytest

from .support import outcome, refusal, rows


def ask(api, cluster, vmid, target):
    """Request a move, let the manager settle, and give the request's exit status."""
    vm = api.nodes(cluster.guests[vmid].node).qemu(vmid)
    upid = vm.migrate.post(target=target, online=1)
    cluster.finish_tasks()
    return outcome(api, upid)


def add(cluster, *vmids, node="pve1", **more):
    return [cluster.add_guest(vmid, node, storage="ceph", **more) for vmid in vmids]


@pytest.mark.parametrize("version", [8, 9])
def test_a_resource_goes_back_to_its_best_nodes(cluster, api, version):
    cases = [
        ("pve1", 0, 1, "pve1"),
        ("pve1:2,pve2:1", 1, 1, "pve1"),
        ("pve1:2,pve2:2,pve3:1", 0, 1, "pve2"),
        ("pve1", 0, 0, "pve2"),
        ("pve1", 1, 0, "pve1"),
    ]
    for vmid, (nodes, strict, failback, ends_on) in enumerate(cases, 200):
        [guest] = add(cluster, vmid)
        if version == 8:
            cluster.add_ha_group(f"g{vmid}", nodes, restricted=strict, nofailback=1 - failback)
            cluster.add_ha_resource(vmid, f"g{vmid}")
        else:
            cluster.add_ha_resource(vmid, failback=failback)
            cluster.add_ha_rule(f"r{vmid}", [vmid], nodes=nodes, strict=strict)
        assert (ask(api, cluster, vmid, "pve2"), guest.node) == ("OK", ends_on), nodes


def test_rules_that_avoid_nodes_or_are_not_applied_and_stopped_resources(cluster, api, clock):
    guests = add(cluster, 200, 201, 202) + add(cluster, 203, running=False)
    cluster.add_ha_rule("avoid", [200], nodes="pve1,pve2", affinity="negative", strict=1)
    cluster.add_ha_rule("broken", [201], nodes="pve3", errors={"nodes": "conflict"})
    cluster.add_ha_resource(202, state="ignored")
    cluster.add_ha_rule("there", [202, 203], nodes="pve2")
    clock.now += 10
    assert rows(api)["qemu/202"]["hastate"] == "ignored"
    assert [guest.node for guest in guests] == ["pve3", "pve1", "pve1", "pve1"]
    api.nodes("pve1").qemu(203).status.start.post()
    cluster.finish_tasks()
    assert (guests[3].node, guests[3].running) == ("pve2", True)


def test_partners_move_along_and_rivals_refuse(cluster, api):
    pair = add(cluster, 200, 201)
    add(cluster, 202, node="pve2")
    cluster.add_ha_rule("close", [200, 201], affinity="positive")
    cluster.add_ha_rule("apart", [201, 202], affinity="negative")
    assert "cannot migrate resource 'vm:200' to node 'pve2'" in ask(api, cluster, 200, "pve2")
    assert ask(api, cluster, 200, "pve3") == "OK"
    assert [guest.node for guest in pair] == ["pve3", "pve3"]
    cluster.add_ha_resource(100, state="error")
    assert "error state" in ask(api, cluster, 100, "pve2")


def test_maintenance_moves_started_resources_off_and_back(cluster, api):
    guests = add(cluster, 200, 201, 202) + add(cluster, 203, running=False)
    cluster.add_replication(200, "pve9")  # The manager's own moves do not look at this.
    cluster.add_ha_resource(200)
    cluster.add_ha_resource(201, failback=0)
    cluster.add_ha_resource(203)
    cluster.nodes["pve1"].maintenance = True
    cluster.finish_tasks()
    assert (ask(api, cluster, 201, "pve1"), guests[1].node) == ("OK", "pve3")
    assert [guest.node == "pve1" for guest in guests] == [False, False, True, True]
    cluster.nodes["pve1"].maintenance = False
    cluster.finish_tasks()
    assert [guest.node == "pve1" for guest in guests] == [True, False, True, True]


def test_a_new_resource_takes_sys_console_and_is_started_or_fails(cluster, api):
    add(cluster, 200, running=False)
    add(cluster, 201, running=False, cores=99)
    post = api.cluster.ha.resources.post
    assert "Sys.Console" in refusal(post, sid="vm:200").content
    cluster.grant("/", "Sys.Console")
    post(sid="vm:200", failback=0)
    post(sid="vm:201")
    assert "already defined" in refusal(post, sid="vm:200").content
    cluster.finish_tasks()
    assert api.cluster.ha.resources.get()[0] == {"sid": "vm:200", "type": "vm", "failback": 0}
    states = [
        (row["status"], row["hastate"])
        for row in rows(api).values()
        if "hastate" in row and "vmid" in row
    ]
    assert states == [("running", "started"), ("stopped", "error")]
