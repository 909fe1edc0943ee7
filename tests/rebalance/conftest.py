import math

import pytest

from tests.failover.conftest import FailoverLab

PATH = "/clusters/lab/rebalance"


class RebalanceLab(FailoverLab):
    def rebalance(self, query="", **body):
        return self.api.post(PATH + query, body)

    def plan(self, **body):
        return self.rebalance("?dry_run=true", **body).ok()

    def progress(self):
        return self.api.get(PATH).ok()

    def states(self):
        return [move["state"] for move in self.progress()["moves"]]

    def nodes(self):
        return {vmid: guest.node for vmid, guest in self.cluster.guests.items()}

    def migrations(self):
        return sum(path.endswith("/migrate") for _, path in self.writes())

    def turn(self):
        """One round of the leader, with each guest counted on both ends of its migration."""
        self.site.run("rebalance", "jobs", "jobs")
        moving = {
            m["vmid"]: m["target"] for m in self.progress()["moves"] if m["state"] == "migrating"
        }
        for target in set(moving.values()):
            guests = self.cluster.guests.values()
            there = [each for each in guests if target in (each.node, moving.get(each.vmid))]
            assert (
                sum(int(each.config["memory"]) for each in there) <= self.memory_gb[target] * 1024
            )

    def run_out(self):
        for _ in range(20):
            self.turn()
            if (found := self.progress())["state"] != "moving":
                return found
            self.cluster.finish_tasks()
        raise AssertionError(found)


def routes(found):
    return [(move["vmid"], move["source"], move["target"]) for move in found["moves"]]


@pytest.fixture
def make_rebalance_lab(make_lab):
    """`make_rebalance_lab(64, 32)`: pve1 and pve2 with so many GiB. Tasks end when told."""

    def make(*memory_gb, **settings):
        lab = RebalanceLab(make_lab(0, **{"allow_migrate": True} | settings))
        lab.memory_gb = {f"pve{number}": size for number, size in enumerate(memory_gb, 1)}
        for name, size in lab.memory_gb.items():
            lab.cluster.add_node(name, memory_gb=size)
        lab.cluster.add_storage("ceph", 10_000, shared=True)
        lab.cluster.task_seconds = math.inf
        return lab

    return make


@pytest.fixture
def lopsided(make_rebalance_lab):
    """Three nodes of 64 GiB, with six guests of 12 GiB on the first."""
    lab = make_rebalance_lab(64, 64, 64)
    for vmid in range(100, 106):
        lab.add(vmid, "pve1", 12)
    lab.sync()
    return lab


@pytest.fixture
def chained(make_rebalance_lab):
    """Only pve2 is large enough for 100, and only once 101 has gone to pve3."""
    lab = make_rebalance_lab(64, 64, 32, parallel_migrations=8)
    lab.add(100, "pve1", 40)
    lab.add(101, "pve2", 28)
    lab.add(102, "pve1", 30, type="lxc")
    lab.sync()
    return lab
