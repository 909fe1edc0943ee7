"""The rebalancing planner on seeded clusters, with no database. The rules are written out here."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from placement.config.settings import Settings
from placement.ledger.values import Consumer
from placement.model import places
from placement.model.census import Census
from placement.model.claim import Claim, State
from placement.model.guest import Guest, GuestFacts
from placement.model.state import ClusterState
from placement.model.workload import APART, TOGETHER, Workload
from placement.planning.rebalance.layout import Layout
from placement.planning.rebalance.options import Policy
from placement.planning.rebalance.planner import rebalance
from placement.planning.rebalance.turns import Pending, turns
from placement.planning.violations import violations
from placement.scheduler.model import Inventory, Provider
from placement.scheduler.names import DISABLED
from placement.scheduler.snapshot import Snapshot

SEEDS = 30
GROUPS = {"apart": APART, "also apart": APART, "together": TOGETHER, "loose": "soft-anti-affinity"}


def guest(node, memory, cpus=1, **more):
    return {"node": node, "memory": memory, "cpus": cpus, **more}


def workload(vmid, node, memory, cpus, group=None, nodes=None, kind="qemu", built=True, **facts):
    uuid, root = f"g{vmid}", f"n{node}"
    held = {root: {"MEMORY_MB": memory, "VCPU": cpus}}
    request = {"resources": held[root]}
    request |= {"group": {"name": group, "policy": GROUPS[group]}} if group else {}
    request |= {"nodes": [f"n{each}" for each in nodes]} if nodes else {}
    who = {"uuid": uuid, "name": uuid, "project": "p", "user": "u", "marker": "", "created_at": 0}
    where = {"state": State.BOUND, "held": True, "root_uuid": root, "node": root}
    claim = Claim(request=request, group=group, **who, **where) if group or nodes else None
    seen = {"cluster": "c", "vmid": vmid, "node": root, "consumer_uuid": uuid, "template": False}
    facts = GuestFacts(**{"running": True, "cpu_models": ()} | facts)
    running = Guest(kind=kind, name=uuid, charge=held, facts=facts, **seen) if built else None
    return Workload(uuid, Consumer(uuid, "p", "u", None, None, 1, 0, 0, held), claim, running)


def cluster(sizes, guests, closed=(), tolerate=0):
    """Each node has 40 CPUs. Gives what `rebalance` takes."""
    nodes = [
        Provider(
            *[f"n{n}"] * 3,
            inventories={"MEMORY_MB": Inventory(size), "VCPU": Inventory(40)},
            traits=frozenset([DISABLED] if n in closed else []),
            owner=places.sync_owner("c"),
            labels={places.CLUSTER: "c"},
        )
        for n, size in enumerate(sizes)
    ]
    state = ClusterState(Snapshot(nodes), Settings())
    for vmid, each in enumerate(guests):
        made = workload(vmid, **each)
        state = state.adding(made, f"n{each['node']}", made.allocations)
    census = Census("c", tolerate=tolerate).replacing(state.snapshot, (), state.workloads.values())
    return state, census


def planned(sizes, guests, **policy):
    return rebalance(*cluster(sizes, guests), Policy(**policy))


def told(plan):
    return [(m.workload.vmid, m.target.name, s.goal) for s in plan.steps for m in s.moves]


def seeded(seed):
    dice = random.Random(seed)
    sizes = [dice.choice([32, 48, 64, 96]) for _ in range(dice.randint(2, 6))]
    weights = [size * dice.uniform(0.3, 1) for size in sizes]
    guests, room = [], sum(sizes) * dice.uniform(0.3, 0.85)
    while room > 0:
        [node] = dice.choices(range(len(sizes)), weights)
        more = dice.choice(
            [{}] * 12
            + [{"group": name} for name in GROUPS]
            + [{"nodes": dice.sample(range(len(sizes)), 2)}, {"lock": "backup"}, {"kind": "lxc"}]
            + [{"built": False, "group": "apart"}, {"ha_managed": True}]
        )
        guests.append(guest(node, dice.choice([2, 4, 4, 8, 8, 16, 24]), dice.randint(1, 6), **more))
        room -= guests[-1]["memory"]
    return sizes, guests, [0] if seed % 7 == 0 else [], int(seed % 3 == 0)


def excess(sizes, guests):
    return [
        max(0, sum(each[name] for each in guests if each["node"] == node) - most)
        for node, size in enumerate(sizes)
        for name, most in (("memory", size), ("cpus", 40))
    ]


def no_room(*described):
    layout = Layout.of(*cluster(*described))
    return [layout.spare.left(lost) for lost in layout.losses]


def waves(plan, policy, sizes, guests, closed, tolerate):
    """Run all the held moves at once, again and again. Gives how often."""
    pending = [
        Pending(
            number,
            [move.workload.uuid for move in step.moves],
            step.moves[0].source.uuid,
            step.moves[0].target.uuid,
            is_repair=step.goal in ("overfull", "rule"),
        )
        for number, step in enumerate(plan.steps)
    ]
    count = 0
    while pending:
        state, census = cluster(sizes, guests, closed, tolerate)
        state = replace(state, censuses={"c": census} if tolerate else {})
        held = list(turns(state, pending, policy, is_busy=False))
        assert [why for _, why in held if isinstance(why, str)] == []
        going = [(guests[m.workload.vmid], int(m.target.name[1:])) for _, ms in held for m in ms]
        on_both = excess(sizes, [*guests, *(each | {"node": node} for each, node in going)])
        assert on_both == excess(sizes, guests)
        for each, node in going:
            each["node"] = node
        pending, count = (
            [step for step in pending if all(step is not s for s, _ in held)],
            count + 1,
        )
    return count


def test_every_step_is_safe_and_a_complete_plan_leaves_nothing_to_do():
    goals = Counter()
    for seed in range(SEEDS):
        sizes, guests, *rest = seeded(seed)
        policy = Policy(max_moves=100 if seed % 5 else 3, ha_balances=bool(seed % 2))
        plan = rebalance(*cluster(sizes, guests, *rest), policy)
        assert len(plan.moves) <= policy.max_moves, seed
        goals["waits"] += waves(plan, policy, *seeded(seed)) > 1
        for step in plan.steps:
            before, target = [dict(each) for each in guests], int(step.moves[0].target.name[1:])
            going = [guests[move.workload.vmid] for move in step.moves]
            assert {f"n{each['node']}" for each in going} == {step.moves[0].source.name}, seed
            for each in going:
                each["node"] = target
                assert each.keys().isdisjoint(["lock", "kind", "built"]), seed
                assert not (policy.ha_balances and "ha_managed" in each), seed
                assert target in each.get("nodes", [target]), seed
                assert target not in rest[0], seed
            for each in (each for each in going if "group" in each):
                peers = [p["node"] for p in guests if p.get("group") == each["group"]]
                if GROUPS[each["group"]] == APART:
                    assert peers.count(target) == 1, seed
                if GROUPS[each["group"]] == TOGETHER:
                    were = {p["node"] for p in before if p.get("group") == each["group"]}
                    assert len(set(peers)) == max(1, len(were) - 1), seed
            assert not any(excess(sizes, guests)[2 * target : 2 * target + 2]), seed
            if step.goal in ("load", "failover"):
                pairs = zip(
                    *(no_room(sizes, each, *rest) for each in (before, guests)), strict=True
                )
                assert all(now <= then for then, now in pairs), seed
            assert step.gain > 0 or step.goal != "load", seed
            goals[step.goal] += 1
        again = rebalance(*cluster(sizes, guests, *rest), replace(policy, max_moves=100))
        assert plan.is_complete == (not again.steps), seed
        assert plan.is_complete or policy.max_moves == 3, seed
        assert again.before.loads.tolist() == plan.after.loads.tolist(), seed
        assert [v.message for v in again.broken_before] == [v.message for v in plan.broken_after]
    assert len(+goals) == 5, goals


def test_repairs_come_first_and_in_order():
    guests = [guest(0, 12) for _ in range(9)] + [guest(1, 2, group="apart") for _ in range(2)]
    plan = planned([100] * 4, guests)
    assert [step.goal for step in plan.steps][:3] == ["overfull", "rule", "load"]
    assert plan.steps[0].why == "n0 is overfull, at 108%."
    assert plan.steps[0].gain == pytest.approx(0.12)
    assert (plan.is_complete, planned([100] * 4, guests, max_moves=2).is_complete) == (True, False)


def test_loads_within_the_tolerance_are_even():
    guests = [guest(node, 4) for node, count in enumerate([7, 5, 6]) for _ in range(count)]
    guests += [guest(node, 50) for node in range(3)]
    assert told(planned([200] * 3, guests)) == []
    assert told(planned([200] * 3, guests, tolerance=0.02)) == [(0, "n1", "load")]


def test_cpu_counts_where_it_is_the_larger_share():
    plan = planned([100] * 3, [guest(0, 1, 16), guest(0, 1, 16), guest(1, 30)])
    assert (told(plan), plan.after.loads.max()) == ([(0, "n2", "load")], 0.4)


@pytest.mark.parametrize(("small", "chosen"), [(19, 1), (10, 0)])
def test_a_cheaper_move_wins_only_if_it_gains_nearly_as_much(small, chosen):
    guests = [guest(0, 20), guest(0, small), guest(0, 40, lock="backup")]
    assert told(planned([100] * 3, guests, max_moves=1)) == [(chosen, "n1", "load")]


def test_containers_restart_only_on_request_and_then_last():
    guests = [guest(0, 20, kind="lxc"), guest(0, 20, kind="lxc"), guest(0, 20)]
    assert [each[0] for each in told(planned([100] * 3, guests))] == [2]
    assert [each[0] for each in told(planned([100] * 3, guests, restart_containers=True))] == [2, 0]


def test_evening_out_keeps_a_soft_group_apart():
    guests = [guest(0, 20, group="loose"), guest(0, 20, lock="backup"), guest(1, 1, group="loose")]
    assert told(planned([100] * 2, guests)) == []


def test_others_make_room_for_a_guest_that_has_one_node_to_go_to():
    guests = [guest(0, 50, nodes=[1]), guest(1, 30), guest(1, 40, lock="backup")]
    plan = planned([100, 100], guests)
    assert told(plan) == [(1, "n0", "rule"), (0, "n1", "rule")]
    assert (plan.steps[0].why, plan.broken_after) == ("It frees capacity for g0.", [])
    assert told(planned([100, 100], guests, max_moves=1)) == []


def test_scattered_room_is_gathered_for_a_failover():
    guests = [guest(0, 40)] + [guest(node, 4) for node in (1, 2, 3) for _ in range(8)]
    plan = planned([64] * 4, guests)
    assert [goal for *_, goal in told(plan)] == ["failover"] * 2
    assert plan.steps[0].why == "It frees capacity for c/0 to restart, should n0 fail."
    assert [each.spare.left((0,)) for each in (plan.before, plan.after)] == [1, 0]
    assert plan.is_complete  # Although evening out would fill the gap again.


def test_what_cannot_be_mended_is_named():
    guests = [guest(0, 60, kind="lxc"), guest(0, 60), guest(1, 50, lock="backup")]
    stuck = {each.workload.vmid: each.why for each in planned([100, 100], guests).stuck}
    assert ("restart_containers" in stuck[0], "capacity" in stuck[1], len(stuck)) == (True, True, 2)


def test_violations_name_their_rule_and_guests():
    def ha(name, kind, *nodes, **more):
        return {"ha_rules": ({"name": name, "kind": kind, "nodes": nodes, "vmids": [], **more},)}

    guests = [
        *(guest(node, 1, group="together") for node in (0, 0, 1, 1)),
        *(guest(node, 1, group="apart") for node in (0, 0, 1)),
        *(guest(0, 1, group="loose") for _ in range(2)),
        guest(0, 1, nodes=[1]),
        guest(0, 1, **ha("licensed", "nodes", "n1")),
        guest(0, 1, **ha("preferred", "nodes", "n1", loose=True)),
        *(guest(1, 1, **ha("dns", "apart")) for _ in range(2)),
    ]
    state, _ = cluster([100] * 3, guests)
    found = violations(state, state.workloads.values())
    assert {(each.rule, each.kind): each.vmids for each in found} == {
        ("together", "group"): [0, 1, 2, 3],
        ("apart", "group"): [4, 5],
        ("g9", "nodes"): [9],
        ("licensed", "ha_rule"): [10],
        ("dns", "ha_rule"): [12, 13],
    }
    assert found[3].message == "c/10 (g10) is on n0, a node outside the HA rule licensed."
    assert planned([100] * 3, guests).broken_after == []
