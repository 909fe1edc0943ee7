"""Claims with `create`: where they may go, and what a build does to the books."""

from dataclasses import replace
from ipaddress import ip_interface

from placement.claims import selection, service
from placement.claims.service import CannotChange, Order
from placement.config.settings import Settings, look_up
from placement.errors import Invalid
from placement.jobs import build_steps, consent, engine
from placement.jobs.consent import ALLOW_CREATE, NotAllowed
from placement.jobs.engine import JOBS, Job, JobState, Kind
from placement.ledger.books import Transaction
from placement.model import places
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.model.guest_spec import Blueprint
from placement.scheduler.names import DISK_GB
from placement.scheduler.query import Restriction
from placement.store import claim_rows, guest_rows, identifiers, move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS

BUILD_FAILED = "placement.build_failed"


def confined(tx: Transaction, settings: Settings, order: Order) -> Order:
    """The order, kept to the clusters where its guest may be built."""
    request, clusters = order.request, settings.clusters
    if not request.create:
        return order
    if request.cluster:
        clusters = [look_up("cluster", request.cluster, settings.cluster)[1]]
    if not any(cluster.allow_create for cluster in clusters):
        names = ", ".join(cluster.name for cluster in clusters)
        no_cluster = f"create needs a [[cluster]] with {ALLOW_CREATE} in the config."
        raise NotAllowed(consent.is_off(names, ALLOW_CREATE) if names else no_cluster)
    allowed = [places.of_cluster(tx.snapshot, each.name) for each in clusters if each.allow_create]
    rule = Restriction(ALLOW_CREATE, f"where {ALLOW_CREATE} is off", frozenset().union(*allowed))
    return replace(order, restrictions=(*order.restrictions, rule))


def check_addresses(settings: Settings, blueprint: Blueprint) -> None:
    for text in (each for each in blueprint.addressing() if "/" in each):
        try:
            address = ip_interface(text).ip
        except ValueError:
            raise Invalid(f"create: {text} is not an IP address.") from None
        number = int(address)
        for name, pool in settings.ip_pools.items():
            if address in pool.subnet and any(low <= number <= high for low, high in pool.spans):
                raise Invalid(f"create: {address} belongs to the IP pool {name}. Use ip_pool.")


def begin_if_due(tx: Transaction, settings: Settings, claim: Claim, order: Order) -> Claim:
    """Start the build of a claim that has `create`, holds its room and has no guest."""
    blueprint = order.request.create
    if blueprint is None or claim.state != State.HELD:
        return claim
    if not consent.allows(settings.cluster.get(claim.cluster or ""), ALLOW_CREATE):
        raise NotAllowed(consent.is_off(claim.cluster or f"of {claim.node}", ALLOW_CREATE))
    selection.check_open(tx, settings, claim.cluster)  # Or its guest might exist, unseen.
    if move_rows.under_way(tx.connection, claim.uuid):
        raise CannotChange(f"The claim {claim.name} is moving. Confirm or revert the move first.")
    source = str(claim.details.get("template_vmid") or order.request.source)
    storages = {part["provider"] for part in claim.parts.values() if DISK_GB in part["resources"]}
    engine.start(
        tx,
        BUILD,
        **engine.about(claim, order.user, f"From {order.request.source}."),
        data={
            "vmid": claim.vmid,
            "type": blueprint.type,
            "source": source,
            "storages": sorted(storages),
        },
        secrets=blueprint.secrets,
    )
    return claim_rows.save(tx, replace(claim, state=State.CREATING, deadline=None))


def abandon(tx: Transaction, claim: Claim, who: str) -> Claim:
    """Have the build undone. The claim goes when that is done."""
    for job in engine.active(tx.connection, consumer_uuid=claim.uuid, kind=BUILD.name):
        engine.cancel(tx, job, f"{who} deleted the claim.")
    claim_rows.note(tx, claim, who, "destroying", "Deleted during its build.")
    return claim_rows.save(tx, replace(claim, state=State.DESTROYING))


def _finish(tx: Transaction, settings: Settings, job: Job) -> None:
    claim = CLAIMS.one(tx.connection, uuid=job.consumer_uuid)
    if claim is None:
        return
    if job.state == JobState.FAILED:
        left = job.data.get("undo_failed") or job.data.get("stranger")
        undone = bool(job.data.get("begun")) and not left
        if job.data.get("stranger"):  # Or it would inherit an address that it was never given.
            identifiers.hold_exactly(tx, claim.uuid)
        elif left and job.data.get("begun"):  # What could not be undone keeps its room.
            _record_guest(tx, claim, job)
        why = f"Its build failed. {job.error}"
        service.release(tx, claim, "jobs", why, guest_is_gone=undone)
        if not job.cancelled:
            claim_rows.save(tx, claim.failed(BUILD_FAILED, why), is_new=True)
            claim_rows.note(tx, claim, "jobs", "failed", why)
    elif job.cancelled:  # During its very last task.
        undoing = replace(job, state=JobState.UNDOING, steps=job.undo, undo=[], ended_at=None)
        JOBS.save(tx.connection, replace(undoing, error="The claim was deleted."))
    else:
        claim_rows.save(tx, replace(claim, state=State.BOUND, message=None))
        _record_guest(tx, claim, job)
        claim_rows.note(
            tx, claim, job.who, "created", f"{job.why} It is {claim.cluster}/{claim.vmid}."
        )


def _record_guest(tx: Transaction, claim: Claim, job: Job) -> None:
    """Without waiting for sync, which then corrects the guest's record, or misses the guest."""
    if GUESTS.one(tx.connection, cluster=job.cluster, vmid=claim.vmid) is None:
        guest = Guest(
            cluster=job.cluster,
            vmid=job.data["vmid"],
            kind=job.data["type"],
            name=None,
            node=str(claim.node),
            template=False,
            consumer_uuid=claim.uuid,
            charge=None,
        )
        guest_rows.hold_identifiers(tx, guest_rows.save(tx, guest))


def _leave_to_sync(tx: Transaction, job: Job) -> None:
    """Sync binds the claim if its guest exists. Otherwise it lapses, once jobs are resumed."""
    why = "Its build was under way in the backup. If its guest exists, check that it is complete."
    for claim in CLAIMS.all(tx.connection, uuid=job.consumer_uuid):
        claim_rows.save(tx, replace(claim, state=State.HELD, deadline=tx.now, message=why))
        claim_rows.note(tx, claim, "restore", "flagged", why)


BUILD = Kind("build", build_steps.STEPS, _finish, _leave_to_sync)
