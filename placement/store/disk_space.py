"""Keeps the measured disk space true between sync rounds, when a guest's disks go.

Call these before the allocations change, since the ledger caps `built` at what is allocated.
"""

from dataclasses import replace

from placement.ledger.books import Transaction
from placement.model import places
from placement.scheduler.model import Allocations
from placement.scheduler.names import DISK_GB


def vacate(tx: Transaction, disks: Allocations, *, destroyed: str | None = None) -> None:
    """Stop counting these disks as built.

    How much a thin disk had written is not known, so its space returns with the next measurement.
    A thick one's returns now, if `destroyed` names the kind of guest that went with it.
    """
    for uuid, held in disks.items():
        provider = tx.snapshot.providers.get(uuid)
        backing = provider.backing if provider else None
        if provider and backing and (gone := min(held.get(DISK_GB, 0), backing.built)):
            freed = gone if destroyed in provider.labels.get(places.THICK, ()) else 0
            backing = replace(backing, built=backing.built - gone, free=backing.free + freed)
            tx.put(replace(provider, backing=backing))
