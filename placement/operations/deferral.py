"""The destroys that fell due in a gap: listing them, telling their owners, and letting them go."""

from dataclasses import replace

from placement.config.settings import Settings
from placement.errors import listing
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.claim import Claim
from placement.operations import expiry, removal
from placement.operations.expiry import DEFERRED
from placement.operations.reservations import reconcile
from placement.store import claim_rows, events, gaps, pausing
from placement.store.claim_rows import CLAIMS


def deferred(tx: ReadTransaction, settings: Settings) -> list[Claim]:
    """The claims that would be ended, or open to eviction, if the time in the gaps counted."""
    found = gaps.read(tx.connection, settings, tx.now)
    if not found:
        return []
    claims = [*expiry.deferred(tx, found), *reconcile.deferred(tx, settings, found)]
    return list({claim.uuid: claim for claim in claims}.values())


def waiting(tx: ReadTransaction, settings: Settings) -> list[Claim]:
    """The deferred claims that a resume could cost their guest or their record."""
    return [
        claim
        for claim in deferred(tx, settings)
        if expiry.has_no_guest(claim) or not removal.destroy_blocker(settings, claim)
    ]


def annotate(ledger: Ledger, settings: Settings) -> None:
    """Keep `DEFERRED` in the message of each deferred claim, and of no other."""
    with ledger.read() as reading:
        if not _corrections(reading, settings):
            return
    with ledger.write() as tx:
        _correct(tx, settings)


def resume(tx: Transaction, settings: Settings, who: str) -> None:
    """End a pause, and let the deferred destroys go on."""
    pausing.resume(tx, who)
    if deferred(tx, settings):
        spans = listing(gaps.read(tx.connection, settings, tx.now).spans)
        events.record(tx, who, "resumed", "jobs", f"Destroys waited that fell due {spans}.")
    gaps.accept(tx)
    _correct(tx, settings)


def _correct(tx: Transaction, settings: Settings) -> None:
    for claim in _corrections(tx, settings):
        claim_rows.save(tx, claim)
        if DEFERRED in (claim.message or ""):
            claim_rows.note(tx, claim, expiry.WHO, "spared", DEFERRED)


def _corrections(tx: ReadTransaction, settings: Settings) -> list[Claim]:
    """The claims whose message is out of date, as they should be."""
    due = {claim.uuid: claim for claim in deferred(tx, settings)}
    says_so = CLAIMS.c.message.contains(DEFERRED, autoescape=True)
    told = {claim.uuid: claim for claim in CLAIMS.where(tx.connection, says_so)}
    return [expiry.undeferred(claim) for uuid, claim in told.items() if uuid not in due] + [
        replace(claim, message=f"{claim.message or ''} {DEFERRED}".strip())
        for uuid, claim in due.items()
        if uuid not in told
    ]
