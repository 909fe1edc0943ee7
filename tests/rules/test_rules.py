"""The operator's rules, in every planner."""

import pytest

from placement.config.load import parse_settings
from placement.errors import SetupError
from tests.failover.conftest import reasons, shape
from tests.operations.support import CONTAINER, DEBIAN, VM
from tests.rules.conftest import ETCD, PINNED, WINDOWS


def test_a_guest_without_a_claim_keeps_to_the_nodes_that_its_rule_requires(racks):
    racks.tagged(100, "pve1", "Windows;x", 8)
    racks.tagged(101, "pve1", "windows", 30)
    racks.rule(windows=WINDOWS)
    found = racks.drained("pve1")
    assert found[101] == "pve5"
    assert "not in pool win, which the rule windows requires" in found[100]
    assert "rule windows" in racks.api.post("/guests/lab/100/move", {"target": "pve6"}).detail
    assert list(reasons(racks.loss("pve1")["no_room"])) == [100]
    assert "lab/100" in racks.roll(nodes=["pve1"]).detail
    moves = racks.api.post("/clusters/lab/rebalance?dry_run=true", {}).ok()["moves"]
    assert {move["target"] for move in moves} == {"pve5"}


@pytest.mark.parametrize(
    "match",
    [{"tag": "a, b"}, {"name": "W?B-*"}, {"proxmox_pool": "Prod"}, {"vmid": "100"}],
)
def test_each_selector_pins_only_its_own_guests(racks, match):
    racks.tagged(100, "pve1", "b", name="web-1", pool="prod")
    racks.tagged(101, "pve1", "ab", name="a-web-1", pool="prod2")
    racks.rule(firewall={"match": match, "pinned": True})
    assert racks.drained("pve1") == {100: "The rule firewall pins it to its node.", 101: "pve6"}
    loss = racks.loss("pve1")
    assert (loss["survives"], list(reasons(loss["tied"]))) == (True, [100])
    assert "the rule firewall pins it" in loss["tied"][0]["reason"]
    assert racks.api.post("/guests/lab/100/move", {}).code == "placement.cannot_move"


def test_a_held_move_is_not_made_once_a_rule_forbids_it(racks):
    racks.tagged(100, "pve1", "pinned")
    racks.sync()
    racks.api.post("/nodes/pve1/drain", {"migrate": True}).ok()
    racks.rule(firewall=PINNED)
    racks.finish()
    assert (racks.calls("/migrate"), racks.layout()[100][0]) == ([], "pve1")


def test_a_new_claim_obeys_by_its_name_its_create_or_its_templates_tags(racks):
    racks.cluster.add_file(DEBIAN)
    more = {"template": True, "storage": "ceph", "config": {"tags": "windows"}}
    racks.cluster.add_guest(900, "pve2", name="golden", **more)
    racks.sync(after=3600)
    by_name = WINDOWS | {"match": {"name": "win-*"}}
    racks.rule(windows=WINDOWS, named=by_name, pooled=WINDOWS | {"match": {"proxmox_pool": "w"}})

    def where(name, **more):
        answer = racks.api.put(f"/claims/{name}?dry_run=true", {"resources": size, **more})
        return answer.ok()["placement"]["node"]

    size = {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 10}
    assert where("plain", create=CONTAINER) == where("x", create=VM | {"tags": "a"}) == "pve6"
    for name, create in (
        ("WIN-1", None),
        ("a", CONTAINER | {"tags": "x windows"}),
        ("b", CONTAINER | {"hostname": "win-2"}),
        ("c", CONTAINER | {"pool": "w"}),
        ("d", VM),
    ):
        assert where(name, create=create) == "pve1", name
    assert racks.capacity(shape=shape(16, name="win-9"))["fits"] == 6
    assert racks.broken() == {}


