"""Seeded stories of claims, resizes, moves, lapses and deletes, checked against a plain model."""

import random
from collections import Counter

import pytest

from placement.db.tables.claims import identifiers, moves
from placement.db.tables.ledger import allocations
from placement.store.claim_rows import CLAIMS

NAMES, VMIDS = "abcdefg", range(200, 205)
POOLS = {"prod": {"network": "192.0.2.0/31"}}
APART = {"name": "apart", "policy": "anti-affinity"}


class Story:
    """The model is each claim's latest reply, and the guests that were built for claims."""

    def __init__(self, lab, seed):
        self.lab, self.api, self.random = lab, lab.api, random.Random(seed)
        self.claims, self.seen = {}, Counter()

    def step(self):
        steps = (
            [self.put] * 6 + [self.move] * 4 + [self.delete, self.wait, self.build, self.destroy]
        )
        self.random.choice(steps)(self.random.choice(NAMES))
        self.check()

    def put(self, name):
        pick, before = self.random.choice, self.claims.get(name)
        body = {
            "resources": {"VCPU": pick([1, 2, 3]), "DISK_GB": pick([10, 20, 40])},
            "storage": "ceph" if name in "ace" else "local-lvm",
            "ip_pool": "prod" if name in "abcd" else None,
            "group": APART if name in "defg" else None,
            "on_lapse": "forget" if name in "bf" else "keep",
            "hold": pick([100, 1000]),
            "strategy": pick(["pack", "spread"]),
        }
        kind = "new" if before is None else "resize" if before["held"] else "retake"
        if self.record(kind, name, self.api.put(f"/claims/{name}", body)) and before:
            assert self.claims[name]["placement"] == before["placement"]

    def move(self, _):
        if self.claims:
            name = self.random.choice(sorted(self.claims))
            moving = self.claims[name]["status"]["state"] == "moving"
            end = self.random.choice(["/confirm", "/revert"]) if moving else ""
            answer = self.api.post(f"/claims/{name}/move{end}")
            assert answer.status == 200 or not moving, answer.content
            done = self.record(f"move{end}", name, answer)
            if done and not moving:
                # Only the reply that begins a move has these.
                self.claims[name]["status"]["move"] |= {"command": None, "job": None}
            if done and end == "/confirm":
                place = self.claims[name]["placement"]
                if place["vmid"] in self.lab.cluster.guests:
                    self.lab.cluster.move_guest(place["vmid"], place["node"])

    def delete(self, name):
        self.api.delete(f"/claims/{name}").ok()
        self.seen["delete"] += bool(self.claims.pop(name, None))

    def wait(self, _, seconds=101):
        self.lab.sync(after=seconds)
        now = self.listed()
        for name, before in self.claims.items():
            assert name in now or before["on_lapse"] == "forget"
            assert now.get(name, before)["placement"] == before["placement"]
            self.seen["lapse"] += before["held"] and not now.get(name, {}).get("held")
        self.claims = now

    def build(self, _):
        """A guest of the least size that any claim asks for."""
        if waiting := [c for c in self.claims.values() if c["status"]["state"] == "held"]:
            place = self.random.choice(waiting)["placement"]
            config = {"ipconfig0": f"ip={place['ip_cidr'] or 'dhcp'}"}
            self.lab.cluster.add_guest(
                place["vmid"], place["node"], disk_gb=10, storage=place["storage"], config=config
            )
            self.seen["build"] += 1
            self.wait(None, 1)

    def destroy(self, _):
        if guests := sorted(self.lab.cluster.guests):
            self.lab.cluster.remove_guest(self.random.choice(guests))
            self.wait(None, 1)
            self.wait(None, 11)

    def record(self, kind, name, answer):
        assert answer.status in (200, 201, 409), answer.content
        self.seen[kind if answer.status < 300 else answer.code] += 1
        if answer.status < 300:
            self.claims[name] = answer.json
        return answer.status < 300

    def listed(self):
        return {claim["name"]: claim for claim in self.api.get("/claims").ok()["claims"]}

    def check(self):
        assert self.listed() == self.claims
        places = [claim["placement"] for claim in self.claims.values()]
        claimed = {place["vmid"] for place in places}
        assert len(claimed) == len(places)
        assert claimed <= set(VMIDS)
        strays = [g for vmid, g in self.lab.cluster.guests.items() if vmid not in claimed]
        addresses = [f"ip={place['ip_cidr']}" for place in places if place["ip"]]
        addresses += [g.config["ipconfig0"] for g in strays if "dhcp" not in g.config["ipconfig0"]]
        assert len(set(addresses)) == len(addresses)
        apart = [n for c in self.claims.values() if c["group"] for n in nodes_of(c)]
        assert len(set(apart)) == len(apart)
        assert self.allocated() == self.expected(strays)

    def expected(self, strays):
        holders = [
            (nodes_of(claim), claim["storage"], claim["resources"])
            for claim in self.claims.values()
        ]
        holders += [
            ([g.node], g.config["scsi0"].partition(":")[0], {"VCPU": 1, "DISK_GB": 10})
            for g in strays
        ]
        total = Counter()
        for nodes, storage, resources in holders:
            for node in nodes:
                total[f"lab/{node}", "VCPU"] += resources["VCPU"]
            for place in {"ceph" if storage == "ceph" else node for node in nodes}:
                total[f"lab/{place}", "DISK_GB"] += resources["DISK_GB"]
        return total

    def allocated(self):
        """By the allocations' own rows, with which the providers' sums must agree."""
        with self.lab.site.ledger.read() as reading:
            providers, total = reading.snapshot.providers, Counter()
            for row in reading.connection.execute(allocations.select()):
                total[providers[row.provider_uuid].name, row.resource_class] += row.amount
        assert total == {(p.name, c): n for p in providers.values() for c, n in p.used.items()}
        assert all(p.free(name) >= 0 for p in providers.values() for name in p.used)
        return Counter({key: amount for key, amount in total.items() if key[1] != "MEMORY_MB"})

    def clear_up(self):
        for name in NAMES:
            self.delete(name)
        while self.lab.cluster.guests:
            self.destroy(None)
        self.lab.sync()
        with self.lab.site.ledger.read() as reading:
            of_nodes = identifiers.c.holder.startswith("lab: the node")
            held = identifiers.select().where(identifiers.c.released_at.is_(None), ~of_nodes)
            for query in (allocations.select(), moves.select(), held):
                assert reading.connection.execute(query).all() == []
            assert CLAIMS.all(reading.connection) == []


def nodes_of(claim):
    status = claim["status"]
    target = [status["move"]["target"]] if status["state"] == "moving" else []
    return [claim["placement"]["node"], *target] if claim["held"] else []


@pytest.mark.both_databases
def test_nothing_is_overfilled_given_twice_or_leaked(make_lab):
    lab = make_lab(
        cpu_ratio=0.25,
        vmid_range=[VMIDS[0], VMIDS[-1]],
        vmid_cooldown=0,
        vanish_grace=10,
        top={"ip_pools": POOLS},
    )
    lab.cluster.add_storage("ceph", 70, shared=True)
    lab.sync()
    story = Story(lab, seed=1)
    for _ in range(150):
        story.step()
    seen = +story.seen
    story.clear_up()

    happened = {
        "new",
        "resize",
        "retake",
        "lapse",
        "build",
        "delete",
        "move/confirm",
        "move/revert",
    }
    refusals = {"not_enough_resources", "no_available_vm_id", "no_available_ip"}
    assert set(seen) >= happened | {f"placement.{code}" for code in refusals}
