"""Addresses that are in use outside guests' configs: of nodes, of the SDN, and inside guests."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_interface
from types import MappingProxyType

from placement.proxmox import values
from placement.proxmox.errors import BadReply, Unsupported

Address = IPv4Address | IPv6Address

MOST_REPORTED = 256
"""Of one guest. It can report what it likes, and must not fill the database."""


@dataclass(frozen=True, slots=True)
class Subnets:
    gateways: frozenset[Address]
    dhcp_ranges: frozenset[tuple[Address, Address]]


def parse_node_addresses(data: object) -> frozenset[Address]:
    """Parse a node's own addresses, and its gateways'."""
    keys = ("address", "cidr", "gateway", "address6", "cidr6", "gateway6")
    return parse(row.get(key) for row in values.records(data, "the network") for key in keys)


def read_vnets(read: Callable[[str], object]) -> tuple[str, ...]:
    try:
        rows = values.records(read("/cluster/sdn/vnets"), "the vnets")
    except Unsupported:
        return ()
    return tuple(sorted(values.text(row.get("vnet"), "a vnet's name") for row in rows))


def parse_subnets(data: object) -> Subnets:
    rows = values.records(data, "the subnets")
    ranges = (each for row in rows for each in values.items(row.get("dhcp-range") or [], "ranges"))
    return Subnets(parse(row.get("gateway") for row in rows), frozenset(map(_range, ranges)))


def _range(data: object) -> tuple[Address, Address]:
    ends = data if isinstance(data, dict) else values.properties(data, "a DHCP range")
    try:
        first, last = (ip_interface(str(ends[f"{end}-address"])).ip for end in ("start", "end"))
    except (KeyError, ValueError):
        raise BadReply("a DHCP range should have a start and an end address") from None
    return first, last


def read_ipam(read: Callable[[str], object]) -> Mapping[int | None, frozenset[Address]]:
    """Read the entries of the built-in IPAM, by VMID. Those of no guest are under None."""
    try:
        rows = values.records(read("/cluster/sdn/ipams/pve/status"), "the IPAM")
    except Unsupported:
        rows = []
    entries: dict[int | None, list[object]] = {}
    for row in rows:
        entries.setdefault(values.positive(row.get("vmid"), "vmid"), []).append(row.get("ip"))
    return MappingProxyType({vmid: parse(each) for vmid, each in entries.items()})


def parse_interfaces(data: object) -> frozenset[Address] | None:
    """Parse what a container or a VM's agent reports. None from a container that has stopped."""
    listed = data.get("result") if isinstance(data, dict) else data
    if listed is None:
        return None
    found: list[object] = []
    for row in values.records(listed, "the interfaces"):
        found += [row.get("inet"), row.get("inet6")]
        every = values.records(row.get("ip-addresses") or [], "an interface's addresses")
        found += [each.get("ip-address") for each in every]
    return frozenset(sorted(parse(found), key=int)[:MOST_REPORTED])


def parse(given: Iterable[object]) -> frozenset[Address]:
    """Return those among these values that are addresses on a network, with or without a prefix."""
    found: set[Address] = set()
    for text in given:
        with suppress(ValueError):
            found.add(ip_interface(str(text)).ip)
    return frozenset(each for each in found if not (each.is_loopback or each.is_link_local))
