"""Claims whose address, or whose VMID, has turned out to be somebody else's too."""

from dataclasses import replace

from sqlalchemy import Connection, Text, cast, func, select

from placement.claims import addresses
from placement.config.settings import Settings
from placement.db.tables.claims import identifiers as table
from placement.errors import listing
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.store import claim_rows, guest_rows, identifiers
from placement.store.claim_rows import CLAIMS


def flagged(connection: Connection) -> list[Claim]:
    order = [CLAIMS.c.project, CLAIMS.c.name]
    return CLAIMS.where(connection, CLAIMS.c.conflict > "", order_by=order)


def note(tx: Transaction, claim: Claim, who: str, conflict: str | None) -> None:
    if conflict != claim.conflict:
        claim_rows.save(tx, replace(claim, conflict=conflict))
        if conflict:
            claim_rows.note(tx, claim, who, "flagged", conflict)


def flag_addresses(ledger: Ledger, settings: Settings, who: str) -> None:
    """Flag each claim whose address has another holder, and unflag the others."""
    with ledger.read() as reading:
        suspects = (*_sharing_an_address(reading.connection), *flagged(reading.connection))
        due = {c.uuid for c in suspects if _of_address(reading, settings, c) != c.conflict}
    if due:
        with ledger.write() as tx:
            for claim in CLAIMS.where(tx.connection, CLAIMS.c.uuid.in_(due)):
                note(tx, claim, who, _of_address(tx, settings, claim))


def looks_its_own(claim: Claim, guest: Guest) -> bool:
    """Whether the guest on the claim's VMID has its marker or its name, or was adopted."""
    is_marked = claim.marker in (guest.facts.markers or ())
    return is_marked or _is_named_for(claim, guest) or bool(claim.asked.adopt)


def is_replacement(claim: Claim, before: Guest | None, guest: Guest) -> bool:
    """Whether a guest differs from the one in the backup by a new marker or a foreign name."""
    old = before.facts.markers if before else ()
    new = set(guest.facts.markers or ()) - {claim.marker, *(old or ())}
    if new and not (old is None and claim.asked.adopt):
        return True
    is_renamed = before is not None and before.name not in (None, guest.name)
    return is_renamed and not _is_named_for(claim, guest)


def of_restored(tx: ReadTransaction, claim: Claim, guest: Guest) -> str | None:
    """Why the guest on a restored claim's VMID cannot be the one that it was made for."""
    if claim.marker in (guest.facts.markers or ()):
        return None
    if guest.tracking.replaced:
        sign = "was built for another claim, or has another name than it had"
    elif not looks_its_own(claim, guest) and addresses.other_users(tx.connection, claim):
        sign = f"has another name, while its address {claim.ip} is in use elsewhere"
    else:
        return None
    return f"It came from a backup, and the guest {guest.label} on its VMID {sign}."


def _is_named_for(claim: Claim, guest: Guest) -> bool:
    name = (guest.name or "").lower()
    return claim.name.lower() in (name, name.partition(".")[0])


def _of_address(tx: ReadTransaction, settings: Settings, claim: Claim) -> str | None:
    if claim.restored:
        return claim.conflict  # Its own check comes first.
    pool = addresses.pool_of(settings, claim)
    others = [
        identifiers.described(holder)
        for holder in (addresses.other_users(tx.connection, claim) if claim.held else ())
        # Not a queued claim, which is promised a victim's address before the victim has gone.
        if (cluster := identifiers.cluster_of(holder)) and (pool is None or pool.serves(cluster))
    ]
    return f"Its address {claim.ip} is also used by {listing(set(others))}." if others else None


def _sharing_an_address(connection: Connection) -> list[Claim]:
    own, other = table.alias(), table.alias()
    label = func.coalesce(CLAIMS.c.cluster + "/" + cast(CLAIMS.c.vmid, Text), "")
    shared = select(own.c.holder).where(
        own.c.holder == CLAIMS.c.uuid,
        own.c.space.in_([identifiers.ip_space(4), identifiers.ip_space(6)]),
        other.c.space == own.c.space,
        other.c.value == own.c.value,
        other.c.holder != own.c.holder,
        *(other.c.holder != label + suffix for suffix in guest_rows.HOLDER_SUFFIXES),
    )
    has_address = CLAIMS.c.ip.is_not(None), CLAIMS.c.held
    return CLAIMS.where(connection, *has_address, shared.exists())
