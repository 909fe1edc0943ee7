"""What becomes of the work in a backup. It may have ended long ago, and its guests be in use."""

from dataclasses import replace

from placement.claims import record
from placement.claims.record import CLAIMS, State
from placement.ledger.books import Transaction
from placement.lifecycle import jobs, waiters
from placement.lifecycle.duties import KINDS
from placement.lifecycle.jobs import JOBS, JobState

CALLED_OFF = "placement.called_off"
_WHY = "It was called off, since it came from a backup and may have ended already."


def call_off(tx: Transaction) -> None:
    """End every job as it stands, with no further step and no undoing, and empty the queue."""
    kinds = {kind.name: kind for kind in KINDS}
    for job in jobs.active(tx.connection):
        job = replace(job, state=JobState.FAILED, cancelled=True, error=_WHY, ended_at=tx.now)
        job = replace(job, steps=[], task=None, message=None, secrets={})
        JOBS.save(tx.connection, job)
        kinds[job.kind].after_restore(tx, job)
    for claim in CLAIMS.all(tx.connection, state=State.QUEUED):
        waiters.dequeue(tx, claim)
        why = "It was queued in the backup. Adopt its guest if it has one, or else claim again."
        record.note(tx, record.save(tx, claim.failed(CALLED_OFF, why)), "restore", "failed", why)
