"""GET /nodes."""

import pytest
from sqlalchemy import Engine, event

from tests.sync.conftest import SMALL, add_small, build


def listed(api, kind="nodes", query=""):
    return {each["name"]: each for each in api.get(f"/nodes{query}").ok()[kind]}


def memory(api, node):
    return listed(api)[f"lab/{node}"]["resources"]["MEMORY_MB"]


@pytest.mark.both_databases
def test_a_hold_is_pending_until_its_guest_appears_and_a_move_is_pending_on_its_target(lab):
    add_small(lab, 100, "pve1")
    lab.sync()
    size = SMALL["MEMORY_MB"]
    claim = lab.api.claim("web", SMALL, strategy="pack").ok()
    assert listed(lab.api)["lab/pve1"]["guests"] == 1
    capacity = lab.provider("pve1").inventories["MEMORY_MB"].capacity
    assert memory(lab.api, "pve1") == {
        "capacity": capacity,
        "reserved": 0,
        "used": 2 * size,
        "pending": size,
        "free": capacity - 2 * size,
        "excess": 0,
    }
    build(lab, claim)
    lab.sync(1)
    assert (listed(lab.api)["lab/pve1"]["guests"], memory(lab.api, "pve1")["pending"]) == (2, 0)
    lab.api.post("/claims/web/move", {"target": "pve2"}).ok()
    assert [memory(lab.api, node)["pending"] for node in ("pve1", "pve2")] == [0, size]


def test_one_nodes_room_does_not_hide_anothers_excess_in_their_pool(make_lab):
    lab = make_lab(pools={"Gold-1": ["pve1", "pve2"], "empty": []}, reserved_memory_mb=0)
    lab.cluster.add_storage("ceph", 5000, shared=True)
    lab.cluster.add_guest(100, "pve1", memory_mb=70 * 1024)
    lab.sync()
    pools = listed(lab.api, "pools")
    gold = pools["Gold-1"]["resources"]["MEMORY_MB"]
    assert (gold["excess"], gold["free"]) == (6 * 1024, 64 * 1024)
    assert (pools["Gold-1"]["nodes"], pools["Gold-1"]["guests"], pools["empty"]["nodes"]) == (
        2,
        1,
        0,
    )
    for typed in ("gold-1", "CUSTOM_POOL_GOLD_1"):
        assert list(listed(lab.api, query=f"?pool={typed}&cluster=LAB")) == ["lab/pve1", "lab/pve2"]
    storages = listed(lab.api, "storages", "?pool=Gold-1").values()
    assert [(each["storage"], each["node"], each["shared"]) for each in storages] == [
        ("ceph", None, True),
        ("local-lvm", "pve1", False),
        ("local-lvm", "pve2", False),
    ]
    assert "Did you mean Gold-1?" in lab.api.get("/nodes?pool=gold").detail
    assert "Did you mean lab?" in lab.api.get("/nodes?cluster=labs").detail


def test_a_node_says_why_it_takes_no_claims(lab):
    lab.sync()
    lab.api.add_provider("by-hand", traits=["COMPUTE_STATUS_DISABLED"], VCPU=4)
    lab.cluster.kill_node("pve3")
    lab.sync(1)

    def states():
        return [(each["state"], each["disabled_because"]) for each in listed(lab.api).values()]

    assert states() == [
        ("disabled", "marked COMPUTE_STATUS_DISABLED"),
        ("enabled", None),
        ("enabled", None),
        ("disabled", "offline"),
    ]
    lab.api.put("/nodes/pve2/set-aside").ok()
    lab.api.put("/nodes/pve2/cordon").ok()
    node = listed(lab.api)["lab/pve2"]
    assert (node["cordoned"], node["set_aside"], states()[2][1]) == (True, True, "cordoned")
    lab.clock.advance(86400)
    assert states()[1] == ("disabled", "not seen for too long")


def test_more_nodes_take_no_more_queries(api):
    def queries():
        seen = []

        def note(*arguments):
            seen.append(arguments[2])

        event.listen(Engine, "before_cursor_execute", note)
        try:
            return len(listed(api)), len(seen)
        finally:
            event.remove(Engine, "before_cursor_execute", note)

    api.add_provider("first", VCPU=4)
    _, few = queries()
    for number in range(10):
        api.allocate({api.add_provider(f"node{number}", VCPU=4): {"VCPU": 1}}).ok()
    assert few > 0
    assert queries() == (11, few)
