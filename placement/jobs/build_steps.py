"""The steps that build a guest, and those that take an unfinished one away."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from placement.config.cluster import ClusterSettings
from placement.jobs import consent, guest_options, power
from placement.jobs.consent import ALLOW_CREATE, ALLOW_HA, ForeignGuest, Proven
from placement.jobs.engine import Job, JobFailed, Run, Step
from placement.model.claim import Claim
from placement.model.guest_spec import GuestSpec, is_ostemplate
from placement.proxmox import Upid, errors
from placement.scheduler.names import DISK_GB
from placement.units import GIB


def _make(run: Run) -> Upid | None:
    try:
        if consent.own_guest(run):
            return None
    except ForeignGuest:
        run.remember(stranger=True)
        raise JobFailed(f"Another guest has taken the VMID {run.job.data['vmid']}.") from None
    run.await_earlier_write()
    if not run.cluster.allow_create:
        raise JobFailed(consent.is_off(run.job.cluster, ALLOW_CREATE))
    claim, spec = _plan(run)
    _check_ha_allowed(run, spec)
    source, vmid = run.job.data["source"], run.job.data["vmid"]
    if not is_ostemplate(source):
        return _clone(run, claim, spec)
    options = guest_options.for_new_container(claim, spec) | dict(run.job.secrets)
    run.remember(begun=True)
    return run.send(lambda: run.actions.create_container(str(claim.node), vmid, source, options))


def _clone(run: Run, claim: Claim, spec: GuestSpec) -> Upid:
    vmid = int(run.job.data["source"])
    row = run.locate(vmid)
    template = row and run.actions.config(row.ref)
    # Cloning any other guest would hand its data to whoever may claim.
    if not (row and template and template.template and row.ref.kind == spec.type):
        raise JobFailed(f"There is no {spec.type} template {vmid}.")
    run.remember(
        begun=True,
        growth=guest_options.boot_disk_growth(claim, template),
        disks=guest_options.added_disks(claim, spec, {disk.key for disk in template.disks}),
        inherits_protection=template.protected,
    )
    clone = partial(
        run.actions.clone,
        row.ref,
        run.job.data["vmid"],
        description=guest_options.description(claim, spec),
        target=claim.node,
        storage=claim.parts[DISK_GB]["storage"] if spec.full else None,
        full=spec.full,
        pool=spec.options.get("pool"),
    )
    return run.send(clone)


def _unprotect(run: Run) -> None:
    """Take the protection off a new clone.

    A clone inherits its template's protection, which would keep even its undo from working.
    """
    if run.job.data.get("inherits_protection"):
        guest, changes = _built(run), {"protection": False}
        run.send(lambda: run.actions.update_config(guest.ref, changes, digest=guest.config.digest))


def _configure(run: Run) -> None:
    if "disks" not in run.job.data:  # It was not cloned by this job.
        return
    guest = _built(run)
    present = {disk.key for disk in guest.config.disks}
    changes = guest_options.for_clone(*_plan(run), guest.config) | dict(run.job.secrets)
    changes |= guest_options.added_devices(run.job.data.get("devices", ()), guest.config)
    changes |= {key: volume for key, volume in run.job.data["disks"].items() if key not in present}
    # Should an earlier attempt land after all, the digest refuses this one.
    run.send(lambda: run.actions.update_config(guest.ref, changes, digest=guest.config.digest))


def _resize(run: Run) -> Upid | None:
    if not (growth := run.job.data.get("growth")):
        return None
    guest, (key, size_gb) = _built(run), growth
    if any(
        disk.key == key and (disk.size_bytes or 0) >= size_gb * GIB for disk in guest.config.disks
    ):
        return None
    digest = guest.config.digest
    return run.send(lambda: run.actions.resize_disk(guest.ref, key, size_gb, digest=digest))


def _start(run: Run) -> Upid | None:
    return power.start(run) if _plan(run)[1].start else None


def _add_to_ha(run: Run) -> None:
    """Put the guest under HA. This comes last, since a start through HA reports no failure."""
    spec = _plan(run)[1]
    if spec.ha and not run.actions.is_under_ha(guest := _built(run).ref):
        _check_ha_allowed(run, spec)
        run.await_earlier_write()
        run.send(lambda: run.actions.add_to_ha(guest, started=spec.start))


def _remove_from_ha(run: Run) -> None:
    guest = consent.own_guest(run) if _plan(run)[1].ha else None
    if guest and run.actions.is_under_ha(guest.ref):
        # Should Proxmox refuse, the stop goes through HA, and the destroy purges the entry.
        with suppress(errors.MissingPrivilege, errors.Unsupported):
            run.send(lambda: run.actions.remove_from_ha(guest.ref))


def _check_ha_allowed(run: Run, spec: GuestSpec) -> None:
    if spec.ha and not run.cluster.allow_ha:
        raise JobFailed(consent.is_off(run.job.cluster, ALLOW_HA))


def _built(run: Run) -> Proven:
    if guest := consent.own_guest(run):
        return guest
    raise JobFailed("The guest was deleted while it was being built.")


def _plan(run: Run) -> tuple[Claim, GuestSpec]:
    claim = consent.claim_of(run)
    assert claim.asked.create
    return claim, claim.asked.create


def _if_ours(step: Callable[[Run], Upid | None], run: Run) -> Upid | None:
    """Limit an undo to the guest that this build made.

    Neither a foreign guest nor a guest that was there before this build is ours to undo.
    """
    if not run.job.data.get("begun"):
        return None
    try:
        return step(run)
    except ForeignGuest:
        run.remember(stranger=True)
        return None


def _concurrency_limits(job: Job, cluster: ClusterSettings) -> dict[str, int]:
    source = job.data["source"]
    concurrency_limits = {
        f"storage {uuid}": cluster.builds_per_storage for uuid in job.data["storages"]
    }
    if job.data["type"] == "lxc":
        # Proxmox locks a container while it is being cloned.
        concurrency_limits[f"template {source}"] = (
            cluster.builds_per_ostemplate if is_ostemplate(source) else 1
        )
    return concurrency_limits


_UNDO = (
    Step("stop", partial(_if_ours, partial(power.halt, setting=ALLOW_CREATE, gently=False))),
    Step("destroy", partial(_if_ours, partial(power.destroy, setting=ALLOW_CREATE))),
)
STEPS = (
    Step("make", _make, _UNDO, _concurrency_limits),
    Step("unprotect", _unprotect),
    Step("configure", _configure),
    Step("resize", _resize),
    Step("start", _start),
    Step("add_to_ha", _add_to_ha, (Step("remove_from_ha", partial(_if_ours, _remove_from_ha)),)),
)
