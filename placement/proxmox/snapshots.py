"""Reading a guest's config together with what its snapshots name."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from placement.proxmox import errors, values
from placement.proxmox.guest_config import GuestConfig, GuestSnapshot, parse_config, parse_pending
from placement.proxmox.paths import guest_path
from placement.proxmox.resources import GuestRef

_MOST_READ = 8
"""Of one guest's snapshots at a time, since tools that take them hourly leave dozens."""
_REFUSED = (errors.BadRequest, errors.BadReply, errors.Unsupported, errors.MissingPrivilege)


def read_guest(get: Callable[..., object], ref: GuestRef, last: GuestConfig | None) -> GuestConfig:
    """Read the config. `last` spares the calls for snapshots that it knows already."""
    path = guest_path(ref)
    config = parse_pending(ref.kind, get(f"{path}/pending"))
    if config.placeholder:
        return config
    if config.has_vnc_clipboard:  # Whether that can migrate depends on the machine that it runs as.
        status = values.record(get(f"{path}/status/current"), "the status")
        machine = values.optional_text(status.get("running-machine"), "running-machine")
        config = replace(config, machine=machine or config.machine)
    known = last.snapshots if last else None
    # The digest covers the snapshots too.
    unchanged = last and config.digest and config.digest == last.digest
    if unchanged and known is not None and all(each.disks is not None for each in known):
        return replace(config, snapshots=known)
    with suppress(*_REFUSED):
        listed = parse_snapshots(get(f"{path}/snapshot"))
        read = {(each.name, each.taken_at): each for each in known or () if each.disks is not None}
        for each in [s for s in listed if (s.name, s.taken_at) not in read][:_MOST_READ]:
            with suppress(*_REFUSED):
                its = parse_config(ref.kind, get(f"{path}/config", {"snapshot": each.name}))
                read[each.name, each.taken_at] = replace(each, disks=its.disks)
        return replace(config, snapshots=tuple(read.get((s.name, s.taken_at), s) for s in listed))
    return config


def parse_snapshots(data: object) -> list[GuestSnapshot]:
    """Parse a guest's list of snapshots, leaving out the row for its present state."""
    rows = [row for row in values.records(data, "the snapshots") if row.get("name") != "current"]
    found = (
        GuestSnapshot(
            values.text(row.get("name"), "a snapshot's name"),
            values.integer(row.get("snaptime") or 0, "snaptime"),
        )
        for row in rows
    )
    return sorted(found, key=lambda each: (each.taken_at, each.name))
