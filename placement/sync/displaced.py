"""Claims from a backup whose address or room has since gone to another guest."""

from placement.claims import addresses, leases
from placement.claims.record import CLAIMS, Claim, State
from placement.ledger.books import Transaction
from placement.sync.guests import WHO


def lapse(tx: Transaction, cluster: str) -> None:
    """Or a repeated PUT would hand it out again. A lapsed claim must win its place back."""
    newest_first = [CLAIMS.c.created_at.desc()]
    waiting = (CLAIMS.c.cluster == cluster, CLAIMS.c.state == State.HELD)
    for claim in CLAIMS.where(tx.connection, *waiting, order_by=newest_first):
        if lost := _what_it_lost(tx, claim):
            leases.lapse(tx, claim, WHO, f"It came from a backup, and {lost} is now in use.")


def _what_it_lost(tx: Transaction, claim: Claim) -> str | None:
    if addresses.other_users(tx, claim):
        return f"its address {claim.ip}"
    for uuid, held in claim.reserved.items():
        provider = tx.snapshot.providers.get(uuid)
        if provider and any(provider.free(name) < 0 for name in held):
            return f"its room on {provider.name}"
    return None
