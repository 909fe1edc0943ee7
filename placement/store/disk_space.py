"""Keeps the measured disk space true between sync rounds, when a guest's disks go.

Call these before the allocations change, since the ledger caps `built` at what is allocated.
"""

from placement.ledger.transactions import Transaction
from placement.model import usage
from placement.scheduler.model import Allocations


def vacate(tx: Transaction, disks: Allocations, *, destroyed: str | None = None) -> None:
    """Stop counting these disks as built, as `usage.vacated` describes."""
    for provider in usage.vacated(tx.snapshot, disks, destroyed):
        tx.put(provider)
