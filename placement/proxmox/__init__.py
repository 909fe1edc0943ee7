"""The only door to Proxmox VE: proxmoxer calls in, frozen records out.

    connection = Connection(Endpoint(["https://pve1:8006"], token="placement@pve!sync=..."))

**To see a cluster**, keep one `Surveyor(connection)` and call `survey()` each round. It does not
raise: `view.problems` says why a view is not `healthy`, and only in a healthy view is an absent
guest gone. In a view, None means not known, so keep what you had. Size a guest by its `config`
and `volumes`, never by its row while there is a config, and not while that is a `placeholder`.

**To change a guest**, use `Actions(connection)`. Nothing there waits: a write returns a `Upid`,
to be polled with `task_status`. A write can fail in the call or later in its task, and both give
the same `errors` class. After `errors.OutcomeUnknown` it may have happened: look with `locate`,
`config` and `active_tasks` before trying again. Consent and proof of ownership are the caller's.

**To reboot a node**, and to look before and after, use `NodeActions(connection)`.

**To check a set-up**, use `Actions.permissions(needed).missing(needed)`, where `needed` is
`TO_READ`, another of those lists, or what `to_clone` gives.

The `parse_*` functions in the modules are pure, and raise nothing but `errors.BadReply`.
"""

from placement.proxmox import errors
from placement.proxmox.actions import Actions
from placement.proxmox.connection import Connection
from placement.proxmox.endpoint import Endpoint
from placement.proxmox.errors import ProxmoxError
from placement.proxmox.guest_config import Disk, GuestConfig, GuestKind
from placement.proxmox.ha import HaRule
from placement.proxmox.node_actions import NodeActions
from placement.proxmox.permissions import (
    TO_CREATE,
    TO_DESTROY,
    TO_MANAGE_HA,
    TO_MIGRATE,
    TO_PASS_PCI,
    TO_READ,
    TO_REBOOT,
    AclEntry,
    Permissions,
    Privilege,
    to_clone,
)
from placement.proxmox.resources import GuestRef, GuestRow, PciMapping, Storage
from placement.proxmox.survey import Surveyor
from placement.proxmox.tasks import TaskStatus, Upid, parse_upid
from placement.proxmox.view import ClusterView, Guest, Node, Problem

__all__ = [
    "TO_CREATE",
    "TO_DESTROY",
    "TO_MANAGE_HA",
    "TO_MIGRATE",
    "TO_PASS_PCI",
    "TO_READ",
    "TO_REBOOT",
    "AclEntry",
    "Actions",
    "ClusterView",
    "Connection",
    "Disk",
    "Endpoint",
    "Guest",
    "GuestConfig",
    "GuestKind",
    "GuestRef",
    "GuestRow",
    "HaRule",
    "Node",
    "NodeActions",
    "PciMapping",
    "Permissions",
    "Privilege",
    "Problem",
    "ProxmoxError",
    "Storage",
    "Surveyor",
    "TaskStatus",
    "Upid",
    "errors",
    "parse_upid",
    "to_clone",
]
