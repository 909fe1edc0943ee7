"""Whether a cluster survives a node, and how many more guests it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from placement.client.connection import Connection, given
from placement.client.reading import Result


@dataclass(frozen=True, kw_only=True)
class UnplacedGuest(Result):
    reason: str
    consumer_uuid: str
    vmid: int | None = None
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Restart(Result):
    source: str
    target: str
    consumer_uuid: str
    vmid: int | None = None
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Loss(Result):
    """Of one `node`, or of several `nodes`. Those that share a label have its value as `name`."""

    survives: bool
    no_room: tuple[UnplacedGuest, ...]
    tied: tuple[UnplacedGuest, ...]
    shortfall: Mapping[str, int]
    ha_overfills: tuple[str, ...]
    restarts: int
    node: str | None = None
    nodes: tuple[str, ...] = ()
    name: str | None = None
    plan: tuple[Restart, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Failover(Result):
    cluster: str
    survives: bool
    nodes: tuple[Loss, ...]
    pairs: tuple[Loss, ...] = ()
    domains: tuple[Loss, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Capacity(Result):
    cluster: str
    fits: int
    limited_by: str
    why: str
    nodes: Mapping[str, int]
    shapes: tuple[int, ...]
    survives: bool
    survives_when_full: bool
    tolerate_node_failures: int
    unplaced: tuple[UnplacedGuest, ...]


class FailoverCalls(Connection):
    def failover(
        self,
        cluster: str,
        *,
        plan: bool = False,
        tolerate_node_failures: int | None = None,
        across: str | None = None,
    ) -> Failover:
        """Ask, for each node, whether its guests could restart elsewhere. `plan` shows where."""
        query = given(plan=plan, across=across, tolerate_node_failures=tolerate_node_failures)
        return self._call("GET", "clusters", cluster, "failover", query=query).one(Failover)

    def capacity(
        self,
        cluster: str,
        shape: Mapping[str, Any] | None = None,
        *,
        mix: Sequence[Mapping[str, Any]] | None = None,
        tolerate_node_failures: int | None = None,
        add_nodes: Sequence[Mapping[str, Any]] | None = None,
        remove_nodes: Sequence[str] | None = None,
        limit: int | None = None,
        project: str | None = None,
    ) -> Capacity:
        """Count how many more claims with the request `shape` would succeed. Nothing changes."""
        body = given(shape=shape, mix=mix, tolerate_node_failures=tolerate_node_failures)
        body |= given(add_nodes=add_nodes, remove_nodes=remove_nodes, limit=limit)
        path, query = ("clusters", cluster, "capacity"), self._scoped(project=project)
        return self._call("POST", *path, query=query, body=body).one(Capacity)
