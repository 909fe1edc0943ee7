"""VMIDs and IP addresses: who holds each, and which to hand out next.

Both are numbers in a *space*. A number has a row for each holder (a claim and its guest both
hold theirs), and once all have let go, one row that says since when it is free.
"""

import hashlib
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from typing import Any

from sqlalchemy import (
    Connection,
    Integer,
    Text,
    bindparam,
    delete,
    false,
    func,
    insert,
    select,
    true,
    union_all,
)

from placement.db.records import Records
from placement.db.statement import Statement, remembered
from placement.db.tables.claims import identifier_cursors
from placement.db.tables.claims import identifiers as table
from placement.ledger.transactions import ReadTransaction, Transaction

Identifier = tuple[str, int]
"""A space, and a number in it."""
Spans = Sequence[tuple[int, int]]
"""First and last numbers, ascending."""

_NOBODY = ""
_BATCH = 32
_in_space = table.c.space == bindparam("space")
_is_this = _in_space & (table.c.value == bindparam("value"))
_is_among = _in_space & table.c.value.between(bindparam("first"), bindparam("last"))
_is_holder = table.c.holder == bindparam("holder")
_HELD_BY = Statement(select(table.c.space, table.c.value).where(_is_holder))
_HOLDERS = Statement(select(table.c.holder, table.c.released_at).where(_is_this))
_DELETE = Statement(delete(table).where(_is_this, _is_holder))
_INSERT = Statement(insert(table))
_EVER_USED = Statement(select(table.c.value).where(_is_among))
_cursor = select(identifier_cursors.c.value).where(identifier_cursors.c.pool == bindparam("pool"))
_start = select(func.coalesce(_cursor.scalar_subquery(), bindparam("first", type_=Text)))
_ahead = (
    select(table.c.value)
    .where(_in_space, table.c.value >= _start.scalar_subquery())
    .order_by(table.c.value)
    .limit(_BATCH)
    .subquery()
)
_FROM_CURSOR = Statement(
    union_all(
        select(_start.scalar_subquery().label("value"), false().label("used")),
        select(_ahead.c.value, true()),
    )
)
_LONGEST_FREE = Statement(
    select(table.c.value)
    .where(_is_among, table.c.released_at <= bindparam("cooled"))
    .order_by(table.c.released_at, table.c.value)
    .limit(bindparam("most", type_=Integer))
    .offset(bindparam("skipped", type_=Integer))
)


@dataclass(frozen=True)
class _Cursor:
    """Every number of the pool below `value` has been used at some time."""

    pool: str
    value: str


_CURSORS = Records(identifier_cursors, _Cursor)


@dataclass
class _Window:
    """What a transaction knows of a pool, so that the claims in it need not each ask."""

    cursor: int
    start: int
    """Every number of the pool below it has been used, whatever the stored `cursor` says."""
    known_until: int
    used: set[int]


def vmid_space(cluster: str) -> str:
    return f"vmid {cluster}"


def ip_space(version: int) -> str:
    # One for all pools and clusters, so that pools that overlap cannot give an address twice.
    return f"ipv{version}"


@lru_cache(maxsize=1024)  # Each member of a batch asks for those of all before it.
def of_address(address: object) -> Identifier:
    parsed = ip_address(str(address))
    return ip_space(parsed.version), int(parsed)


def cluster_holder(cluster: str, what: str) -> str:
    """The holder for something in a cluster that is no guest, such as `the node pve1`."""
    return f"{cluster}: {what}"


def cluster_of(holder: str) -> str | None:
    """The holder's cluster; None for a claim. A guest's holders begin with `cluster/vmid`."""
    cluster, *rest = re.split("[/:]", holder, maxsplit=1)
    return cluster if rest else None


def described(holder: str) -> str:
    cluster, named, what = holder.partition(": ")
    if named:
        return f"{what} of {cluster}"
    return f"the guest {holder.split()[0]}" if cluster_of(holder) else "another claim"


def held_in_cluster(connection: Connection, cluster: str) -> dict[str, set[Identifier]]:
    """What each `cluster_holder` of the cluster has."""
    prefix, held = cluster_holder(cluster, ""), defaultdict(set)
    theirs = func.substr(table.c.holder, 1, len(prefix)) == prefix
    for row in connection.execute(select(table).where(theirs)):
        held[row.holder].add((row.space, int(row.value, 16)))
    return dict(held)


def held_by(connection: Connection, holder: str) -> set[Identifier]:
    return {(space, int(v, 16)) for space, v in _HELD_BY.rows(connection, {"holder": holder})}


def holders(connection: Connection, identifier: Identifier) -> list[str]:
    rows = _HOLDERS.rows(connection, _key(identifier))
    return [row.holder for row in rows if row.holder != _NOBODY]


def released_at(connection: Connection, identifier: Identifier) -> float | None:
    """When it was freed. None if it is held, or never was."""
    return next((row.released_at for row in _HOLDERS.rows(connection, _key(identifier))), None)


def hold(tx: Transaction, holder: str, added: Iterable[Identifier]) -> None:
    """Add to what the holder has."""
    for space, number in added:
        for window in _windows(tx.connection, space).values():
            window.used.add(number)
        key = _key((space, number))
        _DELETE.defer(tx.connection, key | {"holder": _NOBODY}, tuple(key.values()))
        _INSERT.defer(tx.connection, key | {"holder": holder})


