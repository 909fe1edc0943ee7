"""Giving a claim its address from a pool."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address

from sqlalchemy import Connection

from placement.claims import releases
from placement.config.ip_pools import IpPool
from placement.config.settings import Settings, look_up
from placement.errors import Conflict, listing
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import places
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.state import ClusterStale, ClusterState
from placement.model.workload import Workload
from placement.store import claim_rows, clusters, guest_rows, identifiers
from placement.store.clusters import Cluster
from placement.store.identifiers import Identifier, Spans


class NoAddress(Conflict):
    code = "placement.no_available_ip"


def with_address(
    tx: ReadTransaction,
    state: ClusterState,
    claim: Claim,
    pool_name: str | None,
    guest: Guest | None = None,
    *,
    new: bool = True,
) -> Claim:
    """The claim with the address that its guest has in the pool, or with `new` a free one."""
    settings = state.settings
    if claim.ip or not pool_name:
        return claim
    name, pool = look_up("IP pool", pool_name, settings.ip_pools)
    if not pool.serves(claim.cluster):
        raise NoAddress(
            f"The IP pool {name} is only for {listing(pool.clusters)}, and the claim is on "
            f"{claim.cluster or claim.node}."
        )
    node = state.snapshot.providers.get(claim.root_uuid or "")
    if pool.bridge and node and not places.has_bridge(node, pool.bridge):
        raise NoAddress(f"The IP pool {name} is on {pool.bridge}, which {claim.node} lacks.")
    space = identifiers.ip_space(pool.subnet.version)
    number = _in_use_by(tx, guest, pool) if guest else None
    if number is None and not new:
        raise NoAddress(
            f"The guest {claim.cluster}/{claim.vmid} is not known to have an address of the IP "
            f"pool {name}. Leave out ip_pool."
        )
    if number is None:
        spans = _outside_dhcp(pool, _check_known(tx, settings, pool, pool_name))
        number = claim_rows.next_identifier(tx, state, space, spans, skip=pool.unusable)
    if number is None and any(_has(pool, each) for each in releases.held(tx.connection)):
        raise ClusterStale(
            f"The IP pool {name} has only addresses that were just released. They are free once "
            "the next sync round has found no guest on them."
        )
    if number is None:
        raise NoAddress(f"Every address of the IP pool {name} is held by a claim or is in use.")
    address = _text(pool, number)
    shown = {"ip_cidr": f"{address}/{pool.subnet.prefixlen}", "gateway": pool.gateway}
    network = {key: value for key in ("bridge", "vlan") if (value := getattr(pool, key))}
    return replace(claim, ip=address, details={**claim.details, **shown, **network})


def count_free(tx: ReadTransaction, settings: Settings, name: str) -> int:
    """Count the addresses that the pool can still give."""
    pool = settings.ip_pools[name]
    spans = _outside_dhcp(pool, _check_known(tx, settings, pool, name))
    space = identifiers.ip_space(pool.subnet.version)
    return identifiers.count_free(tx, space, spans, skip=pool.unusable)


def prune(tx: Transaction, settings: Settings) -> None:
    """Forget the freed addresses of no pool. Guests can report any number of them."""
    for version in (4, 6):
        pools = (pool for pool in settings.ip_pools.values() if pool.subnet.version == version)
        kept = [(pool.spans[0][0], pool.spans[-1][1]) for pool in pools]
        identifiers.forget_freed(tx, identifiers.ip_space(version), but=kept)


def pool_of(settings: Settings, claim: Claim) -> IpPool | None:
    """The claim's IP pool. None if it has none, or that has left the config."""
    asked = (claim.asked.ip_pool or "").lower()
    return next((pool for name, pool in settings.ip_pools.items() if name.lower() == asked), None)


def why_unknown(known: Mapping[str, Cluster], settings: Settings, claim: Claim) -> str | None:
    """Why an address of the claim's pool may be in use where sync has not looked."""
    return _why_unread(served_by_pool(known, settings, claim))


def other_users(connection: Connection, claim: Claim, gone: Sequence[Workload] = ()) -> list[str]:
    """The holders of the claim's address, besides it and its guest."""
    return (
        claim_rows.others_holding(connection, claim, identifiers.of_address(claim.ip), gone)
        if claim.ip
        else []
    )


def check_still_ours(tx: ReadTransaction, state: ClusterState, claim: Claim) -> None:
    """Refuse a lapsed claim its place again if its address has been taken."""
    if others := other_users(tx.connection, claim, state.removed):
        raise NoAddress(
            f"The claim {claim.name} has lapsed, and {identifiers.described(others[0])} has taken "
            f"its address {claim.ip}. Delete the claim and claim again."
        )
    if claim.ip and is_leased(
        _check_known(tx, state.settings, pool_of(state.settings, claim), claim.asked.ip_pool), claim
    ):
        raise NoAddress(
            f"The claim {claim.name} has lapsed, and its address {claim.ip} is now in a DHCP "
            "range. Delete the claim and claim again."
        )


def is_leased(served: Iterable[Cluster], claim: Claim) -> bool:
    """Whether the claim's address lies in a DHCP range of these clusters."""
    space, number = identifiers.of_address(claim.ip)
    return any(first <= number <= last for first, last in _dhcp_ranges(served, space))


def _check_known(
    tx: ReadTransaction, settings: Settings, pool: IpPool | None, name: str | None
) -> list[Cluster]:
    """Refuse unless sync has read every cluster that the pool serves. Returns those."""
    known = clusters.known(tx.connection, settings) if settings.clusters else {}
    served = _served(known, settings, pool)
    if cause := _why_unread(served):
        raise ClusterStale(f"The IP pool {name} gives no address yet. {cause}")
    return served


def served_by_pool(known: Mapping[str, Cluster], settings: Settings, claim: Claim) -> list[Cluster]:
    return _served(known, settings, pool_of(settings, claim))


def _served(known: Mapping[str, Cluster], settings: Settings, pool: IpPool | None) -> list[Cluster]:
    return [known[name] for name in settings.cluster if pool is None or pool.serves(name)]


def _why_unread(served: Iterable[Cluster]) -> str | None:
    return next(filter(None, (each.why_unread() for each in served)), None)


def _outside_dhcp(pool: IpPool, served: list[Cluster]) -> Spans:
    spans = pool.spans
    for first, last in _dhcp_ranges(served, identifiers.ip_space(pool.subnet.version)):
        below = ((low, min(high, first - 1)) for low, high in spans)
        above = ((max(low, last + 1), high) for low, high in spans)
        spans = sorted({(low, high) for low, high in (*below, *above) if low <= high})
    return spans


def _dhcp_ranges(served: Iterable[Cluster], space: str) -> Iterator[tuple[int, int]]:
    for ends in (each for cluster in served for each in cluster.dhcp_ranges):
        (its_space, first), (_, last) = map(identifiers.of_address, ends)
        if its_space == space:
            yield first, last


def _has(pool: IpPool, identifier: Identifier) -> bool:
    space, number = identifier
    in_spans = any(first <= number <= last for first, last in pool.spans)
    return in_spans and space == identifiers.ip_space(pool.subnet.version)


def _in_use_by(tx: ReadTransaction, guest: Guest, pool: IpPool) -> int | None:
    space, its_own = identifiers.ip_space(pool.subnet.version), guest_rows.holder_names(guest.label)
    in_pool = [
        held[1]
        for holder in its_own
        for held in sorted(identifiers.held_by(tx.connection, holder))
        if _has(pool, held)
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
