"""Named claims."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from placement.client.connection import Connection, given
from placement.client.results import Claim


class ClaimCalls(Connection):
    def claim(
        self,
        name: str,
        resources: Mapping[str, int | str],
        *,
        required: Collection[str] | None = None,
        cluster: str | None = None,
        nodes: Collection[str] | None = None,
        storage: str | None = None,
        disks: Sequence[Mapping[str, int | str]] | None = None,
        group: Mapping[str, str] | None = None,
        ip_pool: str | None = None,
        hold: str | float | timedelta | None = None,
        strategy: str | None = None,
        dry_run: bool = False,
        explain: bool = False,
        **fields: Any,
    ) -> Claim:
        """Choose and hold a node, storage, VMID and IP. Safe to repeat; other sizes resize it.

        `fields` are further fields of the request, sent as they are.
        """
        body = given(
            resources=resources,
            required=required,
            cluster=cluster,
            nodes=nodes,
            storage=storage,
            disks=disks,
            group=group,
            ip_pool=ip_pool,
            hold=hold,
            strategy=strategy,
            **fields,
        )
        query = self._scoped(dry_run=dry_run, explain=explain)
        reply = self._call("PUT", "claims", name, query=query, body=body)
        return reply.one(Claim, is_new=reply.status == 201)

    def claim_batch(
        self, claims: Iterable[Mapping[str, Any]], *, dry_run: bool = False, explain: bool = False
    ) -> list[Claim]:
        """Make all of these claims, or none. Each is a request with a `name`."""
        query = self._scoped(dry_run=dry_run, explain=explain)
        reply = self._call("POST", "claims", query=query, body={"claims": list(claims)})
        return reply.many(Claim, "claims")

    def get_claim(self, name: str) -> Claim:
        return self._call("GET", "claims", name, query=self._scoped()).one(Claim)

    def list_claims(
        self,
        *,
        project: str | None = None,
        state: str | None = None,
        cluster: str | None = None,
        node: str | None = None,
        vmid: int | None = None,
        group: str | None = None,
        prefix: str | None = None,
    ) -> list[Claim]:
        """Every claim that matches, by name. An admin may give `project="*"` for all projects."""
        query = self._scoped(project=project, state=state, cluster=cluster, node=node)
        query |= given(vmid=vmid, group=group, prefix=prefix)
        found: list[Claim] = []
        while True:
            page = self._call("GET", "claims", query=query)
            found += page.many(Claim, "claims")
            if not page["next"]:
                return found
            query["after"] = page["next"]

    def release(self, name: str) -> None:
        """Give a claim up, if there is one. A guest that still exists stays counted."""
        self._call("DELETE", "claims", name, query=self._scoped())
