"""The properties that each kind of guest's `netN` takes."""

from .errors import BadParameters
from .parameters import (
    Checker,
    Checkers,
    decimal,
    each,
    flag,
    integer,
    matching,
    one_of,
    text,
    verify,
)
from .volumes import Json, properties

VM_MODELS = (
    *("virtio", "vmxnet3", "rtl8139", "pcnet", "ne2k_isa", "ne2k_pci"),
    *("e1000", "e1000e", "e1000-82540em", "e1000-82544gc", "e1000-82545em"),
    *("i82551", "i82557b", "i82559er"),
)
_MAC = matching(r"([0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}", "unicast MAC address")
_BOTH: dict[str, Checker] = {
    "bridge": matching(r"[-_.\w]+", "bridge"),
    "tag": integer(1, 4094),
    "trunks": text,
    "rate": decimal,
    **each(flag, "firewall link_down"),
}
_VM = _BOTH | dict.fromkeys((*VM_MODELS, "macaddr"), _MAC)
_VM |= {"model": one_of(*VM_MODELS), "queues": integer(0, 64), "mtu": integer(1, 65520)}
_CONTAINER = _BOTH | {
    "name": matching(r"[-_.\w]+", "interface name"),
    "hwaddr": _MAC,
    "type": one_of("veth"),
    "mtu": integer(64, 65535),
    "host-managed": flag,
    "ip": matching(r"dhcp|manual|[\d.]+/\d+", "IPv4 network configuration"),
    "ip6": matching(r"auto|dhcp|manual|[\da-fA-F.]*:[\da-fA-F:.]+/\d+", "IPv6 configuration"),
    "gw": matching(r"[\d.]+", "IPv4 address"),
    "gw6": matching(r"[\da-fA-F.]*:[\da-fA-F:.]+", "IPv6 address"),
}


def vm_nic(value: str) -> str:
    nic = properties(value, "model")
    _verify(nic, _VM, () if nic.keys() & set(VM_MODELS) else ("model",))
    return value


def container_nic(value: str) -> str:
    _verify(properties(value), _CONTAINER, ("name",))
    return value


def _verify(nic: Json, checkers: Checkers, required: tuple[str, ...]) -> None:
    try:
        verify(nic, checkers, required)
    except BadParameters as error:
        lines = "".join(f"net.{key}: {fault}\n" for key, fault in error.errors.items())
        raise ValueError(f"invalid format - format error\n{lines}") from error
