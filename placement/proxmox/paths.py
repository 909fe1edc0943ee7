"""API paths. A name is checked or escaped, so that it cannot address something else."""

import re
from urllib.parse import quote

from placement.proxmox.errors import BadRequest
from placement.proxmox.resources import GuestRef
from placement.proxmox.tasks import Upid


def _name(name: str, what: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise BadRequest(f"{name!r} is not the name of a {what}")
    return name


def node_path(node: str) -> str:
    return f"/nodes/{_name(node, 'node')}"


def storage_path(node: str, storage: str) -> str:
    return f"{node_path(node)}/storage/{_name(storage, 'storage')}"


def vnet_path(vnet: str) -> str:
    return f"/cluster/sdn/vnets/{_name(vnet, 'vnet')}"


def guest_path(guest: GuestRef) -> str:
    if guest.kind not in ("qemu", "lxc"):
        raise BadRequest(f"a guest is qemu or lxc, not {guest.kind!r}")
    return f"{node_path(guest.node)}/{guest.kind}/{guest.vmid:d}"


def task_path(task: Upid) -> str:
    return f"{node_path(task.node)}/tasks/{quote(task.text, safe=':@!')}"
