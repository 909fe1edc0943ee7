"""The settings of one Proxmox cluster."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from dataclasses import fields as dataclass_fields
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from marshmallow import ValidationError, fields
from marshmallow.validate import Length, Range, Regexp

from placement.config.rules import Label
from placement.config.section import Location, setting, table, tables_by_name
from placement.errors import did_you_mean
from placement.forms import Choice, CommaList, Count, Duration, Flag, Size, Text
from placement.scheduler.names import custom_name
from placement.text import NotText, decode
from placement.units import GIB, MIB

DEFAULT_JOB_TIMEOUT = 3600.0
_TOKEN = re.compile(r"([^\s!]+@[^\s@!]+)!([^\s=]+)=(\S+)")
_PLAIN_NAME = Regexp(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}\Z", error="Use letters, digits, . _ and -.")


class TokenParts(NamedTuple):
    user: str
    name: str
    secret: str


def split_token(token: str) -> TokenParts | None:
    """Split an API token into its parts.

    None unless it is `user@realm!name=secret`, and fit for an HTTP header.
    """
    parts = _TOKEN.fullmatch(token) if token.isascii() and token.isprintable() else None
    return TokenParts(*parts.groups()) if parts else None


class ProxmoxUrl(Text):
    """`https://host:port`, from a bare host name or an address copied out of a browser."""

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        text = super()._deserialize(value, *args, **kwargs)
        try:
            url = urlsplit(text if "://" in text else f"https://{text}")
            port = url.port or 8006
        except ValueError:
            raise ValidationError("Not a URL such as https://pve1.example.org:8006.") from None
        if url.scheme != "https" or not url.hostname or url.username or " " in url.hostname:
            raise ValidationError("Must be an https URL such as https://pve1.example.org:8006.")
        return f"https://{f'[{url.hostname}]' if ':' in url.hostname else url.hostname}:{port}"


def _ratio() -> fields.Float:
    return fields.Float(validate=Range(0, 1000, min_inclusive=False))


def _percent() -> fields.Float:
    return fields.Float(validate=Range(0, 100, min_inclusive=False))


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """How much of a node is offered. None leaves it to the cluster, then to the default."""

    cpu_ratio: float | None = setting(_ratio(), None)
    memory_ratio: float | None = setting(_ratio(), None)
    disk_ratio: float | None = setting(_ratio(), None)
    reserved_cpus: int | None = setting(Count(), None)
    reserved_memory_mb: int | None = setting(Size(MIB), None)
    reserved_disk_gb: int | None = setting(Size(GIB), None)
    max_cpu_percent: float | None = setting(_percent(), None)
    max_memory_percent: float | None = setting(_percent(), None)
    max_disk_percent: float | None = setting(_percent(), None)
    max_load: tuple[float, ...] | None = setting(
        CommaList(fields.Float(validate=Range(0)), validate=Length(equal=3)), None
    )
    main_storage: str | None = setting(Text(), None)

    def overlaid(self, other: "Capacity") -> "Capacity":
        values = {field.name: getattr(other, field.name) for field in dataclass_fields(Capacity)}
        return replace(self, **{name: value for name, value in values.items() if value is not None})


DEFAULT_CAPACITY = Capacity(
    cpu_ratio=4.0,
    memory_ratio=1.0,
    disk_ratio=1.0,
    reserved_cpus=0,
    reserved_disk_gb=0,
    max_cpu_percent=100.0,
    max_memory_percent=100.0,
    max_disk_percent=100.0,
)
"""Without `reserved_memory_mb`, whose default sync works out for each node."""


@dataclass(frozen=True, kw_only=True)
class NumaCell:
    cpus: int = setting(Count(1))
    memory_mb: int = setting(Size(MIB, 1))


@dataclass(frozen=True, kw_only=True)
class NodeSettings(Capacity):
    numa: tuple[NumaCell, ...] = setting(CommaList(table(NumaCell)), ())
    labels: Mapping[str, str] = setting(fields.Dict(keys=Label(), values=Text()), {})


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(Capacity):
    name: str = setting(Text(validate=_PLAIN_NAME))
    urls: tuple[str, ...] = setting(CommaList(ProxmoxUrl(), validate=Length(1)))
    token: str | None = setting(Text(1000), None, secret=True)
    token_file: str | None = setting(Location(), None)
    user: str | None = setting(Text(), None)
    realm: str = setting(Text(), "pam")
    password: str | None = setting(fields.String(), None, secret=True)
    ca_file: str | None = setting(Location(), None)
    verify_tls: bool = setting(Flag(), True)
    timeout: float = setting(Duration(0.1), 35.0)
    node_timeout: float = setting(Duration(0.1), 3.0)
    retries: int = setting(Count(0, 100), 2)
    retry_wait: float = setting(Duration(), 1.0)

    nodes: tuple[str, ...] | None = setting(CommaList(Text(), validate=Length(1)), None)
    node: Mapping[str, NodeSettings] = setting(tables_by_name(NodeSettings), {})
    pools: Mapping[str, tuple[str, ...]] = setting(
        fields.Dict(keys=Text(200), values=CommaList(Text())), {}
    )
    vmid_range: tuple[int, ...] = setting(
        CommaList(Count(100, 999_999_999), validate=Length(equal=2)), (10000, 19999)
    )
    vmid_cooldown: float = setting(Duration(), 600.0)
    max_guests: int | None = setting(Count(), None)
    tolerate_node_failures: int = setting(Count(0, 2), 0)
    default_storage: str | None = setting(Text(), None)
    excluded_storages: tuple[str, ...] = setting(CommaList(Text()), ())

    sync_interval: float = setting(Duration(0.1), 10.0)
    stale_after: float | None = setting(Duration(0.1), None)
    vanish_grace: float = setting(Duration(), 300.0)
    follow_after: float = setting(Duration(), 300.0)
    move_hold: float = setting(Duration(1), 86400.0)
    count_stopped_guests: bool = setting(Flag(), True)
    unlimited_container_cpus: int = setting(Count(), 1)

    allow_create: bool = setting(Flag(), False)
    allow_destroy: bool = setting(Flag(), False)
    allow_migrate: bool = setting(Flag(), False)
    allow_reboot: bool = setting(Flag(), False)
    allow_ha: bool = setting(Flag(), False)
    expiry: str = setting(Choice(["on_time", "on_need"]), "on_time")
    shutdown_grace: float = setting(Duration(1), 60.0)
    builds_per_storage: int = setting(Count(1), 4)
    builds_per_ostemplate: int = setting(Count(1), 4)
    parallel_migrations: int = setting(Count(1), 2)
    job_timeout: float = setting(Duration(1), DEFAULT_JOB_TIMEOUT)

    def __post_init__(self) -> None:
        if sum(map(bool, (self.token, self.token_file, self.user or self.password))) != 1:
            raise ValueError("Give exactly one of token, token_file, or user with password.")
        if bool(self.user) != bool(self.password):
            raise ValueError("user and password go together.")
        self.api_token()
        if self.vmid_range[0] > self.vmid_range[1]:
            raise ValueError("vmid_range must be [lowest, highest].")
        if (self.default_storage or "").lower() in map(str.lower, self.excluded_storages):
            raise ValueError("default_storage is among the excluded_storages.")
        if self.staleness <= self.sync_interval:
            raise ValueError("stale_after must be longer than sync_interval.")
        if len({custom_name("POOL", name) for name in self.pools}) < len(self.pools):
            raise ValueError("pools has two names that differ only in case or punctuation.")

    @property
    def staleness(self) -> float:
        """How old the last healthy round may be before claims are refused."""
        return self.stale_after or max(120.0, 3 * self.sync_interval)

    def api_token(self) -> str | None:
        """Read `token_file` anew. Raises OSError, or ValueError if it is not a token."""
        text = self.token
        if self.token_file:
            try:
                text = decode(Path(self.token_file).read_bytes())
            except NotText as error:
                raise ValueError(f"token_file is {error}. Save it as UTF-8.") from None
        if text is None:
            return None
        token = text.lstrip("\ufeff").strip().removeprefix("PVEAPIToken=")
        if split_token(token) is None:
            key = "The text in token_file" if self.token_file else "token"
            raise ValueError(f"{key} must look like user@realm!name=secret.")
        return token

    def syncs(self, node: str) -> bool:
        return self.nodes is None or node.lower() in map(str.lower, self.nodes)

    def misnamed_nodes(self, synced: Collection[str]) -> Iterator[str]:
        """Return a warning for each node in `pools` or `node` that is not among these."""
        named = {f"pools.{pool}": members for pool, members in self.pools.items()}
        known = {name.lower() for name in synced}
        for key, names in (named | {"node": tuple(self.node)}).items():
            for name in (name for name in names if name.lower() not in known):
                hint = did_you_mean(name, synced)
                yield f"{key} names {name}, which is not among the synced nodes.{hint}"

    def capacity_of(self, node: str) -> Capacity:
        return DEFAULT_CAPACITY.overlaid(self).overlaid(self.settings_of(node))

    def settings_of(self, node: str) -> NodeSettings:
        own = (each for name, each in self.node.items() if name.lower() == node.lower())
        return next(own, NodeSettings())
