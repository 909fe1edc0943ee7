"""Beginning the move of one guest or claim, at its owner's request."""

from dataclasses import dataclass
from typing import Any

from placement.claims import moves
from placement.config.section import setting
from placement.config.settings import Settings
from placement.forms import Flag
from placement.jobs import migration
from placement.jobs.migration_spec import MigrationSpec
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model.move import CannotMove, Move, MoveRequest
from placement.operations import migration_plans, spare
from placement.operations.apply import apply
from placement.planning.plan import Plan
from placement.store.guest_rows import GUESTS
from placement.store.workloads import load_workload


@dataclass(frozen=True, kw_only=True)
class BeginRequest(MoveRequest):
    migrate: bool = setting(
        Flag(), False, about="Have the service migrate. Otherwise you run the move's `command`."
    )


def begin(
    tx: ReadTransaction, settings: Settings, consumer: str, request: BeginRequest, who: str
) -> tuple[Move, dict[str, Any]]:
    """Give the move, and how it is shown. Only a `Transaction` holds its target."""
    guest = GUESTS.one(tx.connection, consumer_uuid=consumer)
    if request.migrate:
        if guest is None:
            raise CannotMove("It has no guest that sync knows, so there is nothing to migrate.")
        migration_plans.check_may_migrate(settings, guest.cluster)
    move = moves.plan(tx, settings, consumer, request, spare.kept(tx, settings))
    if not isinstance(move, Move):
        if isinstance(tx, Transaction):
            [move] = apply(tx, settings, Plan(moves=[move]), who)
        else:
            move = moves.prepared(tx, settings, move)
    if request.migrate and isinstance(tx, Transaction):
        migration_plans.queue(tx, [load_workload(tx, consumer)], who, f"{who} asked for it.")
    job = migration.by_move(tx).get(move.migration_uuid)
    is_theirs = guest and not (job or request.migrate)
    command = MigrationSpec.of(tx.snapshot, guest, move).command if guest and is_theirs else None
    return move, {**vars(move), "command": command, "job": job and job.id}
