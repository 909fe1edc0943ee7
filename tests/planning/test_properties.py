"""The planners on random clusters, with no database, against brute force."""

from collections import Counter
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from placement.config.settings import Settings
from placement.ledger.values import Consumer
from placement.model import usage
from placement.model.claim import Claim, State
from placement.model.guest import Guest, GuestFacts
from placement.model.request import parse
from placement.model.state import ClusterState
from placement.model.workload import APART, TOGETHER, Workload
from placement.planning.demand import Demand, Mode
from placement.planning.evacuate import evacuate
from placement.planning.place import Placed, place
from placement.planning.plan import after
from placement.scheduler.model import Inventory, Provider
from placement.scheduler.snapshot import Snapshot

GROUPS = {"apart": APART, "also apart": APART, "together": TOGETHER, "loose": "soft-affinity"}
SOURCE = "n0"
capacities = st.lists(st.integers(1, 12), min_size=1, max_size=3)
shapes = st.tuples(st.integers(1, 6), st.sampled_from([None, None, *GROUPS]))
guests = st.lists(st.tuples(shapes, st.integers(0, 5), st.integers(0, 9)), max_size=7)


def request_of(size, group):
    named = {"group": {"name": group, "policy": GROUPS[group]}} if group else {}
    return {"resources": {"VCPU": size}, **named}


def claim_of(name, size, group, **more):
    who = {"uuid": name, "name": name, "project": "p", "user": "u", "marker": "", "created_at": 0}
    return Claim(request=request_of(size, group), group=group, **who, **more)


def cluster(sizes, population):
    """Most guests are on n0, and one in ten is locked. A node may be overfull."""
    nodes = [
        Provider(f"n{n}", f"n{n}", f"n{n}", inventories={"VCPU": Inventory(size)})
        for n, size in enumerate([50, *sizes])
    ]
    state = ClusterState(Snapshot(nodes), Settings())
    for vmid, ((size, group), number, dice) in enumerate(population):
        name, node = f"g{vmid}", f"n{number}" if number < len(nodes) else SOURCE
        held = {node: {"VCPU": size}}
        claim = claim_of(name, size, group, state=State.BOUND, held=True, root_uuid=node, node=node)
        facts = GuestFacts(lock=None if dice else "backup", cpu_models=("kvm64",))
        where = {"cluster": "c", "vmid": vmid, "node": node, "consumer_uuid": name}
        guest = Guest(kind="qemu", name=name, template=False, charge=held, facts=facts, **where)
        consumer = Consumer(name, "p", "u", None, None, 1, 0, 0, held)
        state = state.adding(Workload(name, consumer, claim, guest), node, held)
    return state


def on_source(state):
    return {uuid: w for uuid, w in state.workloads.items() if w.claim.node == SOURCE}


def is_allowed(state, targets):
    """Whether these workloads may all go to these nodes: the rules, written out by hand."""
    more = Counter()
    for uuid, node in targets.items():
        claim = state.workloads[uuid].claim
        more[node] += claim.asked.resources["VCPU"]
        peers = [w.claim for w in state.workloads.values() if w.uuid != uuid]
        peers = [each for each in peers if each.group == claim.group]
        ends = {targets.get(each.uuid, each.node) for each in peers}
        policy, stayers = GROUPS.get(claim.group), {p.node for p in peers if p.node != SOURCE}
        if node == SOURCE or state.workloads[uuid].guest.facts.lock:
            return False
        if policy == APART and node in ends:
            return False
        along = {targets.get(each.uuid) for each in peers if each.node == SOURCE}
        if policy == TOGETHER and (along - {node} or (stayers and node not in stayers)):
            return False
    return all(amount <= state.snapshot.free_on(node, "VCPU") for node, amount in more.items())


@settings(max_examples=300)
@given(capacities, guests)
def test_an_evacuation_breaks_no_rule_and_is_whole_if_any_is(sizes, population):
    state = cluster(sizes, population)
    leaving, before = on_source(state), dict(state.snapshot.providers)
    question = ClusterState(
        state.snapshot, state.settings, workloads=leaving, members=state.members
    )
    plan = evacuate(question, state.snapshot.providers[SOURCE])
    targets = {move.workload.uuid: move.target.uuid for move in plan.moves}
    assert sorted([*targets, *(each.workload.uuid for each in plan.unplaced)]) == sorted(leaving)
    assert is_allowed(state, targets)
    assert all(each.why for each in plan.unplaced)
    every_way = product(state.snapshot.providers.keys() - {SOURCE}, repeat=len(leaving))
    is_possible = any(is_allowed(state, dict(zip(leaving, way, strict=True))) for way in every_way)
    assert is_possible == (not plan.unplaced)
    assert state.snapshot.providers == before
    used = {uuid: p.used for uuid, p in after(state, plan.moves).snapshot.providers.items()}
    both = [*(w.allocations for w in state.workloads.values()), *(m.taken for m in plan.moves)]
    assert usage.total([used]) == usage.total(both)


@settings(max_examples=200)
@given(capacities, guests, shapes, st.integers(0, 7))
def test_a_new_claim_is_offered_exactly_the_nodes_that_suit_it(sizes, population, shape, gone):
    (size, group), state = shape, cluster(sizes, population)
    state = state.removing(list(state.workloads.values())[:gone])
    peers = {w.claim.node for w in state.workloads.values() if group and w.claim.group == group}
    used = usage.total(each.allocations for each in state.workloads.values())
    suitable = {
        uuid
        for uuid, node in state.snapshot.providers.items()
        if size + used.get(uuid, {}).get("VCPU", 0) <= node.inventories["VCPU"].capacity
        if not (GROUPS.get(group) == APART and uuid in peers)
        if not (GROUPS.get(group) == TOGETHER and peers and uuid not in peers)
    }
    workload = Workload("new", claim=claim_of("new", size, group))
    found = place(state, Demand(workload, Mode.ARRIVE, parse(request_of(size, group))), None)
    if isinstance(found, Placed):
        assert {each.node.uuid for each in found.options()} == suitable
    else:
        assert (suitable, found.refusal().extra["explanation"]["fit"]) == (set(), 0)
