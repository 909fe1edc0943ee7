"""The places that are promised to queued claims, for those who need no more of the queue."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, select

from placement.db.statement import Statement
from placement.db.tables.lifecycle import waiters

_PROMISED = Statement(
    select(waiters.c.claim_uuid, waiters.c.promise, waiters.c.victims).where(
        waiters.c.promise.is_not(None)
    )
)


def places(connection: Connection) -> dict[str, tuple[Mapping[str, Any], Sequence[str]]]:
    """Read, by claim, the fields that it is promised and the victims that have yet to go."""
    return {row.claim_uuid: (row.promise, row.victims) for row in _PROMISED.rows(connection)}
