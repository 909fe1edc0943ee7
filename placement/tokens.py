"""Who may call the service. Only a hash of each token is stored."""

import hashlib
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from placement.db import schema
from placement.db.database import Database, Record
from placement.db.statement import Statement
from placement.db.tables.ledger import revision
from placement.db.tables.service import revocations, tokens
from placement.errors import Conflict, NotFound, Unauthorized, Unavailable, did_you_mean
from placement.ledger.transactions import Transaction
from placement.units import Clock, format_time

ADMIN_PROJECT = "admin"
USE_PRECISION = 300.0
"""Seconds. A token's use is written down no more often."""
_live = tokens.c.revoked_at.is_(None)
_BY_DIGEST = Statement(
    select(
        *tokens.c["name", "role", "project", "expires_at", "last_used_at"],
        *revision.c["checksum", "vocabulary_stamp"],
    )
    .join_from(revision, tokens, revision.c.id == 1)
    .where(tokens.c.digest == bindparam("digest"), _live)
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
    head: Record | None = field(default=None, compare=False, repr=False)
    """The ledger's checksums, if they were read with the token."""

    @property
    def only_project(self) -> str | None:
        """The one project whose consumers this caller may change; None for any."""
        return None if self.role is Role.ADMIN else self.project


def digest(secret: str) -> str:
    # A plain hash will do: tokens are long and random, not chosen by people.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def new_secret() -> str:
    return f"pvp_{secrets.token_urlsafe(32)}"


class Gate:
    """Tells who a token stands for, and keeps a note of when it was last used."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._noted: dict[str, float] = {}
        # No request waits for the note, or fails with it.
        self._scribe = ThreadPoolExecutor(1, "tokens")

    def identify(self, secret: str) -> Caller | None:
        """Ask the database every time, so that a revocation reaches all workers at once."""
        hashed, now = digest(secret), self._clock()
        for row in self._database.fetch(_BY_DIGEST, {"digest": hashed}):
            if row.expires_at is not None and row.expires_at <= now:
                raise Unauthorized(f"This token expired at {format_time(row.expires_at)}.")
            known = (row.last_used_at or 0, self._noted.get(hashed, 0))
            if all(abs(now - each) >= USE_PRECISION for each in known):
                self._noted[hashed] = now
                self._scribe.submit(self._note, hashed, now)
            return Caller(row.name, Role[row.role.upper()], row.project, row)
        return None

    def close(self) -> None:
        self._scribe.shutdown()

    def _note(self, hashed: str, now: float) -> None:
        with suppress(Unavailable), self._database.write() as connection:
            schema.check_not_migrated(connection)
            noting = update(tokens).where(tokens.c.digest == hashed).values(last_used_at=now)
            connection.execute(noting)


def digests_of(connection: Connection, name: str, now: float) -> list[tuple[Caller, str]]:
    rows = connection.execute(select(tokens).where(tokens.c.name == name, _is_valid(now)))
    return [(Caller(name, Role[row.role.upper()], row.project), row.digest) for row in rows]


def create(
    tx: Transaction, name: str, role: Role, project: str, expires_at: float | None = None
) -> str:
    """Return the secret, which can never be shown again. A revoked token's name is free."""
    if tx.connection.scalar(select(tokens.c.name).where(tokens.c.name == name, _live)):
        raise Conflict(f"A token named {name} exists. Revoke it, or choose another name.")
    secret = new_secret()
    _free_name(tx.connection, name)
    row = {"name": name, "role": str(role), "project": project, "created_at": tx.now}
    tx.connection.execute(
        insert(tokens).values(digest=digest(secret), expires_at=expires_at, **row)
    )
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


def _is_valid(now: float) -> ColumnElement[bool]:
    return _live & (tokens.c.expires_at.is_(None) | (tokens.c.expires_at > now))


def has_live_admin(connection: Connection, now: float) -> bool:
    admins = select(tokens.c.name).where(tokens.c.role == str(Role.ADMIN), _is_valid(now))
    return connection.execute(admins).first() is not None


def list_all(connection: Connection) -> list[Record]:
    shown = [column for column in tokens.c if column is not tokens.c.digest]
    return list(connection.execute(select(*shown).order_by(tokens.c.name)))
