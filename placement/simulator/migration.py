"""Moving a guest to another node."""

from dataclasses import dataclass, replace

from .configs import new_volume
from .errors import ApiError
from .model import Guest
from .state import State
from .tasks import EARLY, END, MAIN, Steps, Task
from .volumes import Disk, properties


@dataclass(frozen=True)
class Move:
    target: str
    storages: str | None = None  # one id for all local disks, or `from:to` pairs
    local_disks: bool = False
    restart: bool = False

    @property
    def storage_map(self) -> dict[str, str]:
        """By source storage; the empty key stands for all others."""
        pairs = (entry.rpartition(":") for entry in (self.storages or "").split(","))
        return {old: new for old, _, new in pairs if new and new != "1"}

    def storage_for(self, source: str) -> str:
        return self.storage_map.get(source) or self.storage_map.get("", source)


def _local_disks(state: State, guest: Guest) -> dict[str, Disk]:
    return {key: disk for key, disk in guest.disks.items() if state.is_local(disk.storage)}


def _host_devices(guest: Guest) -> dict[str, str | None]:
    """Passed-through devices by config key, each with its mapping if it has one."""
    return {
        key: properties(value).get("mapping")
        for key, value in guest.config.items()
        if key.startswith("hostpci")
    }


def _mapped_on(state: State, mapping: str, node: str) -> bool:
    entries = state.mappings["pci"].get(mapping, {}).get("map", [])
    return any(properties(entry)["node"] == node for entry in entries)


def relocate(state: State, guest: Guest, move: Move) -> None:
    for key, disk in _local_disks(state, guest).items():
        if disk.owned and disk.storage and move.storage_for(disk.storage) != disk.storage:
            moved = new_volume(state, guest, move.storage_for(disk.storage), disk)
            if disk.size is None:
                guest.unused_sizes[moved.volid] = guest.size_of(disk)
            guest.config[key] = str(moved)
    if job := guest.replication.pop(move.target, None):  # The source keeps its copy.
        guest.replication[guest.node] = job | {"last_sync": int(state.clock())}
    guest.node = move.target
    guest.process = replace(guest.process, began=state.clock())


def start_migration(state: State, guest: Guest, move: Move, user: str) -> Task:
    return state.tasks.start(
        guest.node,
        guest.task_type("migrate"),
        guest.vmid,
        user,
        lambda task: _migrate(state, guest, move, task),
    )


def _migrate(state: State, guest: Guest, move: Move, task: Task) -> Steps:
    guest.check_unlocked()
    # A container has no lock yet while it shuts down for an earlier migration.
    others = state.tasks.running.keys() - {task}
    if any((other.type, other.id) == (task.type, task.id) for other in others):
        raise ApiError(f"can't lock file '/var/lock/pve-manager/pve-migrate-{guest.vmid}'")
    state.check_online(move.target)
    _check_disks(state, guest, move)
    _check_devices(state, guest, move)
    restarting = guest.running and not guest.is_vm
    if restarting:
        if not move.restart:
            raise ApiError("lxc live migration is currently not implemented")
        task.log.append(f"shutdown CT {guest.vmid}")
        guest.set_running(False)
        yield EARLY
    guest.config["lock"] = "migrate"
    task.log.append(f"starting migration of {guest.noun} {guest.vmid} to node '{move.target}'")
    if guest.running:
        state.tasks.start(move.target, "qmstart", guest.vmid, "root@pam", _receive)
    try:
        yield MAIN
        state.check_online(move.target)
    except ApiError:
        guest.config.pop("lock", None)
        guest.running |= restarting
        raise
    relocate(state, guest, move)
    yield END
    guest.config.pop("lock", None)
    guest.running |= restarting
    task.log.append("migration finished successfully")


def _receive(task: Task) -> Steps:
    yield MAIN


def _check_disks(state: State, guest: Guest, move: Move) -> None:
    for key, disk in guest.disks.items():
        if disk.storage is None:
            if disk.volid.startswith("/") and "shared=1" not in disk.options:
                what = "file/device" if guest.is_vm else "bind mount point"
                raise ApiError(f"cannot migrate local {what} '{key}'")
        elif not state.is_local(disk.storage):
            state.storage_at(move.target, disk.storage)
        elif not disk.owned:
            raise ApiError(f"can't migrate local disk '{disk.volid}': local cdrom image")
        elif "base-" in disk.volid.rpartition("/")[0]:
            raise ApiError(f"can't migrate '{disk.volid}' as it's a clone")
        elif guest.is_vm and guest.running and not (move.local_disks or disk.cloudinit):
            raise ApiError(
                "can't live migrate attached local disks without with-local-disks option"
            )
        else:
            state.storage_at(move.target, move.storage_for(disk.storage), guest.content)


def _check_devices(state: State, guest: Guest, move: Move) -> None:
    for key, mapping in _host_devices(guest).items():
        if mapping is None:
            raise ApiError(f"can't migrate VM which uses local devices: {key}")
        if not _mapped_on(state, mapping, move.target):
            raise ApiError(f"can't migrate to '{move.target}': missing mapped devices {key}")
        if guest.running and not state.mappings["pci"][mapping].get("live-migration-capable"):
            raise ApiError(f"can't live migrate running VM which uses mapped devices: {key}")
