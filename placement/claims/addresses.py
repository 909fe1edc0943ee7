"""Giving a claim its address from a pool."""

from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address

from placement.claims import guests, identifiers
from placement.claims.guests import GUESTS, Guest
from placement.claims.record import Claim, State
from placement.config.ip_pools import IpPool
from placement.config.settings import Settings, look_up
from placement.errors import Conflict
from placement.ledger.books import Transaction


class NoAddress(Conflict):
    code = "placement.no_available_ip"


def with_address(
    tx: Transaction, settings: Settings, claim: Claim, pool_name: str | None, *, new: bool = True
) -> Claim:
    """The one that its guest has in the pool already. Failing that, with `new`, a free one."""
    if claim.ip or not pool_name:
        return claim
    name, pool = look_up("IP pool", pool_name, settings.ip_pools)
    space = identifiers.ip_space(pool.subnet.version)
    is_bound = claim.state == State.BOUND
    guest = GUESTS.one(tx.connection, consumer_uuid=claim.uuid) if is_bound else None
    number = _in_use_by(tx, guest, pool) if guest else None
    if number is None and not new:
        raise NoAddress(
            f"The guest {claim.cluster}/{claim.vmid} is not known to have an address of the IP "
            f"pool {name}. Leave out ip_pool."
        )
    if number is None:
        number = identifiers.next_free(tx, space, pool.spans, skip=pool.unusable)
    if number is None:
        raise NoAddress(f"Every address of the IP pool {name} is held by a claim or a guest.")
    identifiers.hold(tx, claim.uuid, [(space, number)])
    address = _text(pool, number)
    shown = {"ip_cidr": f"{address}/{pool.subnet.prefixlen}", "gateway": pool.gateway}
    return replace(claim, ip=address, details={**claim.details, **shown})


def other_users(tx: Transaction, claim: Claim) -> list[str]:
    """Who has the claim's address, besides it and its guest."""
    users = identifiers.holders(tx.connection, identifiers.of_address(claim.ip)) if claim.ip else []
    return sorted(set(users) - {claim.uuid, f"{claim.cluster}/{claim.vmid}"})


def check_still_ours(tx: Transaction, claim: Claim) -> None:
    """For a lapsed claim that takes its place again."""
    if others := other_users(tx, claim):
        raise NoAddress(
            f"The claim {claim.name} has lapsed, and the guest {others[0]} has taken its address "
            f"{claim.ip}. Delete the claim and claim again."
        )


def _in_use_by(tx: Transaction, guest: Guest, pool: IpPool) -> int | None:
    space, its_own = identifiers.ip_space(pool.subnet.version), guests.holder_names(guest)
    in_pool = [
        number
        for holder in its_own  # What its config shows comes before what it has inherited.
        for held_in, number in sorted(identifiers.held_by(tx.connection, holder))
        if held_in == space and any(first <= number <= last for first, last in pool.spans)
    ]
    if not in_pool:
        return None
    number = in_pool[0]
    if set(identifiers.holders(tx.connection, (space, number))).difference(its_own):
        raise NoAddress(
            f"The guest {guest.label} has the address {_text(pool, number)}, which another claim "
            "or guest holds too."
        )
    return number


def _text(pool: IpPool, number: int) -> str:
    return str(IPv4Address(number) if pool.subnet.version == 4 else IPv6Address(number))
