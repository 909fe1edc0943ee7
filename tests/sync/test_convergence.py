"""Whatever happens in the cluster and to the claims, the ledger ends at the simulator's truth."""

import math
import random
from collections import Counter

import pytest

from tests.sync.conftest import GIB

NODES = ("pve1", "pve2", "pve3")
STORAGES = ("local-lvm", "fast", "ceph")


class Story:
    """Each method that begins with `do_` is one random event."""

    def __init__(self, lab, seed):
        self.lab, self.cluster, self.dice = lab, lab.cluster, random.Random(seed)
        self.events = [getattr(self, name) for name in dir(self) if name.startswith("do_")]

    def step(self):
        self.dice.choice(self.events)()

    def claims(self):
        return self.lab.api.get("/claims").ok()["claims"]

    def call(self, method, path, body=None):
        assert self.lab.api.request(method, path, body).status in (200, 201, 204, 404, 409, 503)

    def guest(self):
        vmids = sorted(self.cluster.guests)
        return self.dice.choice(vmids) if vmids else None

    def add(self, vmid, node):
        pick = self.dice.choice
        if vmid not in self.cluster.guests:
            sizes = pick([1, 2, 4]), pick([1, 4, 16]) * GIB, pick([8, 30]), pick(STORAGES)
            self.cluster.add_guest(vmid, node, pick(["qemu", "lxc"]), f"g{vmid}", *sizes)

    def do_build_by_hand(self):
        self.add(self.dice.randrange(100, 112), self.dice.choice(NODES))

    def do_claim_or_resize_and_perhaps_build(self):
        name = f"c{self.dice.randrange(5)}"
        wanted = {"VCPU": self.dice.choice([1, 3]), "MEMORY_MB": 2 * GIB, "DISK_GB": 10}
        answer = self.lab.api.claim(name, wanted, hold="10m")
        assert answer.status in (200, 201, 409, 503)
        if answer.status == 201:
            vmids = [claim["placement"]["vmid"] for claim in self.claims()]
            assert len(set(vmids)) == len(vmids)
        if answer.status < 300 and self.dice.random() < 0.7:
            place = answer.json["placement"]
            self.add(place["vmid"], self.dice.choice([place["node"], *NODES]))

    def do_release(self):
        self.call("DELETE", f"/claims/c{self.dice.randrange(5)}")

    def do_move_in_the_ledger(self):
        step = self.dice.choice(["", "", "/confirm", "/revert"])
        self.call("POST", f"/guests/lab/{self.guest()}/move{step}", None if step else {})

    def do_move_in_proxmox(self):
        if vmid := self.guest():
            self.cluster.move_guest(vmid, self.dice.choice(NODES))

    def do_resize_or_remove(self):
        if (vmid := self.guest()) and self.dice.random() < 0.5:
            self.cluster.configure_guest(vmid, cores=self.dice.randrange(1, 9))
        elif vmid:
            self.cluster.remove_guest(vmid)

    def do_kill_or_revive(self):
        self.dice.choice([self.cluster.kill_node, self.cluster.revive_node])("pve3")

    def do_lose_quorum_for_a_round(self):
        self.cluster.quorate = False
        self.lab.sync(after=10)
        self.cluster.quorate = True

    def do_sync(self):
        if self.dice.random() < 0.15:
            self.lab.site.restart()
        self.lab.sync(after=self.dice.choice([1, 10, 400]))

    def do_sync_during_another_event(self):
        event = self.dice.choice([each for each in self.events if "sync" not in each.__name__])
        if event != self.do_lose_quorum_for_a_round:
            self.lab.sim.hook("GET", "/cluster/tasks", lambda _: event())
        self.lab.sync(after=10)

    def calm_down(self):
        self.cluster.revive_node("pve3")
        self.lab.sync()
        for vmid in self.cluster.guests:
            self.call("POST", f"/guests/lab/{vmid}/move/revert")
        for _ in range(3):
            self.lab.sync(after=601)


def truth(cluster):
    """By provider name and class."""
    taken = Counter()
    for guest in cluster.guests.values():
        taken[guest.node, "VCPU"] += guest.config["cores"]
        taken[guest.node, "MEMORY_MB"] += guest.memory_mb
        for disk in guest.disks.values():
            storage = disk.volid.partition(":")[0]
            where = {"local-lvm": guest.node, "fast": f"{guest.node}/fast", "ceph": "ceph"}[storage]
            taken[where, "DISK_GB"] += math.ceil(disk.size / 2**30)
    return taken


def booked(lab):
    names = [name.removeprefix("lab/") for name in lab.api.providers()]
    return Counter({(name, key): n for name in names for key, n in lab.used(name).items()})


@pytest.mark.parametrize("seed", range(4))
def test_random_events_mixed_with_claims_converge_to_the_truth(make_lab, seed):
    lab = make_lab(version=8 + seed % 2, vmid_range=[106, 120], vmid_cooldown=0)
    lab.cluster.add_storage("fast")
    lab.cluster.add_storage("ceph", shared=True)
    lab.sync()
    story = Story(lab, seed)
    for _ in range(60):
        story.step()
    story.calm_down()

    real = {vmid: guest.node for vmid, guest in lab.cluster.guests.items()}
    assert {each["vmid"]: each["node"] for each in lab.api.get("/guests").ok()["guests"]} == real
    assert not truth(lab.cluster) - booked(lab)
    for claim in story.claims():
        place, state = claim["placement"], claim["status"]["state"]
        assert state == ("bound" if place["vmid"] in real else "lapsed")
        assert place["node"] == real.get(place["vmid"], place["node"])
        lab.api.delete(f"/claims/{claim['name']}").ok()
    assert booked(lab) == truth(lab.cluster)
    lab.sync()
    assert booked(lab) == truth(lab.cluster)
