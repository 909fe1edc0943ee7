"""What a claim may ask for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from marshmallow import Schema, fields
from marshmallow.validate import Length

from placement.config.scheduling import Randomize, Weights
from placement.config.section import schema_of, setting, table
from placement.forms import Amounts, Choice, Count, Duration, Flag, Several, Size, Text
from placement.scheduler.names import CELL_CLASSES
from placement.scheduler.query import Shuffle
from placement.scheduler.strategies import STRATEGIES
from placement.units import GIB

POLICIES = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")
OUR_KEYS = frozenset({"name", "held", "placement", "status"})
"""Keys of the reply that a request may carry, so that a reply can be sent back as it is."""


@dataclass(frozen=True, kw_only=True)
class GroupRequest:
    name: str = setting(Text(), about="Groups are scoped by project, and exist by being named.")
    policy: str = setting(Choice(POLICIES), about="Every member must give the same.")


@dataclass(frozen=True, kw_only=True)
class DiskRequest:
    size: int = setting(Size(GIB, 1), about="In GiB, or as in `500G`.")
    storage: str | None = setting(Text(), None, about="Chosen if left out.")


@dataclass(frozen=True, kw_only=True)
class ClaimRequest:
    resources: Mapping[str, int] = setting(
        Amounts(validate=Length(1, 32)), about='Amounts by class. Sizes such as `"8G"` work.'
    )
    required: tuple[str, ...] = setting(
        Several(Text(2000), validate=Length(max=100)),
        (),
        about="Traits: `A`, `!B` to forbid, `in:C,D` for either.",
    )
    cluster: str | None = setting(Text(), None, about="Only in this cluster.")
    nodes: tuple[str, ...] = setting(
        Several(Text(), validate=Length(max=1000)), (), about="Only on these nodes."
    )
    storage: str | None = setting(Text(), None, about="The storage for `DISK_GB`.")
    disks: tuple[DiskRequest, ...] = setting(
        Several(table(DiskRequest), validate=Length(max=32)), (), about="Disks beside `DISK_GB`."
    )
    numa: bool = setting(Flag(), False, about="Take all its CPUs and memory from one NUMA cell.")
    group: GroupRequest | None = setting(
        table(GroupRequest), None, about="Keeps claims together or apart."
    )
    ip_pool: str | None = setting(Text(), None, about="Also hold an address from this pool.")
    hold: float | None = setting(
        Duration(1), None, about="How long to hold while there is no guest, as in `1h`."
    )
    on_lapse: str = setting(
        Choice(["keep", "forget"]), "keep", about="Whether a lapse keeps the record, VMID and IP."
    )
    strategy: str | None = setting(Choice(STRATEGIES), None, about="As for candidates.")
    randomize: Shuffle | None = setting(Randomize(), None, about="As for candidates.")
    seed: int | None = setting(Count(0, 2**63 - 1), None, about="As for candidates.")
    weights: Mapping[str, float] | None = setting(Weights(), None, about="For `weighted`.")
    keep_room_for: Mapping[str, int] | None = setting(
        Amounts(validate=Length(1, 32)), None, about="For `keep_room`: the large shape."
    )
    name: Any = setting(
        fields.Raw(), None, about="Ignored, except in a batch, where it names the claim."
    )
    held: Any = setting(fields.Raw(), None, about="Ignored.")
    placement: Any = setting(fields.Raw(), None, about="Ignored.")
    status: Any = setting(fields.Raw(), None, about="Ignored.")

    def __post_init__(self) -> None:
        if self.storage and "DISK_GB" not in self.resources:
            raise ValueError("storage needs DISK_GB in resources.")
        if self.numa and not self.resources.keys() & CELL_CLASSES.keys():
            raise ValueError("numa needs VCPU or MEMORY_MB in resources.")

    @property
    def constraints(self) -> tuple[object, ...]:
        """All that limits where it may stand, sizes aside."""
        return self.required, self.cluster, self.nodes, self.group

    @property
    def shape(self) -> tuple[object, ...]:
        return self.resources, self.storage, self.disks, self.numa


def to_keep(sent: Mapping[str, Any]) -> dict[str, Any]:
    """The request as it is stored and echoed."""
    return {key: value for key, value in sent.items() if key.strip().lower() not in OUR_KEYS}


def parse(sent: Mapping[str, Any]) -> ClaimRequest:
    request: ClaimRequest = _schema().load(sent)
    return request


@cache
def _schema() -> Schema:
    return schema_of(ClaimRequest)()
