"""What a `create` can ask for that cannot work.

These are no part of its schema, because stored requests are read with that and must stay readable.
"""

from collections.abc import Iterator

from placement.config.ip_pools import IpPool
from placement.model import cpus, devices
from placement.model.guest import Cloning
from placement.model.guest_spec import NICS, GuestSpec, split_properties
from placement.model.request import ClaimRequest
from placement.scheduler.names import DISK_GB, MEMORY_MB, PCI_PREFIX

_OTHER_TYPES_KEYS = {"qemu": ("name", "type"), "lxc": ("model", "queues")}
_NIC_RANGES = {
    "qemu": {"tag": (1, 4094), "mtu": (1, 65520), "queues": (0, 64)},
    "lxc": {"tag": (1, 4094), "mtu": (64, 65535)},
}
_LEAST_MEMORY_MB = 16
_SCSI_SLOTS, _PCI_SLOTS = 31, 16


def of_request(request: ClaimRequest, spec: GuestSpec, pool: IpPool | None) -> Iterator[str]:
    """Say what is wrong whatever the template."""
    for key in (f"net{number}" for number in NICS):
        nic = spec.properties(key)
        for name in nic.keys() & _OTHER_TYPES_KEYS[spec.type]:
            yield f"create.{key}: {name} is not for the type {spec.type}."
        for name, (least, most) in _NIC_RANGES[spec.type].items():
            if name in nic and not (nic[name].isdigit() and least <= int(nic[name]) <= most):
                yield f"create.{key}: {name} must be a whole number from {least} to {most}."
    if hint := cpus.correction(spec.options.get("cpu", cpus.DEFAULT_MODEL)):
        yield f"create.cpu: Proxmox has no model {spec.options['cpu']}.{hint}"
    first = spec.properties("net0")
    for name, theirs in {"bridge": pool and pool.bridge, "tag": pool and pool.vlan}.items():
        if theirs and first.get(name, str(theirs)) != str(theirs):
            yield f"create.net0: the IP pool {request.ip_pool} has the {name} {theirs}."
    if request.resources[MEMORY_MB] < _LEAST_MEMORY_MB:
        yield f"Proxmox builds no guest with less than {_LEAST_MEMORY_MB} MEMORY_MB."
    claimed = {name: n for name, n in request.resources.items() if name.startswith(PCI_PREFIX)}
    if claimed and spec.type == "lxc":
        yield (
            f"Only root@pam may give a container a device, so create cannot attach "
            f"{min(claimed)}. Claim without create, and build the container yourself."
        )
    if sum(claimed.values()) > _PCI_SLOTS:
        yield f"A VM takes at most {_PCI_SLOTS} PCI devices."


def of_features(spec: GuestSpec, template: Cloning | None) -> Iterator[str]:
    """Say which of a container's features a token may not change. None is an ostemplate."""
    inherited = split_properties(template["features"]) if template else {}
    for name, value in spec.properties("features").items():
        if value == inherited.get(name, "0"):
            continue
        if name != "nesting":
            yield f"only root@pam may change the feature {name}. Clone a template that has it set"
        elif template and template["privileged"]:
            yield "it is privileged, so only root@pam may change its features"


def of_clone(request: ClaimRequest, spec: GuestSpec, template: Cloning) -> Iterator[str]:
    """Say why this template cannot give the guest that is asked for."""
    yield from template["obstacles"]
    yield from () if spec.full else template["link_obstacles"]
    if template["disks_gb"] > (claimed := request.resources[DISK_GB]):
        yield (
            f"its disks take {template['disks_gb']:,} GiB, and cannot shrink to the "
            f"{claimed:,} GiB that are claimed"
        )
    yield from of_features(spec, template)
    if spec.type == "qemu":
        yield from _of_vm(request, spec, template)


def _of_vm(request: ClaimRequest, spec: GuestSpec, template: Cloning) -> Iterator[str]:
    addressed = [n for n in NICS if any("/" in each for each in spec.addressing(f"ipconfig{n}"))]
    if not template["cloud_init"]:
        if request.ip_pool or addressed:
            yield "it has no cloud-init drive, so the guest would never get its address"
        if "sshkeys" in spec.options:
            yield "it has no cloud-init drive, so the guest would never get the SSH keys"
    for number in addressed:
        if f"net{number}" not in {*template["nics"], *spec.options}:
            yield f"it has no net{number} for the address in ipconfig{number}. Add that to create"
    if request.resources[MEMORY_MB] % (page := template.get("hugepage_mb", 1)):
        yield f"it uses huge pages, so memory must be a multiple of {page:,} MiB"
    if template["scsi_disks"] + len(request.disks) > _SCSI_SLOTS:
        yield f"with the claim's disks it would have more than {_SCSI_SLOTS} SCSI drives"
    inherited = devices.as_resources(template["devices"])
    added = (max(0, n - inherited[c]) for c, n in request.resources.items() if PCI_PREFIX in c)
    if inherited.total() + sum(added) > _PCI_SLOTS:
        yield f"with the claim's devices it would have more than {_PCI_SLOTS}"
