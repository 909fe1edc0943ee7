"""Migration."""

from ..config_keys import check_storage
from ..errors import ApiError, BadParameters
from ..migration import Move, start_migration
from ..model import Guest
from ..parameters import count, each, flag, one_of, text
from ..routing import Call, route
from ..state import State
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
        )
    if move.storages:
        call.guest("VM.Config.Disk")
        for storage in move.storage_map.values():
            check_storage(state, move.target, storage, guest.content)
    if state.ha.manages(guest.vmid):
        return ask_ha_manager(call, guest, "migrate", lambda: _by_ha(state, guest, move.target))
    return start_migration(state, guest, move, call.user).upid


def _by_ha(state: State, guest: Guest, target: str) -> None:
    """Storage options do not reach the HA manager."""
    if guest.node != target:
        start_migration(state, guest, Move(target, local_disks=True, restart=True), "root@pam")
