"""Moves of claims and of synced guests. The caller migrates the guest, or asks the service to."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from placement.api.native.claim_view import ClaimView, MoveView, view
from placement.api.native.claims import NO_CLAIM
from placement.api.native.scope import DryRun, DryRunScope, Scope, path_vmid, require
from placement.api.routing import Call, Reply, native
from placement.claims import moves
from placement.config.section import schema_of
from placement.jobs import migration
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model.move import Move
from placement.operations import deadlines, single_moves, spare
from placement.operations.single_moves import BeginRequest
from placement.store import guest_rows
from placement.store.claim_rows import CLAIMS
from placement.tokens import Role

Step = Callable[[Call, Transaction, str], Move]

_NO_GUEST = "Sync knows no such guest."
_MAY_NOT = "`migrate` needs the cluster's `allow_migrate` (`placement.not_allowed`)."
_NO_TARGET = (
    "No node can take it (`placement.not_enough_resources`), or it cannot move now "
    "(`placement.cannot_move`), or the cluster would not survive a node's loss "
    "(`placement.failover_at_risk`)."
)
_NO_MOVE = (
    "No move was begun; or it has ended otherwise; or the service is migrating the guest, and "
    "the caller is no admin (`placement.cannot_move`)."
)
_CLAIM, _GUEST = "/claims/<name>/move", "/guests/<cluster>/<vmid>/move"
_ENDS_CLAIM: dict[str, Any] = {
    "query": Scope,
    "reply": ClaimView,
    "errors": {404: NO_CLAIM, 409: _NO_MOVE},
}
_ENDS_GUEST: dict[str, Any] = {"reply": MoveView, "errors": {404: _NO_GUEST, 409: _NO_MOVE}}


@native(
    "POST",
    _CLAIM,
    Role.CLAIMER,
    query=DryRunScope,
    body=schema_of(BeginRequest),
    reply=ClaimView,
    errors={403: _MAY_NOT, 404: NO_CLAIM, 409: _NO_TARGET},
)
def begin_claim_move(call: Call, name: str) -> Reply:
    """Hold capacity on another node, named in `status.move`. Until the move ends, both count."""
    with _access(call) as tx:
        claim = require(call, tx.connection, CLAIMS, "claim", name)
        move, shown = _begin(call, tx, claim.uuid)
    due = deadlines.fetch(call.ledger.database, [claim])
    reply = view(claim, due, move, dry_run=call.query.get("dry_run"))
    return Reply(reply | {"status": reply["status"] | {"move": shown}})


@native("POST", f"{_CLAIM}/confirm", Role.CLAIMER, **_ENDS_CLAIM)
def confirm_claim_move(call: Call, name: str) -> Reply:
    """End a claim's move on its target, and release the source."""
    return _for_claim(call, name, _confirm)


@native("POST", f"{_CLAIM}/revert", Role.CLAIMER, **_ENDS_CLAIM)
def revert_claim_move(call: Call, name: str) -> Reply:
    """End a claim's move on its source, and release the target."""
    return _for_claim(call, name, _revert)


@native(
    "POST",
    _GUEST,
    Role.ADMIN,
    query=DryRun,
    body=schema_of(BeginRequest),
    reply=MoveView,
    errors={403: _MAY_NOT, 404: _NO_GUEST, 409: _NO_TARGET},
)
def begin_guest_move(call: Call, cluster: str, vmid: str) -> Reply:
    """Hold capacity on another node for any guest that sync knows."""
    with _access(call) as tx:
        guest = guest_rows.require(tx.connection, cluster, path_vmid(vmid))
        return Reply(_begin(call, tx, guest.consumer_uuid)[1])


@native("POST", f"{_GUEST}/confirm", Role.ADMIN, **_ENDS_GUEST)
def confirm_guest_move(call: Call, cluster: str, vmid: str) -> Reply:
    """End a guest's move on its target, and release the source."""
    return _for_guest(call, cluster, vmid, _confirm)


@native("POST", f"{_GUEST}/revert", Role.ADMIN, **_ENDS_GUEST)
def revert_guest_move(call: Call, cluster: str, vmid: str) -> Reply:
    """End a guest's move on its source, and release the target."""
    return _for_guest(call, cluster, vmid, _revert)


def _access(call: Call) -> AbstractContextManager[ReadTransaction]:
    spare.warm(call.ledger, call.settings)
    return call.ledger.read() if call.query.get("dry_run") else call.ledger.write()


def _begin(call: Call, tx: ReadTransaction, consumer: str) -> tuple[Move, dict[str, Any]]:
    return single_moves.begin(tx, call.settings, consumer, call.body, call.caller.name)


def _confirm(call: Call, tx: Transaction, consumer: str) -> Move:
    if call.caller.role is not Role.ADMIN:
        migration.check_may_end(tx, consumer, as_arrived=True)
    moves.check_not_missing(tx, consumer)
    return moves.confirm(tx, consumer, call.caller.name)


def _revert(call: Call, tx: Transaction, consumer: str) -> Move:
    if call.caller.role is not Role.ADMIN:
        migration.check_may_end(tx, consumer, as_arrived=False)
    return moves.revert(tx, consumer, call.caller.name)


def _for_claim(call: Call, name: str, step: Step) -> Reply:
    with call.ledger.write() as tx:
        move = step(call, tx, require(call, tx.connection, CLAIMS, "claim", name).uuid)
        claim = require(call, tx.connection, CLAIMS, "claim", name)
        return Reply(view(claim, deadlines.of(tx.connection, [claim]), move))


def _for_guest(call: Call, cluster: str, vmid: str, step: Step) -> Reply:
    with call.ledger.write() as tx:
        guest = guest_rows.require(tx.connection, cluster, path_vmid(vmid))
        return Reply(step(call, tx, guest.consumer_uuid))
