"""Claims with `create`: where they may go, and what a build does to the ledger."""

from dataclasses import replace
from ipaddress import ip_interface

from placement.claims import service
from placement.config.settings import Settings, look_up
from placement.errors import Invalid
from placement.jobs import build_steps, consent, engine
from placement.jobs.consent import ALLOW_CREATE, ALLOW_HA, NotAllowed
from placement.jobs.engine import JOBS, Job, JobData, JobState, Kind
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import build_checks, devices, places
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.model.guest_spec import GuestSpec
from placement.model.order import CannotChange, Order
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
from placement.scheduler.names import DISK_GB
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot
from placement.store import claim_rows, guest_rows, identifiers, move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS

BUILD_FAILED = "placement.build_failed"


def confined(snapshot: Snapshot, settings: Settings, order: Order) -> Order:
    """The order, kept to the clusters where its guest may be built."""
    request, clusters = order.request, settings.clusters
    if not request.create:
        return order
    if request.cluster:
        clusters = [look_up("cluster", request.cluster, settings.cluster)[1]]
    for setting in _settings_needed(request.create):
        names = ", ".join(cluster.name for cluster in clusters)
        if not (clusters := [each for each in clusters if consent.allows(each, setting)]):
            no_cluster = f"create needs a [[cluster]] with {setting} in the config."
            raise NotAllowed(consent.is_off(names, setting) if names else no_cluster)
        allowed = frozenset().union(*(places.of_cluster(snapshot, c.name) for c in clusters))
        order = order.limited(Restriction(setting, f"where {setting} is off", allowed))
    return order


def check(settings: Settings, request: ClaimRequest, before: Claim | None) -> None:
    """Refuse a `create` that cannot work. One that a claim holds already is not judged again."""
    if not (spec := request.create):
        return
    _check_addresses(settings, spec)
    if before and before.held and before.asked.create == spec:
        return
    pools = (
        p
        for name, p in settings.ip_pools.items()
        if name.lower() == (request.ip_pool or "").lower()
    )
    if problem := next(build_checks.of_request(request, spec, next(pools, None)), None):
        raise Invalid(problem)


def _settings_needed(spec: GuestSpec) -> tuple[str, ...]:
    return (ALLOW_CREATE, ALLOW_HA) if spec.ha else (ALLOW_CREATE,)


def _check_addresses(settings: Settings, spec: GuestSpec) -> None:
    for text in (each for each in spec.addressing() if "/" in each):
        try:
            address = ip_interface(text).ip
        except ValueError:
            raise Invalid(f"create: {text} is not an IP address.") from None
        number = int(address)
        for name, pool in settings.ip_pools.items():
            if address in pool.subnet and any(low <= number <= high for low, high in pool.spans):
                raise Invalid(f"create: {address} belongs to the IP pool {name}. Use ip_pool.")


def is_due(tx: ReadTransaction, state: ClusterState, claim: Claim, order: Order) -> bool:
    """Whether the claim has `create`, a place and no guest. Raises if it may not be built."""
    if order.request.create is None or claim.state != State.HELD:
        return False
    for setting in _settings_needed(order.request.create):
        if not consent.allows(state.settings.cluster.get(claim.cluster or ""), setting):
            raise NotAllowed(consent.is_off(claim.cluster or f"of {claim.node}", setting))
    state.check_open(claim.cluster)  # Or its guest might exist, unseen.
    if move_rows.under_way(tx.connection, claim.uuid):
        raise CannotChange(f"The claim {claim.name} is moving. Confirm or revert the move first.")
    return True


