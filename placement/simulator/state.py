"""Everything a cluster knows, and the look-ups that endpoints and tasks share."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from . import space
from .access import Access
from .errors import ApiError
from .measures import measure_guest, measure_node
from .model import Guest, HighAvailability, Node, Process, Reboot, Storage
from .tasks import Tasks
from .volumes import MIB, Json

CACHE_SECONDS = 300


class State:
    def __init__(
        self,
        name: str = "lab",
        version: int = 9,
        standalone: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if version not in (8, 9):
            raise ValueError(f"version must be 8 or 9, not {version!r}")
        self.name = name
        self.version = version
        self.standalone = standalone
        self.clock = clock
        self.lock = threading.RLock()
        self.quorate = True
        self.task_seconds: float = 0
        self.next_id_range: tuple[int, int] | None = None  # the upper end is excluded
        self.nodes: dict[str, Node] = {}
        self.storages: dict[str, Storage] = {}
        self.guests: dict[int, Guest] = {}
        self.orphans: list[
            Guest
        ] = []  # removed by hand, so that HA and replication still name them
        self.subnets: dict[str, list[Json]] = {}  # by vnet
        self.ipam: list[Json] = []
        self.pools: set[str] = set()
        self.mappings: dict[str, dict[str, Json]] = {"pci": {}, "usb": {}, "dir": {}}
        self.options: Json = {}  # more of the datacenter's options
        self.qdevice: Json = {}  # such as {"State": "Connected"}
        self.ceph_checks: dict[str, str] = {}  # what Ceph warns of, such as OSD_DOWN, in words
        self.reboots: list[Reboot] = []
        self.ha = HighAvailability()
        self.access = Access(clock)
        self.tasks = Tasks(clock)
        self.publish_every: float = 0
        self._published_at = clock()
        self._cache: dict[str | int, tuple[float, Json]] = {}
        self._drift = random.Random(0)

    def catch_up(self) -> None:
        """Let happen what is due by the clock. Every API call and outside event does this."""
        with self.lock:
            now = self.clock()
            self.tasks.run_ha_manager(now)
            self.tasks.run_due(self.task_seconds)
            if 0 < self.publish_every <= now - self._published_at:
                self.publish()

    def publish(self, *nodes: str) -> None:
        """Run one round of pvestatd, on the named nodes or on all where it works."""
        with self.lock:
            now = self.clock()
            if not nodes:
                self._published_at = now
            guests = defaultdict(list)
            for guest in self.guests.values():
                guests[guest.node].append(guest)
            written = self.written()
            for node in (self.nodes[name] for name in nodes or self.nodes):
                if node.online and node.publishing and not node.hanging:
                    self._publish_node(node, guests[node.name], written, now)

    def cached(self, key: str | int) -> Json:
        """Give the last published figures of a VMID or a resource id, until they expire."""
        published, figures = self._cache.get(key, (0, {}))
        return figures if self.clock() - published < CACHE_SECONDS else {}

    def written(self) -> space.Written:
        with self.lock:
            return space.written(self.storages, self.guests.values())

    def storage_space(self, storage: Storage, node: str, written: space.Written) -> tuple[int, int]:
        """Give total and used bytes."""
        total, used = space.figures(self.storages, written, storage, node)
        total += self._drift.randint(-storage.drift_mb * MIB, storage.drift_mb * MIB)
        return total, min(used, total)

    def guests_on(self, node: str) -> list[Guest]:
        with self.lock:
            return [guest for guest in self.guests.values() if guest.node == node]

    def guest_at(self, node: str, type: str, vmid: int) -> Guest:
        guest = self.guests.get(vmid)
        if guest is None or (guest.node, guest.type) != (node, type):
            folder = "qemu-server" if type == "qemu" else "lxc"
            raise ApiError(f"Configuration file 'nodes/{node}/{folder}/{vmid}.conf' does not exist")
        return guest

    def boot(self, guest: Guest) -> None:
        """Begin a guest's process on its node's CPU, unless it is running."""
        if not guest.running:
            node = self.nodes[guest.node]
            guest.process = Process(self.clock(), node.real_vendor, node.cpu_flags)
        guest.set_running(True)

    def discard(self, guest: Guest) -> None:
        """Remove this very guest, and not a later one that has its VMID."""
        if self.guests.get(guest.vmid) is guest:
            del self.guests[guest.vmid]
            self.ha.resources.pop(guest.vmid, None)
            self.ha.displaced.pop(guest.vmid, None)
            self.ha.failed.discard(guest.vmid)
            self.ipam = [row for row in self.ipam if row.get("vmid") != str(guest.vmid)]
            for volume in space.volumes_of(guest, self.storages):
                if volume.node not in (None, guest.node):  # Replicas stay.
                    self.storages[volume.storage].leftovers.append(volume)

    def enabled_storage(self, node: str, name: str) -> Storage:
        storage = self.storages.get(name)
        if storage is None:
            raise ApiError(f"storage '{name}' does not exist")
        if storage.disabled:
            raise ApiError(f"storage '{name}' is disabled")
        if not storage.enabled_on(node):
            raise ApiError(f"storage '{name}' is not available on node '{node}'")
        return storage

    def storage_at(self, node: str, name: str, content: str | None = None) -> Storage:
        storage = self.enabled_storage(node, name)
        if not storage.active_on(node):
            raise ApiError(f"storage '{name}' is not online")
        if content and not storage.holds(content):
            raise ApiError(f"storage '{name}' does not support content-type '{content}'")
        return storage

    def is_local(self, storage: str | None) -> bool:
        return storage in self.storages and not self.storages[storage].shared

    def check_quorum(self) -> None:
        if not self.quorate:
            raise ApiError("cluster not ready - no quorum?")

    def check_online(self, node: str) -> None:
        if node not in self.nodes:
            raise ApiError(f"no such cluster node '{node}'")
        if not self.nodes[node].online:
            raise ApiError(f"target node '{node}' is not online")

    def _publish_node(
        self, node: Node, guests: list[Guest], written: space.Written, now: float
    ) -> None:
        self._cache[f"node/{node.name}"] = (now, measure_node(node, guests, now))
        for guest in guests:
            self._cache[guest.vmid] = (now, measure_guest(guest, node, self.version, now))
        for storage in self.storages.values():
            if storage.active_on(node.name):
                total, used = self.storage_space(storage, node.name, written)
                figures = {"maxdisk": total, "disk": used}
                self._cache[f"storage/{node.name}/{storage.name}"] = (now, figures)
