"""Every planner on random clusters and rules, held to the rules as they are written out here."""

import random
from itertools import combinations

import pytest

from tests.rules.conftest import RACKS

TAGS = "abcdef"
LICENSED = {"pve1", "pve5"}


def random_rules(chance):
    ways = [
        {"required": ["CUSTOM_POOL_WIN"]},
        {"required": ["!CUSTOM_POOL_WIN"]},
        {"pinned": True},
        *(
            {"policy": p, **more}
            for p in ("affinity", "anti-affinity")
            for more in ({}, {"across": "rack"})
        ),
    ]
    return {tag: {"match": {"tag": tag}, **chance.choice(ways)} for tag in TAGS}


def offenders(rules, tags, nodes):
    """Count what is wrong with each rule: guests on the wrong node, or pairs, or strays."""
    found = {}
    for tag, rule in rules.items():
        places = [nodes[vmid] for vmid in nodes if tag in tags[vmid]]
        if "across" in rule:
            found[tag, "unlabelled"] = sum(node not in RACKS for node in places)
            places = [RACKS[node].lower() for node in places if node in RACKS]
        if required := rule.get("required"):
            found[tag] = sum((node in LICENSED) == required[0].startswith("!") for node in places)
        elif rule.get("policy") == "anti-affinity":
            found[tag] = sum(one == other for one, other in combinations(places, 2))
        elif rule.get("policy"):
            found[tag] = len(set(places)) > 1
    return found


def plans(lab):
    for node in lab.cluster.nodes:
        yield lab.api.post(f"/nodes/{node}/drain?dry_run=true", {}).ok()["moves"], ()
    yield lab.api.post("/clusters/lab/rebalance?dry_run=true", {"max_moves": 30}).ok()["moves"], ()
    steps = lab.plan(return_guests=False, stuck="shutdown")["steps"]
    for count in range(len(steps)):
        yield [move for step in steps[: count + 1] for move in step["moves"]], ()
    found = lab.failover("?across=rack&plan=true")
    for loss in (*found["nodes"], *found["domains"]):
        yield loss["plan"], [each["vmid"] for each in (*loss["no_room"], *loss["tied"])]


@pytest.mark.parametrize("seed", range(12))
def test_no_plan_adds_a_violation(racks, seed):
    chance = random.Random(seed)
    tags = {vmid: chance.sample(TAGS, chance.choice((0, 1, 1, 2))) for vmid in range(100, 116)}
    nodes = {vmid: chance.choice(list(racks.cluster.nodes)) for vmid in tags}
    for vmid, node in nodes.items():
        racks.tagged(vmid, node, ";".join(tags[vmid]) or None, chance.choice((2, 4, 8)))
    made = 0
    for _ in range(4):
        racks.rule(**(rules := random_rules(chance)))
        before = offenders(rules, tags, nodes)
        broken = {key[0] for key, count in before.items() if count}
        assert racks.broken().keys() == broken
        for moves, down in plans(racks):
            after = nodes | {move["vmid"]: move["target"] for move in moves}
            after = offenders(rules, tags, {v: node for v, node in after.items() if v not in down})
            assert [key for key in after if after[key] > before[key]] == [], (rules, moves)
            assert not any(rules[t].get("pinned") for move in moves for t in tags[move["vmid"]])
            made += len(moves)
    assert made > 20
