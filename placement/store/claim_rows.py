"""Reading and writing claims."""

from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from placement.db.records import Records
from placement.db.tables.claims import claims, moves
from placement.errors import NotFound
from placement.ledger.books import Transaction
from placement.model.claim import Claim
from placement.store import events
from placement.store.guest_rows import holder_names
from placement.store.identifiers import Identifier, holders, of_address, vmid_space

CLAIMS = Records(claims, Claim)


def require(connection: Connection, project: str, name: str) -> Claim:
    claim = CLAIMS.one(connection, project=project, name=name)
    if claim is None:
        raise NotFound(f"The project {project} has no claim {name[:255]}.")
    return claim


def page(
    connection: Connection, limit: int, after: str | None, prefix: str | None, **equal: Any
) -> list[Claim]:
    """In the order of project and name. `after` is `project/name`."""
    state = equal.pop("state", None)
    conditions: list[ColumnElement[bool]] = [claims.c[key] == v for key, v in equal.items()]
    if state:  # As replies show it: a move under way hides the claim's own state.
        moving = claims.c.uuid.in_(select(moves.c.consumer_uuid).where(moves.c.state == "moving"))
        conditions.append(moving if state == "moving" else ~moving & (claims.c.state == state))
    if prefix:
        conditions.append(func.substr(claims.c.name, 1, len(prefix)) == prefix)
    if after:
        project, _, name = after.rpartition("/")
        later = (claims.c.project == project) & (claims.c.name > name)
        conditions.append(later | (claims.c.project > project))
    return CLAIMS.where(
        connection, *conditions, order_by=(claims.c.project, claims.c.name), limit=limit
    )


def save(tx: Transaction, claim: Claim, *, is_new: bool = False) -> Claim:
    claim = replace(claim, revision=tx.revision)
    (CLAIMS.add if is_new else CLAIMS.save)(tx.connection, claim)
    return claim


def note(tx: Transaction, claim: Claim, who: str, action: events.Action, why: str) -> None:
    events.record(tx, who, action, claim.name, why, claim.project)


def identifiers_of(claim: Claim) -> set[Identifier]:
    """The claim's VMID and its address, where it has them."""
    numbers = {(vmid_space(claim.cluster), claim.vmid)} if claim.cluster and claim.vmid else set()
    return numbers | ({of_address(claim.ip)} if claim.ip else set())


def others_holding(connection: Connection, claim: Claim, identifier: Identifier) -> list[str]:
    """The identifier's holders, besides this claim and its guest."""
    own = {claim.uuid, *holder_names(f"{claim.cluster}/{claim.vmid}")}
    return sorted(set(holders(connection, identifier)) - own)
