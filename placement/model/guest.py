"""A guest that sync has seen, and the consumers that carry its usage."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from placement.ledger.values import Write
from placement.model import places, usage
from placement.scheduler.model import Allocations

INSTANCE = "INSTANCE"
REPLICA_TYPE = "REPLICA"
SYNC_PROJECT = "proxmox"
_REMEMBERED = 2**15  # Every round asks for each guest's UUIDs, and hashing them adds up.
MOVE_TYPE = "MIGRATION"


@dataclass(frozen=True, kw_only=True)
class Guest:
    cluster: str
    vmid: int
    kind: str
    name: str | None
    node: str
    template: bool
    consumer_uuid: str
    """Its claim's, or the plain consumer linked to it, else `own_consumer`."""
    charge: Allocations | None
    """What the guest itself takes, where it is now; None until its config has been read."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """As sync last saw it. A key is absent while it is not known.

    Its state: `running`, `lock`, `ha_managed`, `migrating_to`, `tags`. From its config:
    `protected`, `addresses`, `bridges`, `storages`, and `blockers` (why it cannot migrate, in
    words). `ha_rules` are the strict ones that name it. `settled` is set once it has been seen
    where its claim or linked consumer stands. `appeared` is the revision that first saw it, or saw
    it return. `link` is the consumer that a call linked it to, and `linked_project` the project
    that last had it linked, by call or tag. `reported` and `leased` are its addresses by its own
    word and by the IPAM's. `other_vmids` are those that its volumes are named for, and `markers`
    those in its description. `replicas` are the allocations of its copies on other nodes, and
    `replicated_to` its jobs' targets. `released_by` is the project that it counts for since its
    claim was released. `replaced` is set if it is not the one that its restored claim had.
    """
    stopped_since: float | None = None
    missing_since: float | None = None
    revision: int = 0
    """The revision that last wrote it."""

    @property
    def label(self) -> str:
        return f"{self.cluster}/{self.vmid}"

    @property
    def own_consumer(self) -> str:
        return own_consumer(self.cluster, self.vmid)

    @property
    def replica_consumer(self) -> str:
        return replica_consumer(self.cluster, self.vmid)

    @property
    def sync_consumers(self) -> tuple[str, ...]:
        return sync_consumers(self.cluster, self.vmid)

    @property
    def replicas(self) -> Allocations:
        held: Allocations = self.details.get("replicas", {})
        return held

    @property
    def footprint(self) -> Allocations:
        """What it takes, with its replicas."""
        return usage.total([self.charge or {}, self.replicas])

    def released_by(self, project: str) -> "Guest":
        return replace(self, details={**self.details, "released_by": project})

    def disowned(self) -> "Guest":
        """The guest, no longer counting for the project that released it."""
        return replace(self, details={k: v for k, v in self.details.items() if k != "released_by"})

    def own_write(self, held: Allocations) -> Write:
        """A write of sync's own consumer for this guest."""
        owner, project = places.sync_owner(self.cluster), self.details.get("released_by")
        return Write(self.own_consumer, held, project or SYNC_PROJECT, self.label, INSTANCE, owner)

    def replica_write(self, covered: Allocations) -> Write:
        """A write of what its replicas take, beyond the room that a move to one of them holds."""
        rest, owner = usage.beyond(self.replicas, covered), places.sync_owner(self.cluster)
        return Write(self.replica_consumer, rest, SYNC_PROJECT, self.label, REPLICA_TYPE, owner)

    def arrival_write(self, held: Allocations) -> Write:
        """A write of what it will take on the target of a migration that no move has held."""
        consumer, owner = arrival_consumer(self.cluster, self.vmid), places.sync_owner(self.cluster)
        return Write(consumer, held, SYNC_PROJECT, self.label, MOVE_TYPE, owner)


@lru_cache(_REMEMBERED)
def own_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:guest:{cluster}/{vmid}"))


@lru_cache(_REMEMBERED)
def arrival_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:arrival:{cluster}/{vmid}"))


@lru_cache(_REMEMBERED)
def replica_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:replica:{cluster}/{vmid}"))


def sync_consumers(cluster: str, vmid: int) -> tuple[str, ...]:
    """All those that sync may keep for one guest."""
    return tuple(name(cluster, vmid) for name in (own_consumer, arrival_consumer, replica_consumer))
