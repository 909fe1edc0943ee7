"""What the operator has allowed, and the proof that a guest is a claim's own."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from placement.config.cluster import ClusterSettings
from placement.errors import Forbidden
from placement.jobs.engine import JobFailed, Run, Wait
from placement.ledger.transactions import ReadTransaction
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.proxmox import GuestConfig, GuestRef, Upid, errors
from placement.store.claim_rows import CLAIMS

ALLOW_CREATE, ALLOW_DESTROY, ALLOW_MIGRATE = "allow_create", "allow_destroy", "allow_migrate"
ALLOW_HA, ALLOW_REBOOT = "allow_ha", "allow_reboot"


class NotAllowed(Forbidden):
    code = "placement.not_allowed"


class ForeignGuest(JobFailed):
    """The guest on the claim's VMID is not the claim's."""


@dataclass(frozen=True)
class Proven:
    ref: GuestRef
    config: GuestConfig


def is_off(cluster: str, setting: str) -> str:
    return f"{setting} is off for the cluster {cluster}. An operator can set it in the config."


def allows(cluster: ClusterSettings | None, setting: str) -> bool:
    return bool(cluster and getattr(cluster, setting))


def is_adopted(claim: Claim) -> bool:
    """Such a claim shows no marker."""
    return claim.details.get("marker", claim.marker) is None


def is_untouchable(claim: Claim, guest: Guest | None) -> bool:
    """Whether the ledger already shows that a destroy would be refused, whatever is allowed."""
    return is_adopted(claim) or bool(guest and (guest.template or guest.facts.protected))


def claim_of(run: Run) -> Claim:
    with run.term.ledger.read() as reading:
        return _claim(run, reading)


def own_guest(run: Run) -> Proven | None:
    """The guest of the job's claim, as it is now. None is proof that there is none."""
    claim, kind, vmid = claim_of(run), run.job.data["type"], run.job.data["vmid"]
    # It is nearly always where the ledger has it, and to locate it is to list the whole cluster.
    if kind and claim.node:
        with suppress(errors.GuestMissing, errors.NodeUnreachable):
            return _proven(run, claim, GuestRef(claim.node, kind, vmid))
    row = run.locate(vmid)
    return _proven(run, claim, row.ref) if row else None


def destructive_call(run: Run, guest: GuestRef, setting: str, act: Callable[[], Upid]) -> Upid:
    """Send a stop, shutdown or destroy, with consent and proof. Every one goes through here.

    Proxmox cannot be fenced, and none of these calls takes a digest. So a window is left, from
    the reading of the config until Proxmox acts. It holds one read of our own database, no write.
    """

    def checked() -> Upid:
        proven = _proven(run, claim_of(run), guest)
        with run.term.ledger.read() as reading:
            run.check(reading)
            claim = _claim(run, reading)
        check_destructive_call(run, claim, proven, setting)
        return act()

    return run.send(checked)


def check_destructive_call(run: Run, claim: Claim, guest: Proven, setting: str) -> None:
    if not allows(run.cluster, setting):
        raise JobFailed(is_off(run.job.cluster, setting))
    if is_adopted(claim):
        raise JobFailed(f"The guest {guest.ref.vmid} was adopted, so it is not ours to destroy.")
    if guest.config.protected:
        raise JobFailed(f"The guest {guest.ref.vmid} is protected in Proxmox.")


def _claim(run: Run, reading: ReadTransaction) -> Claim:
    job = run.job
    claim = CLAIMS.one(
        reading.connection, uuid=job.consumer_uuid, cluster=job.cluster, vmid=job.data["vmid"]
    )
    if claim is None or claim.state not in (State.CREATING, State.DESTROYING):
        raise JobFailed("The claim no longer asks for this.")
    return claim


def _proven(run: Run, claim: Claim, guest: GuestRef) -> Proven:
    config = run.actions.config(guest)
    # A placeholder has no description yet, so it could be anybody's.
    if not config.placeholder:
        if (run.job.cluster, guest.vmid) != (claim.cluster, claim.vmid) or (
            claim.marker not in config.description
        ):
            raise ForeignGuest(
                f"The guest {guest.vmid} does not have the claim's marker in its description, "
                "so it may be somebody else's."
            )
        if config.template:
            raise JobFailed(f"The guest {guest.vmid} has been made a template.")
    if config.lock:
        raise Wait(f"The guest {guest.vmid} is locked ({config.lock}).")
    return Proven(guest, config)
