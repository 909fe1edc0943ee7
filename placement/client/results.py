"""What calls return. Fields are named as in the replies; states are text, since more may come."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from placement.client.reading import Listing, Result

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
    """Of the nodes that lack only capacity, the one that lacks least."""

    node: str
    resource_class: str
    asked: int
    free: int
    capacity: int
    used: int
    unallocated: int = 0
    """More than `free` where a storage holds data that no allocation stands for."""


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
    begun_at: datetime
    hold_until: datetime | None = None
    message: str | None = None
    command: str | None = None
    """Only as it begins: what to run on its source, if that is your part."""
    job: int | None = None
    """Only as it begins: the job that migrates it."""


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
    bridge: str | None = None
    vlan: int | None = None
    numa_cell: int | None = None
    numa0: str | None = None
    template_vmid: int | None = None
    template_node: str | None = None
    marker: str | None = None


@dataclass(frozen=True, kw_only=True)
class Victim(Result):
    """A claim that is evicted for another."""

    project: str
    node: str
    vmid: int
    name: str | None = None
    """None if it is another project's, unless the token is an admin's."""


@dataclass(frozen=True, kw_only=True)
class ClaimStatus(Result):
    state: str
    project: str
    created_at: datetime
    code: str | None = None
    """Why it has failed: `placement.build_failed`, `placement.called_off` or a refusal's code."""
    message: str | None = None
    hold_until: datetime | None = None
    wait_until: datetime | None = None
    expires_at: datetime | None = None
    """The earliest time at which it can be destroyed, preemption aside."""
    expire_when_stopped: float | None = None
    """It expires once its guest has been stopped for so many seconds."""
    kept_until: datetime | None = None
    kept_forever: bool = False
    victims: tuple[Victim, ...] = ()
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
class Candidates(Listing[Candidate]):
    """Iterate or index it: the best comes first. `raw` has the providers' summaries."""

    items: tuple[Candidate, ...]
    truncated: bool = False
    explanation: Explanation | None = None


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
class Job(Result):
    id: int
    kind: str
    state: str
    cluster: str
    subject: str
    who: str
    why: str
    created_at: datetime
    project: str | None = None
    step: str | None = None
    task: str | None = None
    message: str | None = None
    error: str | None = None
    ended_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Pause(Result):
    since: datetime
    why: str


@dataclass(frozen=True, kw_only=True)
class Jobs(Listing[Job]):
    """Iterate or index it: the newest comes first."""

    items: tuple[Job, ...]
    paused: Pause | None = None
    only_project: str | None = None
    """The one project that the token sees here. None if it may see all."""


@dataclass(frozen=True, kw_only=True)
class Guest(Result):
    cluster: str
    vmid: int
    type: str
    node: str
    template: bool
    consumer_uuid: str
    resources: Mapping[str, int]
    name: str | None = None
    running: bool | None = None
    tags: tuple[str, ...] = ()
    proxmox_pool: str | None = None
    lock: str | None = None
    migrating_to: str | None = None
    blockers: tuple[str, ...] | None = None
    missing_since: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class ClusterHealth(Result):
    state: str
    """`ok`, `failing` or `stale`."""
    cause: str | None = None
    """Like `healthy_at`, only with a token."""
    healthy_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Problem(Result):
    code: str
    message: str | None = None
    """Only with a token."""


@dataclass(frozen=True, kw_only=True)
class Health(Result):
    status: str
    """`ok` or `degraded`."""
    clusters: Mapping[str, ClusterHealth]
    problems: tuple[Problem, ...] = ()
