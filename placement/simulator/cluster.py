"""The cluster as a test drives it: what exists, and what happens to it from outside."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from . import ha_manager, rebooting
from .configs import normalised, write_config
from .errors import ApiError
from .measures import UPTIME
from .migration import relocate, start_migration
from .migration_checks import Move
from .model import Guest, Node, Process, Storage, Volume
from .power import check_startable
from .space import volumes_of
from .starting import cause_of, check_start
from .state import State
from .tasks import HA_ROUND_SECONDS, Plan, Task
from .volumes import GIB, Json


class Cluster(State):
    """Every method is safe to call from any thread, hooks included."""

    _ha_round_at = -math.inf

    def catch_up(self) -> None:
        with self.lock:
            rebooting.catch_up(self)
            if abs(self.clock() - self._ha_round_at) >= HA_ROUND_SECONDS:
                self._ha_round_at = self.clock()
                ha_manager.run_round(self)
            super().catch_up()

    def add_node(
        self,
        name: str,
        cpus: int = 16,
        memory_gb: float = 64,
        disk_gb: float | None = 1000,
        **fields: Any,
    ) -> Node:
        """Add a node with `local` and, unless `disk_gb` is None, a `local-lvm` of that size."""
        with self._event():
            if name in self.nodes or (self.standalone and self.nodes):
                raise ValueError(f"cannot add node {name}: {self.name} has {list(self.nodes)}")
            if "local" not in self.storages:
                self.add_storage("local", 94, type="dir", content="iso,vztmpl,backup")
            if disk_gb is not None and "local-lvm" not in self.storages:
                self.add_storage("local-lvm", disk_gb, nodes=[])
            fields = {"address": f"192.0.2.{len(self.nodes) % 254 + 1}/24"} | fields
            node = self.nodes[name] = Node(name, cpus, memory_gb, **fields)
            if disk_gb is not None:
                self.storages["local-lvm"].size_gb_on[name] = disk_gb
            if thin := self.storages.get("local-lvm"):
                everywhere = self.nodes.keys() <= thin.size_gb_on.keys()
                thin.nodes = None if everywhere else set(thin.size_gb_on)
            return node

    def add_storage(
        self,
        name: str,
        size_gb: float = 1000,
        shared: bool = False,
        nodes: Iterable[str] | None = None,
        type: str | None = None,
        content: str = "rootdir,images",
        **fields: Any,
    ) -> Storage:
        """Define a storage on `nodes` (None: all). Unless shared, each has `size_gb` of its own."""
        with self._event():
            type = type or ("rbd" if shared else "lvmthin")
            limit = None if nodes is None else set(nodes)
            self.storages[name] = Storage(name, type, content, shared, size_gb, limit, **fields)
            return self.storages[name]

    def add_file(self, volid: str, nodes: Iterable[str] | None = None) -> str:
        """Upload an ostemplate, ISO or snippet, such as `local:iso/a.iso` (None: everywhere)."""
        with self._event():
            storage = self.storages[volid.partition(":")[0]]
            storage.files[volid] = None if nodes is None else set(nodes)
            return volid

    def add_volume(self, volid: str, size_gb: float, node: str | None = None) -> None:
        """Leave a full volume that no config names, such as `local-lvm:vm-105-disk-0`."""
        with self._event():
            size, content = int(size_gb * GIB), "backup" if ":backup/" in volid else "images"
            volume = Volume(volid, node, content, size, size)
            self.storages[volume.storage].leftovers.append(volume)

    def add_subnet(
        self, vnet: str, cidr: str, gateway: str | None = None, dhcp: tuple[str, str] | None = None
    ) -> None:
        """Give every node the vnet, with a subnet that may lease a range by DHCP."""
        with self._event():
            for node in self.nodes.values():
                node.vnets.setdefault(vnet, "simple")
            ranges = [{"start-address": dhcp[0], "end-address": dhcp[1]}] if dhcp else []
            subnet = {"cidr": cidr, "dhcp-range": ranges} | (
                {"gateway": gateway} if gateway else {}
            )
            self.subnets.setdefault(vnet, []).append(subnet)

    def add_ipam_entry(self, vnet: str, ip: str, vmid: int | None = None) -> None:
        with self._event():
            self.ipam.append({"vnet": vnet, "ip": ip} | ({"vmid": str(vmid)} if vmid else {}))

    def add_replication(self, vmid: int, target: str, copied: bool = True, **options: Any) -> None:
        with self._event():
            last_sync = int(self.clock()) if copied else 0
            self.guests[vmid].replication[target] = {"last_sync": last_sync, **options}

    def add_guest(
        self,
        vmid: int,
        node: str,
        type: str = "qemu",
        name: str | None = None,
        cores: int | None = 1,
        memory_mb: int | None = 1024,
        disk_gb: float | None = 8,
        storage: str = "local-lvm",
        running: bool = True,
        template: bool = False,
        config: Json | None = None,
        pool: str | None = None,
    ) -> Guest:
        """Make a guest by hand. A size of None is left out of its config.

        `config` holds raw keys and wins; there, None omits a key and `"ceph:100"` is a new disk.
        """
        with self._event():
            if vmid in self.guests:
                raise ValueError(f"guest {vmid} already exists")
            if node not in self.nodes or type not in ("qemu", "lxc"):
                raise ValueError(f"cannot put a guest of type {type!r} on node {node!r}")
            guest = Guest(vmid, node, type, {}, running and not template, pool)
            disk = f"{storage}:{disk_gb}" if disk_gb else None
            keys: Json = {"template": 1 if template else None, guest.name_key: name, "cores": cores}
            if guest.is_vm:
                keys |= {"memory": memory_mb and str(memory_mb), "ostype": "l26", "scsi0": disk}
                keys |= {"boot": "order=scsi0;net0", "scsihw": "virtio-scsi-single"}
                keys |= normalised(guest, {"net0": "virtio,bridge=vmbr0"})
            else:
                keys |= {"memory": memory_mb, "ostype": "debian", "rootfs": disk, "swap": 512}
                keys |= {"arch": "amd64", "unprivileged": 1}
                keys |= normalised(guest, {"net0": "name=eth0,bridge=vmbr0,ip=dhcp"})
            write_config(self, guest, keys | (config or {}))
            host = self.nodes[node]
            guest.process = Process(self.clock() - UPTIME, host.real_vendor, host.cpu_flags)
            self.guests[vmid] = guest
            if pool:
                self.pools.add(pool)
            return guest

    def configure_guest(self, vmid: int, pending: bool = False, **keys: Any) -> None:
        """Set raw config keys (`cores=4`, `lock="backup"`, `protection=1`); None deletes one."""
        with self._event():
            if pending:
                self.guests[vmid].pending.update(keys)
            else:
                write_config(self, self.guests[vmid], keys)

    def add_snapshot(self, vmid: int, name: str = "snap1", **keys: Any) -> None:
        """Keep a copy of the present config, in which `keys` (such as `vmstate`) override."""
        with self._event():
            guest = self.guests[vmid]
            copy = guest.config | {"snaptime": int(self.clock()), "description": None} | keys
            guest.snapshots[name] = {
                key: value
                for key, value in copy.items()
                if value is not None and not key.startswith("unused")
            }
            guest.config["parent"] = name

    def start_guest(self, vmid: int) -> None:
        with self._event():
            self.boot(self.guests[vmid])
            self.ha.request_state(vmid, "started")

    def stop_guest(self, vmid: int) -> None:
        with self._event():
            self.guests[vmid].set_running(False)
            self.ha.request_state(vmid, "stopped")

    def why_not_start(self, vmid: int) -> str | None:
        """Say why a guest could not be started afresh where it is. Nothing changes."""
        with self.lock:
            guest = replace(self.guests[vmid], config=self.guests[vmid].config_with_pending())
            try:
                check_startable(guest)
                check_start(self, guest, self.nodes[guest.node])
            except ApiError as error:
                return cause_of(error)
            return None

    def move_guest(self, vmid: int, node: str, storage: str | None = None) -> None:
        """Put a guest on another node at once, with its local disks on `storage` if given."""
        with self._event():
            relocate(self, self.guests[vmid], Move(self.nodes[node].name, storage))

    def migrate_guest(self, vmid: int, node: str, storage: str | None = None) -> Task:
        """Start the migration task that an admin or HA would, with its lock and its log."""
        with self._event():
            move = Move(node, storage, local_disks=True, restart=True)
            return start_migration(self, self.guests[vmid], move, "root@pam")

    def remove_guest(self, vmid: int) -> Guest:
        with self._event():
            guest = self.guests[vmid]
            self.discard(guest)
            return guest

    def remove_config(self, vmid: int) -> None:
        """Delete a guest's config file by hand. Its volumes, HA entry and replication jobs stay."""
        with self._event():
            self.orphans.append(guest := self.guests.pop(vmid))
            for volume in volumes_of(guest, self.storages):
                self.storages[volume.storage].leftovers.append(volume)

    def kill_node(self, name: str) -> None:
        """Cut a node's power. Quorum is not counted from this: assign `quorate` to lose it."""
        with self._silencing(name) as node:
            node.online = False
            self.tasks.kill_on(name)
            for guest in self.guests_on(name):
                guest.bound_for = None

    def reboot_node(self, name: str) -> None:
        """Reboot a node as from its shell. It is back after its `boot_seconds`."""
        with self._event():
            rebooting.begin(self, self.nodes[name])

    def hang_node(self, name: str) -> None:
        """Keep a node in the cluster while it answers no call and publishes nothing."""
        with self._silencing(name) as node:
            node.hanging = True

    def stall_statistics(self, name: str) -> None:
        """Stop a node's pvestatd. The node still answers."""
        with self._silencing(name) as node:
            node.publishing = False

    def revive_node(self, name: str) -> None:
        with self._event():
            node = self.nodes[name]
            node.online, node.hanging, node.publishing = True, False, True
            for reboot in self.reboots:
                if reboot.node == name and not reboot.over:
                    node.boot_seconds = self.clock() - reboot.asked_at
            rebooting.catch_up(self)

    def cache_statistics(self, every: float = 10) -> None:
        """Publish now and then only every so many seconds; with `math.inf`, on `publish()`."""
        with self._event():
            self.publish_every = every
            self.publish()

    def grant(self, path: str, *privileges: str) -> None:
        with self._event():
            self.access.set_privileges(path, privileges, True)

    def revoke(self, path: str, *privileges: str) -> None:
        """Take privileges (all, if none is named) away on a path and everything below it."""
        with self._event():
            self.access.set_privileges(path, privileges, False)

    def add_pci_mapping(
        self, name: str, devices: dict[str, int], live: bool = False, mdev: bool = False
    ) -> None:
        """Map so many devices on each node; `live` ones survive a live migration."""
        with self._event():
            entries = [
                f"id=10de:20b5,iommugroup={n + 1},node={node},path=0000:{n + 1:02x}:00.0"
                for node, number in devices.items()
                for n in range(number)
            ]
            flags = {"live-migration-capable": live, "mdev": mdev}
            self._map("pci", name, entries, **{key: 1 for key, on in flags.items() if on})

    def add_usb_mapping(self, name: str, nodes: Iterable[str]) -> None:
        self._map("usb", name, [f"id=0529:0001,node={node}" for node in nodes])

    def add_dir_mapping(self, name: str, nodes: Iterable[str]) -> None:
        self._map("dir", name, [f"node={node},path=/srv/{name}" for node in nodes])

    def add_ha_resource(self, vmid: int, group: str | None = None, **options: Any) -> None:
        """Put a guest under HA: `failback=0`, `state="ignored"`, or the manager's `"error"`."""
        with self._event():
            self.ha.add(self.guests[vmid], group=group, **options)

    def add_ha_group(self, name: str, nodes: str, **options: Any) -> None:
        """Add a group of Proxmox 8: `("db", "pve1:2,pve2", restricted=1, nofailback=1)`."""
        with self._event():
            self.ha.groups[name] = {"group": name, "type": "group", "nodes": nodes, **options}

    def add_ha_rule(self, name: str, vmids: Iterable[int], **options: Any) -> None:
        """Add a rule of Proxmox 9: on `nodes="pve1:2,pve2"` if given, else between the guests."""
        with self._event():
            guests = [self.guests[vmid] for vmid in vmids]
            for guest in guests:
                if guest.vmid not in self.ha.resources:
                    self.ha.add(guest)
            type = "node-affinity" if "nodes" in options else "resource-affinity"
            resources = ",".join(guest.sid for guest in guests)
            self.ha.rules[name] = {"rule": name, "type": type, "resources": resources, **options}

    def plan_task(
        self,
        type: str,
        error: str | None = None,
        warnings: int = 0,
        before: Callable[[], object] | None = None,
        times: int | None = 1,
        vmid: int | None = None,
    ) -> None:
        """Have the next tasks of a type (`qmclone`, `vzcreate`, ...) fail, or end with warnings.

        `before` is called once the API has accepted the call, ahead of the task's first step.
        """
        with self._event():
            self.tasks.plans.append(Plan(type, error, warnings, before, times, vmid))

    def step_tasks(self) -> None:
        """Take every running task one step further."""
        with self._event():
            for task in list(self.tasks.running):
                if task in self.tasks.running:
                    self.tasks.step(task)

    def finish_tasks(self) -> None:
        """Run all tasks to their end, and the HA manager until it changes nothing more."""
        with self._event():
            self.tasks.run_due(0)
            self.tasks.run_ha_manager(math.inf)
            self.tasks.run_due(0)
            seen = []
            while self.ha.resources and (now := self._whereabouts()) not in seen:
                seen.append(now)
                ha_manager.run_round(self)
                self.tasks.run_due(0)

    def _whereabouts(self) -> list[tuple[str, bool]]:
        return [(guest.node, guest.running) for guest in self.guests.values()]

    def _map(self, kind: str, name: str, entries: list[str], **flags: int) -> None:
        with self._event():
            row = {"id": name, "type": kind, "description": "", "map": entries}
            self.mappings[kind][name] = row | flags

    @contextmanager
    def _event(self) -> Iterator[None]:
        with self.lock:
            self.catch_up()
            yield
            self.tasks.run_due(self.task_seconds)

    @contextmanager
    def _silencing(self, name: str) -> Iterator[Node]:
        with self._event():
            if not self.publish_every:
                self.publish(name)  # the last figures that the others will remember
            yield self.nodes[name]
