"""Migration and its precheck."""

from ..config_keys import check_storage
from ..errors import ApiError, BadParameters
from ..migration import Move, host_devices, local_disks, mapped_on, start_migration
from ..model import Guest
from ..parameters import count, each, flag, one_of, text
from ..routing import Call, route
from ..state import State
from ..volumes import Json
from .status import ask_ha_manager, refuse_root_options

_OPTIONS = {"target": text, "online": flag, "bwlimit": count}
_VM_OPTIONS = {
    **_OPTIONS,
    **each(flag, "with-local-disks force"),
    **each(text, "targetstorage migration_network"),
    "migration_type": one_of("secure", "insecure"),
}
_CONTAINER_OPTIONS = _OPTIONS | {"restart": flag, "timeout": count, "target-storage": text}


@route("POST", "/nodes/{node}/qemu/{vmid}/migrate", _VM_OPTIONS, ("target",))
@route("POST", "/nodes/{node}/lxc/{vmid}/migrate", _CONTAINER_OPTIONS, ("target",))
def migrate(call: Call) -> str:
    state, params, guest = call.state, call.params, call.guest("VM.Migrate")
    move = Move(
        params["target"],
        params.get("targetstorage") or params.get("target-storage"),
        bool(params.get("with-local-disks")),
        bool(params.get("restart")),
    )
    if move.target == guest.node:
        raise BadParameters(target="target is local node.")
    refuse_root_options(call, "force")
    state.check_quorum()
    state.check_online(move.target)
    if guest.is_vm:
        guest.check_unlocked()
    if guest.running and not (params.get("online") or move.restart):
        raise ApiError(
            "can't migrate running VM without --online"
            if guest.is_vm
            else "can't migrate running container without --online or --restart"
        )
    if move.storages:
        call.guest("VM.Config.Disk")
        for storage in move.storage_map.values():
            check_storage(state, move.target, storage, guest.content)
    if guest.vmid in state.ha.resources:
        return ask_ha_manager(call, guest, "migrate", lambda: _by_ha(state, guest, move.target))
    return start_migration(state, guest, move, call.user).upid


@route("GET", "/nodes/{node}/qemu/{vmid}/migrate", {"target": text})
def vm_precheck(call: Call) -> Json:
    state, guest = call.state, call.guest("VM.Migrate")
    obstacles = {node: _obstacles(state, guest, node) for node in _other_nodes(call)}
    devices = host_devices(guest)
    reply = {
        "running": int(guest.running),
        "allowed_nodes": [node for node, found in obstacles.items() if not found],
        "not_allowed_nodes": obstacles,  # has an empty entry for each allowed node too
        "local_disks": [
            {
                "volid": disk.volid,
                "size": guest.size_of(disk),
                "cdrom": int(disk.cdrom),
                "is_unused": int(key.startswith("unused")),
            }
            for key, disk in local_disks(state, guest).items()
        ],
        "local_resources": [key for key, mapping in devices.items() if not mapping],
        "mapped-resources": [key for key, mapping in devices.items() if mapping],
        "mapped-resource-info": {key: {"name": name} for key, name in devices.items() if name},
    }
    return reply | {"has-dbus-vmstate": 1} if state.version >= 9 else reply


@route("GET", "/nodes/{node}/lxc/{vmid}/migrate", {"target": text}, since=9)
def container_precheck(call: Call) -> Json:
    running = int(call.guest("VM.Migrate").running)
    return {"running": running, "allowed-nodes": _other_nodes(call), "not-allowed-nodes": {}}


def _by_ha(state: State, guest: Guest, target: str) -> None:
    """Storage options do not reach the HA manager."""
    if guest.node != target:
        start_migration(state, guest, Move(target, local_disks=True, restart=True), "root@pam")


def _other_nodes(call: Call) -> list[str]:
    return [node for node in call.state.nodes if node != call.node.name]


def _obstacles(state: State, guest: Guest, node: str) -> Json:
    available = {name for name, storage in state.storages.items() if storage.enabled_on(node)}
    needed = {disk.storage for disk in guest.disks.values() if disk.storage}
    found = {
        "unavailable_storages": sorted(needed - available),
        "unavailable-resources": [
            key
            for key, mapping in host_devices(guest).items()
            if mapping and not mapped_on(state, mapping, node)
        ],
    }
    return {kind: names for kind, names in found.items() if names}
