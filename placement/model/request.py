"""What a claim may ask for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import orjson
from marshmallow import Schema, ValidationError, fields
from marshmallow.validate import Length

from placement.config.rules import POLICIES, Label, TraitTerms
from placement.config.scheduling import Randomize, Weights
from placement.config.section import schema_of, setting, table
from placement.errors import Invalid
from placement.forms import (
    MAX_INT,
    Amounts,
    Choice,
    CommaList,
    Count,
    Duration,
    Flag,
    Lifetime,
    Size,
    Text,
    WaitDuration,
)
from placement.model.guest_spec import Create, GuestSpec, without_secrets
from placement.scheduler.names import CELL_CLASSES, DISK_GB
from placement.scheduler.query import Shuffle
from placement.scheduler.strategies import STRATEGIES
from placement.units import GIB

DISK_KEY = "_disk"
MOST_BYTES = 32 * 1024
OUR_KEYS = frozenset({"name", "held", "placement", "status"})
"""Keys of the reply that a request may carry, so that a reply can be sent back as it is."""


@dataclass(frozen=True, kw_only=True)
class GroupRequest:
    name: str = setting(Text(), about="Groups are scoped by project, and exist by being named.")
    policy: str = setting(Choice(POLICIES), about="Every member must give the same.")
    across: str | None = setting(
        Label(),
        None,
        about="A label such as `rack`, to which the policy applies in place of nodes.",
    )


@dataclass(frozen=True, kw_only=True)
class DiskRequest:
    size: int = setting(Size(GIB, 1), about="In GiB, or as in `500G`.")
    storage: str | None = setting(Text(), None, about="Chosen if left out.")


@dataclass(frozen=True, kw_only=True)
class ClaimRequest:
    resources: Mapping[str, int] = setting(
        Amounts(validate=Length(1, 32)),
        {},
        about='Amounts by class. Sizes such as `"8G"` work. Only with `adopt` may it be left out.',
    )
    required: tuple[str, ...] = setting(
        TraitTerms(), (), about="Traits: `A`, `!B` to forbid, `in:C,D` for either."
    )
    cluster: str | None = setting(Text(), None, about="Only in this cluster.")
    nodes: tuple[str, ...] = setting(
        CommaList(Text(), validate=Length(max=1000)), (), about="Only on these nodes."
    )
    storage: str | None = setting(Text(), None, about="The storage for `DISK_GB`.")
    disks: tuple[DiskRequest, ...] = setting(
        CommaList(table(DiskRequest), validate=Length(max=32)), (), about="Disks beside `DISK_GB`."
    )
    template: str | None = setting(
        Text(), None, about="Only where this name, VMID or ostemplate can be built from."
    )
    adopt: int | None = setting(
        Count(100, 999_999_999), None, about="For an admin: take over the guest with this VMID."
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
    create: GuestSpec | None = setting(
        fields.Nested(Create), None, about="Have the service build and start the guest."
    )
    wait: float = setting(
        WaitDuration(), 0.0, about="Queue if it does not fit: `true`, or for at most as in `10m`."
    )
    max_age: float | None = setting(
        Lifetime(1), None, about="It expires this long after it was placed, as in `2h`."
    )
    expire_when_stopped: float | None = setting(
        Lifetime(1), None, about="It expires once its guest has been stopped for this long."
    )
    priority: int = setting(
        Count(-MAX_INT), 0, about="Higher outranks lower. At most the project's `max_priority`."
    )
    preemptible: bool = setting(
        Flag(), False, about="Consent to be destroyed for a claim of a higher priority."
    )
    preempt: bool = setting(
        Flag(), False, about="If nothing fits, evict preemptible claims of a lower priority."
    )
    reservation: str | None = setting(Text(), None, about="Draw on this one of the project's.")
    name: Any = setting(
        fields.Raw(), None, about="Ignored, except in a batch or a count, where it names the claim."
    )
    held: Any = setting(fields.Raw(), None, about="Ignored.")
    placement: Any = setting(fields.Raw(), None, about="Ignored.")
    status: Any = setting(fields.Raw(), None, about="Ignored.")

    def __post_init__(self) -> None:
        if not (self.resources or self.adopt):
            raise ValidationError({"resources": ["Missing data for required field."]})
        if self.adopt and not self.resources and (self.disks or self.numa):
            raise ValueError("disks and numa need resources.")
        if self.storage and "DISK_GB" not in self.resources:
            raise ValueError("storage needs DISK_GB in resources.")
        if self.adopt and self.source:
            raise ValueError("adopt takes a guest as it is: leave out template and create.")
        if self.adopt and (self.wait or self.preempt or self.consents_to_end):
            raise ValueError(
                "An adopted guest is never queued or destroyed: leave out wait, preempt, "
                "preemptible, max_age and expire_when_stopped."
            )
        if self.adopt and self.reservation:
            raise ValueError("An adopted guest stays where it is: leave out reservation.")
        if self.create:
            self.create.check(self.template, self.resources, has_address=bool(self.ip_pool))
        if self.numa and not self.resources.keys() & CELL_CLASSES.keys():
            raise ValueError("numa needs VCPU or MEMORY_MB in resources.")

    @property
    def constraints(self) -> tuple[object, ...]:
        """All that limits where it may stand, sizes aside."""
        return self.required, self.cluster, self.nodes, self.group, self.source, self.create

    @property
    def disk_keys(self) -> list[str]:
        """The keys of its disks among a claim's parts."""
        added = [f"{DISK_KEY}{index}" for index in range(len(self.disks))]
        return [DISK_GB, *added] if DISK_GB in self.resources else added

    @property
    def source(self) -> str | None:
        """The template that its guest is to be made from."""
        return self.template or (self.create.source if self.create else None)

    @property
    def consents_to_end(self) -> bool:
        return bool(self.max_age or self.expire_when_stopped or self.preemptible)

    @property
    def skips_queue(self) -> bool:
        """The capacity that it is after is not what earlier claims wait for."""
        return bool(self.preempt or self.reservation)

    @property
    def totals(self) -> Mapping[str, int]:
        """All that it takes, by class."""
        disks = self.resources.get("DISK_GB", 0) + sum(disk.size for disk in self.disks)
        return {**self.resources, **({"DISK_GB": disks} if disks else {})}

    @property
    def shape(self) -> tuple[object, ...]:
        return self.resources, self.storage, self.disks, self.numa


def to_keep(sent: Mapping[str, Any]) -> dict[str, Any]:
    """The request as it is stored and echoed."""
    return {
        key: without_secrets(value) if name == "create" else value
        for key, value in sent.items()
        if (name := key.strip().lower()) not in OUR_KEYS
    }


def check_size(sent: Mapping[str, Any], most: int = MOST_BYTES) -> None:
    """Refuse a request that is too large to store. Spaces within its text count."""
    size = len(orjson.dumps({k: v for k, v in sent.items() if k.strip().lower() not in OUR_KEYS}))
    if size > most:
        raise Invalid(
            f"This request is stored as it is sent, and may have at most {most:,} "
            f"bytes of JSON. It has {size:,}.",
            code="placement.request_too_large",
        )


def parse(sent: Mapping[str, Any]) -> ClaimRequest:
    request: ClaimRequest = _schema().load(sent)
    return request


@cache
def _schema() -> Schema:
    return schema_of(ClaimRequest)()