def begin(tx: Transaction, claim: Claim, order: Order) -> Claim:
    """Start a build that `is_due`."""
    spec, why = order.request.create, f"From {order.request.source}."
    if spec is None or claim.vmid is None:
        raise ValueError("A build needs create and a VMID.")
    storages = {part["provider"] for part in claim.parts.values() if DISK_GB in part["resources"]}
    node = tx.snapshot.providers[str(claim.root_uuid)]
    data: JobData = {
        "vmid": claim.vmid,
        "type": spec.type,
        "source": str(claim.details.get("template_vmid") or order.request.source),
        "storages": sorted(storages),
        "devices": devices.as_mappings(node, claim.reserved.get(node.uuid, {})),
    }
    # Progress names each step, and must not report work that nobody asked for.
    asked = {"start": spec.start, "add_to_ha": spec.ha}
    steps = [step.name for step in BUILD.steps if asked.get(step.name, True)]
    whose = engine.about(claim, order.user, why)
    engine.start(tx, BUILD, data, **whose, secrets=spec.secrets, steps=steps)
    return claim_rows.transition(tx, claim, claim.creating(), order.user, why)


def abandon(tx: Transaction, claim: Claim, who: str) -> Claim:
    """Have the build undone. The claim goes when that is done."""
    for job in engine.active(tx.connection, consumer_uuid=claim.uuid, kind=BUILD.name):
        engine.cancel(tx, job, f"{who} deleted the claim.")
    doomed = claim.becoming(State.DESTROYING)
    return claim_rows.transition(tx, claim, doomed, who, "Deleted during its build.")


def _finish(tx: Transaction, settings: Settings, job: Job) -> None:
    claim = CLAIMS.one(tx.connection, uuid=job.consumer_uuid)
    if claim is None:
        return
    if job.state == JobState.FAILED:
        left = job.data.get("undo_failed") or job.data.get("stranger")
        undone = bool(job.data.get("begun")) and not left
        if job.data.get("stranger"):  # Or it would inherit an address that it was never given.
            identifiers.hold_exactly(tx, claim.uuid)
        elif left and job.data.get("begun"):  # What could not be undone keeps its resources.
            _record_guest(tx, claim, job)
        why = f"Its build failed. {job.error}"
        service.release(tx, claim, "jobs", why, guest_is_gone=undone)
        if not job.cancelled:
            claim_rows.transition(tx, claim, claim.failed(BUILD_FAILED, why), "jobs", why)
    elif job.cancelled:  # During its very last task.
        undoing = replace(job, state=JobState.UNDOING, steps=job.undo, undo=[], ended_at=None)
        JOBS.save(tx.connection, replace(undoing, error="The claim was deleted."))
    else:
        why = f"{job.why} It is {claim.cluster}/{claim.vmid}."
        claim_rows.transition(tx, claim, claim.becoming(State.BOUND, message=None), job.who, why)
        _record_guest(tx, claim, job)


def _record_guest(tx: Transaction, claim: Claim, job: Job) -> None:
    """Record the guest that a build has made.

    Without waiting for sync, which then corrects the guest's record, or misses the guest.
    """
    if seen := GUESTS.one(tx.connection, cluster=job.cluster, vmid=claim.vmid):
        # Sync saw it half built, and rules must not lose sight of it until the next round.
        asked, facts = claim.identity, seen.facts
        facts = replace(facts, tags=tuple(asked.tags) or facts.tags, pool=facts.pool or asked.pool)
        if facts != seen.facts:
            guest_rows.save(tx, replace(seen, facts=facts))
    else:
        guest = Guest(
            cluster=job.cluster,
            vmid=job.data["vmid"],
            kind=job.data["type"] or "qemu",
            name=None,
            node=str(claim.node),
            template=False,
            consumer_uuid=claim.uuid,
            charge=None,
        )
        guest_rows.hold_identifiers(tx, guest_rows.save(tx, guest))


def _leave_to_sync(tx: Transaction, job: Job) -> None:
    """Put a claim whose build was in a backup back to held.

    Sync binds the claim if its guest exists. Otherwise it lapses, once jobs are resumed.
    """
    why = "Its build was under way in the backup. If its guest exists, check that it is complete."
    for claim in CLAIMS.all(tx.connection, uuid=job.consumer_uuid):
        held = claim.becoming(State.HELD, deadline=tx.now, message=why)
        claim_rows.transition(tx, claim, held, "restore", why)


BUILD = Kind("build", build_steps.STEPS, _finish, _leave_to_sync)
