"""Creating a guest from nothing, or a container from an ostemplate."""

from functools import partial

from .. import power
from ..config_keys import KEYS, check_changes
from ..configs import normalised, write_config
from ..errors import ApiError, BadParameters, Forbidden
from ..model import Guest
from ..parameters import count, each, flag, text, vmid
from ..routing import Call, route
from ..state import State
from ..tasks import MAIN, Steps, Task
from ..volumes import Json

_OPTIONS = {
    "vmid": vmid,
    "bwlimit": count,
    **each(text, "pool storage"),
    **each(flag, "start ha-managed"),
}
_CONTAINER_OPTIONS = each(text, "ostemplate password ssh-public-keys")


def check_new_guest(state: State, guest: Guest) -> None:
    state.access.require_on_guest(guest.vmid, guest.pool, "VM.Allocate")
    if guest.pool and guest.pool not in state.pools:
        raise Forbidden(f"pool '{guest.pool}' does not exist")
    state.check_quorum()


def check_vmid_free(state: State, guest: Guest) -> None:
    if other := state.guests.get(guest.vmid):
        taken = f"{other.noun} {other.vmid} already exists on node '{other.node}'"
        raise ApiError(f"unable to create VM {guest.vmid} - {taken}" if guest.is_vm else taken)


@route("POST", "/nodes/{node}/qemu", KEYS["qemu"] | _OPTIONS, required=("vmid",))
@route(
    "POST",
    "/nodes/{node}/lxc",
    KEYS["lxc"] | _OPTIONS | _CONTAINER_OPTIONS,
    required=("vmid", "ostemplate"),
)
def create(call: Call) -> str:
    state, params = call.state, call.params
    guest = Guest(params["vmid"], call.node.name, call.type, {}, pool=params.get("pool"))
    keys = {k: v for k, v in params.items() if k not in _OPTIONS and k not in _CONTAINER_OPTIONS}
    if "ha-managed" in params and state.version < 9:
        raise BadParameters(**{"ha-managed": "property is not defined in schema"})
    check_new_guest(state, guest)
    if params.get("ha-managed"):
        state.access.require("/", "Sys.Console")
    if not guest.is_vm:
        keys.setdefault("rootfs", f"{params.get('storage', 'local')}:4")
    check_changes(state, guest, keys)
    defaults = _vm_defaults(keys) if guest.is_vm else _container_defaults(state, guest, keys)
    check_vmid_free(state, guest)
    # Until the task ends, the config is only a lock and the guest is in no pool.
    guest.config, guest.pool = {"lock": "create"}, None
    state.guests[guest.vmid] = guest
    work = partial(_create, call, guest, defaults | normalised(guest, keys))
    return call.start_task(guest.task_type("create"), guest, work)


def _vm_defaults(keys: Json) -> Json:
    bootable = [
        key for key in keys if key.rstrip("0123456789") in ("scsi", "virtio", "sata", "ide")
    ]
    return {"boot": "order=" + ";".join(bootable)} if bootable else {}


def _container_defaults(state: State, guest: Guest, keys: Json) -> Json:
    defaults: Json = {"hostname": guest.name, "memory": 512, "swap": 512}
    defaults |= {"arch": "amd64", "ostype": "debian"}
    if keys.get("unprivileged", state.version >= 9):
        defaults["unprivileged"] = 1
    else:
        state.access.require("/", "Sys.Modify")
    return defaults


def _create(call: Call, guest: Guest, keys: Json, task: Task) -> Steps:
    state = call.state
    try:
        yield MAIN
        if ostemplate := call.params.get("ostemplate"):
            storage = state.storage_at(guest.node, ostemplate.partition(":")[0], "vztmpl")
            if ostemplate not in storage.files_on(guest.node):
                raise ApiError(f"volume '{ostemplate}' does not exist")
    except ApiError as error:
        state.discard(guest)
        raise ApiError(f"unable to create {guest.noun} {guest.vmid} - {error.message}") from error
    write_config(state, guest, keys | {"lock": None})
    guest.pool = call.params.get("pool")
    if call.params.get("ha-managed"):
        state.ha.add(guest, state="started" if call.params.get("start") else "stopped")
    elif call.params.get("start"):
        power.start(state, guest, call.user)
