"""The simulator takes and gives what Proxmox's published schema says."""

import json
import math
from dataclasses import replace

import pytest
from api_schema import SCHEMA_FILE, find_template, problems, problems_in

from placement.simulator import Exchange, Simulator
from placement.simulator.routing import ROUTES
from placement.simulator.sample import OSTEMPLATE, VM_TEMPLATE, sample_cluster

CLUSTER_READS = """version nodes storage access/permissions cluster/status cluster/resources
    access/acl cluster/options cluster/nextid cluster/tasks cluster/mapping/pci cluster/ha/groups
    cluster/mapping/usb cluster/mapping/dir cluster/config/nodes cluster/config/qdevice
    cluster/ceph/status
    cluster/ha/resources cluster/ha/status/current cluster/ha/status/manager_status
    cluster/replication cluster/sdn/vnets cluster/sdn/vnets/lan/subnets
    cluster/sdn/ipams/pve/status"""
NODE_READS = """version status network storage qemu lxc tasks storage/ceph/status
    storage/ceph/content storage/cephfs/content ceph/osd ceph/pool replication lxc/300/interfaces
    qemu/100/agent/network-get-interfaces"""


def messy_cluster(version):
    cluster = sample_cluster()
    cluster.version = version
    cluster.add_pci_mapping("gpu", {"pve1": 2})
    cluster.add_usb_mapping("dongle", ["pve1"])
    cluster.add_dir_mapping("share", ["pve1"])
    cluster.add_ha_group("db", "pve1:2,pve2", restricted=1)
    cluster.add_guest(300, "pve1", "lxc", cores=None, pool="ci", config={"cpulimit": "0.5"})
    cluster.configure_guest(100, hostpci0="mapping=gpu", unused0="ceph:5", lock="backup", tags="db")
    cluster.configure_guest(100, pending=True, cores=2, memory="2048", ostype=None)
    cluster.configure_guest(100, agent="1")
    cluster.add_snapshot(100, vmstate="ceph:vm-100-state-snap1")
    cluster.add_snapshot(300)
    cluster.grant("/", "VM.Monitor", "Sys.Console", "Sys.PowerMgmt")
    cluster.add_subnet("lan", "192.0.2.0/24", "192.0.2.1", ("192.0.2.201", "192.0.2.250"))
    cluster.add_ipam_entry("lan", "192.0.2.201", 100)
    cluster.add_replication(300, "pve2")
    cluster.kill_node("pve5")
    cluster.task_seconds = math.inf
    return cluster


def read_everything(api, version):
    for path in CLUSTER_READS.split():
        api.get(path)
    node = api.nodes("pve1")
    for path in NODE_READS.split():
        node.get(path)
    for task in node.tasks.get(source="all"):
        node.tasks(task["upid"]).status.get()
        node.tasks(task["upid"]).log.get(limit=500)
    for guest in ("qemu/100", "lxc/300"):
        for path in ("config", "pending", "snapshot", "status/current"):
            node(guest).get(path)
    node.qemu(101).migrate.get()
    if version >= 9:
        node.lxc(300).migrate.get()
        api.cluster.ha.rules.get()


def write_everything(api):
    """Yields after each call, for the caller to let its task end."""
    node = api.nodes("pve1")
    yield node.qemu.post(vmid=400, scsi0="ceph:8", net0="virtio,bridge=vmbr0", memory=2048)
    yield node.lxc.post(vmid=401, ostemplate=OSTEMPLATE, storage="ceph", unprivileged=1)
    yield node.qemu(VM_TEMPLATE).clone.post(newid=402, name="copy", target="pve2")
    yield node.lxc(401).clone.post(newid=403, hostname="copy")
    yield api.cluster.ha.resources.post(sid="ct:403", state="stopped")
    yield node.qemu(400).config.post(cores=2)
    for guest, disk in (("qemu/400", "scsi0"), ("lxc/401", "rootfs")):
        yield node(guest).config.put(description="ours", cpulimit=0.5, tags="a;b")
        yield node(guest).resize.put(disk=disk, size="+1G")
        for action in ("start", "shutdown", "start", "stop"):
            yield node(guest).status(action).post()
        yield node(guest).config.get()
        yield node(guest).migrate.post(target="pve2")
        yield api.nodes("pve2")(guest).delete(purge=1)
    yield api.nodes("pve4").status.post(command="reboot")


@pytest.mark.parametrize("version", [8, 9])
def test_every_simulated_endpoint_follows_the_schema(version):
    cluster = messy_cluster(version)
    with Simulator(cluster) as sim:
        api = sim.client(password=cluster.access.password)
        for step, _ in enumerate(write_everything(api)):
            if step % 8 == 1:  # now and then, with a task in flight
                read_everything(api, version)
            cluster.finish_tasks()
    assert sorted(set(problems_in(sim.requests))) == []
    assert {task.exitstatus for task in cluster.tasks.by_upid.values()} == {"OK"}
    driven = {(call.method, find_template(call.method, call.path)[0]) for call in sim.requests}
    assert driven == {(route.method, route.template) for route in ROUTES if route.since <= version}


def test_the_simulator_takes_no_parameter_that_proxmox_does_not_know():
    schema = json.loads(SCHEMA_FILE.read_text())
    invented = {
        (route.method, route.template, name)
        for route in ROUTES
        for name in route.checkers
        if name not in schema[route.template][route.method]["parameters"].get("properties", {})
    }
    assert invented == set()


@pytest.mark.parametrize("name", ["pve7-local-zfs", "pve9-ceph"])
def test_the_validator_accepts_what_real_servers_sent(name):
    capture = json.loads(
        (SCHEMA_FILE.parent / f"replies/cluster-resources-{name}.json").read_text()
    )
    assert problems(Exchange("GET", "/cluster/resources", {}, "", 200, reply=capture["data"])) == []


CLONE = Exchange("POST", "/nodes/a/qemu/100/clone", {"newid": "200"}, "a", 200, reply="UPID:a:")
RESOURCES = Exchange("GET", "/cluster/resources", {}, "a", 200)
ROW = {"id": "qemu/100", "type": "qemu"}


@pytest.mark.parametrize(
    ("exchange", "problem"),
    [
        (replace(CLONE, method="PUT"), "no such endpoint"),
        (replace(CLONE, params={}), "parameter newid is missing"),
        (replace(CLONE, params={"newid": "99"}), "parameter newid is out of range"),
        (replace(CLONE, params={"newid": "200", "cores": "2"}), "parameter cores is unknown"),
        (replace(CLONE, params={"newid": "200", "full": "True"}), "full is not of type boolean"),
        (replace(CLONE, params={"newid": "200", "name": "a_b"}), "name is not a dns-name"),
        (replace(CLONE, reply=None), "reply is not of type string"),
        (replace(RESOURCES, reply=[{"type": "qemu"}]), "reply[].id is missing"),
        (replace(RESOURCES, reply=[ROW | {"vmid": "100"}]), "vmid is not of type integer"),
        (replace(RESOURCES, reply=[ROW | {"template": True}]), "template is not of type boolean"),
        (replace(RESOURCES, reply=[ROW | {"type": "vm"}]), "is not one of the allowed values"),
    ],
)
def test_the_validator_rejects_a_wrong_request_or_reply(exchange, problem):
    [found] = problems(exchange)
    assert found.endswith(problem)
