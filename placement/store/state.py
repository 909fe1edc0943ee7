"""Loading a `ClusterState`, with no more than a question needs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, select

from placement.config.settings import Settings
from placement.db.statement import Statement
from placement.db.tables.claims import claims, moves
from placement.db.tables.lifecycle import waiters
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.census import UNSYNCED
from placement.model.claim import Claim
from placement.model.move import MoveState
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
from placement.model.workload import Member, Rule, Workload, group_rules, operators_rules
from placement.store import clusters, move_rows, promises
from placement.store.census import load_census
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.workloads import load_templates, load_workloads

_IS_MOVING = (moves.c.consumer_uuid == claims.c.uuid) & (moves.c.state == MoveState.MOVING)
_IN_GROUP = Statement(
    select(*claims.c["uuid", "name", "root_uuid", "held"], moves.c.target_uuid, waiters.c.promise)
    .select_from(claims.outerjoin(moves, _IS_MOVING))
    .outerjoin(waiters, waiters.c.claim_uuid == claims.c.uuid)
    .where(claims.c.project == bindparam("project"), claims.c.group == bindparam("group"))
    .where(claims.c.held | waiters.c.promise.is_not(None))
)


def load_state(
    tx: ReadTransaction,
    settings: Settings,
    workloads: Sequence[Workload] = (),
    request: ClaimRequest | None = None,
    project: str = "",
    unsaved: Mapping[str, Workload] | None = None,
    name: str = "",
) -> ClusterState:
    """The state for placing a project's `request` under this name, or else for moving these."""
    if request:
        rules, sources = set(group_rules(project, request)), [request.source]
        if settings.rules:
            asking = Workload("", claim=Claim.supposed(project, name, request))
            names = (rule for each in (asking, *workloads) for rule in each.selected_by(settings))
            rules.update(operators_rules(settings, names))
    else:
        rules = {rule for each in workloads for rule in each.rules(settings)}
        sources = [each.claim.asked.source for each in workloads if each.claim and not each.guest]
    own = {*(each.uuid for each in workloads), *(unsaved or ())}
    groups = {
        rule: _IN_GROUP.rows(tx.connection, {"project": rule.scope, "group": rule.name})
        for rule in rules
        if rule.kind == "group"
    }
    return ClusterState(
        tx.snapshot,
        settings,
        tx.vocabulary,
        workloads={each.uuid: each for each in workloads},
        members={
            **{rule: _of_group(rows) for rule, rows in groups.items()},
            **{rule: _of_ha_rule(tx, rule, workloads) for rule in rules if rule.kind == "ha_rule"},
            **_of_operators_rules(tx, settings, {rule for rule in rules if rule.kind == "rule"}),
        },
        policies={rule: _policy(tx, rule, rows, own) for rule, rows in groups.items()},
        templates=load_templates(tx) if any(sources) else (),
        closed=clusters.closed_to_claims(tx.connection, tx.snapshot, settings, tx.now),
    ).assuming(unsaved or {})


def _policy(tx: ReadTransaction, rule: Rule, rows: Sequence[Any], own: Collection[str]) -> str:
    """That of the group's other members, if it has any."""
    other = next((row.uuid for row in rows if row.held and row.uuid not in own), None)
    sample = CLAIMS.one(tx.connection, uuid=other) if other else None
    return next(iter(group_rules(rule.scope, sample.asked if sample else None)), rule).terms


def _of_group(rows: Sequence[Any]) -> dict[str, Member]:
    return {
        uuid: Member(name, promise["root_uuid"] if promise else node, target)
        for uuid, name, node, _, target, promise in rows
    }


def _of_operators_rules(
    tx: ReadTransaction, settings: Settings, rules: Collection[Rule]
) -> dict[Rule, dict[str, Member]]:
    """Any guest may be a member, so they come from each process's census."""
    found: dict[Rule, dict[str, Member]] = {rule: {} for rule in rules}
    if not rules:
        return found
    for cluster in (*settings.cluster, UNSYNCED):
        for node, residents in load_census(tx, cluster).by_node.items():
            here = residents.members(settings, node)
            for rule in (rule for rule in rules if rule in here):
                found[rule] |= here[rule]
    promised = promises.places(tx.connection)
    for each in load_workloads(tx, promised) if promised else ():
        for rule in (rule for rule in each.rules(settings) if rule in rules):
            found[rule][each.uuid] = Member(each.name_in(rule), promised[each.uuid][0]["root_uuid"])
    return found


def _of_ha_rule(
    tx: ReadTransaction, rule: Rule, workloads: Sequence[Workload]
) -> dict[str, Member]:
    vmids = {
        vmid
        for guest in (each.guest for each in workloads if each.guest and rule in each.own_rules)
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
