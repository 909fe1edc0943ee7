"""Every kind of request that we send to Proxmox is one that its published schema allows."""

import math
from contextlib import closing, suppress
from unittest.mock import Mock

import pytest
from api_schema import find_template, problems_in

from placement.proxmox import Actions, Connection, Endpoint, GuestRef, NodeActions, Surveyor, errors
from placement.simulator import Cluster, Simulator

DEBIAN = "local:vztmpl/debian-13.tar.zst"


@pytest.fixture
def sim():
    cluster = Cluster()
    cluster.add_node("pve1")
    cluster.add_node("pve2")
    cluster.add_storage("ceph", shared=True)
    cluster.add_file(DEBIAN)
    cluster.add_guest(100, "pve1", config={"unused0": "ceph:5"})
    cluster.add_guest(101, "pve1", type="lxc")
    cluster.add_guest(900, "pve1", template=True, storage="ceph", pool="ci")
    cluster.add_guest(901, "pve1", type="lxc", template=True, storage="ceph")
    with Simulator(cluster) as running:
        yield running


def test_the_survey_keeps_to_the_schema(sim):
    cluster = sim.cluster
    cluster.add_ha_group("old", "pve1")
    cluster.add_ha_resource(101, "old")
    cluster.task_seconds = math.inf
    cluster.migrate_guest(100, "pve2")
    access = cluster.access
    endpoint = Endpoint(sim.urls, user=access.user, password=access.password, ca_file=sim.ca_file)
    with closing(Surveyor(Connection(endpoint), deadline=30)) as surveyor:
        view = surveyor.survey(expected=[555])

    assert (view.problems, view.warnings) == ((), ())
    assert problems_in(sim.requests) == []
    # The calls that only an unusual cluster provokes.
    assert {find_template(call.method, call.path)[0] for call in sim.requests} >= {
        "/access/ticket",
        "/cluster/ha/groups",
        "/cluster/ha/rules",
        "/nodes/{node}/lxc/{vmid}/pending",
        "/nodes/{node}/qemu/{vmid}/pending",
        "/nodes/{node}/storage/{storage}/content",
        "/nodes/{node}/tasks/{upid}/log",
    }


def test_every_action_keeps_to_the_schema(sim):
    sim.cluster.grant("/", "Sys.Console")
    do = Mock(wraps=Actions(Connection(Endpoint(sim.urls, sim.token, ca_file=sim.ca_file))))
    do.version()
    do.permissions()
    do.cluster_name()
    do.next_id_range()
    do.locate(555)
    task = do.create_container("pve1", 200, DEBIAN, {"rootfs": "ceph:4", "unprivileged": True})
    do.task_status(task)
    do.task_log(task)
    do.active_tasks("pve1", 200)
    do.ended_tasks("pve1", 200, 0)
    for kind, template, vmid, changes in (
        ("qemu", 900, 300, {"onboot": False, "sshkeys": "ssh-ed25519 AAAA+/= me@host\n"}),
        ("lxc", 901, 301, {"onboot": True, "cores": 2}),
    ):
        source, guest = GuestRef("pve1", kind, template), GuestRef("pve2", kind, vmid)
        do.clone(source, vmid, name="a", description="b", target="pve2", storage="ceph", pool="ci")
        config = do.config(guest)
        do.update_config(guest, changes, digest=config.digest)
        do.resize_disk(guest, config.boot_disk, 20, digest=do.config(guest).digest)
        do.start(guest)
        do.status(guest)
        moving = {"online": True, "restart": True, "local_disks": True, "bwlimit": 100}
        do.migrate(guest, "pve1", target_storage="ceph", **moving)
        guest = do.locate(vmid).ref
        do.shutdown(guest, 30, then_stop=True)
        do.start(guest)
        do.stop(guest)
        do.add_to_ha(guest, started=False)
        assert do.is_under_ha(guest)
        with suppress(errors.Unsupported):  # The simulator lacks this call, but records it.
            do.remove_from_ha(guest)
        do.destroy(guest, purge=True)

    assert problems_in(sim.requests) == []
    public = {name for name in vars(Actions) if not name.startswith("_")}
    assert {name for name, _, _ in do.method_calls} == public


def test_every_call_about_a_node_keeps_to_the_schema(sim):
    sim.cluster.grant("/nodes", "Sys.PowerMgmt")
    do = Mock(wraps=NodeActions(Connection(Endpoint(sim.urls, sim.token, ca_file=sim.ca_file))))
    assert (do.membership().quorate, do.votes().needed, do.ceph_trouble()) == (True, 2, None)
    assert (len(do.guests("pve1")), do.uptime("pve2") > 0) == (4, True)
    do.reboot("pve2")

    assert problems_in(sim.requests) == []
    public = {name for name in vars(NodeActions) if not name.startswith("_")}
    assert {name for name, _, _ in do.method_calls} == public
