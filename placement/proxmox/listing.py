"""The cluster's list of resources, and whether it can be believed."""

from collections.abc import Iterable
from dataclasses import dataclass

from placement.proxmox import errors
from placement.proxmox.connection import Connection, Params
from placement.proxmox.permissions import TO_READ, Permissions, Privilege, read_permissions
from placement.proxmox.resources import Membership, Resources, parse_membership, parse_resources
from placement.proxmox.view import Problem

# The node that we ask answers these itself, so there is no forwarding to wait for.
_TIMEOUT = 10.0


@dataclass(frozen=True, slots=True)
class Listing:
    resources: Resources
    membership: Membership | None
    problems: tuple[Problem, ...]
    permissions: Permissions


def problem(error: errors.ProxmoxError) -> Problem:
    return Problem(error.code, str(error))


class Lister:
    """Proxmox hides what we may not audit behind a 200, so the ACL is checked each time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._seen: set[str] = set()
        self._really_gone: set[str] = set()
        self._lacked_privileges = False

    def list(self, expected: Iterable[int]) -> Listing:
        expected = tuple(expected)
        resources, membership = self._from_a_quorate_node()
        if not resources.nodes:
            raise errors.BadReply("the resources lack even the node that sent them")
        permissions, missing = self._check_privileges(resources, expected)
        mended = self._lacked_privileges and not missing
        self._lacked_privileges = bool(missing)
        if mended:  # Perhaps only after the resources were read.
            return self.list(expected)
        problems = [problem(errors.MissingPrivilege(str(privilege))) for privilege in missing]
        if membership is None and not problems:
            problems.append(problem(errors.MissingPrivilege("Sys.Audit on /")))
        if membership and not membership.quorate:
            online = ", ".join(sorted(membership.online))
            problems.append(problem(errors.NoQuorum(f"the nodes online are {online}")))
        return Listing(resources, membership, tuple(problems), permissions)

    def _from_a_quorate_node(self) -> tuple[Resources, Membership | None]:
        """Read the list from a node that has quorum.

        A node that is cut off still answers, with old data, while the others are well.
        """
        tried: set[str] = set()
        while True:
            resources = parse_resources(self._read("/cluster/resources"))
            url = self._connection.url
            try:
                membership = parse_membership(self._read("/cluster/status"))
            except errors.MissingPrivilege:
                return resources, None
            same_node = url == self._connection.url
            if url in tried and not same_node:
                raise errors.Unreachable(f"{url} keeps failing in the middle of a survey")
            if same_node and (membership.quorate or url in tried):
                return resources, membership
            tried.add(url)
            if same_node:
                self._connection.prefer_next_url()

    def _check_privileges(
        self, resources: Resources, expected: Iterable[int]
    ) -> tuple[Permissions, tuple[Privilege, ...]]:
        """Read what we hold and what we lack, making sure of all that has disappeared."""
        listed = {f"/vms/{row.ref.vmid}" for row in resources.guests}
        listed |= {f"/storage/{storage.name}" for storage in resources.storages}
        absent = (self._seen | {f"/vms/{vmid}" for vmid in expected}) - listed
        sizeless = [
            f"/nodes/{row.name}"
            for row in resources.nodes
            if row.status == "online" and not row.cpus
        ]
        suspects = [*sorted(absent - self._really_gone), *sizeless]
        permissions = read_permissions(self._read, suspects=suspects)
        missing = permissions.missing(TO_READ)
        if missing:
            self._seen |= listed
            self._really_gone -= listed
        else:
            self._seen, self._really_gone = listed, absent
        return permissions, missing

    def _read(self, path: str, params: Params | None = None) -> object:
        return self._connection.read(path, params, timeout=_TIMEOUT)
