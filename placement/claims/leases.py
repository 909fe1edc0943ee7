"""Claims whose guest never came, or went away."""

from sqlalchemy import Connection

from placement.claims import moves, service
from placement.ledger import allocations
from placement.ledger.transactions import Ledger, Transaction
from placement.model.claim import Claim, State
from placement.store import claim_rows, pausing
from placement.store.claim_rows import CLAIMS

BATCH = 50
NO_GUEST = "Its hold ran out before a guest appeared."


def overdue(connection: Connection, cluster: str | None, moment: float) -> list[Claim]:
    """A batch of the claims that still wait for a guest, with a deadline before `moment`."""
    if pausing.paused(connection):
        return []
    late = (CLAIMS.c.state == State.HELD, CLAIMS.c.deadline < moment, CLAIMS.c.cluster == cluster)
    return CLAIMS.where(connection, *late, order_by=[CLAIMS.c.deadline], limit=BATCH)


def lapse(tx: Transaction, claim: Claim, who: str, why: str) -> None:
    """Free the claim's resources. Its record, VMID and IP stay, unless it asked to be forgotten."""
    moves.fail(tx, claim.uuid, who, why)
    if claim.asked.on_lapse == "forget":
        service.release(tx, claim, who, why)
        return
    allocations.write(tx, [claim.write({})])
    lapsed = claim.becoming(State.LAPSED, message=why, deadline=None)
    claim_rows.transition(tx, claim, lapsed, who, why)


def lapse_unmanaged(ledger: Ledger) -> None:
    """Lapse the overdue holds outside synced clusters.

    On providers that sync does not manage, the clock alone ends a hold.
    """
    with ledger.database.read() as connection:
        pending = overdue(connection, None, ledger.clock())
    while pending:
        with ledger.write() as tx:
            pending = overdue(tx.connection, None, tx.now)
            for claim in pending:
                lapse(tx, claim, "leases", NO_GUEST)
