"""Who may call the service. Only a hash of each token is stored."""

import hashlib
import secrets
from dataclasses import dataclass
from enum import IntEnum

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from placement.db.database import Database, Record
from placement.db.statement import Statement
from placement.db.tables.service import revocations, tokens
from placement.errors import Conflict, NotFound, did_you_mean
from placement.ledger.transactions import Transaction

ADMIN_PROJECT = "admin"
_live = tokens.c.revoked_at.is_(None)
_BY_DIGEST = Statement(
    select(tokens.c.name, tokens.c.role, tokens.c.project).where(
        tokens.c.digest == bindparam("digest"), _live
    )
)


class Role(IntEnum):
    """Each may do all that the one before it may."""

    READER = 1
    CLAIMER = 2
    ADMIN = 3

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    project: str

    @property
    def only_project(self) -> str | None:
        """The one project whose consumers this caller may change; None for any."""
        return None if self.role is Role.ADMIN else self.project


def digest(secret: str) -> str:
    # A plain hash will do: tokens are long and random, not chosen by people.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def new_secret() -> str:
    return f"pvp_{secrets.token_urlsafe(32)}"


def identify(database: Database, secret: str) -> Caller | None:
    """Return the caller that a token stands for.

    Asks the database every time, so that a revocation reaches all workers at once.
    """
    for name, role, project in database.fetch(_BY_DIGEST, {"digest": digest(secret)}):
        return Caller(name, Role[role.upper()], project)
    return None


def digests_of(connection: Connection, name: str) -> list[tuple[Caller, str]]:
    rows = connection.execute(select(tokens).where(tokens.c.name == name, _live))
    return [(Caller(name, Role[row.role.upper()], row.project), row.digest) for row in rows]


def create(tx: Transaction, name: str, role: Role, project: str) -> str:
    """Return the secret, which can never be shown again. A revoked token's name is free."""
    if tx.connection.scalar(select(tokens.c.name).where(tokens.c.name == name, _live)):
        raise Conflict(f"A token named {name} exists. Revoke it, or choose another name.")
    secret = new_secret()
    _free_name(tx.connection, name)
    row = {"name": name, "role": str(role), "project": project, "created_at": tx.now}
    tx.connection.execute(insert(tokens).values(digest=digest(secret), **row))
    return secret


def _free_name(connection: Connection, name: str) -> None:
    """Delete the revoked token of this name, but keep its revocation: a backup may hold it."""
    unrecorded = select(tokens.c.digest, tokens.c.revoked_at).where(
        tokens.c.name == name, tokens.c.digest.not_in(select(revocations.c.digest))
    )
    connection.execute(insert(revocations).from_select(["digest", "revoked_at"], unrecorded))
    connection.execute(delete(tokens).where(tokens.c.name == name))


def revoke(tx: Transaction, name: str) -> None:
    names = [token.name for token in list_all(tx.connection)]
    if name not in names:
        raise NotFound(f"There is no token named {name}.{did_you_mean(name, names)}")
    tx.connection.execute(
        update(tokens).where(tokens.c.name == name, _live).values(revoked_at=tx.now)
    )


def has_live_admin(connection: Connection) -> bool:
    admins = select(tokens.c.name).where(tokens.c.role == str(Role.ADMIN), _live)
    return connection.execute(admins).first() is not None


def list_all(connection: Connection) -> list[Record]:
    shown = [column for column in tokens.c if column is not tokens.c.digest]
    return list(connection.execute(select(*shown).order_by(tokens.c.name)))
