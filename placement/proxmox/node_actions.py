"""Calls about a node that is to go down, or has. All read live, and none waits."""

from contextlib import suppress

from placement.proxmox import errors, values
from placement.proxmox.cluster_health import NO_CEPH, Votes, parse_ceph_trouble, parse_votes
from placement.proxmox.connection import Connection
from placement.proxmox.guest_config import GuestKind
from placement.proxmox.paths import node_path
from placement.proxmox.resources import GuestRow, Membership, parse_guest_row, parse_membership

_KINDS: tuple[GuestKind, ...] = ("qemu", "lxc")


class NodeActions:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._read = connection.read

    def membership(self) -> Membership:
        return parse_membership(self._read("/cluster/status"))

    def votes(self) -> Votes:
        nodes = self._read("/cluster/config/nodes")
        return parse_votes(nodes, self._read("/cluster/config/qdevice"))

    def ceph_trouble(self) -> str | None:
        """Say what is wrong with the cluster's own Ceph. None if nothing is, or there is none."""
        with suppress(_NoCeph):
            return parse_ceph_trouble(self._ceph("/cluster/ceph/status"))
        # The node that answers speaks only for itself.
        for node in sorted(self.membership().online):
            with suppress(_NoCeph):
                self._ceph(f"{node_path(node)}/ceph/osd")
                self._connection.prefer_next_url()
                return f"of unknown health: only a node with Ceph tells. Add {node} to urls"
        return None

    def guests(self, node: str) -> list[GuestRow]:
        """List a node's guests by its own word, which unlike the cluster's list does not lag."""
        return [
            parse_guest_row(row, node, kind)
            for kind in _KINDS
            for row in values.records(self._read(f"{node_path(node)}/{kind}"), "the guests")
        ]

    def uptime(self, node: str) -> int:
        status = values.record(self._read(f"{node_path(node)}/status"), "the node status")
        return values.integer(status.get("uptime"), "uptime")

    def reboot(self, node: str) -> None:
        """Ask a node to reboot. Proxmox checks nothing first, and starts no task."""
        self._connection.write("POST", f"{node_path(node)}/status", {"command": "reboot"})

    def _ceph(self, path: str) -> object:
        try:
            return self._read(path)
        except errors.ProxmoxError as error:
            if NO_CEPH.search(error.detail):
                raise _NoCeph from None
            raise


class _NoCeph(Exception):
    pass
