"""One question to `place`: which workload, wanting what, and whether it arrives, stays or moves."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from placement.config.settings import Settings
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.move import MoveRequest
from placement.model.request import ClaimRequest
from placement.model.workload import Rule, Workload, group_rules, operators_rules
from placement.scheduler.names import DISK_GB
from placement.scheduler.query import Restriction


class Mode(Enum):
    ARRIVE = auto()
    """It has no place yet."""
    STAY = auto()
    """It stays on its node, which must meet all its constraints."""
    RESIZE = auto()
    """It stays, and its constraints are not judged again: HA may have moved it past them."""
    MOVE = auto()
    RESTART = auto()
    """Its node has died, and it is to start on another."""
    AUDIT = auto()
    """It asks for nothing. A restriction that rules out its own node is a broken rule."""


@dataclass(frozen=True)
class ProviderRestriction(Restriction):
    """A restriction on the providers that give these classes, in place of one on nodes."""

    classes: tuple[str, ...] = (DISK_GB,)
    parts: tuple[str, ...] | None = None
    """The keys of the claim's disks that it is about. None for all."""


@dataclass(frozen=True, kw_only=True)
class NamedRestriction(Restriction):
    """A restriction by a rule that has a name, under which a violation is reported."""

    name: str
    scope: str
    """The project or cluster in which the name is unique."""


@dataclass(frozen=True)
class Demand:
    workload: Workload
    mode: Mode
    request: ClaimRequest | None = None
    """What its claim asks for. None for a guest that moves without one."""
    limits: tuple[Restriction, ...] = ()
    """The caller's own."""
    enters_set_aside: bool = False
    """The caller answers for what is promised on set-aside nodes."""
    keeps_disks: bool = False
    """Its disks stay where they are, whichever storages the request names."""
    uses_default_storage: bool = True
    move: MoveRequest = field(default_factory=MoveRequest)
    avoided: frozenset[str] = frozenset()
    """The nodes that it takes only if it must."""
    planned: Claim | None = None
    """It may arrive only where this stands."""

    @classmethod
    def to_move(cls, workload: Workload, move: MoveRequest | None = None) -> "Demand":
        request = workload.claim.asked if workload.claim else None
        return cls(workload, Mode.MOVE, request, move=move or MoveRequest())

    @property
    def arrives(self) -> bool:
        """Whether it comes to a node, as a lapsed claim does to its own."""
        claim = self.workload.claim
        has_lapsed = bool(claim and claim.root_uuid and not claim.held)
        return self.mode is Mode.ARRIVE or self.leaves or has_lapsed

    @property
    def leaves(self) -> bool:
        return self.mode in (Mode.MOVE, Mode.RESTART)

    @property
    def is_live(self) -> bool:
        """Whether it is a VM that migrates as it runs."""
        guest = self.workload.guest if self.mode is Mode.MOVE else None
        return guest is not None and guest.kind == "qemu" and guest.facts.running is not False

    def selected_by(self, settings: Settings) -> tuple[str, ...]:
        """Name the operator's rules that it must obey. A guest that stays breaks none anew."""
        is_there = self.workload.guest and not (self.arrives or self.mode is Mode.AUDIT)
        return () if is_there else self.workload.selected_by(settings)

    def rules(self, settings: Settings) -> tuple[Rule, ...]:
        """HA's rules bear only on a move or an audit."""
        if self.leaves or self.mode is Mode.AUDIT:
            return self.workload.rules(settings)
        own = group_rules(self.workload.project or "", self.request)
        return own + operators_rules(settings, self.selected_by(settings))

    @property
    def migrant(self) -> Guest | None:
        """Its guest, if that is to move."""
        return self.workload.guest if self.leaves else None

    def limited(self, *more: Restriction) -> "Demand":
        return replace(self, limits=(*self.limits, *more))
