"""What a drain's row holds beside its moves: who is away, and who is shut down."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypedDict, Unpack

from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.guest import Guest
from placement.model.workload import Workload
from placement.scheduler.model import Provider
from placement.store import plan_rows
from placement.store.guest_rows import GUESTS
from placement.store.plan_rows import StoredPlan


class Known(TypedDict):
    """A guest goes by its VMID, since an adoption or a release changes its consumer."""

    consumer: str
    vmid: int | None
    appeared: int


class Away(Known):
    storages: list[str]
    """The `from:to` pairs for its way back."""
    by_roll: bool
    """A roll is to bring it back."""
    was_running: bool


class Shutdown(Known):
    why: str
    """Why it cannot leave."""
    job: int | None
    by_roll: bool
    """A roll is to start it again."""


class Details(TypedDict, total=False):
    who: str
    migrate: bool
    bwlimit: int | None
    stopped_stay: bool
    away: list[Away]
    shutdowns: list[Shutdown]
    returning: bool
    # Only of a roll's drain.
    was_cordoned: bool
    left_to_ha: list[str]


Stored = StoredPlan[Details]


def with_details(stored: Stored, **changes: Unpack[Details]) -> Stored:
    return replace(stored, details={**stored.details, **changes})


def is_of_a_roll(stored: Stored) -> bool:
    return "was_cordoned" in stored.details


def known(workload: Workload) -> Known:
    guest = workload.guest
    vmid, appeared = (guest.vmid, guest.tracking.appeared) if guest else (None, 0)
    return {"consumer": workload.uuid, "vmid": vmid, "appeared": appeared}


def key(entry: Known) -> str | tuple[int, int]:
    return entry["consumer"] if entry["vmid"] is None else (entry["vmid"], entry["appeared"])


def consumers(tx: ReadTransaction, node: Provider, entries: Iterable[Known]) -> list[str]:
    """Find the present consumers of those that still exist."""
    keys = set(map(key, entries))
    vmids = [each[0] for each in keys if isinstance(each, tuple)]
    ours = GUESTS.c.cluster == node.labels.get(places.CLUSTER), GUESTS.c.missing_since.is_(None)
    guests: list[Guest] = GUESTS.where(tx.connection, *ours, GUESTS.c.vmid.in_(vmids))
    found = [g.consumer_uuid for g in guests if (g.vmid, g.tracking.appeared) in keys]
    return [*found, *(each for each in keys if isinstance(each, str))]


def known_failures(workloads: Iterable[Workload]) -> dict[str, str]:
    """Note the failed starts so far, so that only a new one is held against a plan."""
    return {
        plan_rows.known_failure(each.uuid): each.guest.facts.start_failure
        for each in workloads
        if each.guest and each.guest.facts.start_failure
    }
