"""Migration."""

from functools import partial

from .. import ha_manager
from ..config_keys import check_storage
from ..devices import definition, devices_in, missing_on, unmovable
from ..errors import ApiError, BadParameters
from ..migration import start_migration
from ..migration_checks import Move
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
    if guest.is_vm and guest.running and guest.replication and move.target not in guest.replication:
        raise ApiError(
            f"Cannot live-migrate replicated VM to node '{move.target}' - not a replication target."
            " Use 'force' to override."
        )
    if move.storages:
        call.guest("VM.Config.Disk")
        for storage in move.storage_map.values():
            check_storage(state, move.target, storage, guest.content)
    elif guest.is_vm:
        for storage in _storages(guest):
            state.enabled_storage(move.target, storage)
    if state.ha.manages(guest.vmid):
        request = partial(ha_manager.carry_out, state, guest, move.target)
        check = partial(ha_manager.check_request, state, guest, move.target)
        return ask_ha_manager(call, guest, "migrate", request, check)
    return start_migration(state, guest, move, call.user).upid


@route("GET", "/nodes/{node}/qemu/{vmid}/migrate", {"target": text})
@route("GET", "/nodes/{node}/lxc/{vmid}/migrate", {"target": text}, since=9)
def precheck(call: Call) -> Json:
    """Judge the other nodes by storages, mappings and HA partners, and by nothing else."""
    state, guest = call.state, call.guest("VM.Migrate")
    state.check_quorum()
    guest.check_unlocked()
    nodes = {node: _objections(state, guest, node) for node in state.nodes if node != guest.node}
    allowed = [node for node, objections in nodes.items() if not objections]
    reply: Json = {"running": int(guest.running)}
    if state.version >= 9:
        reply["dependent-ha-resources"] = [g.sid for g in ha_manager.companions(state, guest)[1:]]
    if not guest.is_vm:
        return reply | {"allowed-nodes": allowed, "not-allowed-nodes": nodes}
    mapped = [device for device in devices_in(guest.config) if device.mapping]
    live = {d.key: int(definition(state, d).get("live-migration-capable", 0)) for d in mapped}
    local = unmovable(guest.config, guest.running) + [d.key for d in mapped if d.kind != "pci"]
    return reply | {
        **({"has-dbus-vmstate": 1} if state.version >= 9 else {}),
        "allowed_nodes": allowed,
        "not_allowed_nodes": nodes,
        "local_resources": local,
        "mapped-resources": list(live),
        "mapped-resource-info": {
            d.key: {"name": d.mapping, "live-migration": live[d.key]} for d in mapped
        },
        "local_disks": [
            {"volid": disk.volid, "size": guest.size_of(disk), "cdrom": int(disk.cdrom)}
            | {"is_unused": int(key.startswith("unused"))}
            for key, disk in guest.disks.items()
            if state.is_local(disk.storage)
        ],
    }


def _storages(guest: Guest) -> list[str]:
    return sorted({disk.storage for disk in guest.disks.values() if disk.storage})


def _objections(state: State, guest: Guest, node: str) -> Json:
    rivals = ha_manager.rivals_on(state, guest, node)
    found: Json = {
        "blocking-ha-resources": [{"sid": g.sid, "cause": "resource-affinity"} for g in rivals]
    }
    if guest.is_vm:
        there = {name for name, storage in state.storages.items() if storage.enabled_on(node)}
        found["unavailable_storages"] = [name for name in _storages(guest) if name not in there]
        found["unavailable-resources"] = missing_on(state, guest.config, node)
    return {key: value for key, value in found.items() if value}
