"""What the rows of nodes, guests and claims show beyond the records themselves."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from placement.api.dashboard.layout import own
from placement.api.routing import Call
from placement.ledger import consumers
from placement.ledger.transactions import ReadTransaction
from placement.model import places, usage
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.move import Move, MoveState
from placement.operations import deadlines, drain_progress
from placement.operations.deadlines import Deadlines
from placement.scheduler.model import Resources
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.store import event_search
from placement.store.claim_rows import CLAIMS
from placement.store.move_rows import MOVES
from placement.store.overview import Node
from placement.tokens import Role

SHOWN = (VCPU, MEMORY_MB, DISK_GB)


@dataclass(frozen=True)
class NodeNote:
    incoming: int
    drain: str | None = None
    """The state of its drain."""
    reason: str | None = None
    """For its cordon."""


@dataclass(frozen=True)
class GuestRow:
    guest: Guest
    size: Resources
    node_uuid: str | None
    claim: Claim | None
    move: Move | None


@dataclass(frozen=True)
class ClaimRow:
    claim: Claim
    size: Resources
    """What it holds, or what it asks for if it holds nothing."""
    deadlines: Deadlines
    move: Move | None


def visible_moves(call: Call, reading: ReadTransaction) -> Mapping[str, Move]:
    """Return the moves under way, by consumer. Only an admin sees more than its own claims'."""
    moves = {m.consumer_uuid: m for m in MOVES.all(reading.connection, state=MoveState.MOVING)}
    if call.caller.role is Role.ADMIN or not moves:
        return moves
    return {uuid: moves[uuid] for uuid in _own_claims(call, reading, list(moves))}


def node_notes(call: Call, reading: ReadTransaction, nodes: Sequence[Node]) -> dict[str, NodeNote]:
    """By UUID. Drains and the events of nodes are for admins, as in the API."""
    incoming = Counter(move.target_uuid for move in visible_moves(call, reading).values())
    notes = {node.uuid: NodeNote(incoming[node.uuid]) for node in nodes}
    for node in nodes:
        if node.cordoned and call.caller.role is Role.ADMIN:
            root = reading.snapshot.providers[node.uuid]
            state = drain_progress.of(reading, call.settings, root).state
            reason = event_search.cordon_reason(reading.connection, node.name)
            notes[node.uuid] = NodeNote(
                incoming[node.uuid], None if state == "idle" else state, reason
            )
    return notes


def guest_table(call: Call, reading: ReadTransaction, guests: Sequence[Guest]) -> list[GuestRow]:
    claims = _own_claims(call, reading, [guest.consumer_uuid for guest in guests])
    moves = visible_moves(call, reading)

    def row(guest: Guest) -> GuestRow:
        node = places.nodes_by_name(reading.snapshot, guest.cluster).get(guest.node)
        uuid, size = guest.consumer_uuid, usage.by_class(guest.charge or {})
        return GuestRow(guest, size, node.uuid if node else None, claims.get(uuid), moves.get(uuid))

    return list(map(row, guests))


def claim_table(call: Call, reading: ReadTransaction, claims: Sequence[Claim]) -> list[ClaimRow]:
    holders = consumers.get_many(reading.connection, [claim.uuid for claim in claims])
    due, moves = deadlines.of(reading.connection, claims), visible_moves(call, reading)

    def size(claim: Claim) -> Resources:
        holder = holders.get(claim.uuid) if claim.held else None
        return usage.by_class(holder.allocations) if holder else claim.asked.totals

    return [ClaimRow(each, size(each), due[each.uuid], moves.get(each.uuid)) for each in claims]


def _own_claims(call: Call, reading: ReadTransaction, uuids: Sequence[str]) -> dict[str, Claim]:
    ours = (CLAIMS.c[key] == value for key, value in own(call).items())
    found = CLAIMS.where(reading.connection, CLAIMS.c.uuid.in_(uuids), *ours)
    return {claim.uuid: claim for claim in found}
