"""Destroying a claim's guest, and then the claim: for its owner, on expiry, or as a victim."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from placement.claims import leases, releases, service
from placement.config.settings import Settings
from placement.jobs import building, consent, engine, migration, power
from placement.jobs.consent import ALLOW_DESTROY, ForeignGuest, NotAllowed
from placement.jobs.engine import Job, JobData, JobFailed, JobState, Kind, Run, Step, Wait
from placement.ledger.transactions import Transaction
from placement.model.claim import Claim, State
from placement.model.order import CannotChange
from placement.model.state import ClusterStale
from placement.operations import waiters
from placement.proxmox import Upid
from placement.store import claim_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS

SPARED_FOR = 3600.0
"""Seconds until expiry and preemption try again on a guest that could not be destroyed."""


def delete(
    tx: Transaction, settings: Settings, claim: Claim, who: str, *, destroy: bool
) -> Claim | None:
    """The owner's DELETE. Returns the claim if it has to stay until its guest is gone."""
    if claim.state == State.DESTROYING:
        _insist(tx, claim, destroy)
        return claim
    if claim.state == State.CREATING:
        return building.abandon(tx, claim, who)
    if destroy and claim.cluster:
        return begin(tx, settings, claim, who, "Deleted with its guest.")
    if claim.state == State.QUEUED:
        waiters.dequeue(tx, claim)
    if claim.state == State.HELD:
        releases.note(tx, claim)
    migration.hold_arrival(tx, claim.uuid)
    service.release(tx, claim, who, "Deleted.")
    return None


def destroy_blocker(settings: Settings, claim: Claim) -> str | None:
    """Why the claim's guest may not be destroyed, as far as the ledger can tell."""
    if consent.is_adopted(claim):
        return f"The guest of {claim.name} was adopted, so it is not ours to destroy."
    if not consent.allows(settings.cluster.get(claim.cluster or ""), ALLOW_DESTROY):
        return consent.is_off(claim.cluster or f"of {claim.node}", ALLOW_DESTROY)
    return None


def begin(
    tx: Transaction,
    settings: Settings,
    claim: Claim,
    who: str,
    why: str,
    *,
    beneficiary: str = "",
    if_stopped: bool = False,
) -> Claim:
    """The caller checks the claim's consent. It keeps its resources until the guest is gone."""
    if obstacle := destroy_blocker(settings, claim):
        raise NotAllowed(obstacle)
    if claim.state not in (State.HELD, State.BOUND, State.LAPSED):
        raise CannotChange(f"The claim {claim.name} is {claim.state}.")
    guest = GUESTS.one(tx.connection, consumer_uuid=claim.uuid)
    data: JobData = {
        "vmid": claim.vmid or 0,
        "type": guest.kind if guest else None,
        "for": beneficiary,
        "if_stopped": if_stopped,
    }
    engine.start(tx, DESTROY, data, **engine.about(claim, who, why))
    return claim_rows.transition(tx, claim, claim.becoming(State.DESTROYING, message=why), who, why)


def _insist(tx: Transaction, claim: Claim, destroy: bool) -> None:
    """Make a destroy final if the claim's owner asks for it.

    Once its owner has asked too, neither a requester nor a restart of the guest calls it off.
    """
    for job in engine.active(tx.connection, consumer_uuid=claim.uuid) if destroy else ():
        data: JobData = {**job.data, "for": "", "if_stopped": False}
        engine.JOBS.save(tx.connection, replace(job, data=data))


def _check(run: Run) -> None:
    if guest := consent.own_guest(run):
        consent.check_destructive_call(run, consent.claim_of(run), guest, ALLOW_DESTROY)
        if run.job.data["if_stopped"] and run.actions.status(guest.ref).running:
            raise JobFailed(f"The guest {guest.ref.vmid} has been started again.")


def _shut_down(run: Run) -> Upid | None:
    with run.term.ledger.database.read() as connection:
        others = engine.active(connection, kind=DESTROY.name) if run.job.data["for"] else []
    # Nobody is evicted unless that is enough, so all the victims must have passed their check.
    if any(job.data["for"] == run.job.data["for"] and job.steps[0] == "check" for job in others):
        raise Wait("Another victim of the same claim is still being checked.")
    # Should it have been started since the check, Proxmox refuses to destroy it.
    if run.job.data["if_stopped"]:
        return None
    return power.halt(run, ALLOW_DESTROY, gently=True, check=_check_need)


def _check_need(run: Run) -> None:
    if run.job.data["for"]:
        claim, settings = consent.claim_of(run), run.settings
        try:
            with run.term.ledger.write() as tx:
                waiters.recheck_promise(tx, settings, claim)
        except ClusterStale as stale:
            raise Wait(stale.detail) from None


def _restart(run: Run) -> Upid | None:
    with suppress(ForeignGuest):
        if run.job.data.get("was_running") and consent.own_guest(run):
            return power.start(run)
    return None


def _finish(tx: Transaction, settings: Settings, job: Job) -> None:
    if job.state != JobState.DONE:
        _spare(tx, job)
    elif claim := CLAIMS.one(tx.connection, uuid=job.consumer_uuid):
        claim_rows.note(tx, claim, job.who, "destroyed", job.why)
        service.release(tx, claim, job.who, "Its guest is gone.", guest_is_gone=True)
        waiters.victim_gone(tx, settings, claim)


def _spare(tx: Transaction, job: Job) -> None:
    """Put the claim back as it was before its destroy."""
    claim = CLAIMS.one(tx.connection, uuid=job.consumer_uuid)
    if claim is None:
        return
    message = f"Its guest was not destroyed. {job.error}"
    until = None if job.cancelled else tx.now + SPARED_FOR
    claim = replace(claim, message=message, spared_until=until)
    if GUESTS.one(tx.connection, consumer_uuid=claim.uuid):
        claim_rows.transition(
            tx, claim, claim.becoming(State.BOUND, deadline=None), "jobs", message
        )
    elif claim.deadline is not None:
        claim_rows.transition(tx, claim, claim.becoming(State.HELD), "jobs", message)
    else:  # It had lapsed, or its guest has vanished meanwhile.
        claim_rows.note(tx, claim, "jobs", "spared", message)
        leases.lapse(tx, claim, "jobs", message)
    waiters.victim_stays(tx, claim)


DESTROY = Kind(
    "destroy",
    (
        Step("check", _check),
        Step("shutdown", _shut_down, undo=(Step("restart", _restart),)),
        Step("destroy", partial(power.destroy, setting=ALLOW_DESTROY, check=_check_need)),
    ),
    _finish,
    _spare,
)
