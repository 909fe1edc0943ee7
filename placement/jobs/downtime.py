"""Shutting down a guest that cannot leave its node, and starting it again after the work."""

import math
from typing import Literal

from placement.jobs import consent, engine
from placement.jobs.consent import ALLOW_MIGRATE
from placement.jobs.engine import Job, JobData, JobFailed, JobState, Kind, Run, Step, Wait
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model.actions import Action
from placement.model.claim import State
from placement.model.guest import Guest
from placement.model.workload import Workload
from placement.proxmox import GuestRef, Upid
from placement.store import events, guest_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS

LEAST_GRACE = 180
"""Seconds. It is what Proxmox gives a guest when its node reboots."""
_HA_FAILED = "error"


def start(tx: Transaction, kind: Kind, workload: Workload, who: str, why: str) -> Job:
    """Begin a `SHUT_DOWN` or a `START_AGAIN` of a guest."""
    if (guest := workload.guest) is None:
        raise ValueError("Only a guest can be shut down or started.")
    data: JobData = {"vmid": guest.vmid, "source": guest.node, "appeared": guest.tracking.appeared}
    whose = {"cluster": guest.cluster, "consumer_uuid": workload.uuid, "project": workload.project}
    return engine.start(tx, kind, data, subject=workload.subject, who=who, why=why, **whose)


def _shut_down(run: Run) -> Upid | None:
    ref = _locate(run)
    if ref is None or not run.actions.status(ref).running:
        return None
    run.await_earlier_write()
    with run.saving(data={"was_running": True}) as tx:
        _mark(tx, run.job, "begun")

    def act() -> Upid:
        if not run.cluster.allow_migrate:
            raise JobFailed(consent.is_off(run.job.cluster, ALLOW_MIGRATE))
        return run.actions.shutdown(ref, max(LEAST_GRACE, math.ceil(run.cluster.shutdown_grace)))

    return run.send(act)


def _start_again(run: Run) -> Upid | None:
    with run.term.ledger.read() as tx:
        if CLAIMS.one(tx.connection, uuid=run.job.consumer_uuid, state=State.DESTROYING):
            return None
        if engine.active(tx.connection, kind=SHUT_DOWN.name, consumer_uuid=run.job.consumer_uuid):
            raise Wait("It is still being shut down.")
    ref = _locate(run)
    if ref is None or run.actions.status(ref).running:
        return None
    run.await_earlier_write()
    run.remember(was_running=False)
    return run.send(lambda: run.actions.start(ref))


def _locate(run: Run) -> GuestRef | None:
    """Find the very guest that was meant. One that has left its node need not be shut down."""
    with run.term.ledger.read() as reading:
        if _guest(reading, run.job) is None:
            return None
    row = run.locate(run.job.data["vmid"])
    if row is None or (row.ref.node != run.job.data["source"] and run.job.kind == SHUT_DOWN.name):
        return None
    if row.lock:
        raise Wait(f"The guest {row.ref.vmid} is locked ({row.lock}).")
    if row.ha_state == _HA_FAILED and run.job.kind == START_AGAIN.name:
        raise JobFailed("HA has it in the error state.")
    return row.ref


def _guest(tx: ReadTransaction, job: Job) -> Guest | None:
    guest = GUESTS.one(tx.connection, cluster=job.cluster, vmid=job.data["vmid"])
    return guest if guest and guest.tracking.appeared == job.data["appeared"] else None


def _mark(tx: Transaction, job: Job, downtime: Literal["begun", "over"]) -> None:
    if guest := _guest(tx, job):
        guest_rows.save(tx, guest.tracked(downtime=downtime))


def _tell(tx: Transaction, job: Job, action: Action) -> None:
    if job.state == JobState.DONE:
        events.record(tx, job.who, action, job.subject, job.why, job.project)


def _after_shutdown(tx: Transaction, job: Job) -> None:
    if job.data.get("was_running"):
        _tell(tx, job, "shut_down")


def _after_start(tx: Transaction, job: Job) -> None:
    _mark(tx, job, "over")
    if job.state == JobState.FAILED:
        events.record(tx, job.who, "start_failed", job.subject, job.error or "", job.project)
    elif "was_running" in job.data:
        _tell(tx, job, "started_again")


SHUT_DOWN = Kind(
    "shutdown",
    (Step("shutdown", _shut_down),),
    finish=lambda tx, _, job: _after_shutdown(tx, job),
    after_restore=_after_shutdown,
)
START_AGAIN = Kind(
    "start",
    (Step("start", _start_again, patient=True),),
    finish=lambda tx, _, job: _after_start(tx, job),
    after_restore=_after_start,
)
