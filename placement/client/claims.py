"""Named claims."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from placement.client.connection import Connection, given
from placement.client.errors import NotFound
from placement.client.reading import ScopedList
from placement.client.results import Claim
from placement.client.waiting import wait_for

Duration = str | timedelta
_BUSY, _ENDED = ("queued", "creating", "destroying"), ("failed", "lapsed")


class ClaimCalls(Connection):
    def claim(
        self,
        name: str,
        resources: Mapping[str, int | str] | None = None,
        *,
        required: Collection[str] | None = None,
        cluster: str | None = None,
        nodes: Collection[str] | None = None,
        storage: str | None = None,
        disks: Sequence[Mapping[str, int | str]] | None = None,
        group: Mapping[str, str] | None = None,
        ip_pool: str | None = None,
        hold: Duration | None = None,
        strategy: str | None = None,
        dry_run: bool = False,
        explain: bool = False,
        **fields: Any,
    ) -> Claim:
        """Choose and hold a node, storage, VMID and IP. Safe to repeat; other sizes resize it.

        `fields` are further fields of the request, sent as they are. With `adopt`, `resources`
        may be left out.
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

    def claims(
        self,
        *,
        project: str | None = None,
        state: str | None = None,
        cluster: str | None = None,
        node: str | None = None,
        vmid: int | None = None,
        group: str | None = None,
        prefix: str | None = None,
    ) -> ScopedList[Claim]:
        """List every claim that matches, by name.

        An admin may give `project="*"` for all projects.
        """
        query = self._scoped(project=project, state=state, cluster=cluster, node=node)
        query |= given(vmid=vmid, group=group, prefix=prefix)
        return self._every(Claim, "claims", query)

    def extend_claim(
        self, name: str, *, by: Duration | None = None, keep: Duration | bool | None = None
    ) -> Claim:
        """Add `by` to a claim's hold and expiry. `keep` puts expiry off; False ends that."""
        body = given(by=by, keep=keep)
        reply = self._call("POST", "claims", name, "extend", query=self._scoped(), body=body)
        return reply.one(Claim)

    def release_claim(self, name: str, *, destroy: bool = False) -> Claim | None:
        """Give a claim up, if there is one. Its guest stays, and stays counted, unless `destroy`.

        Returns the claim only if it has to stay until its guest is gone, or its build undone.
        """
        reply = self._call("DELETE", "claims", name, query=self._scoped(destroy=destroy))
        return reply.one(Claim) if reply.status == 202 else None

    def wait_for_claim(
        self,
        name: str,
        *,
        state: str | None = None,
        timeout: float | None = None,
        on_poll: Callable[[Claim], object] | None = None,
    ) -> Claim | None:
        """Wait until the claim is in `state`; with none, until the service is done with it.

        Returns None once it is gone, and a claim that has failed or lapsed as it is.
        """

        def unfinished(claim: Claim | None) -> str | None:
            if claim is None:
                return None
            seen = claim.status.state
            if seen in (state, *_ENDED) or not (state or seen in _BUSY):
                return None
            if on_poll:
                on_poll(claim)
            return seen

        return wait_for(
            f"The claim {name}",
            lambda: self._claim_if_any(name),
            unfinished,
            timeout=timeout,
            longest_outage=self._timeout,
        )

    def _claim_if_any(self, name: str) -> Claim | None:
        try:
            return self.get_claim(name)
        except NotFound:
            return None