def hold_exactly(tx: Transaction, holder: str, wanted: Collection[Identifier] = ()) -> None:
    """Make these all that the holder has."""
    before = held_by(tx.connection, holder)
    hold(tx, holder, set(wanted) - before)
    for identifier in before.difference(wanted):
        key = _key(identifier)
        _DELETE.run(tx.connection, key | {"holder": holder})
        if not holders(tx.connection, identifier):
            _INSERT.run(tx.connection, {**key, "holder": _NOBODY, "released_at": tx.now})


def forget_freed(tx: Transaction, space: str, but: Spans) -> None:
    """Count the free numbers outside these spans as never used."""
    outside = (~table.c.value.between(_text(first), _text(last)) for first, last in but)
    freed = delete(table).where(table.c.space == space, table.c.holder == _NOBODY, *outside)
    if tx.connection.execute(freed).rowcount:  # A cursor may have passed them.
        theirs = identifier_cursors.c.pool.startswith(f"{space} ")
        tx.connection.execute(delete(identifier_cursors).where(theirs))


def next_free(
    tx: ReadTransaction,
    space: str,
    spans: Spans,
    cooldown: float = 0,
    skip: Collection[int] = (),
    taken: Collection[Identifier] = (),
) -> int | None:
    """The lowest number that was never used, else the one that has been free the longest.

    `skip` are never given. `taken` are held, though not yet in the database.
    """
    # A pool that was edited is another pool, and is looked through from its start.
    pool = f"{space} {hashlib.sha256(repr((list(spans), sorted(skip))).encode()).hexdigest()[:16]}"
    skip = {*skip, *(number for its_space, number in taken if its_space == space)}
    never_used = _never_used(tx, pool, space, spans, skip, may_advance=not taken)
    if never_used is not None:
        return never_used
    query = _among(space, spans[0][0], spans[-1][1]) | {"cooled": tx.now - cooldown, "most": _BATCH}
    skipped = 0
    while rows := _LONGEST_FREE.rows(tx.connection, query | {"skipped": skipped}):
        for number in (int(row.value, 16) for row in rows):
            if number not in skip and any(first <= number <= last for first, last in spans):
                return number
        skipped += len(rows)
    return None


def count_free(
    tx: ReadTransaction, space: str, spans: Spans, cooldown: float = 0, skip: Collection[int] = ()
) -> int:
    """Count the numbers that `next_free` would give, one after another."""
    if not spans:
        return 0
    is_taken = table.c.released_at.is_(None) | (table.c.released_at > tx.now - cooldown)
    query = select(table.c.value).where(_is_among, is_taken)
    rows = tx.connection.scalars(query, _among(space, spans[0][0], spans[-1][1]))
    taken = sorted({*skip, *(int(value, 16) for value in rows)})
    return sum(
        last - first + 1 - (bisect_right(taken, last) - bisect_left(taken, first))
        for first, last in spans
    )


def _never_used(
    tx: ReadTransaction,
    pool: str,
    space: str,
    spans: Spans,
    skip: Collection[int],
    *,
    may_advance: bool,
) -> int | None:
    windows = _windows(tx.connection, space)
    window = windows[pool] = windows.get(pool) or _at_cursor(tx.connection, pool, space, spans)
    found = None
    for number in _numbers(spans, window.start):
        if number > window.known_until:
            window.known_until = number + _BATCH
            rows = _EVER_USED.rows(tx.connection, _among(space, number, window.known_until))
            window.used.update(int(row.value, 16) for row in rows)
        if number not in window.used and number not in skip:
            found = number
            break
    if may_advance and isinstance(tx, Transaction):
        window.start = spans[-1][1] if found is None else found
        # It only speeds the next look up, so it need not follow every step.
        if window.start - window.cursor >= _BATCH // 2:
            window.cursor = window.start
            _CURSORS.save(tx.connection, _Cursor(pool, _text(window.cursor)))
    return found


def _windows(connection: Connection, space: str) -> dict[str, _Window]:
    """By pool."""
    windows: dict[str, _Window] = remembered(connection).setdefault(("windows", space), {})
    return windows


def _at_cursor(connection: Connection, pool: str, space: str, spans: Spans) -> _Window:
    query = {"pool": pool, "space": space, "first": _text(spans[0][0])}
    rows = _FROM_CURSOR.rows(connection, query)
    [start] = (int(row.value, 16) for row in rows if not row.used)
    used = {int(row.value, 16) for row in rows if row.used}
    return _Window(start, start, max(used) if len(rows) > _BATCH else spans[-1][1], used)


def _numbers(spans: Spans, start: int) -> Iterator[int]:
    for first, last in spans:
        yield from range(max(first, start), last + 1)


def _among(space: str, first: int, last: int) -> dict[str, Any]:
    return {"space": space, "first": _text(first), "last": _text(last)}


def _key(identifier: Identifier) -> dict[str, str]:
    return {"space": identifier[0], "value": _text(identifier[1])}


def _text(number: int) -> str:
    """Text that sorts as the numbers do, since no integer column holds an IPv6 address."""
    return f"{number:032x}"
