"""A claim's `create`: which of Proxmox's parameters it may give, and with which values."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from marshmallow import ValidationError, fields, post_load, pre_load
from marshmallow.validate import Equal, Length, Regexp

from placement.forms import Choice, CommaList, Count, Flag, Form, Size, Text
from placement.properties import parse_properties
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.units import MIB

SECRETS = frozenset({"password", "cipassword"})
NICS = range(4)
DEFAULT_BRIDGE = "vmbr0"
_CLAIMS_OWN = re.compile(
    r"vmid|newid|node|target|storage|cores|sockets|vcpus|memory|rootfs|numa\d*"
    r"|(mp|scsi|virtio|sata|ide)\d+"
)
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
DNS_NAME = rf"{_LABEL}(\.{_LABEL})*"
_WORD, _NUMBER, _BIT = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*", r"[0-9]{1,9}(\.[0-9]{1,3})?", "[01]"
_ADDRESSING = {
    "ip": r"dhcp|manual|[0-9.]{7,15}/[0-9]{1,2}",
    "ip6": r"auto|dhcp|manual|[0-9a-fA-F:]{2,39}/[0-9]{1,3}",
    "gw": r"[0-9.]{7,15}",
    "gw6": r"[0-9a-fA-F:]{2,39}",
}
_NIC = {
    **dict.fromkeys(("name", "bridge"), _WORD),
    **dict.fromkeys(("tag", "mtu", "rate", "queues"), _NUMBER),
    **_ADDRESSING,
    "firewall": _BIT,
    "model": "virtio|e1000e?|rtl8139|vmxnet3",
    "type": "veth",
}


def split_properties(text: str) -> dict[str, str]:
    """Proxmox's `a=1,b=2`. A NIC's model may stand alone."""
    return parse_properties(text, "model")


def join_properties(properties: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in properties.items())


class _Properties(Text):
    def __init__(self, allowed: Mapping[str, str]) -> None:
        super().__init__(1000)
        self.allowed = allowed

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        properties = split_properties(super()._deserialize(value, *args, **kwargs))
        for key, given in properties.items():
            if key not in self.allowed:
                raise ValidationError(f"{key[:40]} is not among {', '.join(sorted(self.allowed))}.")
            if not re.fullmatch(self.allowed[key], given):
                raise ValidationError(f"{key} cannot be {given[:40]!r}.")
        return join_properties(properties)


class _Tags(CommaList):
    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        listed = re.sub(r"[;\s]", ",", value) if isinstance(value, str) else value
        return ";".join(super()._deserialize(listed, *args, **kwargs))


def _like(pattern: str, example: str) -> Text:
    return Text(validate=Regexp(rf"(?:{pattern})\Z", error=f"Must be like {example}."))


_EITHER: dict[str, fields.Field[Any]] = {
    "type": Choice(["lxc", "qemu"], required=True),
    "clone": Text(metadata={"description": "The name or VMID of the template to clone."}),
    "full": Flag(metadata={"description": "False for a linked clone."}),
    "start": Flag(metadata={"description": "False leaves it stopped."}),
    "ha": Flag(metadata={"description": "True puts it under Proxmox's HA. Needs `allow_ha`."}),
    "description": fields.String(validate=Length(max=4000)),
    "tags": _Tags(_like(_WORD, "ci"), validate=Length(max=1000)),
    "pool": _like(rf"{_WORD}(/{_WORD})*", "ci"),
    "onboot": Flag(),
    "cpuunits": Count(1, 262144),
    "nameserver": _like(r"[0-9a-fA-F:. ,;]+", "192.0.2.53"),
    "searchdomain": _like(rf"{DNS_NAME}( {DNS_NAME})*", "example.org"),
    **{f"net{number}": _Properties(_NIC) for number in NICS},
}
_OSTEMPLATE: dict[str, fields.Field[Any]] = {
    "ostemplate": _like(rf"{_WORD}:vztmpl/{_WORD}", "local:vztmpl/debian-12.tar.zst"),
    "password": fields.String(validate=Length(5, 1000)),
    "ssh-public-keys": Text(16000),
    "unprivileged": Flag(validate=Equal(True, error="Only unprivileged containers are built.")),
}
_BY_TYPE: dict[str, dict[str, fields.Field[Any]]] = {
    "lxc": {
        **_OSTEMPLATE,
        "hostname": _like(DNS_NAME, "web-1.example.org"),
        "features": _Properties(dict.fromkeys(("nesting", "keyctl"), _BIT)),
        "swap": Size(MIB),
        "ostype": _like("[a-z]+", "debian"),
        "timezone": _like(rf"{_WORD}(/{_WORD})*", "Europe/Vienna"),
    },
    "qemu": {
        "name": _like(DNS_NAME, "web-1"),
        "agent": Flag(),
        "cpu": _like(_WORD, "x86-64-v3"),
        "ciuser": _like(_WORD, "debian"),
        "cipassword": fields.String(validate=Length(1, 1000)),
        "ciupgrade": Flag(),
        "sshkeys": Text(16000),
        **{f"ipconfig{number}": _Properties(_ADDRESSING) for number in NICS},
    },
}


@dataclass(frozen=True, kw_only=True)
class GuestSpec:
    type: Literal["lxc", "qemu"]
    ostemplate: str | None = None
    clone: str | None = None
    full: bool = True
    start: bool = True
    ha: bool = False
    options: Mapping[str, Any]
    """For the guest's config."""
    secrets: Mapping[str, str] = field(repr=False, compare=False)

    @property
    def source(self) -> str | None:
        return self.ostemplate or self.clone

    def check(self, template: str | None, resources: Collection[str], *, has_address: bool) -> None:
        """Against the rest of its claim, whose `template` may name the source in its stead."""
        source = self.source or template
        if source is None:
            raise ValueError("create needs ostemplate, or clone: a template's name or VMID.")
        if template and template != source:
            raise ValueError(f"template is {template}, but create is from {source}.")
        if is_ostemplate(source) and self.type != "lxc":
            raise ValueError(f"A VM is cloned from a template, which {source} is not.")
        given = sorted(_OSTEMPLATE.keys() & {*self.options, *self.secrets})
        if given and not is_ostemplate(source):
            raise ValueError(f"create.{given[0]} needs an ostemplate: a clone cannot be given it.")
        if not {VCPU, MEMORY_MB, DISK_GB} <= set(resources):
            raise ValueError("create needs VCPU, MEMORY_MB and DISK_GB in resources.")
        if has_address and self.addressing("net0", "ipconfig0"):
            raise ValueError("ip_pool decides the first address: leave ip and ip6 out of create.")

    def properties(self, key: str) -> dict[str, str]:
        return split_properties(self.options.get(key, ""))

    def bridges(
        self, inherited: Mapping[str, str | None], pool_bridge: str | None, *, has_address: bool
    ) -> set[str]:
        """Find the bridges of the finished guest, from those of its template's NICs."""
        nics = dict(inherited)
        for key in (f"net{number}" for number in NICS):
            if key in self.options or (has_address and key == "net0"):
                nics[key] = self.properties(key).get("bridge", nics.get(key, DEFAULT_BRIDGE))
        if pool_bridge:
            nics["net0"] = pool_bridge
        return set(filter(None, nics.values()))

    def addressing(self, *keys: str) -> list[str]:
        """The `ip` and `ip6` values under these keys, or under all."""
        nics = keys or [key for key in self.options if key.startswith(("net", "ipconfig"))]
        given = [self.properties(key) for key in nics]
        return [nic[name] for nic in given for name in ("ip", "ip6") if name in nic]


