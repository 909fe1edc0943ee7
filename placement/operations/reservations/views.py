"""Reservations, as replies and pages show them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from placement.ledger.transactions import ReadTransaction
from placement.model import places, usage
from placement.model.claim import Claim, State
from placement.operations.reservations import record
from placement.operations.reservations.record import OPEN, RESERVATIONS, Reservation
from placement.store.claim_rows import CLAIMS


def listed(tx: ReadTransaction, **equal: str) -> list[dict[str, Any]]:
    """By start. Times are seconds since the epoch."""
    claims: dict[tuple[str, str | None], list[Claim]] = {}
    for claim in CLAIMS.where(tx.connection, CLAIMS.c.reservation.is_not(None)):
        if claim.held:
            claims.setdefault((claim.project, claim.reservation), []).append(claim)
    found = sorted(RESERVATIONS.all(tx.connection, **equal), key=lambda r: (r.start, r.key))
    return [_shown(tx, each, claims.get(each.key, [])) for each in found]


def projects(tx: ReadTransaction, state: str | None) -> set[str]:
    """Name the projects that have a reservation, in this state if one is given."""
    every = RESERVATIONS.all(tx.connection)
    return {each.project for each in every if state in (None, each.phase(tx.now))}


def shown(tx: ReadTransaction, reservation: Reservation) -> dict[str, Any]:
    return _shown(tx, reservation, record.holders(tx.connection, reservation))


def _shown(
    tx: ReadTransaction, reservation: Reservation, claims: Sequence[Claim]
) -> dict[str, Any]:
    phase, known = reservation.phase(tx.now), tx.snapshot.providers
    # What is promised is capacity on its nodes, so a claim that has moved off frees its place.
    there = [claim for claim in claims if claim.root_uuid in reservation.places]
    drawn: Counter[str] = Counter()
    for _, name, amount in usage.entries(usage.total(claim.reserved for claim in there)):
        drawn[name] += amount
    nodes = [
        {
            "node": record.node_label(tx.snapshot, uuid),
            "cluster": known[uuid].labels.get(places.CLUSTER) if uuid in known else None,
            "provider_uuid": uuid,
            "count": count,
        }
        for uuid, count in reservation.places.items()
    ]
    staying = (claim.name for claim in claims if claim.state != State.DESTROYING)
    same = ("name", "project", "resources", "count", "start", "end", "message")
    return {key: getattr(reservation, key) for key in same} | {
        "state": phase,
        "nodes": nodes,
        "drawn": {"claims": len(there), "resources": dict(drawn)},
        "overstayers": [] if phase in OPEN else sorted(staying),
    }
