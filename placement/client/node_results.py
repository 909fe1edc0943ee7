"""What the calls about nodes and reservations return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from placement.client.reading import Listing, Result


@dataclass(frozen=True, kw_only=True)
class Usage(Result):
    capacity: int
    used: int
    pending: int
    """The part of `used` that is held for no guest yet."""
    free: int
    excess: int
    reserved: int = 0


@dataclass(frozen=True, kw_only=True)
class Node(Result):
    name: str
    """Its provider's, as in `lab/pve1`."""
    node: str
    uuid: str
    pools: tuple[str, ...]
    state: str
    cordoned: bool
    set_aside: bool
    guests: int
    resources: Mapping[str, Usage]
    cluster: str | None = None
    disabled_because: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Pool(Result):
    name: str
    nodes: int
    guests: int
    resources: Mapping[str, Usage]


@dataclass(frozen=True, kw_only=True)
class Storage(Result):
    name: str
    uuid: str
    shared: bool
    resources: Mapping[str, Usage]
    same_space_as: tuple[str, ...] = ()
    storage: str | None = None
    cluster: str | None = None
    node: str | None = None


@dataclass(frozen=True, kw_only=True)
class Nodes(Listing[Node]):
    """Iterate or index it for the nodes, by name."""

    items: tuple[Node, ...]
    pools: tuple[Pool, ...]
    storages: tuple[Storage, ...]


@dataclass(frozen=True, kw_only=True)
class Skipped(Result):
    skipped: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Cordon(Result):
    node: str
    provider_uuid: str
    cordoned: bool
    disabled: bool
    cluster: str | None = None
    disabled_because: str | None = None


@dataclass(frozen=True, kw_only=True)
class DrainMove(Result):
    """A move of any plan."""

    guest: str
    source: str
    target: str
    state: str
    vmid: int | None = None
    name: str | None = None
    message: str | None = None
    hold_until: datetime | None = None
    command: str | None = None


@dataclass(frozen=True, kw_only=True)
class LeftBehind(Result):
    guest: str
    reason: str
    why: str
    vmid: int | None = None
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Shutdown(LeftBehind):
    state: str | None = None
    """`planned`, `stopping`, `stopped` or `starting`."""


@dataclass(frozen=True, kw_only=True)
class Drain(Cordon):
    state: str
    """`idle`, `draining`, `drained`, `stuck`, `stopped`, `returning` or `returned`."""
    moves: tuple[DrainMove, ...]
    stuck: tuple[LeftBehind, ...]
    skipped: tuple[LeftBehind, ...]
    shutdowns: tuple[Shutdown, ...] = ()
    stale: str | None = None
    """Why sync does not know what runs there now."""
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class BookedNode(Result):
    node: str
    provider_uuid: str
    count: int
    cluster: str | None = None


@dataclass(frozen=True, kw_only=True)
class Drawn(Result):
    claims: int
    resources: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Reservation(Result):
    name: str
    project: str
    resources: Mapping[str, int]
    """For each guest."""
    count: int
    start: datetime
    end: datetime
    state: str
    nodes: tuple[BookedNode, ...]
    drawn: Drawn
    overstayers: tuple[str, ...] = ()
    message: str | None = None
    dry_run: bool = False
