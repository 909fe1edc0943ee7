"""What a restore does to the backup that it loads, which may be long out of date."""

from dataclasses import replace

from sqlalchemy import update

from placement.jobs import engine
from placement.jobs.engine import JOBS, JobState
from placement.ledger.transactions import Transaction
from placement.model.claim import State
from placement.operations import migration_plans, waiters
from placement.operations.tasks import KINDS
from placement.store import claim_rows, plan_rows
from placement.store.claim_rows import CLAIMS
from placement.store.clusters import CLUSTERS
from placement.store.guest_rows import GUESTS
from placement.store.plan_rows import PLANS

CALLED_OFF = "placement.called_off"
_WHY = "It was called off, since it came from a backup and may have ended already."


def distrust(tx: Transaction, why: str) -> None:
    """Mark all that sync must see again before it is relied on."""
    unseen = update(CLUSTERS.table).values(stale_at=None, unread=None, read=[], skipped=[])
    tx.connection.execute(unseen.values(problem=why))
    synced = update(CLAIMS.table).where(CLAIMS.c.cluster.is_not(None))
    tx.connection.execute(synced.values(restored=True, conflict=None))
    # A guest that is stopped now, as it was then, may well have run in between.
    tx.connection.execute(update(GUESTS.table).values(stopped_since=None))


def call_off(tx: Transaction) -> None:
    """End every job as it stands, with no further step and no undoing, and empty the queue."""
    kinds = {kind.name: kind for kind in KINDS}
    for job in engine.active(tx.connection):
        job = replace(job, state=JobState.FAILED, cancelled=True, error=_WHY, ended_at=tx.now)
        job = replace(job, steps=[], task=None, message=None, secrets={})
        JOBS.save(tx.connection, job)
        kinds[job.kind].after_restore(tx, job)
    for plan in plan_rows.under_way(tx.connection):
        migration_plans.end(tx, replace(plan, stopped=True))
    for drain in PLANS.all(tx.connection, kind=plan_rows.DRAIN):
        if drain.details.get("shutdowns"):
            PLANS.save(tx.connection, replace(drain, stopped=True))
    for claim in CLAIMS.all(tx.connection, state=State.QUEUED):
        waiters.dequeue(tx, claim)
        why = "It was queued in the backup. Adopt its guest if it has one, or else claim again."
        claim_rows.transition(tx, claim, claim.failed(CALLED_OFF, why), "restore", why)
