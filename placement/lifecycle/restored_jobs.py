"""What becomes of the jobs in a backup. Each may have ended long ago, and its guest be in use."""

from dataclasses import replace

from placement.claims import record
from placement.claims.record import CLAIMS, Claim, State
from placement.ledger.books import Transaction
from placement.lifecycle import jobs, removal
from placement.lifecycle.building import BUILD
from placement.lifecycle.jobs import JOBS, JobState

CALLED_OFF = "It was called off, since it came from a backup and may have ended already."


def call_off(tx: Transaction) -> None:
    """End builds and destroys as they stand. A migration looks where its guest is, so it stays."""
    for job in jobs.active(tx.connection):
        if job.kind not in (BUILD.name, removal.DESTROY.name):
            continue
        job = replace(job, state=JobState.FAILED, cancelled=True, error=CALLED_OFF)
        job = replace(job, steps=[], task=None, message=None, secrets={}, ended_at=tx.now)
        JOBS.save(tx.connection, job)
        for claim in CLAIMS.all(tx.connection, uuid=job.consumer_uuid):
            if job.kind == BUILD.name:
                _leave_to_sync(tx, claim)
            else:
                removal.spare(tx, claim, job)


def _leave_to_sync(tx: Transaction, claim: Claim) -> None:
    """Sync binds it if its guest exists. Otherwise it lapses, once jobs are resumed."""
    why = "Its build was under way in the backup. If its guest exists, check that it is complete."
    record.save(tx, replace(claim, state=State.HELD, deadline=tx.now, message=why))
    record.note(tx, claim, "jobs", "flagged", why)
