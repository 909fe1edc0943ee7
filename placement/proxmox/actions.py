"""Calls about one guest or task. None waits for a task or answers from memory."""

from collections.abc import Iterable
from urllib.parse import quote

from placement.proxmox import errors, tasks, values
from placement.proxmox.connection import Connection, Params
from placement.proxmox.guest_config import GuestConfig, parse_both
from placement.proxmox.paths import guest_path, node_path, task_path
from placement.proxmox.permissions import Permissions, Privilege, read_permissions
from placement.proxmox.resources import (
    GuestRef,
    GuestRow,
    parse_guest_row,
    parse_membership,
    parse_next_id_range,
    parse_resources,
    parse_version,
)
from placement.proxmox.tasks import TaskStatus, Upid

_MANY = 10_000  # Lists stop at 50 rows unless told otherwise.


class Actions:
    """Safe to share between threads. Any write can raise OutcomeUnknown."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._read = connection.read

    def locate(self, vmid: int) -> GuestRow | None:
        """Find where the guest is. None is proof that the VMID is free; doubt raises."""
        if row := self._listed(vmid):
            return row
        if not parse_membership(self._read("/cluster/status")).quorate:
            raise errors.NoQuorum(f"cannot tell whether guest {vmid} exists")
        try:
            # The list hides what we may not audit; this call needs no privilege.
            self._read("/cluster/nextid", {"vmid": vmid})
        except errors.BadRequest as error:
            if "already exists" not in error.detail:
                raise
            if row := self._listed(vmid):
                return row
            raise errors.MissingPrivilege(f"VM.Audit on /vms/{vmid}") from None
        return None

    def config(self, guest: GuestRef) -> GuestConfig:
        path = f"{guest_path(guest)}/config"
        upcoming = self._read(path)
        # Read last: the description, lock and digest come from it, and should be the newest.
        current = self._read(path, {"current": True})
        return parse_both(guest.kind, current, upcoming)

    def status(self, guest: GuestRef) -> GuestRow:
        """Read the status live from the guest's node, unlike the row that `locate` gives."""
        reply = self._read(f"{guest_path(guest)}/status/current")
        return parse_guest_row(reply, guest.node, guest.kind)

    def create_container(self, node: str, vmid: int, ostemplate: str, options: Params) -> Upid:
        """Create a container.

        `options` are Proxmox's own, except those that replace an existing guest.
        """
        for name in ("force", "restore", "vmid", "node", "ostemplate"):
            if name in options:
                raise errors.BadRequest(f"{name} is not allowed among a new container's options")
        form = {**options, "vmid": vmid, "ostemplate": ostemplate}
        return self._start_task("POST", f"{node_path(node)}/lxc", form)

    def clone(
        self,
        source: GuestRef,
        vmid: int,
        *,
        name: str | None = None,
        description: str | None = None,
        target: str | None = None,
        storage: str | None = None,
        full: bool | None = None,
        pool: str | None = None,
    ) -> Upid:
        """Clone a guest.

        Naming a `storage` makes a full clone. Another `target` needs shared storage.
        """
        form: Params = {
            "newid": vmid,
            "name" if source.kind == "qemu" else "hostname": name,
            "description": description,
            "target": None if target == source.node else target,
            "storage": storage,
            "full": True if full is None and storage else full,
            "pool": pool,
        }
        return self._start_task("POST", f"{guest_path(source)}/clone", form)

    def update_config(self, guest: GuestRef, changes: Params, *, digest: str | None) -> None:
        """Change a guest's config.

        Done on return. Raises ConfigChanged if `digest` is stale. `sshkeys` is plain text.
        """
        form = {**changes, "digest": digest}
        if form.get("sshkeys"):
            form["sshkeys"] = quote(str(form["sshkeys"]), safe="")
        self._connection.write("PUT", f"{guest_path(guest)}/config", form)

    def resize_disk(
        self, guest: GuestRef, disk: str, size_gb: int, *, digest: str | None = None
    ) -> Upid | None:
        """Grow to an absolute size, so a repeat is harmless. None if it was done at once."""
        path = f"{guest_path(guest)}/resize"
        form = {"disk": disk, "size": f"{size_gb:d}G", "digest": digest}
        reply = self._connection.write("PUT", path, form)
        return _started(reply, f"PUT {path}") if reply else None

    def start(self, guest: GuestRef) -> Upid:
        return self._start_task("POST", f"{guest_path(guest)}/status/start", {})

    def shutdown(self, guest: GuestRef, timeout: int, *, then_stop: bool = False) -> Upid:
        """Ask the guest to halt. After `timeout` seconds the task fails, or pulls the plug."""
        form = {"timeout": timeout, "forceStop": then_stop}
        return self._start_task("POST", f"{guest_path(guest)}/status/shutdown", form)

    def stop(self, guest: GuestRef) -> Upid:
        return self._start_task("POST", f"{guest_path(guest)}/status/stop", {})

    def destroy(self, guest: GuestRef, *, purge: bool = False) -> Upid:
        """Destroy a stopped guest. `purge` also takes it out of HA, replication and backup jobs."""
        return self._start_task("DELETE", guest_path(guest), {"purge": purge or None})

    def is_under_ha(self, guest: GuestRef) -> bool:
        rows = values.records(self._read("/cluster/ha/resources"), "the HA resources")
        return any(row.get("sid") == _ha_id(guest) for row in rows)

    def add_to_ha(self, guest: GuestRef, *, started: bool) -> None:
        """Put a guest under HA, which then keeps it started or stopped."""
        form = {"sid": _ha_id(guest), "state": "started" if started else "stopped"}
        self._connection.write("POST", "/cluster/ha/resources", form)

    def remove_from_ha(self, guest: GuestRef) -> None:
        self._connection.write("DELETE", f"/cluster/ha/resources/{_ha_id(guest)}", {})

    def migrate(
        self,
        guest: GuestRef,
        target: str,
        *,
        online: bool = False,
        restart: bool = False,
        local_disks: bool = False,
        target_storage: str | None = None,
        bwlimit: int | None = None,
    ) -> Upid:
        """Migrate a guest.

        A running VM needs `online`, a running container `restart`; each ignores the other.

        For an HA guest the task `only_asks_ha`, and Proxmox drops the storages and `bwlimit`.
        """
        form: dict[str, str | int | None] = {"target": target, "bwlimit": bwlimit}
        if guest.kind == "qemu":
            form |= {"online": online or None, "with-local-disks": local_disks or None}
            form |= {"targetstorage": target_storage}
        else:
            form |= {"restart": restart or None, "target-storage": target_storage}
        return self._start_task("POST", f"{guest_path(guest)}/migrate", form)

    def task_status(self, task: Upid) -> TaskStatus:
        return tasks.parse_task_status(self._read(f"{task_path(task)}/status"))

    def task_log(self, task: Upid) -> tuple[str, ...]:
        return tasks.parse_task_log(self._read(f"{task_path(task)}/log", {"limit": _MANY}))

    def active_tasks(self, node: str, vmid: int | None = None) -> tuple[Upid, ...]:
        """List the running tasks.

        A clone is listed under the node and VMID of its source.
        """
        query: Params = {"source": "active", "vmid": vmid, "limit": _MANY}
        listed = tasks.parse_task_list(self._read(f"{node_path(node)}/tasks", query))
        return tuple(task.upid for task in listed if task.running)

    def ended_tasks(self, node: str, vmid: int, since: int) -> tuple[TaskStatus, ...]:
        """List the ended tasks that began at `since` or later, by Proxmox's clock. Newest first."""
        query: Params = {"vmid": vmid, "since": since}
        return tasks.parse_task_list(self._read(f"{node_path(node)}/tasks", query))

    def version(self) -> str:
        return parse_version(self._read("/version"))

    def cluster_name(self) -> str | None:
        """Return the cluster's name, or None for a standalone node."""
        return parse_membership(self._read("/cluster/status")).cluster_name

    def permissions(self, needed: Iterable[Privilege] = ()) -> Permissions:
        """Read our privileges, on the paths of `needed` and on those that any survey checks."""
        return read_permissions(self._read, needed)

    def next_id_range(self) -> range:
        """Return the VMIDs that Proxmox hands out itself, lowest free first."""
        return parse_next_id_range(self._read("/cluster/options"))

    def _listed(self, vmid: int) -> GuestRow | None:
        guests = parse_resources(self._read("/cluster/resources", {"type": "vm"})).guests
        return next((row for row in guests if row.ref.vmid == vmid), None)

    def _start_task(self, method: str, path: str, form: Params) -> Upid:
        return _started(self._connection.write(method, path, form), f"{method} {path}")


def _ha_id(guest: GuestRef) -> str:
    return f"{'vm' if guest.kind == 'qemu' else 'ct'}:{guest.vmid}"


def _started(reply: object, call: str) -> Upid:
    try:
        return tasks.parse_upid(reply)
    except errors.BadReply as error:
        raise errors.OutcomeUnknown(error.detail, call) from None
