"""Cloning. The call goes to the source's node, and the task bears the source's VMID."""

from dataclasses import replace
from functools import partial

from ..config_keys import check_bridge, check_host_access, check_storage
from ..configs import NET_KEY, new_volume, normalised, without_mac_address, write_config
from ..errors import ApiError
from ..model import Guest
from ..parameters import count, description, dns_name, each, flag, one_of, text, vmid
from ..routing import Call, route
from ..state import State
from ..tasks import EARLY, MAIN, Steps, Task
from ..volumes import Json
from .create import check_new_guest, check_vmid_free

_NOT_COPIED = ("template", "lock", "parent", "snaptime", "vmstate")
_OPTIONS = {
    "newid": vmid,
    "full": flag,
    "bwlimit": count,
    "description": description,
    **each(text, "pool snapname storage target"),
}
_VM_OPTIONS = _OPTIONS | {"name": dns_name, "format": one_of("raw", "qcow2", "vmdk")}


@route("POST", "/nodes/{node}/qemu/{vmid}/clone", _VM_OPTIONS, ("newid",))
@route("POST", "/nodes/{node}/lxc/{vmid}/clone", _OPTIONS | {"hostname": dns_name}, ("newid",))
def clone(call: Call) -> str:
    state, params, source = call.state, call.params, call.guest("VM.Clone")
    guest = Guest(params["newid"], source.node, source.type, {}, pool=params.get("pool"))
    check_new_guest(state, guest)
    source.check_unlocked()
    model = _as_of(source, params.get("snapname"))
    _check_source(state, model, params)
    if source.is_vm:
        check_host_access(state, model.config)
    _check_destination(state, model, params)
    check_vmid_free(state, guest)
    guest.pool = None
    if not guest.is_vm:
        guest.config["lock"], source.config["lock"] = "create", "disk"
        state.guests[guest.vmid] = guest
    return call.start_task(source.task_type("clone"), source, partial(_clone, call, source, guest))


def _is_full(source: Guest, params: Json) -> bool:
    return bool(params.get("full", not source.template))


def _as_of(source: Guest, snapshot: str | None) -> Guest:
    if snapshot is None:
        return source
    if snapshot not in source.snapshots:
        raise ApiError(f"snapshot '{snapshot}' does not exist")
    return replace(source, config=source.snapshots[snapshot], running=False)


def _is_linked(source: Guest, params: Json, key: str) -> bool:
    disk = source.disks[key]
    copied = disk.cloudinit or key.startswith(("tpmstate", "unused")) or _is_full(source, params)
    return disk.owned and not copied


def _check_source(state: State, source: Guest, params: Json) -> None:
    if "storage" in params and not _is_full(source, params):
        raise ApiError("parameter 'storage' not allowed for linked clones")
    for key, disk in source.disks.items():
        if _is_linked(source, params, key):
            storage = state.enabled_storage(source.node, disk.storage or "")
            if not (source.template and storage.can_link(source)):
                raise ApiError(
                    f"Linked clone feature is not supported for '{disk.volid}' ({key})"
                    if source.is_vm
                    else f"Linked clone feature for '{disk.volid}' is not available"
                )
    if source.is_vm:
        return
    if source.running:
        raise ApiError("Full clone of a running container is only possible from a snapshot")
    for key, disk in source.disks.items():
        if disk.storage is None:
            raise ApiError(f"unable to clone mountpoint '{key}' (type bind)")


def _check_destination(state: State, source: Guest, params: Json) -> None:
    target, storage = params.get("target", source.node), params.get("storage")
    state.check_online(target)
    disks = [disk for key, disk in source.disks.items() if not key.startswith("unused")]
    resulting = {storage or disk.storage for disk in disks if disk.owned}
    if target != source.node:
        if state.is_local(storage):
            raise ApiError(f"can't clone to non-shared storage '{storage}'")
        must_be_shared = {disk.storage for disk in disks} if source.is_vm else resulting
        if any(map(state.is_local, must_be_shared)):
            noun = source.noun
            raise ApiError(f"can't clone {noun} to node '{target}' ({noun} uses local storage)")
    for name in filter(None, resulting):
        check_storage(state, source.node, name, source.content)
    if storage:
        state.enabled_storage(target, storage)
    for key in filter(NET_KEY.fullmatch, source.config):
        check_bridge(state, source.node, source.config[key])


def _clone(call: Call, source: Guest, guest: Guest, task: Task) -> Steps:
    state = call.state
    try:
        yield EARLY
        if guest.is_vm:
            if guest.vmid in state.guests:
                raise ApiError(f"unable to create VM {guest.vmid}: config file already exists")
            guest.config["lock"] = "clone"
            state.guests[guest.vmid] = guest
        yield MAIN
    except ApiError as error:
        state.discard(guest)
        _release(source)
        raise ApiError(f"clone failed: {error.message}") from error
    _release(source)
    model = _as_of(source, call.params.get("snapname"))
    _copy_settings(state, model, guest, call.params)
    _copy_disks(state, model, guest, call.params)
    guest.node, guest.pool = call.params.get("target", guest.node), call.params.get("pool")


def _release(source: Guest) -> None:
    if not source.is_vm:
        source.config.pop("lock", None)


def _copy_settings(state: State, source: Guest, guest: Guest, params: Json) -> None:
    disks = source.disks
    keys = {key: value for key, value in source.config.items() if key not in disks}
    changes = {key: without_mac_address(keys[key]) for key in filter(NET_KEY.fullmatch, keys)}
    if guest.is_vm:
        changes["name"] = f"Copy-of-VM-{keys.get('name', source.vmid)}"
    changes |= {key: params[key] for key in (guest.name_key, "description") if key in params}
    write_config(state, guest, keys | normalised(guest, changes) | dict.fromkeys(_NOT_COPIED))


def _copy_disks(state: State, source: Guest, guest: Guest, params: Json) -> None:
    for key, disk in source.disks.items():
        if key.startswith("unused"):
            continue
        copy = disk
        if disk.owned and disk.storage:
            copy = new_volume(state, guest, params.get("storage", disk.storage), disk)
            if disk.cloudinit:
                copy = replace(copy, size=source.size_of(disk))
            elif _is_linked(source, params, key):
                copy = replace(copy, volid=_linked(state, disk.volid, copy.volid))
        guest.config[key] = str(copy)


def _linked(state: State, base: str, volid: str) -> str:
    """Name a linked volume after its base, except on LVM-thin where it stands alone."""
    storage, _, name = volid.partition(":")
    if state.storages[storage].has_files:
        name = name.replace(".raw", ".qcow2")
    return volid if state.storages[storage].type == "lvmthin" else f"{base}/{name}"
