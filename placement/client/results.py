"""What calls return. Fields are named as in the replies; states are text, since more may come."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from placement.client.reading import Result

Allocations = Mapping[str, Mapping[str, int]]
"""Amounts by provider UUID and resource class."""


@dataclass(frozen=True, kw_only=True)
class Removal(Result):
    """How many nodes one rule removed."""

    rule: str
    reason: str
    nodes: int


@dataclass(frozen=True, kw_only=True)
class NearestMiss(Result):
    """Of the nodes that lack only room, the one that lacks least."""

    node: str
    resource_class: str
    asked: int
    free: int
    capacity: int
    used: int


@dataclass(frozen=True, kw_only=True)
class Explanation(Result):
    summary: str
    nodes: int
    fit: int
    removed: tuple[Removal, ...] = ()
    nearest: NearestMiss | None = None
    strategy: str | None = None


@dataclass(frozen=True, kw_only=True)
class Move(Result):
    state: str
    """`moving`, `confirmed`, `reverted` or `failed`."""
    source: str
    target: str
    target_provider_uuid: str
    migration_uuid: str
    message: str | None = None


@dataclass(frozen=True, kw_only=True)
class Disk(Result):
    size: int
    """In GiB."""
    storage: str | None = None


@dataclass(frozen=True, kw_only=True)
class Placement(Result):
    """Where a claim stands. What does not apply to it is None."""

    consumer_uuid: str
    cluster: str | None = None
    node: str | None = None
    provider_uuid: str | None = None
    storage: str | None = None
    disks: tuple[Disk, ...] = ()
    vmid: int | None = None
    ip: str | None = None
    ip_cidr: str | None = None
    gateway: str | None = None
    numa_cell: int | None = None
    numa0: str | None = None
    marker: str | None = None


@dataclass(frozen=True, kw_only=True)
class ClaimStatus(Result):
    state: str
    project: str
    created_at: datetime
    message: str | None = None
    hold_until: datetime | None = None
    move: Move | None = None
    dry_run: bool = False
    explanation: Explanation | None = None


@dataclass(frozen=True, kw_only=True)
class Claim(Result):
    """`raw` also has the request's fields, as they were sent."""

    name: str
    held: bool
    placement: Placement
    status: ClaimStatus
    is_new: bool | None = None
    """Whether `Client.claim` made it just now; None from every other call."""


@dataclass(frozen=True, kw_only=True)
class Candidate(Result):
    allocations: Allocations
    mappings: Mapping[str, tuple[str, ...]]
    """By group suffix, the providers that serve it."""
    score: float


@dataclass(frozen=True, kw_only=True)
class Candidates(Result):
    """Iterate or index it: the best comes first. `raw` has the providers' summaries."""

    items: tuple[Candidate, ...]
    truncated: bool = False
    explanation: Explanation | None = None

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Candidate:
        return self.items[index]


@dataclass(frozen=True, kw_only=True)
class Consumer(Result):
    """What a consumer held when it was read. One that held nothing has no generation."""

    uuid: str
    allocations: Allocations
    consumer_generation: int | None = None
    consumer_type: str | None = None
    project_id: str | None = None
    user_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Event(Result):
    id: str
    at: datetime
    who: str
    action: str
    subject: str
    why: str
    project: str | None = None


@dataclass(frozen=True, kw_only=True)
class ClusterHealth(Result):
    state: str
    """`ok`, `failing` or `stale`."""
    cause: str | None = None
    healthy_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Health(Result):
    status: str
    """`ok` or `degraded`."""
    clusters: Mapping[str, ClusterHealth]
