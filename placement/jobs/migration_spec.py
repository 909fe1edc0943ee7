"""How a guest gets to its target: the same for the service's call and the operator's command."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from placement.model import places
from placement.model.guest import Guest
from placement.model.move import Move
from placement.scheduler.names import DISK_GB
from placement.scheduler.snapshot import Snapshot


@dataclass(frozen=True)
class MigrationSpec:
    guest: Guest
    target: str
    local_disks: bool
    storages: str | None
    """`from:to` pairs, for the disks that change their storage id."""
    bwlimit: int | None

    @classmethod
    def of(cls, snapshot: Snapshot, guest: Guest, move: Move) -> "MigrationSpec":
        def storage(uuid: str) -> str | None:
            provider = snapshot.providers.get(uuid)
            return provider.labels.get(places.STORAGE) if provider else None

        disks = [
            (storage(old), storage(new[DISK_GB]))
            for old, new in move.relocation.items()
            if DISK_GB in new
        ]
        pairs = sorted(f"{old}:{new}" for old, new in disks if old and new and old != new)
        return cls(guest, move.target, bool(disks), ",".join(pairs) or None, move.bwlimit)

    @property
    def command(self) -> str:
        return shlex.join(self._words())

    @property
    def caution(self) -> str | None:
        notes = []
        if self._running and self.guest.kind == "lxc":
            notes.append("A container cannot migrate live: it is shut down, and started there.")
        if self.local_disks:
            notes.append("Its local disks are copied.")
        if self.bwlimit and self.guest.facts.ha_managed:
            notes.append("HA knows only the datacenter's bandwidth limit.")
        return " ".join(notes) or None

    @property
    def _running(self) -> bool:
        return self.guest.facts.running is not False

    def _words(self) -> Iterator[str]:
        vmid, is_vm = self.guest.vmid, self.guest.kind == "qemu"
        if self.guest.facts.ha_managed:
            what = ("migrate", f"vm:{vmid}") if is_vm else ("relocate", f"ct:{vmid}")
            yield from ("ha-manager", *what, self.target)
            return
        yield from ("qm" if is_vm else "pct", "migrate", str(vmid), self.target)
        if self._running:
            yield "--online" if is_vm else "--restart"
        if self._running and is_vm and self.local_disks:
            yield "--with-local-disks"
        if self.storages:
            yield from ("--targetstorage" if is_vm else "--target-storage", self.storages)
        if self.bwlimit:
            yield from ("--bwlimit", str(self.bwlimit))
