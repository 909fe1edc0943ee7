"""The settings of an address pool."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from marshmallow.validate import Length, Regexp

from placement.config.section import setting
from placement.forms import CommaList, Count, Text
from placement.lazy import cached_property

_INTERFACE = Regexp(r"[A-Za-z0-9_][A-Za-z0-9_.-]*\Z", error="Must be like vmbr0.")


@dataclass(frozen=True, kw_only=True)
class IpPool:
    network: str = setting(Text())
    range: tuple[str, ...] = setting(CommaList(Text(), validate=Length(equal=2)), ())
    addresses: tuple[str, ...] = setting(CommaList(Text(), validate=Length(1)), ())
    gateway: str | None = setting(Text(), None)
    clusters: tuple[str, ...] = setting(CommaList(Text(), validate=Length(1)), ())
    bridge: str | None = setting(Text(validate=_INTERFACE), None)
    vlan: int | None = setting(Count(1, 4094), None)

    def __post_init__(self) -> None:
        if self.range and self.addresses:
            raise ValueError("Give range or addresses, not both.")
        if self.gateway:
            _address("gateway", self.gateway)
        if any(first > last for first, last in self.spans):
            raise ValueError("range must be [lowest, highest].")

    def serves(self, cluster: str | None) -> bool:
        """Return whether the pool serves this node.

        `cluster` is None for a node that sync does not manage.
        """
        return not self.clusters or (cluster or "").lower() in map(str.lower, self.clusters)

    @cached_property
    def subnet(self) -> IPv4Network | IPv6Network:
        try:
            return ip_network(self.network, strict=False)
        except ValueError:
            raise ValueError(f"network {self.network} is not like 192.0.2.0/24.") from None

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """The pool as first and last addresses, since an IPv6 pool can never be listed."""
        if self.addresses:
            return [(n, n) for n in sorted({self._member("addresses", a) for a in self.addresses})]
        if self.range:
            return [(self._member("range", self.range[0]), self._member("range", self.range[1]))]
        return [(int(self.subnet[0]), int(self.subnet[-1]))]

    @cached_property
    def unusable(self) -> frozenset[int]:
        """The gateway, and the network's own and broadcast addresses."""
        ends = [self.subnet[0], self.subnet[-1]] if self.subnet.version == 4 else [self.subnet[0]]
        gateway = [ip_address(self.gateway)] if self.gateway else []
        return frozenset(map(int, gateway + (ends if self.subnet.num_addresses > 2 else [])))

    def _member(self, key: str, text: str) -> int:
        address = _address(key, text)
        if address not in self.subnet:
            raise ValueError(f"{key}: {text} is outside the network {self.network}.")
        return int(address)


def _address(key: str, text: str) -> IPv4Address | IPv6Address:
    try:
        return ip_address(text)
    except ValueError:
        raise ValueError(f"{key}: {text} is not an IP address.") from None
