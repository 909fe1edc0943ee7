"""Nodes. Each is named as `pve1`, `lab/pve1` or by its UUID. Only admins may change one."""

from collections.abc import Callable

from placement.client.connection import Connection, Reply, given
from placement.client.errors import InvalidRequest
from placement.client.node_results import Cordon, Drain, Node, Nodes, Skipped
from placement.client.waiting import wait_for


class NodeCalls(Connection):
    def nodes(self, *, cluster: str | None = None, pool: str | None = None) -> Nodes:
        """List the nodes, with their pools and storages, and how full each is."""
        reply = self._call("GET", "nodes", query={"cluster": cluster, "pool": pool})
        return reply.one(Nodes, items=reply.many(Node, "nodes"))

    def cordon(self, node: str, *, reason: str | None = None) -> Cordon:
        """Keep new guests off a node."""
        body = given(reason=reason)
        return self._call("PUT", "nodes", self._node(node), "cordon", body=body).one(Cordon)

    def uncordon(self, node: str, *, reason: str | None = None) -> Cordon:
        """Lift a node's cordon, and stop its drain."""
        query = {"reason": reason}
        return self._call("DELETE", "nodes", self._node(node), "cordon", query=query).one(Cordon)

    def bring_back(
        self, node: str, *, migrate: bool | None = None, reason: str | None = None
    ) -> Drain:
        """Lift a node's cordon, and hold the way back for the guests that its drain moved off."""
        query = {"bring_back": True, "reason": reason}
        query |= given(migrate=None if migrate is None else str(migrate))
        return self._call("DELETE", "nodes", self._node(node), "cordon", query=query).one(Drain)

    def drain(
        self,
        node: str,
        *,
        migrate: bool = False,
        all_or_nothing: bool = False,
        stuck: str | None = None,
        stopped: str | None = None,
        storage: str | None = None,
        bwlimit: int | None = None,
        reason: str | None = None,
        dry_run: bool = False,
    ) -> Drain:
        """Cordon a node and hold a target for each guest. With `migrate`, have them migrated."""
        body = given(migrate=migrate, all_or_nothing=all_or_nothing, storage=storage, reason=reason)
        body |= given(stuck=stuck, stopped=stopped, bwlimit=bwlimit)
        path, query = ("nodes", self._node(node), "drain"), {"dry_run": dry_run}
        return self._call("POST", *path, query=query, body=body).one(Drain)

    def get_drain(self, node: str) -> Drain:
        return self._on_node("GET", node, "drain").one(Drain)

    def wait_for_drain(
        self,
        node: str,
        *,
        timeout: float | None = None,
        on_poll: Callable[[Drain], object] | None = None,
    ) -> Drain:
        """Wait until the service has nothing left to do. Only `drained` means an empty node."""

        def unfinished(drain: Drain) -> str | None:
            moves = {move.state for move in drain.moves}
            is_at_work = drain.shutdowns and drain.state in ("draining", "returning")
            if not ((is_at_work and "held" not in moves) or moves & {"queued", "migrating"}):
                return None
            if on_poll:
                on_poll(drain)
            return drain.state

        return wait_for(
            f"The node {node}",
            lambda: self.get_drain(node),
            unfinished,
            timeout=timeout,
            longest_outage=self._timeout,
        )

    def stop_drain(self, node: str) -> Drain:
        """Revert the moves that have not started. The cordon stays."""
        return self._on_node("DELETE", node, "drain").one(Drain)

    def set_aside(self, node: str) -> None:
        """Keep a node for reservations."""
        self._on_node("PUT", node, "set-aside")

    def take_back(self, node: str) -> None:
        """Open a node that was set aside to all claims again."""
        self._on_node("DELETE", node, "set-aside")

    def forget_cluster(self, name: str) -> None:
        """Take a cluster that has left the config out of the ledger."""
        self._call("DELETE", "clusters", name)

    def skip_unread(self, cluster: str) -> tuple[str, ...]:
        """Let IP pools go on without what sync cannot read there. Gives what is skipped."""
        return self._call("POST", "clusters", cluster, "skip-unread").one(Skipped).skipped

    def _on_node(self, method: str, node: str, what: str) -> Reply:
        return self._call(method, "nodes", self._node(node), what)

    def _node(self, name: str) -> str:
        """Return the node's segment of a path.

        A path cannot hold the slash of `lab/pve1`, so such a node goes by its UUID.
        """
        if "/" not in name:
            return name
        for node in self.nodes():
            if node.name.lower() == name.strip().lower():
                return node.uuid
        raise InvalidRequest(f"There is no node {name}.")
