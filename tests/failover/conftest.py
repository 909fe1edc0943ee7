import pytest

from tests.operations.support import JobLab

GB = 1024


class FailoverLab(JobLab):
    """Nodes that share a Ceph. Nothing is synced until `sync`."""

    def __init__(self, lab):
        self.lab, self.site, self.sim, self.cluster = lab, lab.site, lab.sim, lab.cluster
        self.clock = lab.clock

    def add(self, vmid, node, memory_gb, storage="ceph", **more):
        self.cluster.add_guest(vmid, node, memory_mb=memory_gb * GB, storage=storage, **more)

    def claim(self, name, memory_gb, query="", **more):
        return self.api.put(f"/claims/{name}{query}", shape(memory_gb, **more))

    def failover(self, query=""):
        return self.api.get(f"/clusters/lab/failover{query}").ok()

    def loss(self, node, query=""):
        return next(each for each in self.failover(query)["nodes"] if each["node"] == node)

    def no_room(self):
        return {n["node"]: len(n["no_room"]) for n in self.failover()["nodes"] if n["no_room"]}

    def capacity(self, **body):
        return self.api.post("/clusters/lab/capacity", body).ok()


def shape(memory_gb, **more):
    return {"resources": {"VCPU": 1, "MEMORY_MB": memory_gb * GB}, **more}


def reasons(rows):
    return {row["vmid"]: row["reason"] for row in rows}


@pytest.fixture
def make_failover_lab(make_lab):
    """`make_failover_lab(64, 32)`: pve1 and pve2, with so many GiB."""

    def make(*memory_gb, **settings):
        lab = FailoverLab(make_lab(0, **settings))
        for number, size in enumerate(memory_gb, 1):
            lab.cluster.add_node(f"pve{number}", memory_gb=size)
        lab.cluster.add_storage("ceph", 10_000, shared=True)
        return lab

    return make
