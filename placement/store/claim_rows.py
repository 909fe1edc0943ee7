"""Reading and writing claims."""

from bisect import bisect_right
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import accumulate
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from placement.db.records import Records
from placement.db.tables.claims import claims, moves
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model.actions import Action
from placement.model.claim import NEW, TRANSITIONS, Claim, State
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.store import events
from placement.store.guest_rows import holder_names
from placement.store.identifiers import (
    Identifier,
    Spans,
    held_by,
    holders,
    next_free,
    of_address,
    vmid_space,
)

CLAIMS = Records(claims, Claim)
PAGE_CHARACTERS = 4_000_000
"""Of the requests on one page, since a worker holds several copies while it answers."""


def _matching(prefix: str | None, **equal: Any) -> list[ColumnElement[bool]]:
    state = equal.pop("state", None)
    conditions: list[ColumnElement[bool]] = [claims.c[key] == v for key, v in equal.items()]
    if state:  # As replies show it: a move under way hides the claim's own state.
        moving = claims.c.uuid.in_(select(moves.c.consumer_uuid).where(moves.c.state == "moving"))
        conditions.append(moving if state == "moving" else ~moving & (claims.c.state == state))
    if prefix:
        conditions.append(func.substr(claims.c.name, 1, len(prefix)) == prefix)
    return conditions


def projects(connection: Connection, prefix: str | None, **equal: Any) -> Iterable[str]:
    """Name the projects that have a claim which matches."""
    having = select(claims.c.project).where(*_matching(prefix, **equal)).distinct()
    return connection.scalars(having).all()


def page(
    connection: Connection, limit: int, after: str | None, prefix: str | None, **equal: Any
) -> tuple[list[Claim], str | None]:
    """List claims, by project and name, and give the `after` of the next page if there is one."""
    conditions = _matching(prefix, **equal)
    if after:
        project, _, name = after.rpartition("/")
        later = (claims.c.project == project) & (claims.c.name > name)
        conditions.append(later | (claims.c.project > project))
    order, size = (claims.c.project, claims.c.name), func.length(claims.c.request)
    measuring = select(size).where(*conditions).order_by(*order).limit(limit + 1)
    sizes = connection.scalars(measuring).all()
    count = bisect_right(list(accumulate(sizes[:limit])), PAGE_CHARACTERS) or 1
    found = CLAIMS.where(connection, *conditions, order_by=order, limit=count)
    return found, f"{found[-1].project}/{found[-1].name}" if len(sizes) > count else None


def save(tx: Transaction, claim: Claim, *, is_new: bool = False) -> Claim:
    claim = replace(claim, revision=tx.revision)
    (CLAIMS.add if is_new else CLAIMS.save)(tx.connection, claim)
    return claim


def note(tx: Transaction, claim: Claim, who: str, action: Action, why: str) -> None:
    events.record(tx, who, action, claim.name, why, claim.project)


def identifiers_of(claim: Claim) -> set[Identifier]:
    """The claim's VMID and its address, where it has them."""
    numbers = {(vmid_space(claim.cluster), claim.vmid)} if claim.cluster and claim.vmid else set()
    return numbers | ({of_address(claim.ip)} if claim.ip else set())


def identifiers_among(workloads: Iterable[Workload]) -> set[Identifier]:
    """The VMIDs and addresses of these workloads' claims."""
    return set().union(*(identifiers_of(each.claim) for each in workloads if each.claim))


def others_holding(
    connection: Connection, claim: Claim, identifier: Identifier, gone: Iterable[Workload] = ()
) -> list[str]:
    """The identifier's holders, besides this claim, its guest, and those that are to go."""
    own = {claim.uuid, *_holders_of(gone), *holder_names(f"{claim.cluster}/{claim.vmid}")}
    return sorted(set(holders(connection, identifier)) - own)


def transition(tx: Transaction, before: Claim | None, after: Claim, who: str, why: str) -> Claim:
    """Store a claim that `becoming` has put in another state, with the event of that change."""
    if action := TRANSITIONS[before.state if before else NEW, State(after.state)]:
        note(tx, after, who, action, why)
    return save(tx, after, is_new=before is None)


def next_identifier(
    tx: ReadTransaction,
    state: ClusterState,
    space: str,
    spans: Spans,
    cooldown: float = 0,
    skip: Collection[int] = (),
) -> int | None:
    """Choose as `next_free` does, or else the lowest that the state's victims would free."""
    taken = identifiers_among(state.unsaved.values())
    number = next_free(tx, space, spans, cooldown, skip, taken) if spans else None
    if number is not None or cooldown:
        return number
    freed = {n for its, n in freed_with(tx.connection, state.removed) if its == space}
    usable = freed.difference(skip)
    return min((n for n in usable if any(a <= n <= b for a, b in spans)), default=None)


def freed_with(connection: Connection, gone: Collection[Workload]) -> set[Identifier]:
    """The VMIDs and addresses that nobody would hold, were these claims and guests destroyed."""
    theirs = _holders_of(gone)
    # Proxmox leaves replicas behind, named for the VMID.
    guests = (each.guest for each in gone if each.guest and each.guest.facts.replicas)
    kept = {(vmid_space(guest.cluster), guest.vmid) for guest in guests}
    held = identifiers_among(gone).union(*(held_by(connection, holder) for holder in theirs))
    return {each for each in held - kept if theirs.issuperset(holders(connection, each))}


def _holders_of(workloads: Iterable[Workload]) -> set[str]:
    """The names under which these hold identifiers."""
    return {
        name
        for each in workloads
        for name in (each.uuid, *(holder_names(each.guest.label) if each.guest else ()))
    }