class _Builder(Form):
    @pre_load
    def _check_for_claims_own(self, data: Any, **_: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if _CLAIMS_OWN.fullmatch(key.strip().lower()):
                problem = "The claim decides this: see its resources, nodes, storage and disks."
                raise ValidationError({key: [problem]})
        return data

    @post_load
    def _build(self, given: dict[str, Any], **_: Any) -> GuestSpec:
        kind = given["type"]
        for key in given.keys() - _EITHER.keys() - _BY_TYPE[kind].keys():
            raise ValidationError({key: [f"Not for the type {kind}."]})
        if kind == "qemu" and any(
            split_properties(given.get(f"net{n}", "")).keys() & _ADDRESSING.keys() for n in NICS
        ):
            raise ValidationError("A VM's addresses go in ipconfig0, not in net0.")
        if "ostemplate" in given and "clone" in given:
            raise ValidationError("Give ostemplate or clone, not both.")
        own = {key: given.pop(key) for key in GuestSpec.__annotations__ if key in given}
        secrets = {key: given.pop(key) for key in SECRETS if key in given}
        return GuestSpec(**own, options=given, secrets=secrets)


Create = _Builder.from_dict({**_EITHER, **_BY_TYPE["lxc"], **_BY_TYPE["qemu"]}, name="Create")


def is_ostemplate(source: str) -> bool:
    return ":" in source  # No guest's name has a colon, and every volume id has.


def without_secrets(sent: Any) -> Any:
    if not isinstance(sent, Mapping):
        return sent
    return {key: value for key, value in sent.items() if key.strip().lower() not in SECRETS}
