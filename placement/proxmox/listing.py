"""The cluster's list of resources, and whether it can be believed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from placement.proxmox import errors
from placement.proxmox.connection import Connection, Params
from placement.proxmox.permissions import TO_READ, read_permissions
from placement.proxmox.resources import Membership, Resources, parse_membership, parse_resources
from placement.proxmox.view import Problem

# The node that we ask answers these itself, so there is no forwarding to wait for.
_TIMEOUT = 10.0


@dataclass(frozen=True, slots=True)
class Listing:
    resources: Resources
    membership: Membership | None
    problems: tuple[Problem, ...]


def problem(error: errors.ProxmoxError) -> Problem:
    return Problem(error.code, str(error))


class Lister:
    """Proxmox hides what we may not audit behind a 200, so each disappearance is checked."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._seen: set[str] = set()
        self._really_gone: set[str] = set()

    def list(self, expected: Iterable[int]) -> Listing:
        resources, membership = self._from_a_quorate_node()
        if not resources.nodes:
            raise errors.BadReply("the resources lack even the node that sent them")
        problems = [*self._missing_privileges(resources, expected)]
        if membership is None and not problems:
            problems.append(problem(errors.MissingPrivilege("Sys.Audit on /")))
        if membership and not membership.quorate:
            online = ", ".join(sorted(membership.online))
            problems.append(problem(errors.NoQuorum(f"the nodes online are {online}")))
        return Listing(resources, membership, tuple(problems))

    def _from_a_quorate_node(self) -> tuple[Resources, Membership | None]:
        """A node that is cut off still answers, with old data, while the others are well."""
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

    def _missing_privileges(
        self, resources: Resources, expected: Iterable[int]
    ) -> Iterator[Problem]:
        listed = {f"/vms/{row.ref.vmid}" for row in resources.guests}
        listed |= {f"/storage/{storage.name}" for storage in resources.storages}
        absent = (self._seen | {f"/vms/{vmid}" for vmid in expected}) - listed
        sizeless = [
            f"/nodes/{row.name}"
            for row in resources.nodes
            if row.status == "online" and not row.cpus
        ]
        suspects = [*sorted(absent - self._really_gone), *sizeless]
        missing = read_permissions(self._read, suspects).missing(TO_READ)
        if missing:
            self._seen |= listed
            self._really_gone -= listed
        else:
            self._seen, self._really_gone = listed, absent
        return (problem(errors.MissingPrivilege(str(privilege))) for privilege in missing)

    def _read(self, path: str, params: Params | None = None) -> object:
        return self._connection.read(path, params, timeout=_TIMEOUT)
