"""A claim, and its states."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, TypedDict

from placement.config.selector import Identity
from placement.lazy import cached_property
from placement.ledger.values import Write
from placement.model import places
from placement.model.actions import Action
from placement.model.guest import INSTANCE
from placement.model.request import DISK_KEY, ClaimRequest, parse
from placement.model.usage import Relocation, total
from placement.scheduler.model import Allocations, Resources
from placement.scheduler.names import NUMA_MEMORY_MB, NUMA_VCPU
from placement.scheduler.snapshot import Snapshot


class State(StrEnum):
    HELD = "held"
    """Holds its resources, and waits for its guest."""
    BOUND = "bound"
    """Its guest exists."""
    LAPSED = "lapsed"
    """Holds no resources, but keeps its place, VMID and IP."""
    QUEUED = "queued"
    """Has no place yet: it waits for capacity, or for victims to go."""
    CREATING = "creating"
    DESTROYING = "destroying"
    FAILED = "failed"
    """Its build or its wait came to nothing. It holds nothing, and says why."""


NEW = ""
"""The state of a claim that is not stored yet."""

TRANSITIONS: Mapping[tuple[str, State], Action | None] = {
    (NEW, State.HELD): "claimed",
    (NEW, State.BOUND): "adopted",
    (NEW, State.QUEUED): "queued",
    (State.FAILED, State.HELD): "claimed",
    (State.FAILED, State.BOUND): "adopted",
    (State.FAILED, State.QUEUED): "queued",
    (State.QUEUED, State.HELD): "claimed",
    (State.QUEUED, State.FAILED): "failed",
    (State.HELD, State.BOUND): "bound",
    (State.HELD, State.CREATING): None,
    (State.HELD, State.LAPSED): "lapsed",
    (State.HELD, State.DESTROYING): "destroying",
    (State.CREATING, State.BOUND): "created",
    (State.CREATING, State.FAILED): "failed",
    (State.CREATING, State.HELD): "flagged",
    (State.CREATING, State.DESTROYING): "destroying",
    (State.BOUND, State.LAPSED): "lapsed",
    (State.BOUND, State.DESTROYING): "destroying",
    (State.LAPSED, State.HELD): "retaken",
    (State.LAPSED, State.BOUND): "bound",
    (State.LAPSED, State.DESTROYING): "destroying",
    (State.DESTROYING, State.HELD): "spared",
    (State.DESTROYING, State.BOUND): "spared",
    (State.DESTROYING, State.LAPSED): "lapsed",
}
"""Every change of state, with its event. The start of a build is told by its job."""

CELL_KEY = "_cell"
MARKER_PREFIX = "pve-placement:"
FOREVER = 1e12
"""A moment that never comes. Not infinity, for which a dump's JSON has no spelling."""


class Part(TypedDict):
    """One provider's share of a claim."""

    provider: str
    resources: Resources
    storage: str | None
    cell: int | None


