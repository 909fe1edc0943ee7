"""Carries revocations across a restore, so that a backup revives no token."""

from dataclasses import dataclass, field

from sqlalchemy import Connection, insert, select, update

from placement.db import dumps
from placement.db.database import Record
from placement.db.tables.claims import events
from placement.db.tables.service import revocations, tokens

_FIRST_FORMAT_WITH_REVOCATIONS = "0005"
_EVENT = (events.c.revision, events.c.position, events.c.at)


@dataclass
class Before:
    """What the database knew of tokens before the restore."""

    revoked_at: dict[str, float] = field(default_factory=dict)
    """By digest."""
    tokens: list[Record] = field(default_factory=list)
    oldest_event: Record | None = None


def read(connection: Connection) -> Before:
    """Read what `keep` needs from a database of any known format."""
    stored, before = dumps.stored_tables(connection), Before()
    if revocations.name in stored:
        before.revoked_at = {
            row.digest: row.revoked_at for row in connection.execute(select(revocations))
        }
    if tokens.name in stored:
        before.tokens = list(connection.execute(select(stored[tokens.name])))
        before.revoked_at |= {
            token.digest: token.revoked_at
            for token in before.tokens
            if token.revoked_at is not None
        }
    if events.name in stored:
        before.oldest_event = connection.execute(
            select(*_EVENT).order_by(*_EVENT[:2]).limit(1)
        ).first()
    return before


def keep(connection: Connection, before: Before, backup_format: str) -> None:
    """Revoke the restored tokens that were revoked before, and record every revocation.

    Those of tokens that this backup lacks are recorded too, since the next backup may have them.
    """
    revoked_at = before.revoked_at
    if backup_format < _FIRST_FORMAT_WITH_REVOCATIONS:
        revoked_at = _replaced(connection, before) | revoked_at
    for digest in revoked_at.keys() - set(connection.scalars(select(revocations.c.digest))):
        connection.execute(insert(revocations).values(digest=digest, revoked_at=revoked_at[digest]))
    recorded = select(revocations.c.revoked_at).where(revocations.c.digest == tokens.c.digest)
    connection.execute(
        update(tokens)
        .where(tokens.c.revoked_at.is_(None))
        .values(revoked_at=recorded.scalar_subquery())
    )


def _replaced(connection: Connection, before: Before) -> dict[str, float]:
    """Find the restored tokens whose names were given to newer ones, and when.

    Older formats kept no record of a revoked token once its name was reused.
    """
    if not _is_same_installation(connection, before):
        return {}  # A fresh database has a `first-admin` of its own, which replaced nothing.
    restored = {token.name: token for token in connection.execute(select(tokens))}
    return {
        old.digest: new.created_at
        for new in before.tokens
        if (old := restored.get(new.name)) and old.created_at < new.created_at
    }


def _is_same_installation(connection: Connection, before: Before) -> bool:
    """Tell whether the restored ledger shares a token or an event with the one it replaces."""
    if {token.digest for token in before.tokens} & set(connection.scalars(select(tokens.c.digest))):
        return True
    if before.oldest_event is None:
        return False
    same = [column == value for column, value in zip(_EVENT, before.oldest_event, strict=True)]
    return connection.execute(select(*_EVENT).where(*same)).first() is not None
