"""VMIDs and IP addresses: who holds each, and which to hand out next.

Both are numbers in a *space*. A number has a row for each holder (a claim and its guest both
hold theirs), and once all have let go, one row that says since when it is free.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from itertools import islice

from sqlalchemy import Connection, bindparam, delete, insert, select

from placement.db.records import Records
from placement.db.tables.claims import identifier_cursors
from placement.db.tables.claims import identifiers as table
from placement.ledger.books import Transaction

Identifier = tuple[str, int]
"""A space, and a number in it."""
Spans = Sequence[tuple[int, int]]
"""First and last numbers, ascending."""

_NOBODY = ""
_BATCH = 32
_in_space = table.c.space == bindparam("space")
_is_this = _in_space & (table.c.value == bindparam("value"))
_HELD_BY = select(table.c.space, table.c.value).where(table.c.holder == bindparam("holder"))
_HOLDERS = select(table.c.holder).where(_is_this, table.c.holder != _NOBODY)
_DELETE = delete(table).where(_is_this, table.c.holder == bindparam("holder"))
_INSERT = insert(table)
_EVER_USED = select(table.c.value).where(
    _in_space, table.c.value.between(bindparam("first"), bindparam("last"))
)
_LONGEST_FREE = (
    select(table.c.value)
    .where(_in_space, table.c.released_at <= bindparam("cooled"))
    .where(table.c.value.between(bindparam("first"), bindparam("last")))
    .order_by(table.c.released_at, table.c.value)
    .limit(_BATCH)
    .offset(bindparam("skipped"))
)


@dataclass(frozen=True)
class _Cursor:
    """Every number of the pool below `value` has been used at some time."""

    pool: str
    value: str


_CURSORS = Records(identifier_cursors, _Cursor)


def vmid_space(cluster: str) -> str:
    return f"vmid {cluster}"


def ip_space(version: int) -> str:
    # One for all pools and clusters, so that pools that overlap cannot give an address twice.
    return f"ipv{version}"


def of_address(address: object) -> Identifier:
    parsed = ip_address(str(address))
    return ip_space(parsed.version), int(parsed)


def held_by(connection: Connection, holder: str) -> set[Identifier]:
    return {(space, int(v, 16)) for space, v in connection.execute(_HELD_BY, {"holder": holder})}


def holders(connection: Connection, identifier: Identifier) -> list[str]:
    return list(connection.scalars(_HOLDERS, _key(identifier)))


def released_at(connection: Connection, identifier: Identifier) -> float | None:
    """None if it is held, or never was."""
    query = select(table.c.released_at).where(_is_this)
    moment: float | None = connection.scalar(query, _key(identifier))
    return moment


def hold(tx: Transaction, holder: str, added: Iterable[Identifier]) -> None:
    """Add to what the holder has."""
    if keys := [_key(identifier) for identifier in added]:
        tx.connection.execute(_DELETE, [key | {"holder": _NOBODY} for key in keys])
        tx.connection.execute(_INSERT, [key | {"holder": holder} for key in keys])


def hold_exactly(tx: Transaction, holder: str, wanted: Collection[Identifier] = ()) -> None:
    """Make these all that the holder has."""
    before = held_by(tx.connection, holder)
    hold(tx, holder, set(wanted) - before)
    for identifier in before.difference(wanted):
        key = _key(identifier)
        tx.connection.execute(_DELETE, key | {"holder": holder})
        if not holders(tx.connection, identifier):
            tx.connection.execute(_INSERT, {**key, "holder": _NOBODY, "released_at": tx.now})


def next_free(
    tx: Transaction, space: str, spans: Spans, cooldown: float = 0, skip: Collection[int] = ()
) -> int | None:
    """The lowest number that was never used, else the one that has been free the longest."""
    never_used = _never_used(tx, space, spans, skip)
    if never_used is not None:
        return never_used
    query = {"space": space, "first": _text(spans[0][0]), "last": _text(spans[-1][1])}
    skipped = 0
    while values := tx.connection.scalars(
        _LONGEST_FREE, {**query, "cooled": tx.now - cooldown, "skipped": skipped}
    ).all():
        for number in (int(value, 16) for value in values):
            if number not in skip and any(first <= number <= last for first, last in spans):
                return number
        skipped += len(values)
    return None


def _never_used(tx: Transaction, space: str, spans: Spans, skip: Collection[int]) -> int | None:
    # A pool that was edited is another pool, and is looked through from its start.
    pool = f"{space} {hashlib.sha256(repr((list(spans), sorted(skip))).encode()).hexdigest()[:16]}"
    cursor = _CURSORS.one(tx.connection, pool=pool)
    numbers, found = _numbers(spans, int(cursor.value, 16) if cursor else 0), None
    while found is None and (batch := list(islice(numbers, _BATCH))):
        ends = {"space": space, "first": _text(batch[0]), "last": _text(batch[-1])}
        used = {int(value, 16) for value in tx.connection.scalars(_EVER_USED, ends)}
        found = next(
            (number for number in batch if number not in used and number not in skip), None
        )
    reached = _Cursor(pool, _text(spans[-1][1] if found is None else found))
    if reached != cursor:
        _CURSORS.save(tx.connection, reached)
    return found


def _numbers(spans: Spans, start: int) -> Iterator[int]:
    for first, last in spans:
        yield from range(max(first, start), last + 1)


def _key(identifier: Identifier) -> dict[str, str]:
    return {"space": identifier[0], "value": _text(identifier[1])}


def _text(number: int) -> str:
    """Text that sorts as the numbers do, since no integer column holds an IPv6 address."""
    return f"{number:032x}"
