"""The guests' configs between rounds, and which of them to read again."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from placement.proxmox.guest_config import GuestConfig
from placement.proxmox.reader import Fact
from placement.proxmox.resources import GuestRow
from placement.proxmox.tasks import TaskStatus
from placement.units import GIB

_STATISTICS_AGE = 300.0  # At most: Proxmox drops older ones.


@dataclass(slots=True)
class CachedConfig:
    row: GuestRow
    fact: Fact[GuestConfig] = field(default_factory=Fact)
    outdated: bool = True
    """There is reason to think that the config changed after the last attempt to read it."""
    asked_in_round: int = 0
    disks: object = None
    disks_since: int = 0
    """The round that first saw its disks where and as they are. 0 until its config is read."""


def _signature(row: GuestRow) -> object:
    # A running container reports its filesystem's size, which wobbles on ZFS.
    disk = round((row.boot_disk_bytes or 0) / GIB)
    state = (row.ref, row.lock, row.tags, row.status)
    return state, row.name, row.template, row.cpus, row.memory_mb, disk


class ConfigCache:
    def __init__(self, rotation: int, max_age: float) -> None:
        self._rotation, self._max_age = rotation, max_age
        self._entries: dict[int, CachedConfig] = {}
        self._tasks: set[TaskStatus] = set()
        self.round = 0
        self._begun: deque[tuple[int, float]] = deque()

    def __getitem__(self, vmid: int) -> CachedConfig:
        return self._entries[vmid]

    def follow(self, rows: Sequence[GuestRow], *, complete: bool) -> None:
        """Take a new round's rows. Only a `complete` list proves that the others are gone."""
        self.round += 1
        for vmid in self._entries.keys() - {row.ref.vmid for row in rows}:
            if complete:
                del self._entries[vmid]
            else:
                self._entries[vmid].outdated = True
        for row in rows:
            entry = self._entries.get(row.ref.vmid)
            if entry is None or entry.row.ref.kind != row.ref.kind:
                self._entries[row.ref.vmid] = CachedConfig(row)
                continue
            restarted = row.uptime < entry.row.uptime
            entry.outdated |= restarted or _signature(row) != _signature(entry.row)
            entry.row = row

    def notice(self, tasks: Iterable[TaskStatus]) -> None:
        """A task betrays what a row hides: a VMID reused, a second disk grown or moved."""
        before, self._tasks = self._tasks, set(tasks)
        for task in self._tasks - before:
            if task.upid.vmid in self._entries:
                self._entries[task.upid.vmid].outdated = True

    def take_due(
        self, rows: Sequence[GuestRow], nodes: Collection[str], now: float
    ) -> list[CachedConfig]:
        """On `nodes`: all that changed, and a bounded number of the old, failed or unsettled."""
        entries = [self._entries[row.ref.vmid] for row in rows if row.ref.node in nodes]
        rest = [entry for entry in entries if not entry.outdated]
        doubtful = [entry for entry in rest if _doubtful(entry)]
        old = [entry for entry in rest if entry.fact.older_than(self._max_age, now)]
        due = {entry.row.ref.vmid: entry for entry in entries if entry.outdated}
        for group in (doubtful, old):
            group.sort(key=lambda entry: entry.asked_in_round)
            due |= {entry.row.ref.vmid: entry for entry in group[: self._rotation]}
        for entry in due.values():
            entry.outdated, entry.asked_in_round = False, self.round
        return list(due.values())

    @property
    def published_round(self) -> int:
        """The last round whose disks are sure to be in the cluster's cached statistics.

        That is the first round at least, since nothing is known of the time before it.
        """
        return self._begun[0][0]

    def note_disks(self, now: float) -> None:
        """Call once this round's configs are read."""
        self._begun.append((self.round, now))
        while len(self._begun) > 1 and not 0 <= now - self._begun[1][1] < _STATISTICS_AGE:
            self._begun.popleft()
        for entry in self._entries.values():
            config = entry.fact.value
            if config and (disks := (entry.row.ref.node, config.disks)) != entry.disks:
                entry.disks, entry.disks_since = disks, self.round

    def fresh(self, entry: CachedConfig) -> bool:
        return entry.asked_in_round == self.round and entry.fact.error is None


def _doubtful(entry: CachedConfig) -> bool:
    """A lock can come and go between two rows, so a config caught under it needs another look."""
    config = entry.fact.value
    if config is None or entry.fact.error is not None:
        return True
    return config.placeholder or config.lock != entry.row.lock
