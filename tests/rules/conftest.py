import pytest

from tests.roll.conftest import RollLab

RACKS = {"pve1": "a", "pve2": "a", "pve3": "b", "pve4": "B", "pve5": "c"}
WINDOWS = {"match": {"tag": "windows"}, "required": ["custom_pool_win"]}
ETCD = {"match": {"name": "etcd-*"}, "policy": "anti-affinity"}
PINNED = {"match": {"tag": "pinned"}, "pinned": True}


class RuleLab(RollLab):
    def rule(self, **rules):
        self.site.configure(rules=rules)
        self.sync(after=1)

    def tagged(self, vmid, node, tags, memory_gb=4, **more):
        self.add(vmid, node, memory_gb, config={"tags": tags}, **more)

    def node_of(self, name, memory_gb=1, **more):
        return self.claim(name, memory_gb, **more).ok()["placement"]["node"]

    def broken(self, api=None):
        found = (api or self.api).get("/violations").ok()["violations"]
        return {each["rule"]: each["vmids"] for each in found}

    def drained(self, node):
        found = self.api.post(f"/nodes/{node}/drain?dry_run=true", {}).ok()
        stuck = {each["vmid"]: each["reason"] for each in found["stuck"]}
        return {move["vmid"]: move["target"] for move in found["moves"]} | stuck


@pytest.fixture
def racks(make_lab):
    """Five nodes in three racks, and pve6 in none. pve1 and pve5 are licensed for Windows."""
    labels = {node: {"labels": {"Rack": rack}} for node, rack in RACKS.items()}
    allowed = {"allow_migrate": True, "allow_create": True}
    lab = RuleLab(make_lab(0, node=labels, pools={"win": ["pve1", "pve5"]}, **allowed))
    for name, size in zip((*RACKS, "pve6"), (64, 128, 96, 96, 32, 256), strict=True):
        lab.cluster.add_node(name, memory_gb=size)
    lab.cluster.add_storage("ceph", 10_000, shared=True)
    lab.sync()
    return lab
