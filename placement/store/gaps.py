"""The leader's record of the time, and the gaps in it.

An outage, a clock that jumped ahead and an old copy of the database all look the same from here:
the clock is far past the record. So nothing is destroyed on the strength of the time in a gap.
"""

import logging
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, delete, exists, false, or_, select, update

from placement.config.settings import Settings
from placement.db.records import Records
from placement.db.statement import Statement
from placement.db.tables.service import gaps, leader
from placement.ledger.transactions import Transaction
from placement.store import guest_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.units import format_time

log = logging.getLogger(__name__)

INTERVAL = 5.0
"""Seconds between the leader's entries in its record."""
_SEEN_AT = Statement(select(leader.c.seen_at))


@dataclass(frozen=True, order=True)
class Gap:
    """It includes its end and not its start, which the leader saw."""

    start: float
    end: float

    def __str__(self) -> str:
        return f"from {format_time(self.start)} to {format_time(self.end)}"


_GAPS = Records(gaps, Gap)


@dataclass(frozen=True)
class Gaps:
    spans: tuple[Gap, ...] = ()
    """Oldest first. They do not overlap."""

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __contains__(self, moment: float) -> bool:
        return any(gap.start < moment <= gap.end for gap in self.spans)

    def cover(self, moment: ColumnElement[float]) -> ColumnElement[bool]:
        """Whether the moment lies in a gap, as SQL."""
        return or_(false(), *((moment > gap.start) & (moment <= gap.end) for gap in self.spans))

    def before(self, now: float, seconds: float) -> float:
        """The moment `seconds` before `now`, not counting the time in gaps."""
        moment = now - seconds
        for gap in reversed(self.spans):
            if moment < gap.end:
                moment -= gap.end - gap.start
        return moment


def read(connection: Connection, settings: Settings, now: float) -> Gaps:
    """The gaps up to `now`, including one that no leader has recorded yet."""
    limit = settings.max_clock_gap
    # If the clock has come back, what lies ahead of it was never skipped.
    spans = [
        Gap(gap.start, min(gap.end, now))
        for gap in sorted(_GAPS.all(connection))
        if gap.end <= now or now - gap.start > limit
    ]
    [(seen_at,)] = _SEEN_AT.rows(connection)
    if seen_at is not None and now - seen_at > limit:
        spans.append(Gap(seen_at, now))
    return Gaps(tuple(spans))


def record(tx: Transaction, settings: Settings) -> None:
    """Bring the record up to now, and store the gaps as they stand."""
    stored, found = set(_GAPS.all(tx.connection)), set(read(tx.connection, settings, tx.now).spans)
    for gap in stored - found:
        _GAPS.remove(tx.connection, gap)
    for gap in found - stored:
        _GAPS.add(tx.connection, gap)
        log.warning("The leader's record has a gap %s. Destroys that fell due in it wait.", gap)
    if stored != found:
        _count_stops_anew(tx)
    tx.connection.execute(update(leader).values(seen_at=tx.now))


def _count_stops_anew(tx: Transaction) -> None:
    """Restart the count of each stopped guest that is not yet due.

    A stopped guest may have run in the gap. One that fell due in it waits for an admin.
    """
    due = GUESTS.c.stopped_since + CLAIMS.c.stopped_limit
    has_time_left = exists().where(CLAIMS.c.uuid == GUESTS.c.consumer_uuid, due > tx.now)
    for guest in GUESTS.where(tx.connection, has_time_left):
        guest_rows.save(tx, replace(guest, stopped_since=tx.now))


def accept(tx: Transaction) -> None:
    """Take the clock as right, so that the time in every gap counts."""
    tx.connection.execute(delete(gaps))
    tx.connection.execute(update(leader).values(seen_at=tx.now))


def prune(tx: Transaction, cutoff: float) -> None:
    tx.connection.execute(delete(gaps).where(gaps.c.end < cutoff))
