"""Loading a `ClusterState`, with no more than a question needs."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import select

from placement.config.settings import Settings
from placement.db.tables.claims import claims, moves
from placement.db.tables.lifecycle import waiters
from placement.ledger import consumers
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.claim import Claim
from placement.model.guest import REPLICA_TYPE, Guest, arrival_consumer
from placement.model.move import MoveState
from placement.model.request import ClaimRequest, parse
from placement.model.state import ClusterState, Member
from placement.model.workload import Rule, Workload, group_rules
from placement.scheduler.model import Provider
from placement.store import clusters, move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES

_IS_MOVING = (moves.c.consumer_uuid == claims.c.uuid) & (moves.c.state == MoveState.MOVING)
_IS_TEMPLATE = GUESTS.c.template, GUESTS.c.missing_since.is_(None)


def load_state(
    tx: ReadTransaction,
    settings: Settings,
    workloads: Sequence[Workload] = (),
    request: ClaimRequest | None = None,
    project: str = "",
    unsaved: Mapping[str, Workload] | None = None,
) -> ClusterState:
    """The state for placing a project's `request`, or else for moving these workloads."""
    if request:
        rules, sources = set(group_rules(project, request)), [request.source]
    else:
        rules = {rule for each in workloads for rule in each.rules}
        sources = [each.claim.asked.source for each in workloads if each.claim and not each.guest]
    own = [*(each.uuid for each in workloads), *(unsaved or ())]
    return ClusterState(
        tx.snapshot,
        settings,
        tx.vocabulary,
        workloads={each.uuid: each for each in workloads},
        members={
            rule: _of_group(tx, rule) if rule.kind == "group" else _of_ha_rule(tx, rule, workloads)
            for rule in rules
        },
        policies={rule: _policy(tx, rule, own) for rule in rules if rule.kind == "group"},
        templates=load_templates(tx) if any(sources) else (),
        closed=clusters.closed_to_claims(tx.connection, tx.snapshot, settings, tx.now),
    ).assuming(unsaved or {})


def load_workload(tx: ReadTransaction, uuid: str, claim: Claim | None = None) -> Workload:
    """The workload of one consumer. `claim` spares a query, and stands in for the stored one."""
    return Workload(
        uuid,
        consumers.get(tx.connection, uuid),
        claim or CLAIMS.one(tx.connection, uuid=uuid),
        GUESTS.one(tx.connection, consumer_uuid=uuid),
        MOVES.one(tx.connection, consumer_uuid=uuid),
    )


def load_workloads(tx: ReadTransaction, uuids: Collection[str]) -> list[Workload]:
    """The workloads of these consumers: guests first, by VMID."""
    if len(uuids) == 1:
        return [load_workload(tx, next(iter(uuids)))]
    connection = tx.connection
    held = consumers.get_many(connection, uuids)
    claimed = {each.uuid: each for each in CLAIMS.where(connection, CLAIMS.c.uuid.in_(uuids))}
    found = GUESTS.where(connection, GUESTS.c.consumer_uuid.in_(uuids))
    guests = {each.consumer_uuid: each for each in found}
    moved = {m.consumer_uuid: m for m in MOVES.where(connection, MOVES.c.consumer_uuid.in_(uuids))}
    workloads = [
        Workload(u, held.get(u), claimed.get(u), guests.get(u), moved.get(u)) for u in uuids
    ]
    return sorted(workloads, key=lambda w: (not w.guest, w.guest and w.guest.vmid, w.label, w.uuid))


def load_node(tx: ReadTransaction, node: Provider, also: Iterable[str] = ()) -> list[Workload]:
    """The node's guests, whoever else holds anything on it, and the consumers in `also`."""
    tree = places.select(tx.snapshot, lambda provider: provider.root_uuid == node.uuid)
    holders = consumers.on_providers(tx.connection, tree).values()
    # A replica runs nothing, and stays.
    uuids = {each.uuid for each in holders if not (each.owner and each.type == REPLICA_TYPE)}
    leaving = MOVES.all(tx.connection, source_uuid=node.uuid, state=MoveState.MOVING)
    uuids.update(also, (move.consumer_uuid for move in leaving))
    uuids -= {move.migration_uuid for move in leaving}
    cluster, name = node.labels.get(places.CLUSTER), places.node_name(node)
    for guest in GUESTS.all(tx.connection, cluster=cluster) if cluster else ():
        if name in (guest.node, guest.facts.migrating_to):
            uuids.add(guest.consumer_uuid)
            # Sync's arrival consumer is all that shows of a migration towards this node.
            uuids.discard(arrival_consumer(guest.cluster, guest.vmid))
    return load_workloads(tx, uuids)


def load_templates(tx: ReadTransaction) -> list[Guest]:
    order = GUESTS.c.cluster, GUESTS.c.vmid
    return GUESTS.where(tx.connection, *_IS_TEMPLATE, order_by=order)


def _policy(tx: ReadTransaction, rule: Rule, own: Collection[str]) -> str:
    """That of the group's other members, if it has any."""
    theirs = claims.c.project == rule.scope, claims.c.group == rule.name
    others = select(claims.c.request).where(*theirs, claims.c.held, claims.c.uuid.not_in(own))
    sample = tx.connection.scalar(others.limit(1))
    group = parse(sample).group if sample else None
    return group.policy if group else rule.policy


def _of_group(tx: ReadTransaction, rule: Rule) -> dict[str, Member]:
    theirs = claims.c.project == rule.scope, claims.c.group == rule.name
    places_of = (
        select(
            claims.c.uuid, claims.c.name, claims.c.root_uuid, moves.c.target_uuid, waiters.c.promise
        )
        .select_from(claims.outerjoin(moves, _IS_MOVING))
        .outerjoin(waiters, waiters.c.claim_uuid == claims.c.uuid)
        .where(*theirs, claims.c.held | waiters.c.promise.is_not(None))
    )
    return {
        uuid: Member(name, promise["root_uuid"] if promise else node, target)
        for uuid, name, node, target, promise in tx.connection.execute(places_of)
    }


def _of_ha_rule(
    tx: ReadTransaction, rule: Rule, workloads: Sequence[Workload]
) -> dict[str, Member]:
    vmids = {
        vmid
        for guest in (each.guest for each in workloads if each.guest and rule in each.rules)
        for named in guest.facts.ha_rules
        if named["name"] == rule.name
        for vmid in (guest.vmid, *named["vmids"])
    }
    there = GUESTS.c.cluster == rule.scope, GUESTS.c.missing_since.is_(None)
    roots = {name: n.uuid for name, n in places.nodes_by_name(tx.snapshot, rule.scope).items()}
    members = {}
    for guest in GUESTS.where(tx.connection, *there, GUESTS.c.vmid.in_(vmids)):
        move = move_rows.under_way(tx.connection, guest.consumer_uuid)
        target = move.target if move else guest.facts.migrating_to
        # A node that is not synced goes by its name, which is no provider's UUID.
        nodes = (roots.get(name, name) for name in (guest.node, target) if name)
        members[guest.consumer_uuid] = Member(str(guest.vmid), *nodes)
    return members
