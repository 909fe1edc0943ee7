"""Moves. Migrating the guest is the caller's part, unless it asks for `migrate`."""

from placement.client.connection import Connection, given
from placement.client.results import Claim, Move


class MoveCalls(Connection):
    def begin_claim_move(
        self,
        name: str,
        *,
        target: str | None = None,
        storage: str | None = None,
        strategy: str | None = None,
        migrate: bool | None = None,
        bwlimit: int | None = None,
        dry_run: bool = False,
    ) -> Claim:
        """Hold resources for a claim on another node, which `status.move.target` names."""
        body = given(target=target, storage=storage, strategy=strategy)
        body |= given(migrate=migrate, bwlimit=bwlimit)
        query = self._scoped(dry_run=dry_run)
        return self._call("POST", "claims", name, "move", query=query, body=body).one(Claim)

    def confirm_claim_move(self, name: str) -> Claim:
        """Release the source, once the guest has arrived."""
        reply = self._call("POST", "claims", name, "move", "confirm", query=self._scoped())
        return reply.one(Claim)

    def revert_claim_move(self, name: str) -> Claim:
        """Release the target, if the guest stayed."""
        reply = self._call("POST", "claims", name, "move", "revert", query=self._scoped())
        return reply.one(Claim)

    def begin_guest_move(
        self,
        cluster: str,
        vmid: int,
        *,
        target: str | None = None,
        storage: str | None = None,
        strategy: str | None = None,
        migrate: bool | None = None,
        bwlimit: int | None = None,
        dry_run: bool = False,
    ) -> Move:
        """Begin a move, as `begin_claim_move`, for any guest that sync knows. For admins."""
        body, query = given(target=target, storage=storage, strategy=strategy), {"dry_run": dry_run}
        body |= given(migrate=migrate, bwlimit=bwlimit)
        return self._call("POST", "guests", cluster, vmid, "move", query=query, body=body).one(Move)

    def confirm_guest_move(self, cluster: str, vmid: int) -> Move:
        return self._call("POST", "guests", cluster, vmid, "move", "confirm").one(Move)

    def revert_guest_move(self, cluster: str, vmid: int) -> Move:
        return self._call("POST", "guests", cluster, vmid, "move", "revert").one(Move)
