"""Who uses what, the projects' limits, and giving guests to a project."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from placement.client.connection import Connection, given
from placement.client.node_results import LeftBehind
from placement.client.reading import Result
from placement.client.results import Claim


@dataclass(frozen=True, kw_only=True)
class Sums(Result):
    guests: int
    resources: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class UsageReport(Result):
    by: str
    usage: Mapping[str, Sums]
    others: Sums | None = None
    """The guests with no tag, or in no pool."""
    only_project: str | None = None
    """The one project that the token sees here. None if it may see all."""


@dataclass(frozen=True, kw_only=True)
class Limit(Result):
    used: int
    limit: int | None = None


@dataclass(frozen=True, kw_only=True)
class Quota(Result):
    """None allows any."""

    claims: Limit
    resources: Mapping[str, Limit]
    max_priority: int
    clusters: tuple[str, ...] | None = None
    pools: tuple[str, ...] | None = None
    storages: tuple[str, ...] | None = None
    ip_pools: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class _Quotas(Result):
    quotas: Mapping[str, Quota]


@dataclass(frozen=True, kw_only=True)
class Adoption(Result):
    claims: tuple[Claim, ...]
    skipped: tuple[LeftBehind, ...]
    dry_run: bool = False


class TeamCalls(Connection):
    def usage(self, by: str = "project") -> UsageReport:
        """Sum guests and resources by `project`, `tag` or `proxmox_pool`."""
        return self._call("GET", "reports", "usage", query={"by": by}).one(UsageReport)

    def quotas(self) -> Mapping[str, Quota]:
        """Show each project's limits beside its use. Only an admin sees other projects."""
        return self._call("GET", "quotas").one(_Quotas).quotas

    def adopt(
        self, match: Mapping[str, Any], *, cluster: str | None = None, dry_run: bool = False
    ) -> Adoption:
        """Give a claim to each guest that matches, as in `{"tag": "web"}`. For admins."""
        body, query = given(match=match, cluster=cluster), self._scoped(dry_run=dry_run)
        return self._call("POST", "adoptions", query=query, body=body).one(Adoption)
