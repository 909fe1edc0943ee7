"""Random histories of foreign data, slow clusters and restores, judged by the simulator's truth.

What happens in Proxmox can be known only at the next round. So an outside event is followed by a
round, unless the service has not looked at that cluster yet: then it is the service that must wait.
"""

import random
from collections import Counter
from itertools import count

import pytest

from placement.simulator import Simulator
from placement.upkeep import audit, backups
from tests.support.lab import cluster_settings, with_nodes

GIB = 2**30
ADDRESSES = [f"192.0.2.{last}" for last in range(1, 15)]
STORAGES = ("thick", "dataset", "nas")
SETTINGS = {"vmid_range": [200, 207], "vmid_cooldown": 0}
OPERATIONS = {
    "claim": 8, "repeat": 6, "build": 5, "destroy": 4, "sync": 5, "use_address": 2, "use_space": 3,
    "free_something": 2, "go_slow": 1, "recover": 3, "back_up": 1, "restore": 1,
}  # fmt: skip


class World:
    def __init__(self, lab, far, seed, folder):
        self.lab, self.sims, self.random = lab, {"lab": lab.sim, "far": far}, random.Random(seed)
        self.file, self.numbers, self.answers = folder / "backup", count(1000), Counter()
        self.faults = {name: [] for name in self.sims}
        self.looked_at = set()
        self.asked, self.wanted = {}, set()
        self.told = {}
        """By claim, the placement that its owner relies on."""
        for sim in self.sims.values():
            cluster = sim.cluster
            cluster.add_storage("thick", 400, type="zfspool")
            cluster.add_storage("dataset", type="zfspool", on="thick", options={"sparse": 1})
            cluster.add_storage("nas", 600, shared=True, type="nfs")
            cluster.add_subnet("lan", "192.0.2.0/28")
        lab.site.configure(cluster=[lab.settings, cluster_settings(far, **SETTINGS)])

    def claim(self):
        name, pick = f"c{next(self.numbers)}", self.random.choice
        self.wanted.add(name)
        self.asked[name] = {
            "resources": {"VCPU": 1, "DISK_GB": pick([40, 150, 300])},
            "storage": pick(STORAGES),
            "ip_pool": pick(["lan", "lan", None]),
            "hold": "30d",
        }
        self.put(name)

    def repeat(self):
        for name in self.some(self.wanted, 3):
            self.put(name)

    def put(self, name):
        answer = self.lab.api.put(f"/claims/{name}", self.asked[name])
        self.answers[answer.status] += 1
        if answer.status > 201 or name in self.told:
            return
        place = answer.json["placement"]
        cluster, guest = self.sims[place["cluster"]].cluster, self.guest_of(name, place)
        assert place["ip"] not in self.addresses(but=guest), (name, place)
        self.told[name] = place
        if guest is None:
            volumes = (each for s in cluster.storages.values() for each in s.leftovers)
            assert place["vmid"] not in {*cluster.guests, *(each.vmid for each in volumes)}
            assert self.spare(cluster, place["storage"], place["node"], self.told) >= 0, (
                name,
                place,
            )

    def build(self):
        for name in self.some(self.told):
            place = self.told[name]
            cluster = self.sims[place["cluster"]].cluster
            if not self.guest_of(name, place):
                address = place["ip"] and f"ip={place['ip_cidr']}"
                config = {"description": place["marker"], "ipconfig0": address}
                disk = {"disk_gb": self.size(name), "storage": place["storage"]}
                guest = cluster.add_guest(
                    place["vmid"], place["node"], name=name, config=config, **disk
                )
                guest.written = 1

    def destroy(self):
        for name in self.some(self.told):
            place = self.told.pop(name)
            if guest := self.guest_of(name, place):
                self.sims[place["cluster"]].cluster.remove_guest(guest.vmid)
            self.lab.api.delete(f"/claims/{name}").ok()

    def sync(self):
        self.lab.clock.advance(self.random.choice([61, 61, 400]))
        self.lab.site.run()
        rounds = self.lab.site.service.syncer.run_once(self.lab.site.term)
        self.looked_at |= {each.name for each in rounds if not each.problem}

    def use_address(self):
        cluster, node, promised = self.somewhere()
        free = set(ADDRESSES) - self.addresses() - {place["ip"] for place in promised.values()}
        for address in self.some(free):
            vmid, how = next(self.numbers), self.random.choice(["config", "inside", "ipam"])
            if how == "ipam":
                cluster.add_ipam_entry("lan", address)
            elif how == "config":
                cluster.add_guest(
                    vmid, node, disk_gb=None, config={"ipconfig0": f"ip={address}/28"}
                )
            else:
                cluster.add_guest(vmid, node, "lxc", disk_gb=None).addresses = [f"{address}/28"]
        self.let_it_be_seen(cluster)

    def use_space(self):
        cluster, node, promised = self.somewhere()
        storage = self.random.choice(STORAGES)
        size = self.spare(cluster, storage, node, promised) * self.random.choice([1, 2, 3]) // 3
        vmids = {*range(200, 208)} - {place["vmid"] for place in promised.values()}
        for vmid in self.some(vmids - cluster.guests.keys()) if size > 0 else ():
            volid = f"{storage}:vm-{vmid}-disk-{next(self.numbers) % 90 + 9}"
            cluster.add_volume(volid, size, None if storage == "nas" else node)
        self.let_it_be_seen(cluster)

    def free_something(self):
        cluster = self.random.choice(list(self.sims.values())).cluster
        cluster.storages[self.random.choice(STORAGES)].leftovers.clear()
        cluster.ipam.clear()
        for vmid in self.some(vmid for vmid in cluster.guests if vmid >= 1000):
            cluster.remove_guest(vmid)

    def go_slow(self):
        name = self.random.choice(list(self.sims))
        path = self.random.choice(["*", "/nodes/pve2/*/pending", "/nodes/pve1/storage"])
        self.faults[name].append(self.sims[name].fail("GET", path, times=None))

    def recover(self):
        faults = self.faults[self.random.choice(list(self.sims))]
        while faults:
            faults.pop().remove()

    def back_up(self):
        backups.back_up(self.lab.site.ledger.database, self.file)

    def restore(self):
        if not self.file.exists():
            return
        backups.restore(self.lab.site.ledger.database, self.file, replace=True)
        self.lab.site.restart()
        self.looked_at, self.told = set(), {}
        # Owners ask again for what the backup has. Later claims are for an admin to adopt.
        self.wanted = {claim["name"] for claim in self.lab.api.get("/claims").ok()["claims"]}
        self.go_slow()
        for outside_event in (
            self.use_address,
            self.use_space,
            self.repeat,
            self.sync,
            self.repeat,
        ):
            outside_event()

    def somewhere(self):
        """A cluster, a node, and the placements that others keep clear of."""
        cluster = self.random.choice(list(self.sims.values())).cluster
        promised = dict(self.told)
        if cluster.name in self.looked_at:
            claims = self.lab.api.get("/claims").ok()["claims"]
            promised |= {claim["name"]: claim["placement"] for claim in claims}
        return cluster, self.random.choice(list(cluster.nodes)), promised

    def let_it_be_seen(self, cluster):
        if cluster.name in self.looked_at:
            faults = self.faults[cluster.name]
            for fault in (each for each in faults if each.path == "*"):
                fault.remove()
            self.sync()

    def some(self, things, most=1):
        things = sorted(things)
        return self.random.sample(things, min(most, len(things)))

    def size(self, name):
        return self.asked[name]["resources"]["DISK_GB"]

    def guest_of(self, name, place):
        guest = self.sims[place["cluster"]].cluster.guests.get(place["vmid"])
        return guest if guest and guest.name == name else None

    def addresses(self, but=None):
        """Those in use anywhere, or that a caller has been given."""
        found = {place["ip"] for place in self.told.values() if place["ip"]}
        for cluster in (sim.cluster for sim in self.sims.values()):
            guests = [guest for guest in cluster.guests.values() if guest is not but]
            written = [guest.config.get("ipconfig0", "").removeprefix("ip=") for guest in guests]
            written += [address for guest in guests for address in guest.addresses]
            written += [node.address for node in cluster.nodes.values()]
            found |= {each.partition("/")[0] for each in written} | {r["ip"] for r in cluster.ipam}
        return found

    def spare(self, cluster, storage, node, promised):
        """The GiB that are really free there, less what is promised and not built."""
        total, used = cluster.storage_space(cluster.storages[storage], node, cluster.written())
        space = (cluster.name, None if storage == "nas" else node)
        return (total - used) // GIB - sum(
            self.size(name)
            for name, place in promised.items()
            if (place["cluster"], None if place["storage"] == "nas" else place["node"]) == space
            and not self.guest_of(name, place)
        )


@pytest.mark.parametrize("seed", range(4))
def test_no_used_address_vmid_or_byte_is_ever_given_out(make_lab, tmp_path, seed):
    lab = make_lab(2, top={"ip_pools": {"lan": {"network": "192.0.2.0/28"}}}, **SETTINGS)
    with Simulator(with_nodes(2, name="far", clock=lab.clock), record=False) as far:
        world = World(lab, far, seed, tmp_path)
        for operation in (world.go_slow, world.use_address, world.use_space, world.sync):
            operation()
        for step in range(1, 121):
            [name] = world.random.choices(list(OPERATIONS), OPERATIONS.values())
            getattr(world, {20: "back_up", 0: "restore"}.get(step % 40, name))()
    assert [each for each in audit.faults(lab.site.ledger) if "from a backup" not in each] == []
    assert all(world.answers[status] for status in (201, 409, 503)), world.answers