@pytest.mark.both_databases
def test_claims_and_guests_are_members_of_one_rule(racks):
    racks.add(100, "pve6", 1, name="etcd-0")
    racks.rule(etcd=ETCD)
    other = racks.site.as_role("claimer", "other")
    assert other.claim("etcd-1", {"VCPU": 1}).ok()["placement"]["node"] != "pve6"
    batch = {"claims": [shape(1, name=f"etcd-{n}") for n in range(2, 6)]}
    for query in ("?dry_run=true", ""):
        made = racks.api.post(f"/claims{query}", batch).ok()["claims"]
        assert len({each["placement"]["node"] for each in made} - {"pve6"}) == 4
    refusal = racks.claim("etcd-6", 1)
    assert "6 already holding a member of the anti-affinity rule etcd" in refusal.detail
    assert racks.claim("etcd-6", 1, wait=True).status == 202
    assert racks.claim("web", 1, wait=True).status == 202
    other.delete("/claims/etcd-1").ok()
    racks.work()
    assert (racks.state("etcd-6"), racks.state("web"), racks.broken()) == ("held", "held", {})


def test_guests_of_an_affinity_rule_move_together(racks):
    for vmid in (100, 101):
        racks.tagged(vmid, "pve1", "pair")
    racks.rule(pair={"match": {"tag": "pair"}, "policy": "affinity"})
    assert racks.drained("pve1") == {100: "pve6", 101: "pve6"}
    assert racks.api.post("/guests/lab/100/move", {}).status == 409


def test_rules_hold_where_sync_does_not_look(make_site):
    site = make_site(rules={"etcd": ETCD})
    for name in ("a", "b"):
        site.api.add_provider(name, VCPU=8)
    answers = [site.api.claim(f"etcd-{n}", {"VCPU": 1}) for n in range(3)]
    assert [each.status for each in answers] == [201, 201, 409]
    site.configure(rules={"etcd": ETCD | {"policy": "affinity"}})
    assert [each["rule"] for each in site.api.get("/violations").ok()["violations"]] == ["etcd"]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"pinned": True}, "rules.x.match: Missing"),
        ({"match": {}, "pinned": True}, "rules.x.match: Give at least one"),
        ({"match": {"tags": "a"}, "pinned": True}, "rules.x.match.tags: Unknown key. Did you mean"),
        ({"match": {"tag": "win*"}, "pinned": True}, "rules.x.match.tag[0]: Must be one whole"),
        ({"match": {"vmid": "one"}, "pinned": True}, "rules.x.match.vmid"),
        ({"match": {"tag": "a"}}, "rules.x: It asks for nothing"),
        (ETCD | {"policy": "anti-afinity"}, "rules.x.policy: Must be one of"),
        (PINNED | {"across": "rack"}, "rules.x: across needs a policy"),
        (PINNED | {"pinned": "maybe"}, "rules.x.pinned"),
        (WINDOWS | {"required": "win"}, "rules.x.required: WIN is no trait"),
        (WINDOWS | {"required": "CUSTOM_A,!CUSTOM_A"}, "rules.x.required: Both"),
        (WINDOWS | {"requires": "CUSTOM_A"}, "rules.x.requires: Unknown key"),
    ],
)
def test_a_mistake_in_a_rule_is_refused_by_its_key(rule, words):
    with pytest.raises(SetupError) as raised:
        parse_settings({"rules": {"x": rule}})
    assert words in str(raised.value)


@pytest.mark.parametrize(("across", "taken"), [(None, "pve3"), ("rack", "pve4")])
def test_a_held_move_is_not_made_once_a_member_has_come_to_its_target(racks, across, taken):
    racks.add(100, "pve1", 1, name="etcd-1")
    racks.add(101, "pve5", 1, name="etcd-2")
    racks.rule(etcd=ETCD | ({"across": across} if across else {}))
    racks.api.post("/guests/lab/100/move", {"target": "pve3", "migrate": True}).ok()
    racks.cluster.move_guest(101, taken)
    racks.sync(after=1)
    racks.finish()
    assert (racks.calls("/migrate"), racks.broken()) == ([], {})


def test_a_held_move_is_not_made_once_its_target_is_off_limits(racks):
    racks.run_guest("a", nodes=["pve1", "pve3"])
    racks.sync(after=1)
    racks.api.post("/claims/a/move", {"migrate": True}).ok()
    racks.site.configure(quotas={"admin": {"pools": []}})
    racks.finish()
    assert racks.calls("/migrate") == []
