import pytest

from tests.operations.support import JobLab

DRAIN = "/nodes/pve1/drain"


class DrainLab(JobLab):
    """A lab whose pve1 is to be drained. Nothing is synced until `sync`."""

    def __init__(self, lab):
        self.lab, self.site, self.sim, self.cluster = lab, lab.site, lab.sim, lab.cluster
        self.clock = lab.clock

    def add(self, vmid, memory_gb=1, node="pve1", **more):
        self.cluster.add_guest(vmid, node, name=f"g{vmid}", memory_mb=memory_gb * 1024, **more)

    def drain(self, query="", **body):
        return self.api.post(DRAIN + query, body)

    def progress(self):
        return self.api.get(DRAIN).ok()

    def nodes(self):
        return {vmid: guest.node for vmid, guest in self.cluster.guests.items()}

    def allocated_gb(self):
        memory = {name[4:]: used.get("MEMORY_MB") for name, used in self.usage().items()}
        return {name: amount // 1024 for name, amount in memory.items() if amount}

    def really_gb(self):
        taken = {}
        for guest in self.cluster.guests.values():
            taken[guest.node] = taken.get(guest.node, 0) + int(guest.config["memory"]) // 1024
        return taken

    def migrate_calls(self):
        return [path for _, path in self.writes() if path.endswith("/migrate")]


def by_vmid(rows, key):
    return {row["vmid"]: row[key] for row in rows}


@pytest.fixture
def make_drain_lab(make_lab):
    """`make_drain_lab(40, 24)`: pve1 with 256 GiB, and pve2 and pve3 with so many."""

    def make(*memory_gb, **settings):
        drain_lab = DrainLab(make_lab(0, **{"allow_migrate": True} | settings))
        for number, size in enumerate((256, *memory_gb), 1):
            drain_lab.cluster.add_node(f"pve{number}", memory_gb=size)
        return drain_lab

    return make


@pytest.fixture
def drain_lab(make_drain_lab):
    return make_drain_lab(64, 32)
