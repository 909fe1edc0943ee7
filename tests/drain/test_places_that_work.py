"""Random guests on unequal nodes, with the simulator as the judge of every plan."""

import random

import pytest
from proxmoxer import ResourceException

from placement.simulator.cpus import ATOM, EPYC, OLD_XEON, XEON
from tests.drain.conftest import by_vmid
from tests.operations.support import DEBIAN

NODES = ("pve1", "pve2", "pve3", "pve4")
MODELS = ("kvm64", "host", "host", "x86-64-v2-AES", "x86-64-v3", "x86-64-v4")
GUESTS, BUILDS = 30, 12


def some(chance, names=NODES[1:]):
    return [name for name in names if chance.random() < 0.5]


def make_nodes(lab, chance):
    cluster = lab.cluster
    for node in cluster.nodes.values():
        vars(node).update(
            chance.choice([XEON, EPYC] if node.name == "pve1" else [XEON, EPYC, OLD_XEON, ATOM])
        )
        node.cpus = 64
    for name in ("pve1", *some(chance)):
        cluster.nodes[name].bridges.append("vmbr1")
    cluster.add_storage("ceph", 10_000, shared=True)
    cluster.add_storage("nas", 10_000, shared=True, type="nfs", nodes=["pve1", *some(chance)])
    cluster.add_storage("tank", 10_000, type="zfspool")
    cluster.storages["local"].content += ",snippets"
    cluster.grant("/storage/local", "Datastore.Allocate")
    cluster.add_file("local:snippets/hook.sh", ["pve1", *some(chance)])
    cluster.add_file(DEBIAN)
    cluster.add_usb_mapping("dongle", ["pve1", *some(chance)])
    for name, live in (("gpu", False), ("vgpu", True)):
        cluster.add_pci_mapping(name, dict.fromkeys(["pve1", *some(chance)], GUESTS), live=live)


def random_config(cluster, chance, kind):
    is_vm, config = kind == "qemu", {}
    if chance.random() < 0.25:
        config["net0"] = "virtio,bridge=vmbr1" if is_vm else "name=eth0,bridge=vmbr1"
    if is_vm:
        config["cpu"] = chance.choice(
            MODELS[: 6 if "avx512f" in cluster.nodes["pve1"].cpu_flags else 5]
        )
        devices = [
            {"hostpci0": "mapping=gpu"},
            {"hostpci0": "mapping=vgpu"},
            {"usb0": "mapping=dongle"},
        ]
        config |= chance.choice(devices + [{}] * 9)
    return config


def add_guest(lab, chance, vmid):
    cluster, kind = lab.cluster, chance.choice(["qemu", "qemu", "lxc"])
    storage, running = chance.choice(["local-lvm", "ceph", "nas", "tank"]), chance.random() < 0.7
    config = random_config(cluster, chance, kind)
    if chance.random() < 0.1:
        config["hookscript"] = "local:snippets/hook.sh"
    lab.add(vmid, type=kind, storage=storage, running=running, config=config)
    if chance.random() < 0.25:
        cluster.add_snapshot(vmid)
    if storage == "tank" and chance.random() < 0.5:
        cluster.add_replication(vmid, chance.choice(NODES[1:]))
    elif chance.random() < 0.35:
        state = "started" if running else "stopped"
        cluster.add_ha_resource(vmid, failback=chance.choice([0, 1, 1]), state=state)
        ranked = ["pve1:2", *(f"{name}:{chance.randint(1, 2)}" for name in some(chance))]
        rule = chance.choice(
            [
                {"nodes": ",".join(ranked)},
                {"nodes": chance.choice(NODES[1:]), "affinity": "negative"},
            ]
        )
        # HA moves a stopped guest anywhere, but would not start it outside a strict rule.
        cluster.add_ha_rule(f"r{vmid}", [vmid], strict=chance.randint(0, running), **rule)


