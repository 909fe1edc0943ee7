"""Broken rules, and rebalancing a cluster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from placement.client.connection import Connection, given
from placement.client.node_results import DrainMove, LeftBehind
from placement.client.reading import Result
from placement.client.waiting import wait_for


@dataclass(frozen=True, kw_only=True)
class RebalanceMove(DrainMove):
    goal: str
    """`overfull`, `rule`, `failover` or `load`."""
    reason: str
    gain: float
    """By how many points the higher of its two nodes' loads falls."""


@dataclass(frozen=True, kw_only=True)
class NodeLoad(Result):
    """In percent of capacity."""

    node: str
    open: bool
    load: float
    memory: float
    cpu: float


@dataclass(frozen=True, kw_only=True)
class Violation(Result):
    rule: str
    vmids: tuple[int, ...]
    message: str
    kind: str | None = None
    project: str | None = None
    clusters: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Balance(Result):
    peak: float
    spread: float
    overfull: tuple[str, ...]
    violations: tuple[Violation, ...]
    survives: bool
    nodes: tuple[NodeLoad, ...]


@dataclass(frozen=True, kw_only=True)
class Rebalance(Result):
    cluster: str
    state: str
    """`idle`, `moving`, `done`, `failed` or `stopped`."""
    moves: tuple[RebalanceMove, ...]
    before: Balance | None = None
    after: Balance | None = None
    migrate: bool = False
    complete: bool = True
    """False if `max_moves` cut the plan short."""
    stuck: tuple[LeftBehind, ...] = ()
    left_alone: Mapping[str, int] = field(default_factory=dict)
    dry_run: bool = False


class RebalanceCalls(Connection):
    def violations(self) -> list[Violation]:
        """List the hard rules, hard groups and claims' constraints that are broken now."""
        return self._call("GET", "violations").many(Violation, "violations")

    def rebalance(
        self,
        cluster: str,
        *,
        max_moves: int | None = None,
        migrate: bool = False,
        restart_containers: bool = False,
        tolerance: int | None = None,
        reason: str | None = None,
        dry_run: bool = False,
    ) -> Rebalance:
        """Plan moves that mend and even out a cluster, and hold them. `migrate` has them made."""
        body = given(max_moves=max_moves, migrate=migrate, restart_containers=restart_containers)
        body |= given(tolerance=tolerance, reason=reason)
        path, query = ("clusters", cluster, "rebalance"), {"dry_run": dry_run}
        return self._call("POST", *path, query=query, body=body).one(Rebalance)

    def get_rebalance(self, cluster: str) -> Rebalance:
        return self._call("GET", "clusters", cluster, "rebalance").one(Rebalance)

    def wait_for_rebalance(
        self,
        cluster: str,
        *,
        timeout: float | None = None,
        on_poll: Callable[[Rebalance], object] | None = None,
    ) -> Rebalance:
        """Wait until the service has no guest left to migrate. Only `done` means success."""

        def unfinished(found: Rebalance) -> str | None:
            if found.state != "moving" or not found.migrate:
                return None
            if on_poll:
                on_poll(found)
            return "being rebalanced"

        return wait_for(
            f"The cluster {cluster}",
            lambda: self.get_rebalance(cluster),
            unfinished,
            timeout=timeout,
            longest_outage=self._timeout,
        )

    def stop_rebalance(self, cluster: str) -> Rebalance:
        """Give up the moves that have not started."""
        return self._call("DELETE", "clusters", cluster, "rebalance").one(Rebalance)
