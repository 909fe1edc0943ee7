import pytest

from tests.failover.conftest import FailoverLab

PATH = "/clusters/lab/roll"
TIED = {"hostpci0": "0000:01:00.0"}
PATCH_NIGHT = {"migrate": True, "reboot": True}


class RollLab(FailoverLab):
    def roll(self, query="", **body):
        return self.api.post(PATH + query, body)

    def plan(self, **body):
        return self.roll("?dry_run=true", **body).ok()

    def progress(self):
        return self.api.get(PATH).ok()

    def where(self):
        found = self.progress()
        return found["state"], found["node"], found["stage"]

    def go_on(self, **body):
        return self.api.post(f"{PATH}/continue", body)

    def layout(self):
        return {vmid: (guest.node, guest.running) for vmid, guest in self.cluster.guests.items()}

    def cordoned(self):
        return [each["node"] for each in self.api.get("/nodes").ok()["nodes"] if each["cordoned"]]

    def calls(self, ending):
        return [path for _, path in self.writes() if path.endswith(ending)]

    def rebooted(self):
        return [each.node for each in self.cluster.reboots]

    def turn(self, seconds=20):
        """One round of the leader, and what must hold after every one."""
        self.sync(after=seconds)
        self.site.run("roll", "shutdowns", "jobs", "jobs", "roll")
        self.check()

    def check(self):
        assert not any(each.interrupted for each in self.cluster.reboots)
        assert self.overfilled() == []
        for name, node in self.cluster.nodes.items():
            there = (g for g in self.cluster.guests.values() if name in (g.node, g.bound_for))
            assert sum(int(each.config.get("memory", 0)) << 20 for each in there) <= node.memory

    def run(self, until=lambda: False, seconds=20):
        """Work until the roll ends or needs its operator."""
        for _ in range(300):
            self.turn(seconds)
            if (found := self.progress())["state"] != "running" or until():
                return found
        raise AssertionError(found)


@pytest.fixture
def make_roll_lab(make_lab):
    """`make_roll_lab(64, 32)`: pve1 and pve2 with so many GiB, each back 30 s after a reboot."""

    def make(*memory_gb, **settings):
        allowed = {"allow_migrate": True, "allow_reboot": True, "parallel_migrations": 8}
        lab = RollLab(make_lab(0, **allowed | settings))
        for number, size in enumerate(memory_gb, 1):
            lab.cluster.add_node(f"pve{number}", memory_gb=size, boot_seconds=30)
        lab.cluster.add_storage("ceph", 10_000, shared=True)
        lab.cluster.grant("/nodes", "Sys.PowerMgmt")
        return lab

    return make


@pytest.fixture
def three(make_roll_lab):
    """Three nodes of 64 GiB with two running guests each, and a stopped one on the first."""
    lab = make_roll_lab(64, 64, 64)
    lab.add(100, "pve1", 16, storage="local-lvm")
    lab.add(101, "pve1", 4, type="lxc")
    lab.add(102, "pve1", 2, running=False)
    for vmid, node in enumerate(("pve2", "pve2", "pve3", "pve3"), 103):
        lab.add(vmid, node, 8)
    lab.sync()
    return lab


def routes(moves):
    return sorted((move["vmid"], move["source"], move["target"]) for move in moves)
