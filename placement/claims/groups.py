"""Affinity groups. Members are read inside the claim's transaction, so a policy cannot race."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import ColumnElement, func, select

from placement.db.tables.claims import claims, moves
from placement.errors import Conflict
from placement.ledger.books import Reading
from placement.model.claim import HOLDING, Claim
from placement.model.request import GroupRequest, parse
from placement.scheduler.query import Preference, Query, Restriction

_is_moving = (moves.c.consumer_uuid == claims.c.uuid) & (moves.c.state == "moving")
_with_moves = claims.outerjoin(moves, _is_moving)


def applied(
    tx: Reading, claim: Claim, group: GroupRequest | None, query: Query, preference: Preference
) -> tuple[Query, Preference]:
    """The query and preference, with the group's policy added."""
    if group is None or not (taken := _members_by_node(tx, claim, group)):
        return query, preference
    together = "anti" not in group.policy
    if group.policy.startswith("soft"):
        demerits = {node: -count if together else count for node, count in taken.items()}
        return query, replace(preference, demerits=demerits)
    if together and (mover := _moving_member(tx, claim, group)):
        # Either of its two nodes may turn out to be the wrong one.
        taken, where = Counter(), f"closed while {mover} is moving, to"
    else:
        where = "away from" if together else "already holding a member of"
    reason = f"{where} the {group.policy} group {group.name}"
    rule = Restriction("group", reason, frozenset(taken), keep=together, passing=True)
    return replace(query, restrictions=(*query.restrictions, rule)), preference


def following(tx: Reading, claim: Claim, along: Collection[str], query: Query) -> Query:
    """For an affinity group that leaves a node: only the members not `along` say where to."""
    bound_for = select(func.coalesce(moves.c.target_uuid, claims.c.root_uuid))
    bound_for = bound_for.select_from(_with_moves).where(_members(claim, claim.group, but=along))
    rules = [rule for rule in query.restrictions if rule.rule != "group"]
    if nodes := frozenset(tx.connection.scalars(bound_for)):
        rules.append(Restriction("group", f"away from the affinity group {claim.group}", nodes))
    return replace(query, restrictions=tuple(rules))


def _members(claim: Claim, group: str | None, but: Collection[str] = ()) -> ColumnElement[bool]:
    theirs = (claims.c.project == claim.project) & (claims.c.group == group)
    return theirs & claims.c.state.in_(HOLDING) & claims.c.uuid.not_in(but)


def _moving_member(tx: Reading, claim: Claim, group: GroupRequest) -> str | None:
    movers = select(claims.c.name).where(_members(claim, group.name), _is_moving)
    name: str | None = tx.connection.scalar(movers.limit(1))
    return name


def _members_by_node(tx: Reading, claim: Claim, group: GroupRequest) -> Counter[str]:
    """The other members. One that is moving is on both its nodes."""
    others = _members(claim, group.name, but=[claim.uuid])
    sample = tx.connection.scalar(select(claims.c.request).where(others).limit(1))
    if sample is None:
        return Counter()
    if (theirs := parse(sample).group) and theirs.policy != group.policy:
        raise Conflict(
            f"The group {group.name} has the policy {theirs.policy}, not {group.policy}.",
            code="placement.group_policy_differs",
        )
    where = select(claims.c.root_uuid, moves.c.target_uuid).select_from(_with_moves).where(others)
    return Counter(node for row in tx.connection.execute(where) for node in row if node)
