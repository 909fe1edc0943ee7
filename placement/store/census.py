"""Loading a cluster's census. Each process keeps the last one, and reads only what has changed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from sqlalchemy import Column, Connection, bindparam, func, select

from placement.db.statement import Statement
from placement.db.tables.claims import claims, guests
from placement.db.tables.ledger import allocations, consumers
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import places
from placement.model.census import UNSYNCED, Census
from placement.model.move import MoveState
from placement.store.move_rows import MOVES
from placement.store.workloads import load_templates, load_workloads

Revisions = Mapping[str, int]
"""By consumer UUID."""

_BATCH = 2000
_HOLDERS = Statement(
    select(consumers.c.uuid, consumers.c.revision)
    .join_from(consumers, allocations)
    .where(allocations.c.provider_uuid == bindparam("provider"))
)


class _Watch:
    """Finds the revisions of a cluster's rows in one table, mostly without listing them all."""

    def __init__(self, key: Column[str], *, is_synced: bool = True) -> None:
        revision, cluster = key.table.c.revision, key.table.c.cluster
        ours = cluster == bindparam("cluster") if is_synced else cluster.is_(None)
        self._sums = Statement(select(func.count(), func.sum(revision)).where(ours))
        self._newer = Statement(select(key, revision).where(ours, revision > bindparam("since")))

    def read(self, connection: Connection, cluster: str, known: Revisions) -> Revisions:
        [(count, total)] = self._sums.rows(connection, {"cluster": cluster})

        def since(revision: int) -> dict[str, int]:
            rows = self._newer.rows(connection, {"cluster": cluster, "since": revision})
            return {row[0]: row[1] for row in rows}

        def adds_up(found: Revisions) -> bool:
            return (len(found), sum(found.values())) == (count, total or 0)

        if adds_up(known):
            return known
        # The sums also show what no newer row does: a deletion, or a restored backup.
        updated = {**known, **since(max(known.values(), default=-1))}
        return updated if adds_up(updated) else since(-1)


_GUESTS, _CLAIMS = _Watch(guests.c.consumer_uuid), _Watch(claims.c.uuid)
_UNSYNCED_CLAIMS = _Watch(claims.c.uuid, is_synced=False)


@dataclass(frozen=True)
class _Kept:
    census: Census
    at: tuple[int, int] | None = None
    """The committed revision, and the providers' checksum."""
    guests: Revisions = field(default_factory=dict)
    claims: Revisions = field(default_factory=dict)
    holders: Mapping[str, tuple[object, Revisions]] = field(default_factory=dict)
    """By provider: its stamp and usage, and its consumers then."""
    moving: frozenset[str] = frozenset()


_KEPT: WeakKeyDictionary[object, dict[str, _Kept]] = WeakKeyDictionary()
"""By database. What a write transaction has read is kept by that, since it may yet be undone."""


def load_census(tx: ReadTransaction, cluster: str) -> Census:
    """Load the cluster's workloads. The transaction must see the real snapshot."""
    writing = isinstance(tx, Transaction)
    shared = _KEPT.setdefault(tx.connection.engine, {})
    own = _KEPT.setdefault(tx, {}) if writing else shared
    kept = own.get(cluster) or shared.get(cluster) or _Kept(Census(cluster))
    at = tx.revision - writing, tx.state.checksum
    if kept.at != at or (writing and cluster in own):
        kept = (_claims_caught_up if cluster == UNSYNCED else _caught_up)(tx, kept, at)
    own[cluster] = kept
    return kept.census


def _caught_up(tx: ReadTransaction, kept: _Kept, at: tuple[int, int]) -> _Kept:
    connection, cluster = tx.connection, kept.census.cluster
    of_guests = _GUESTS.read(connection, cluster, kept.guests)
    of_claims = _CLAIMS.read(connection, cluster, kept.claims)
    stale = _differing(kept.guests, of_guests) | _differing(kept.claims, of_claims)
    holders = {}
    for uuid in places.of_cluster(tx.snapshot, cluster):
        provider = tx.snapshot.providers[uuid]
        if not places.is_node(tx.snapshot.providers[provider.root_uuid]):
            continue
        mark, before = (provider.stamp, provider.used), kept.holders.get(uuid, (None, {}))
        holders[uuid] = before
        if mark != before[0]:
            now = {row[0]: row[1] for row in _HOLDERS.rows(connection, {"provider": uuid})}
            holders[uuid] = mark, now
            # One transaction can write a consumer twice, under the same revision.
            stale |= _differing(before[1], now) | {u for u in now if now[u] > at[0]}
    stale.update(uuid for gone in kept.holders.keys() - holders for uuid in kept.holders[gone][1])
    census = _reloading(tx, kept.census, stale)
    if of_guests is not kept.guests:
        census = replace(census, templates=[t for t in load_templates(tx) if t.cluster == cluster])
    return _Kept(census, at, of_guests, of_claims, holders)


def _claims_caught_up(tx: ReadTransaction, kept: _Kept, at: tuple[int, int]) -> _Kept:
    """Outside a cluster only claims count. A move shows in no revision of theirs."""
    of_claims = _UNSYNCED_CLAIMS.read(tx.connection, UNSYNCED, kept.claims)
    under_way = MOVES.all(tx.connection, state=MoveState.MOVING) if of_claims else ()
    moving = frozenset(move.consumer_uuid for move in under_way).intersection(of_claims)
    stale = _differing(kept.claims, of_claims) | moving | kept.moving
    return _Kept(_reloading(tx, kept.census, stale), at, claims=of_claims, moving=moving)


def _reloading(tx: ReadTransaction, census: Census, stale: Collection[str]) -> Census:
    uuids = sorted(stale)
    batches = (uuids[start : start + _BATCH] for start in range(0, len(uuids), _BATCH))
    workloads = [each for batch in batches for each in load_workloads(tx, batch)]
    return census.replacing(tx.snapshot, (), workloads)


def _differing(before: Revisions, now: Revisions) -> set[str]:
    return set() if before is now else {uuid for uuid, _ in before.items() ^ now.items()}