@dataclass(frozen=True, kw_only=True)
class Claim:
    uuid: str
    """Also its consumer's."""
    project: str
    name: str
    user: str
    request: Mapping[str, Any]
    """As the client sent it, without secrets."""
    state: str = NEW
    held: bool = False
    """Whether it holds its resources. A destroy leaves that as it was."""
    message: str | None = None
    """What its owner should know about its state."""
    marker: str
    """Random text that, in a guest's description, proves the guest to be this claim's."""
    group: str | None = None
    cluster: str | None = None
    """None on a provider that sync does not manage."""
    root_uuid: str | None = None
    node: str | None = None
    vmid: int | None = None
    ip: str | None = None
    parts: Mapping[str, Part] = field(default_factory=dict)
    """By class, or as `_cell`, `_disk0`, `_disk1` and so on."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """More keys for the reply's `placement`."""
    deadline: float | None = None
    """When it lapses, if it has no guest by then."""
    created_at: float
    revision: int = 0
    """The revision that last wrote it."""
    expires_at: float | None = None
    """When its `max_age` is over, extensions included."""
    stopped_limit: float | None = None
    """For how long its guest may be stopped before it expires."""
    kept_until: float | None = None
    """It does not expire before this, which may be `FOREVER`."""
    spared_until: float | None = None
    """Its guest could not be destroyed, so expiry and preemption pass it over until then."""
    yields_above: int | None = None
    """Its priority, if it is preemptible."""
    failure_code: str | None = None
    """Why it has failed, for programs."""
    reservation: str | None = None
    """The one of its project that it draws on."""
    restored: bool = False
    """It came from a backup, and sync has yet to find it true."""
    conflict: str | None = None
    """Who else has its address or its VMID, in a sentence."""
    violation: str | None = None
    """The rules that its place breaks, in sentences."""

    @classmethod
    def supposed(cls, project: str, name: str, asked: ClaimRequest) -> "Claim":
        """Make a claim for a "what if". It is never stored, so it has no request as sent."""
        group = asked.group.name if asked.group else None
        blank: dict[str, Any] = {"user": "", "request": {}, "marker": "", "created_at": 0}
        claim = cls(uuid=name, project=project, name=name, group=group, **blank)
        vars(claim)["asked"] = asked
        return claim

    @cached_property
    def asked(self) -> ClaimRequest:
        return parse(self.request)

    @property
    def identity(self) -> Identity:
        """What rules know of its guest before that exists."""
        # Parsing a request takes longer than all the rest.
        may_create = not self.request or any(k.strip().lower() == "create" for k in self.request)
        given = self.asked.create.options if may_create and self.asked.create else {}
        names = self.name, given.get("name"), given.get("hostname")
        tags = filter(None, given.get("tags", "").split(";"))
        return Identity.of(names, tags, given.get("pool"), self.vmid)

    @property
    def kept_forever(self) -> bool:
        return self.kept_until == FOREVER

    @property
    def reserved(self) -> Allocations:
        """The least that it is allocated while it holds. Its guest may take more."""
        return total({part["provider"]: part["resources"]} for part in self.parts.values())

    def becoming(self, state: State, **changes: Any) -> "Claim":
        """The claim in another state. `claim_rows.transition` stores it."""
        if (self.state, state) not in TRANSITIONS:
            raise ValueError(f"A claim cannot go from {self.state or 'new'} to {state}.")
        holds = state in (State.HELD, State.BOUND, State.CREATING)
        held = self.held if state == State.DESTROYING else holds
        return replace(self, state=state, held=held, **changes)

    def creating(self) -> "Claim":
        """The claim once its build has begun."""
        return self.becoming(State.CREATING, deadline=None)

    def failed(self, code: str, why: str) -> "Claim":
        """What is left of it once all that it held has been given up."""
        kept = ("uuid", "project", "name", "user", "request", "marker", "group", "created_at")
        same = {key: getattr(self, key) for key in kept}
        return Claim(state=self.state, **same).becoming(
            State.FAILED, failure_code=code, message=why
        )

    def write(self, allocations: Allocations) -> Write:
        return Write(
            self.uuid, allocations, self.project, self.user, INSTANCE, f"the claim {self.name}"
        )

    def standing_on(self, snapshot: Snapshot, root_uuid: str, parts: Mapping[str, Part]) -> "Claim":
        root = snapshot.providers[root_uuid]
        node, cluster = places.node_name(root), root.labels.get(places.CLUSTER)
        return replace(self, cluster=cluster, root_uuid=root_uuid, node=node, parts=parts)

    def relocated(self, snapshot: Snapshot, root_uuid: str, relocation: Relocation) -> "Claim":
        """The same parts, on another node. A part that has no new provider stays where it is."""
        parts = dict(self.parts)
        for key, part in self.parts.items():
            if new := relocation.get(part["provider"], {}).get(next(iter(part["resources"]))):
                parts[key] = make_part(snapshot, new, part["resources"])
        return self.standing_on(snapshot, root_uuid, parts)


def make_part(snapshot: Snapshot, provider: str, resources: Resources) -> Part:
    labels = snapshot.providers[provider].labels
    storage = labels.get(places.STORAGE) if "DISK_GB" in resources else None
    return Part(
        provider=provider, resources=resources, storage=storage, cell=labels.get(places.CELL)
    )


def disks_of(parts: Mapping[str, Part]) -> list[Part]:
    """The parts for a claim's `disks`, in the order of the request."""
    keys = (key for key in parts if key.startswith(DISK_KEY))
    return [parts[key] for key in sorted(keys, key=lambda key: int(key.removeprefix(DISK_KEY)))]


def numa_option(cell: Part) -> str:
    """Proxmox's `numaN` value that binds a VM to the cell of this part."""
    cpus, memory = cell["resources"].get(NUMA_VCPU, 1), cell["resources"].get(NUMA_MEMORY_MB)
    span = f"0-{cpus - 1}" if cpus > 1 else "0"
    size = f",memory={memory}" if memory else ""
    return f"cpus={span},hostnodes={cell['cell']}{size},policy=bind"
