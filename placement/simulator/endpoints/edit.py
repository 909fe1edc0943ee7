"""Changing a guest's config, and growing its disks."""

import re
from dataclasses import replace
from functools import partial
from itertools import count

from ..config_keys import KEYS, check_changes
from ..configs import normalised, write_config
from ..errors import ApiError, BadParameters
from ..model import Guest
from ..parameters import each, flag, generic_name, matching, text
from ..routing import Call, route
from ..tasks import MAIN, Steps, Task
from ..volumes import DISK_KEY, Json, parse_size
from .status import refuse_root_options

_OPTIONS = each(text, "delete digest")
_VM_OPTIONS = _OPTIONS | {"skiplock": flag}
_NEEDS_RESTART = re.compile(r"cores|sockets|memory|cpu|affinity|numa\d*|hostpci\d+")
_RESIZE = {
    "disk": matching(DISK_KEY.pattern, "disk"),
    "size": matching(r"\+?\d+(\.\d+)?[KMGT]?", "size"),
    "digest": text,
}


@route("PUT", "/nodes/{node}/qemu/{vmid}/config", KEYS["qemu"] | _VM_OPTIONS)
@route("PUT", "/nodes/{node}/lxc/{vmid}/config", KEYS["lxc"] | _OPTIONS)
def update(call: Call) -> None:
    guest = call.guest()
    _apply(call, guest, _checked_changes(call, guest))


@route("POST", "/nodes/{node}/qemu/{vmid}/config", KEYS["qemu"] | _VM_OPTIONS)
def update_in_task(call: Call) -> str:
    guest = call.guest()
    changes = _checked_changes(call, guest)

    def work(task: Task) -> Steps:
        yield MAIN
        _apply(call, guest, changes)

    return call.start_task("qmconfig", guest, work)


@route("PUT", "/nodes/{node}/qemu/{vmid}/resize", _RESIZE | {"skiplock": flag}, ("disk", "size"))
@route("PUT", "/nodes/{node}/lxc/{vmid}/resize", _RESIZE, ("disk", "size"))
def resize(call: Call) -> str:
    guest = call.guest("VM.Config.Disk")
    refuse_root_options(call, "skiplock")
    return call.start_task("resize", guest, partial(_resize, call, guest))


def _check_writable(call: Call, guest: Guest) -> None:
    if call.params.get("digest", guest.digest) != guest.digest:
        raise ApiError(
            "checksum mismatch (file change by other user?)"
            if guest.is_vm
            else "detected modified configuration - file changed by other user? Try again."
        )
    guest.check_unlocked()
    call.state.check_quorum()


def _checked_changes(call: Call, guest: Guest) -> Json:
    refuse_root_options(call, "skiplock")
    changes = {key: value for key, value in call.params.items() if key not in _VM_OPTIONS}
    for key in re.findall(r"[^,;\s]+", call.params.get("delete", "")):
        if key in changes or not {key, generic_name(key)} & KEYS[guest.type].keys():
            raise BadParameters(delete=f"cannot delete option '{key}'")
        changes[key] = None
    if not changes:
        raise ApiError("no options specified")
    if "unprivileged" in changes:
        raise ApiError("unable to modify read-only option: 'unprivileged'")
    check_changes(call.state, guest, changes)
    _check_writable(call, guest)
    if guest.is_vm:
        _check_balloon(guest, changes)
    return normalised(guest, changes)


def _check_balloon(guest: Guest, changes: Json) -> None:
    """Refuse a floor above the memory. One that the same call deletes still counts."""
    given = {key: changes[key] for key in ("memory", "balloon") if changes.get(key) is not None}
    after = replace(guest, config=guest.config_with_pending() | given)
    if given and int(after.config.get("balloon", 0)) > after.memory_mb:
        raise ApiError("balloon value too large (must be smaller than assigned memory)")


def _apply(call: Call, guest: Guest, changes: Json) -> None:
    for key, value in changes.items():
        guest.pending.pop(key, None)
        if guest.is_vm and guest.running and _NEEDS_RESTART.fullmatch(key):
            if value != guest.config.get(key):
                guest.pending[key] = value
            continue
        old = guest.disks.get(key)
        write_config(call.state, guest, {key: value})
        kept = {disk.volid for disk in guest.disks.values()}
        if old and old.owned and not (old.cloudinit or "unused" in key or old.volid in kept):
            # A detached or replaced disk stays, and still takes its space.
            slot = next(f"unused{n}" for n in count() if f"unused{n}" not in guest.config)
            guest.config[slot], guest.unused_sizes[old.volid] = old.volid, guest.size_of(old)


def _resize(call: Call, guest: Guest, task: Task) -> Steps:
    key, wanted = call.params["disk"], call.params["size"]
    _check_writable(call, guest)
    disk = guest.disks.get(key)
    if disk is None or disk.cdrom or not disk.storage:
        raise ApiError(f"disk '{key}' does not exist")
    call.state.access.require(f"/storage/{disk.storage}", "Datastore.AllocateSpace")
    present = guest.size_of(disk)
    size = parse_size(wanted.lstrip("+")) + (present if wanted.startswith("+") else 0)
    if size < present:
        raise ApiError(
            "shrinking disks is not supported" if guest.is_vm else "unable to shrink disk size"
        )
    yield MAIN
    guest.config[key] = str(replace(disk, size=size))
