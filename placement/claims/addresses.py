"""Giving a claim its address from a pool."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address, ip_address

from sqlalchemy import Connection

from placement.claims import clusters, guests, identifiers, places
from placement.claims.clusters import Cluster, ClusterStale
from placement.claims.guests import GUESTS, Guest
from placement.claims.identifiers import Spans
from placement.claims.record import Claim, State
from placement.config.ip_pools import IpPool
from placement.config.settings import Settings, look_up
from placement.errors import Conflict, listing
from placement.ledger.books import Transaction
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot


class NoAddress(Conflict):
    code = "placement.no_available_ip"


def with_address(
    tx: Transaction, settings: Settings, claim: Claim, pool_name: str | None, *, new: bool = True
) -> Claim:
    """The one that its guest has in the pool already. Failing that, with `new`, a free one."""
    if claim.ip or not pool_name:
        return claim
    name, pool = look_up("IP pool", pool_name, settings.ip_pools)
    if not pool.serves(claim.cluster):
        raise NoAddress(
            f"The IP pool {name} is only for {listing(pool.clusters)}, and the claim is on "
            f"{claim.cluster or claim.node}."
        )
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
        spans = _outside_dhcp(pool, _check_known(tx, settings, claim))
        number = identifiers.next_free(tx, space, spans, skip=pool.unusable) if spans else None
    if number is None:
        raise NoAddress(f"Every address of the IP pool {name} is held by a claim or is in use.")
    identifiers.hold(tx, claim.uuid, [(space, number)])
    address = _text(pool, number)
    shown = {"ip_cidr": f"{address}/{pool.subnet.prefixlen}", "gateway": pool.gateway}
    return replace(claim, ip=address, details={**claim.details, **shown})


def restrictions(snapshot: Snapshot, settings: Settings, pool_name: str) -> Iterator[Restriction]:
    """Keeps a claim that is yet to get its address on the clusters of its pool."""
    name, pool = look_up("IP pool", pool_name, settings.ip_pools)
    if pool.clusters:
        served = (places.of_cluster(snapshot, c) for c in settings.cluster if pool.serves(c))
        reason = f"outside the clusters of the IP pool {name}"
        yield Restriction("ip_pool", reason, frozenset().union(*served))


def pool_of(settings: Settings, claim: Claim) -> IpPool | None:
    """None if it has none, or that has left the config."""
    asked = (claim.asked.ip_pool or "").lower()
    return next((pool for name, pool in settings.ip_pools.items() if name.lower() == asked), None)


def why_unknown(known: Mapping[str, Cluster], settings: Settings, claim: Claim) -> str | None:
    """Why an address of the claim's pool may be in use where sync has not looked."""
    causes = (each.why_unread() for each in _sharing(known, settings, claim))
    return next(filter(None, causes), None)


def other_users(connection: Connection, claim: Claim) -> list[str]:
    """The holders of the claim's address, besides it and its guest."""
    return claim.others_holding(connection, identifiers.of_address(claim.ip)) if claim.ip else []


def check_still_ours(tx: Transaction, settings: Settings, claim: Claim) -> None:
    """For a lapsed claim that takes its place again."""
    if others := other_users(tx.connection, claim):
        raise NoAddress(
            f"The claim {claim.name} has lapsed, and {identifiers.described(others[0])} has taken "
            f"its address {claim.ip}. Delete the claim and claim again."
        )
    if claim.ip:
        _check_known(tx, settings, claim)


def _check_known(tx: Transaction, settings: Settings, claim: Claim) -> list[Cluster]:
    """Returns the clusters that the claim's pool serves."""
    known = clusters.known(tx.connection, settings) if settings.clusters else {}
    if cause := why_unknown(known, settings, claim):
        raise ClusterStale(f"The IP pool {claim.asked.ip_pool} gives no address yet. {cause}")
    return _sharing(known, settings, claim)


def _sharing(known: Mapping[str, Cluster], settings: Settings, claim: Claim) -> list[Cluster]:
    pool = pool_of(settings, claim)
    return [known[name] for name in settings.cluster if pool is None or pool.serves(name)]


def _outside_dhcp(pool: IpPool, served: list[Cluster]) -> Spans:
    spans = pool.spans
    for first, last in (map(ip_address, each) for c in served for each in c.dhcp_ranges):
        if first.version == pool.subnet.version:
            below = ((low, min(high, int(first) - 1)) for low, high in spans)
            above = ((max(low, int(last) + 1), high) for low, high in spans)
            spans = sorted({(low, high) for low, high in (*below, *above) if low <= high})
    return spans


def _in_use_by(tx: Transaction, guest: Guest, pool: IpPool) -> int | None:
    space, its_own = identifiers.ip_space(pool.subnet.version), guests.holder_names(guest.label)
    in_pool = [
        number
        for holder in its_own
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
