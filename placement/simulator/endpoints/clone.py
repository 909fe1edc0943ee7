"""Cloning. The call goes to the source's node, and the task bears the source's VMID."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..config_keys import check_bridge, check_storage
from ..configs import NET_KEY, new_volume, normalised, without_mac_address, write_config
from ..errors import ApiError
from ..model import Guest
from ..parameters import count, description, dns_name, each, flag, one_of, text, vmid
from ..routing import Call, route
from ..state import State
from ..tasks import EARLY, MAIN, Steps, Task
from ..volumes import Json, properties
from .create import check_new_guest, check_vmid_free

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
    _check_source(source, params)
    for mapping in _mappings(state, source):
        state.access.require(f"/mapping/{mapping}", "Mapping.Use")
    _check_destination(state, source, params)
    check_vmid_free(state, guest)
    guest.pool = None
    if not guest.is_vm:
        guest.config["lock"], source.config["lock"] = "create", "disk"
        state.guests[guest.vmid] = guest
    return call.start_task(source.task_type("clone"), source, partial(_clone, call, source, guest))


def _is_full(source: Guest, params: Json) -> bool:
    return bool(params.get("full", not source.template))


def _check_source(source: Guest, params: Json) -> None:
    if "snapname" in params:
        raise ApiError(f"snapshot '{params['snapname']}' does not exist")
    if not _is_full(source, params):
        if "storage" in params:
            raise ApiError("parameter 'storage' not allowed for linked clones")
        if not source.template:
            raise ApiError("Linked clone feature is not supported")
    if source.is_vm:
        return
    if source.running:
        raise ApiError("Full clone of a running container is only possible from a snapshot")
    for key, disk in source.disks.items():
        if disk.storage is None:
            raise ApiError(f"unable to clone mountpoint '{key}' (type bind)")


def _mappings(state: State, source: Guest) -> Iterator[str]:
    """What the clone would use of the cluster's mappings. Version 8 asks nothing for a CPU."""
    for key, value in source.config.items():
        family, options = key.rstrip("0123456789"), properties(str(value))
        first = str(value).partition(",")[0]
        if family in ("hostpci", "usb") and "mapping" in options:
            yield f"{family.removeprefix('host')}/{options['mapping']}"
        elif family == "virtiofs":
            yield f"dir/{options.get('dirid', first)}"
        elif family == "rng" and options.get("source", first) == "/dev/hwrng":
            yield "hwrng"
        elif key == "cpu" and state.version >= 9:
            model = options.get("cputype", first)
            if model.startswith("custom-"):
                yield f"cpu/{model.removeprefix('custom-')}"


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
        state.storage_at(target, name)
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
    _copy_settings(state, source, guest, call.params)
    _copy_disks(state, source, guest, call.params)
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
    write_config(state, guest, keys | normalised(guest, changes) | {"template": None, "lock": None})


def _copy_disks(state: State, source: Guest, guest: Guest, params: Json) -> None:
    for key, disk in source.disks.items():
        if key.startswith("unused"):
            continue
        copy = disk
        if disk.owned and disk.storage:
            copy = new_volume(state, guest, params.get("storage", disk.storage), disk)
            if not (_is_full(source, params) or disk.cloudinit):
                copy = replace(copy, volid=_linked(state, disk.volid, copy.volid))
        guest.config[key] = str(copy)


def _linked(state: State, base: str, volid: str) -> str:
    """A linked volume is named after its base, except on LVM-thin where it stands alone."""
    storage, _, name = volid.partition(":")
    return volid if state.storages[storage].type == "lvmthin" else f"{base}/{name}"
