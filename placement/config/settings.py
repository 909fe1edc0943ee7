"""Everything that the config file can say."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from marshmallow import fields
from marshmallow.validate import Length

from placement.config.cluster import ClusterSettings
from placement.config.ip_pools import IpPool
from placement.config.rules import RuleBook, RuleSettings
from placement.config.scheduling import Randomize, Weights, overridden
from placement.config.section import Location, setting, table, tables_by_name
from placement.errors import Invalid, did_you_mean, listing
from placement.files import default_state_folder
from placement.forms import Amounts, Choice, CommaList, Count, Duration, Lifetime, Text
from placement.lazy import cached_property
from placement.scheduler.names import custom_name
from placement.scheduler.query import DEFAULT_CAP, Preference, Shuffle
from placement.scheduler.strategies import STRATEGIES

Value = TypeVar("Value")
_BIND = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})")


@dataclass(frozen=True, kw_only=True)
class SchedulerSettings:
    strategy: str | None = setting(Choice(STRATEGIES), None)
    randomize: Shuffle | None = setting(Randomize(), None)
    weights: Mapping[str, float] | None = setting(Weights(), None)
    keep_room_for: Mapping[str, int] | None = setting(Amounts(validate=Length(1)), None)
    max_candidates: int = setting(Count(1, 1_000_000), DEFAULT_CAP)

    @cached_property
    def preference(self) -> Preference:
        return overridden(Preference(), vars(self))


@dataclass(frozen=True, kw_only=True)
class Quota:
    claims: int | None = setting(Count(), None)
    resources: Mapping[str, int] = setting(Amounts(0), {})
    queued: int = setting(Count(), 2000)
    max_priority: int = setting(Count(), 0)
    clusters: tuple[str, ...] | None = setting(CommaList(Text()), None)
    pools: tuple[str, ...] | None = setting(CommaList(Text()), None)
    storages: tuple[str, ...] | None = setting(CommaList(Text()), None)
    ip_pools: tuple[str, ...] | None = setting(CommaList(Text()), None)


@dataclass(frozen=True, kw_only=True)
class Settings:
    database: str | None = setting(Text(4096), None, secret=True)
    state_dir: str | None = setting(Location(readable_file=False), None)
    bind: str = setting(Text(), "127.0.0.1:8778")
    workers: int = setting(Count(1, 256), 2)
    tls_cert_file: str | None = setting(Location(), None)
    tls_key_file: str | None = setting(Location(), None)
    log_level: str = setting(Choice(["debug", "info", "warning", "error"]), "info")
    default_hold: float = setting(Duration(1), 3600.0)
    event_retention: float = setting(Lifetime(60), 90 * 86400.0)
    max_clock_gap: float = setting(Duration(60), 900.0)
    scheduler: SchedulerSettings = setting(table(SchedulerSettings), SchedulerSettings())
    clusters: list[ClusterSettings] = setting(
        fields.List(table(ClusterSettings), error_messages={"invalid": "Write [[cluster]]."}),
        [],
        key="cluster",
    )
    ip_pools: Mapping[str, IpPool] = setting(tables_by_name(IpPool), {})
    quotas: Mapping[str, Quota] = setting(tables_by_name(Quota), {})
    rules: Mapping[str, RuleSettings] = setting(tables_by_name(RuleSettings), {})

    def __post_init__(self) -> None:
        bind = _BIND.fullmatch(self.bind)
        if not bind or int(bind[2]) > 65535:
            raise ValueError(f"bind must be like 127.0.0.1:8778, not {self.bind}.")
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("tls_cert_file and tls_key_file go together.")
        if len({custom_name("CLUSTER", each.name) for each in self.clusters}) < len(self.clusters):
            raise ValueError("Two clusters have the same name, case and punctuation aside.")
        for name, pool in self.ip_pools.items():
            _check_known(f"ip_pools.{name}.clusters", "cluster", pool.clusters, self.cluster)
        pools = [pool for cluster in self.clusters for pool in cluster.pools]
        for name, quota in self.quotas.items():
            _check_known(f"quotas.{name}.clusters", "cluster", quota.clusters, self.cluster)
            _check_known(f"quotas.{name}.ip_pools", "IP pool", quota.ip_pools, self.ip_pools)
            if pools:  # Without any, a pool is a trait that was set by hand.
                _check_known(f"quotas.{name}.pools", "pool", quota.pools, pools)

    @cached_property
    def rulebook(self) -> RuleBook:
        return RuleBook(self.rules)

    @cached_property
    def cluster(self) -> Mapping[str, ClusterSettings]:
        return {each.name: each for each in self.clusters}

    @cached_property
    def pool_names(self) -> Mapping[str, str]:
        """The node pools, by their traits."""
        return {custom_name("POOL", name): name for each in self.clusters for name in each.pools}

    @property
    def state_folder(self) -> Path:
        return Path(self.state_dir) if self.state_dir else default_state_folder()

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.state_folder / 'placement.db'}"


def _check_known(key: str, what: str, named: Iterable[str] | None, known: Collection[str]) -> None:
    for name in named or ():
        if name.lower() not in map(str.lower, known):
            raise ValueError(f"{key}: There is no {what} {name}.{did_you_mean(name, known)}")


def look_up(what: str, typed: str, known: Mapping[str, Value]) -> tuple[str, Value]:
    """Return the name as the operator spelled it, and its value, for a name typed in any case."""
    for name in (typed, *known):
        if name in known and name.lower() == typed.lower():
            return name, known[name]
    raise Invalid(
        f"There is no {what} {typed}.{did_you_mean(typed, known)} Known: {listing(known)}."
    )