def works_on(lab, vmid, node, was_running):
    cluster, guest = lab.cluster, lab.cluster.guests[vmid]
    if (guest.node, guest.running, guest.crashed) != (node, was_running, False):
        return False
    tasks = lab.sim.client().nodes(node).tasks.get(vmid=vmid)
    if any(task["type"] in ("qmigrate", "vzmigrate") for task in tasks):
        return False  # HA keeps trying to send it away.
    guest.running = False  # It must also start there the next time.
    why, guest.running = cluster.why_not_start(vmid), was_running
    return why is None


def try_by_hand(lab, vmid, target):
    """Migrate as an operator would, and say whether the guest then works there."""
    guest = lab.cluster.guests[vmid]
    was_running, api = guest.running, getattr(lab.sim.client().nodes("pve1"), guest.type)(vmid)
    how = {"online": 1, "with-local-disks": 1} if guest.is_vm else {"restart": 1}
    try:
        api.migrate.post(target=target, **how)
    except ResourceException:
        return False
    lab.cluster.finish_tasks()
    works = works_on(lab, vmid, target, was_running)
    lab.cluster.move_guest(vmid, "pve1")
    if was_running:  # Anew, so that it has its own node's CPU again.
        guest.crashed = False
        lab.cluster.ha.failed.discard(vmid)
        lab.cluster.stop_guest(vmid)
        lab.cluster.start_guest(vmid)
    return works


@pytest.mark.parametrize("seed", range(4))
def test_every_planned_move_works_and_no_stuck_guest_could_have_moved(make_drain_lab, seed):
    chance, lab = random.Random(seed), make_drain_lab(128, 256, 512, parallel_migrations=GUESTS)
    make_nodes(lab, chance)
    for vmid in range(100, 100 + GUESTS):
        add_guest(lab, chance, vmid)
    running = {vmid: guest.running for vmid, guest in lab.cluster.guests.items()}
    lab.sync()
    plan = lab.drain(migrate=True).ok()
    lab.finish()
    lab.cluster.finish_tasks()
    targets, stuck = by_vmid(plan["moves"], "target"), by_vmid(plan["stuck"], "why")
    assert targets
    assert stuck
    for vmid, target in targets.items():
        assert works_on(lab, vmid, target, running[vmid]), (vmid, lab.progress())
    for vmid, why in stuck.items():
        assert not any(try_by_hand(lab, vmid, target) for target in NODES[1:]), (vmid, why)


@pytest.mark.parametrize("seed", range(2))
def test_every_build_that_is_accepted_starts(make_drain_lab, seed):
    chance = random.Random(seed)
    lab = make_drain_lab(128, 256, 512, allow_create=True, allow_ha=True)
    lab.cluster.grant("/", "Sys.Console", "Mapping.Use")
    make_nodes(lab, chance)
    accepted = []
    for vmid in range(900, 900 + BUILDS):
        kind, storage = (
            chance.choice(["qemu", "qemu", "lxc"]),
            chance.choice(["local-lvm", "ceph", "nas"]),
        )
        config = random_config(lab.cluster, chance, kind)
        config.pop("usb0", None)
        lab.add(vmid, type=kind, storage=storage, template=True, config=config)
    lab.sync()
    for vmid in range(900, 900 + BUILDS):
        create = {"type": lab.cluster.guests[vmid].type, "clone": vmid}
        create |= chance.choice([{}, {"full": False}, {"ha": True}, {"net1": "bridge=vmbr1"}])
        made = lab.put(f"c{vmid}", create=create, **chance.choice([{}, {"nodes": some(chance)}]))
        assert made.status in (202, 201, 400, 409), made.content
        accepted += [f"c{vmid}"] * (made.status < 300)
    lab.finish()
    lab.cluster.finish_tasks()
    assert len(accepted) > BUILDS // 3
    for name in accepted:
        claim = lab.lab.claimed(name)
        assert claim["status"]["state"] == "bound", claim
        assert works_on(lab, claim["placement"]["vmid"], claim["placement"]["node"], True)
