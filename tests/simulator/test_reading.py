import math

import pytest

from placement.simulator import Cluster, Simulator
from placement.simulator.sample import OSTEMPLATE, VM_TEMPLATE, sample_cluster

from .support import GIB, outcome, refusal, rows


@pytest.mark.parametrize(
    ("guest", "expected"),
    [
        ({"cores": None, "memory_mb": None, "disk_gb": None}, (1, GIB // 2, 0)),
        ({"cores": 12, "config": {"sockets": 2, "scsi1": "ceph:500"}}, (16, GIB, 8 * GIB)),
        ({"cores": 8, "config": {"vcpus": 3, "memory": "current=2048"}}, (3, 2 * GIB, 8 * GIB)),
        ({"type": "lxc", "cores": None, "config": {"mp0": "ceph:9"}}, (16, GIB, 8 * GIB)),
        ({"type": "lxc", "cores": None, "config": {"cpulimit": "0.5"}}, (0.5, GIB, 8 * GIB)),
    ],
)
def test_a_guests_row_shows_only_part_of_its_size(cluster, api, guest, expected):
    cluster.add_guest(200, "pve1", running=False, **guest)
    row = rows(api)[f"{guest.get('type', 'qemu')}/200"]
    assert (row["maxcpu"], row["maxmem"], row["maxdisk"]) == expected


def test_numbers_come_as_strings_where_proxmox_sends_strings(cluster, api):
    cluster.nodes["pve1"].loadavg = (12, 0.5, 0.25)
    assert api.nodes("pve1").status.get()["loadavg"] == ["12.00", "0.50", "0.25"]
    assert api.nodes("pve1").qemu(100).config.get()["memory"] == "4096"
    assert api.nodes("pve2").lxc(101).config.get()["memory"] == 1024


def test_next_id_reserves_nothing_and_follows_the_datacenters_range(cluster, api):
    assert [api.cluster.nextid.get(), api.cluster.nextid.get()] == ["102", "102"]
    assert refusal(api.cluster.nextid.get, vmid=100).status_code == 400
    cluster.next_id_range = (900, 1000)
    assert api.cluster.nextid.get() == "902"
    assert api.cluster.options.get()["next-id"] == {"lower": "900", "upper": "1000"}


def test_a_dead_nodes_guests_run_on_for_five_minutes_and_then_lose_their_sizes(cluster, api, clock):
    cluster.kill_node("pve1")
    clock.now += 299
    seen = rows(api)
    assert (seen["node/pve1"]["status"], seen["node/pve1"]["maxmem"]) == ("offline", 64 * GIB)
    assert "mem" not in seen["node/pve1"]
    assert seen["qemu/100"]["status"] == "running"
    assert seen["storage/pve1/ceph"]["status"] == "available"
    clock.now += 1
    seen = rows(api)
    assert "maxmem" not in seen["node/pve1"]
    assert seen["qemu/100"].keys() == {"id", "type", "vmid", "node", "status"}
    assert seen["qemu/100"]["status"] == seen["storage/pve1/ceph"]["status"] == "unknown"
    assert seen["lxc/101"]["status"] == "running"


def test_a_node_whose_statistics_stall_turns_unknown_but_still_answers(cluster, api, clock):
    cluster.stall_statistics("pve1")
    clock.now += 300
    assert rows(api)["node/pve1"]["status"] == "unknown"
    assert api.nodes("pve1").qemu(100).config.get()["name"] == "web"


def test_cached_rows_lag_until_the_next_round(cluster, api, clock):
    cluster.cache_statistics()
    cluster.remove_guest(100)
    cluster.add_guest(100, "pve3", name="stranger", config={"lock": "backup"})
    cluster.add_guest(200, "pve3")
    seen = rows(api)
    assert [seen["qemu/100"][key] for key in ("name", "node", "lock")] == ["web", "pve3", "backup"]
    assert seen["qemu/200"]["status"] == "unknown"
    clock.now += 10
    assert rows(api)["qemu/100"]["name"] == "stranger"


def test_default_sizes_outlive_the_create_lock_by_one_round(cluster, api):
    cluster.cache_statistics(math.inf)
    cluster.task_seconds = math.inf
    api.nodes("pve1").qemu.post(vmid=200, memory=8192)
    assert "maxmem" not in rows(api)["qemu/200"]
    cluster.publish()
    cluster.finish_tasks()
    row = rows(api)["qemu/200"]
    assert (row["maxmem"], row.get("lock")) == (GIB // 2, None)
    cluster.publish()
    assert rows(api)["qemu/200"]["maxmem"] == 8 * GIB


def test_shared_storage_repeats_on_each_node_and_excluded_storage_reads_zero(cluster, api):
    cluster.add_node("pve4", disk_gb=None)
    seen = rows(api)
    assert {seen[f"storage/pve{n}/ceph"]["maxdisk"] for n in range(1, 5)} == {10000 * GIB}
    assert "storage/pve4/local-lvm" not in seen
    [thin] = api.nodes("pve4").storage.get(storage="local-lvm")
    assert (thin["enabled"], thin["active"], thin["total"]) == (0, 0, 0)


def test_a_drifting_total_stays_near_its_size(cluster, api):
    cluster.storages["ceph"].drift_mb = 1024
    totals = {rows(api)["storage/pve1/ceph"]["maxdisk"] for _ in range(3)}
    assert len(totals) == 3
    assert all(abs(total - 10000 * GIB) <= GIB for total in totals)


def test_only_the_storage_knows_the_size_of_an_unused_disk(cluster, api):
    cluster.configure_guest(100, unused0="ceph:30")
    assert api.nodes("pve1").qemu(100).config.get()["unused0"] == "ceph:vm-100-disk-0"
    [volume] = api.nodes("pve2").storage("ceph").content.get(vmid=100)
    assert volume["size"] == 30 * GIB


@pytest.mark.parametrize(("version", "hastate"), [(8, None), (9, "maintenance")])
def test_a_node_in_maintenance_is_still_online(cluster, api, hastate):
    cluster.nodes["pve2"].maintenance = True
    row = rows(api)["node/pve2"]
    assert (row["status"], row.get("hastate")) == ("online", hastate)
    manager = api.cluster.ha.status.manager_status.get()["manager_status"]
    assert manager["node_status"]["pve2"] == "maintenance"
    flagged = [r for r in api.cluster.ha.status.current.get() if "maintenance mode" in r["status"]]
    assert [row["node"] for row in flagged] == ["pve2"]


@pytest.mark.parametrize("version", [8])
def test_proxmox_8_has_groups_and_no_rules(cluster, api):
    cluster.add_ha_group("db", "pve1:2,pve2", restricted=1)
    cluster.add_ha_resource(100, "db")
    assert api.cluster.ha.groups.get()[0]["restricted"] == 1
    assert api.cluster.ha.resources.get()[0]["group"] == "db"
    assert refusal(api.cluster.ha.rules.get).status_code == 501


def test_proxmox_9_has_rules_and_no_groups(cluster, api):
    cluster.add_ha_rule("apart", [100, 101], affinity="negative")
    assert api.cluster.ha.rules.get()[0]["resources"] == "vm:100,ct:101"
    assert "migrated to rules" in refusal(api.cluster.ha.groups.get).content


def test_without_quorum_reads_answer_and_writes_fail(cluster, api):
    cluster.quorate = False
    assert api.cluster.status.get()[0]["quorate"] == 0
    error = refusal(api.nodes("pve1").qemu.post, vmid=200)
    assert error.content == "cluster not ready - no quorum?"


def test_a_standalone_node_has_no_cluster_row():
    cluster = Cluster(standalone=True)
    cluster.add_node("pve", vnets={"dmz": "edge"})
    with Simulator(cluster) as sim:
        api = sim.client()
        assert [(row["type"], row["nodeid"]) for row in api.cluster.status.get()] == [("node", 0)]
        network = api.nodes("pve").network
        assert [row["iface"] for row in network.get()] == ["eno1", "vmbr0"]
        assert [row["iface"] for row in network.get(type="any_bridge")] == ["vmbr0", "dmz"]


def test_the_sample_cluster_has_room_and_can_build_both_kinds_of_guest():
    cluster = sample_cluster()
    room = sum(
        (node.memory_gb - 4 - sum(g.memory_mb for g in cluster.guests_on(name)) / 1024) // 2
        for name, node in cluster.nodes.items()
        if not node.maintenance
    )
    assert room > 100
    with Simulator(cluster) as sim:
        api = sim.client()
        clone = api.nodes("pve1").qemu(VM_TEMPLATE).clone.post(newid=500, target="pve5")
        create = api.nodes("pve4").lxc.post(vmid=501, ostemplate=OSTEMPLATE, storage="local-lvm")
        assert [outcome(api, clone), outcome(api, create)] == ["OK", "OK"]


def test_snapshots_snippets_and_uptime(cluster, api, clock):
    vm = api.nodes("pve1").qemu(100)
    cluster.add_snapshot(100, vmstate="ceph:vm-100-state-snap1")
    assert [row["name"] for row in vm.snapshot.get()] == ["snap1", "current"]
    assert ("vmstate" in vm.config.get(snapshot="snap1"), vm.config.get()["parent"]) == (
        True,
        "snap1",
    )
    cluster.storages["local"].content += ",snippets"
    volid = cluster.add_file("local:snippets/user.yaml")
    content = api.nodes("pve1").storage("local").content
    assert content.get(content="snippets") == []
    cluster.grant("/storage/local", "Datastore.Allocate")
    assert [row["volid"] for row in content.get(content="snippets")] == [volid]
    cluster.migrate_guest(101, "pve1")
    clock.now += 30
    assert api.nodes("pve1").lxc(101).status.current.get()["uptime"] == 30
