"""`POST /clusters/{name}/capacity`."""

from collections import Counter
from itertools import cycle

import pytest

from placement.operations import capacity
from tests.failover.conftest import GB, shape
from tests.operations.support import POOL

PATH = "/clusters/lab/capacity"


def really(lab, shapes):
    """Claim in turn until one is refused. Gives how many each node got."""
    nodes = Counter()
    for number, each in enumerate(cycle(shapes)):
        if (made := lab.api.put(f"/claims/real{number}", each)).status != 201:
            break
        nodes[made.json["placement"]["node"]] += 1
    return nodes


def disk(size, storage):
    return {"resources": {"MEMORY_MB": GB, "DISK_GB": size}, "storage": storage}


@pytest.mark.parametrize(
    ("settings", "shapes", "limited_by"),
    [
        ({}, [shape(14)], "MEMORY_MB"),
        ({}, [{"resources": {"VCPU": 16, "MEMORY_MB": GB}}], "VCPU"),
        ({}, [disk(1500, "ceph")], "DISK_GB on ceph"),
        ({"tolerate_node_failures": 1}, [shape(14)], "failover"),
        (
            {"tolerate_node_failures": 1},
            [shape(14, strategy="pack"), shape(3), shape(3)],
            "failover",
        ),
        ({"tolerate_node_failures": 2}, [shape(7)], "failover"),
        ({"vmid_range": [100, 105]}, [shape(1)], "vmids"),
        ({"max_guests": 3}, [shape(1)], "max_guests"),
        ({"top": POOL}, [shape(1), shape(1, ip_pool="CI")], "addresses"),
        ({"top": {"quotas": {"admin": {"resources": {"MEMORY_MB": "9G"}}}}}, [shape(2)], "quota"),
        ({}, [shape(1, group={"name": "g", "policy": "anti-affinity"})], "group"),
    ],
)
def test_it_counts_what_real_claims_then_get(make_failover_lab, settings, shapes, limited_by):
    lab = make_failover_lab(48, 64, 96, 64, **settings)
    lab.add(100, "pve1", 20)
    lab.add(101, "pve3", 10)
    lab.sync()
    revision = lab.site.ledger.current().revision
    answer = lab.capacity(mix=[{"shape": each} for each in shapes])
    assert lab.site.ledger.current().revision == revision
    assert answer["limited_by"] == limited_by, answer["why"]
    got = really(lab, shapes)
    assert answer["fits"] == got.total() == sum(answer["shapes"]) > 0
    assert +Counter(answer["nodes"]) == got


def test_nodes_can_be_added_and_removed(make_failover_lab):
    lab = make_failover_lab(64, 64, 64)
    for number in (1, 2, 3):
        lab.add(100 + number, f"pve{number}", 32, storage="local-lvm" if number == 3 else "ceph")
    lab.sync()
    lab.api.put("/nodes/pve1/cordon").ok()
    added = lab.capacity(shape=shape(16), add_nodes=[{"like": "PVE1", "count": 2}])
    assert added["nodes"] == {"pve1": 0, "pve2": 2, "pve3": 2, "new-1": 4, "new-2": 4}
    local = lab.capacity(shape=disk(400, "local-lvm"), add_nodes=[{"like": "pve3"}])
    assert local["nodes"]["new-1"] == 2
    lab.api.delete("/nodes/pve1/cordon").ok()

    removed = lab.capacity(shape=shape(16), remove_nodes=["pve3"])
    assert (removed["fits"], removed["survives"], removed["unplaced"]) == (2, False, [])
    assert "pve3" not in removed["nodes"]
    assert ("1 removed" in removed["why"], "offline" in str(removed)) == (True, False)
    spare = lab.capacity(shape=shape(16), tolerate_node_failures=1)
    assert (spare["survives"], spare["survives_when_full"]) == (True, True)
    hopeless = lab.capacity(shape=shape(1), remove_nodes=["pve2", "pve3"])
    assert (hopeless["fits"], hopeless["limited_by"]) == (0, "remove_nodes")
    assert [each["vmid"] for each in hopeless["unplaced"]] == [103]


def test_it_stops_at_its_limit_and_refuses_slips(make_failover_lab, monkeypatch):
    lab = make_failover_lab(64)
    lab.sync()
    reader = lab.site.as_role("reader")
    answer = reader.post(PATH, {"shape": shape(1), "limit": "5"}).ok()
    assert (answer["fits"], answer["limited_by"]) == (5, "limit")
    assert "More may fit" in answer["why"]
    monkeypatch.setattr(capacity, "SECONDS", -1)
    answer = reader.post(PATH, {"shape": shape(1)}).ok()
    assert (answer["fits"], answer["limited_by"]) == (1, "limit")
    assert "took too long" in answer["why"]
    rivals = [shape(1, group={"name": "g", "policy": p}) for p in ("affinity", "anti-affinity")]
    for body, words in [
        ({"mix": [{"shape": each} for each in rivals]}, "same policy"),
        ({}, "shape or mix"),
        ({"shape": shape(1, adopt=100)}, "leave out adopt"),
        ({"shape": shape(1), "remove_nodes": ["pve9"]}, "no node pve9"),
        ({"shape": shape(1), "add_nodes": [{"like": "pve1", "count": 101}]}, "100"),
        ({"shape": shape(1), "tolerate_node_failures": 3}, "tolerate_node_failures"),
    ]:
        refused = reader.post(PATH, body)
        assert (refused.status, words in refused.detail) == (400, True), refused.detail
