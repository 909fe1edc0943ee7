"""A guest's config, as what it takes from its node."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from typing import Literal

from placement.proxmox import values
from placement.units import MIB

GuestKind = Literal["qemu", "lxc"]
DiskKind = Literal["disk", "efi", "tpm", "state", "cloudinit", "unused", "cdrom", "host_path"]

PLACEHOLDER_LOCKS = frozenset({"create", "clone", "import", "destroyed"})
"""Under these a config is little more than its lock, and every size is a default."""

CLOUDINIT_BYTES = 4 * MIB

_DISK_KINDS: dict[str, DiskKind] = {
    **dict.fromkeys(("ide", "sata", "scsi", "virtio", "rootfs", "mp"), "disk"),
    "efidisk": "efi",
    "tpmstate": "tpm",
    "vmstate": "state",
    "unused": "unused",
}
_OWNER = re.compile(r"[:/](?:vm|base|subvol|basevol)-([0-9]{3,9})-")
_ON_EVERY_HOST = frozenset(
    f"/dev/{name}"
    for name in ("net/tun", "fuse", "null", "zero", "random", "urandom", "kmsg", "loop-control")
)
_NUMBERED = re.compile(r"([a-z]+)([0-9]{1,3})|(rootfs|vmstate)")


@dataclass(frozen=True, slots=True)
class Disk:
    key: str
    kind: DiskKind
    volume: str
    """`storage:name`, a host path, or for a CD drive `none` or `cdrom`."""
    storage: str | None
    size_bytes: int | None
    replicated: bool = True
    """Whether the guest's replication jobs, if it has any, copy it."""

    @property
    def takes_space(self) -> bool:
        """Whether this is the guest's own volume on a storage; an ISO is not."""
        return self.storage is not None and self.kind != "cdrom"

    @property
    def named_for(self) -> list[int]:
        """The VMIDs in its name: a linked clone's template's, and then its owner's."""
        return list(map(int, _OWNER.findall(self.volume))) if self.takes_space else []

    @property
    def owner(self) -> int | None:
        return next(reversed(self.named_for), None)

    @property
    def linked_clone(self) -> bool:
        """Its name is then that of the template's volume, followed by its own."""
        return bool(re.search(r"[:/]base(vol)?-[0-9]+-[^/]*/", self.volume))


@dataclass(frozen=True, slots=True)
class NumaPin:
    key: str
    host_nodes: frozenset[int]
    """Empty for a virtual cell that floats."""
    cpus: int
    memory_mb: int | None


@dataclass(frozen=True, slots=True)
class GuestSnapshot:
    name: str
    taken_at: int
    disks: tuple[Disk, ...] | None = None
    """None until its config has been read."""


@dataclass(frozen=True, slots=True)
class GuestConfig:
    """Where changes are pending, each amount is the larger and each list holds both."""

    name: str | None
    cpus: float | None
    """None for an unlimited container. Without `cores`, a container's may be fractional."""
    memory_mb: int
    disks: tuple[Disk, ...]
    boot_disk: str | None
    """The key of the disk to resize after a clone."""
    addresses: tuple[IPv4Interface | IPv6Interface, ...]
    bridges: frozenset[str]
    pci_mappings: tuple[str, ...]
    """A mapping's id, once for each device taken from it."""
    numa_pins: tuple[NumaPin, ...]
    tags: tuple[str, ...]
    description: str = field(repr=False)
    lock: str | None
    protected: bool
    template: bool
    digest: str | None
    """For an update, take it from `Actions.config`: a survey may not have it."""
    host_ties: tuple[str, ...]
    """What the guest uses of this very host, in words."""
    migration_ties: tuple[str, ...]
    """What else stops any migration, though it could start elsewhere."""
    networks: tuple[tuple[str, str], ...]
    """Each `netN` and `ipconfigN` as written, for changing one part of it."""
    has_agent: bool
    cpu_model: str | None
    """A VM's, such as `host` or `custom-NAME`, if its config names one."""
    next_cpu_model: str | None
    """As it will be after the next start."""
    cpu_flags: frozenset[str]
    """Those that it adds to its model, by QEMU's names."""
    threads: int
    """How many a host must have to start this VM."""
    cpu_limit: float
    """0 if it has none."""
    encryption: str | None
    """`amd-sev` or `intel-tdx`."""
    has_vnc_clipboard: bool
    machine: str | None
    snippets: frozenset[str]
    """The volume ids of its hook script and its own cloud-init files."""
    mappings: frozenset[str]
    """The mapped devices and directories that it uses, as `pci/ID`, `usb/ID`, `dir/ID`, `hwrng`."""
    pci_keys: tuple[str, ...]
    unmapped_devices: tuple[str, ...]
    """The keys of the PCI and USB devices that name the host's own."""
    least_threads: int
    """As `threads`, were it given a single core."""
    numa_keys: tuple[str, ...]
    balloon_mb: int | None
    hugepage_mb: int
    """Its memory must be a multiple of this."""
    hotplug: tuple[str, ...]
    features: str
    """A container's, as written."""
    privileged: bool
    snapshots: tuple[GuestSnapshot, ...] | None = None
    """None unless a survey has listed them."""

    @property
    def files(self) -> frozenset[str]:
        """The snippets and ISOs without which it does not start."""
        return self.snippets | {d.volume for d in self.disks if d.kind == "cdrom" and d.storage}

    @property
    def needs_digest(self) -> str:
        """A hash of what decides where it can run. `digest` also changes with a lock or a note."""
        named = (self.bridges, self.mappings, self.files, self.cpu_flags, self.host_ties)
        volumes = sorted(disk.volume for disk in self.disks)
        cpu = self.cpu_model, self.next_cpu_model, self.threads, self.encryption
        needs = [*map(sorted, named), volumes, cpu, self.migration_ties]
        return hashlib.sha256(repr(needs).encode()).hexdigest()[:16]

    @property
    def placeholder(self) -> bool:
        """Being built or destroyed: the sizes are not the guest's real ones."""
        return self.lock in PLACEHOLDER_LOCKS


def parse_pending(kind: GuestKind, data: object) -> GuestConfig:
    """From `GET .../pending`, the one call that gives both the current and the next values."""
    current: dict[str, object] = {}
    upcoming: dict[str, object] = {}
    for row in values.records(data, "the config"):
        key = values.text(row.get("key"), "a config key")
        if row.get("value") is not None:
            current[key] = upcoming[key] = row["value"]
        if row.get("pending") is not None:
            upcoming[key] = row["pending"]
        elif row.get("delete") in (1, 2, "1", "2"):
            upcoming.pop(key, None)
    return parse_both(kind, current, upcoming)


def parse_both(kind: GuestKind, current: object, upcoming: object) -> GuestConfig:
    """From `GET .../config` with `current=1`, and without."""
    now, then = values.record(current, "the config"), values.record(upcoming, "the config")
    if now == then:
        return parse_config(kind, now)
    return _larger(parse_config(kind, now), parse_config(kind, then))


def parse_config(kind: GuestKind, data: object) -> GuestConfig:
    """From one set of keys and values, as `GET .../config` gives."""
    config = values.record(data, "the config")
    devices = list(_devices(config))
    disks = tuple(_disk(device) for device in devices if device.family in _DISK_KINDS)
    networks = [device for device in devices if device.family in ("net", "ipconfig")]
    memory = values.properties(config.get("memory", 512), "memory", "current")
    agent = values.properties(config.get("agent", ""), "agent", "enabled")
    cpu = values.properties(config.get("cpu", ""), "cpu", "cputype")
    cpu_flags = values.words(cpu.get("flags"), "flags")
    display = values.properties(config.get("vga", ""), "vga", "type")
    own_files = values.properties(config.get("cicustom", ""), "cicustom").values()
    hook = values.optional_text(config.get("hookscript"), "hookscript")
    return GuestConfig(
        name=values.optional_text(config.get("name" if kind == "qemu" else "hostname"), "name"),
        cpus=_cpus(kind, config),
        memory_mb=values.integer(memory.get("current", 512), "memory"),
        disks=disks,
        boot_disk=_boot_disk(config, disks),
        addresses=tuple(address for device in networks for address in _addresses(device)),
        bridges=frozenset(net.options["bridge"] for net in networks if "bridge" in net.options),
        pci_mappings=tuple(
            device.options["mapping"]
            for device in devices
            if device.family == "hostpci" and "mapping" in device.options
        ),
        numa_pins=tuple(
            _numa_pin(device)
            for device in devices
            if device.family == "numa" and values.flag(config.get("numa"))
        ),
        tags=values.words(config.get("tags"), "tags"),
        description=values.text(config.get("description", ""), "description").rstrip(),
        lock=values.optional_text(config.get("lock"), "lock"),
        protected=values.flag(config.get("protection")),
        template=values.flag(config.get("template")),
        digest=values.optional_text(config.get("digest"), "digest"),
        host_ties=tuple(filter(None, map(_host_tie, devices))),
        migration_ties=("ivshmem is memory shared with the host",) if "ivshmem" in config else (),
        networks=tuple((device.key, str(config[device.key])) for device in networks),
        has_agent=values.flag(agent.get("enabled")),
        cpu_model=cpu.get("cputype"),
        next_cpu_model=cpu.get("cputype"),
        cpu_flags=frozenset(flag[1:] for flag in cpu_flags if flag.startswith("+")),
        threads=_threads(config) if kind == "qemu" else 0,
        cpu_limit=values.number(config.get("cpulimit") or 0, "cpulimit"),
        encryption=next((key for key in ("amd-sev", "intel-tdx") if key in config), None),
        has_vnc_clipboard=display.get("clipboard") == "vnc",
        machine=values.properties(config.get("machine", ""), "machine", "type").get("type"),
        snippets=frozenset(filter(None, (*own_files, hook))),
        mappings=frozenset(filter(None, map(_mapping, devices))),
        pci_keys=tuple(device.key for device in devices if device.family == "hostpci"),
        unmapped_devices=tuple(
            each.key for each in devices if each.family in ("hostpci", "usb") and _host_tie(each)
        ),
        least_threads=_threads({"affinity": config.get("affinity", "")}),
        numa_keys=tuple(device.key for device in devices if device.family == "numa"),
        balloon_mb=values.positive(config.get("balloon"), "balloon"),
        hugepage_mb={"2": 2, "any": 2, "1024": 1024}.get(str(config.get("hugepages")), 1),
        hotplug=values.words(str(config.get("hotplug", "")), "hotplug"),
        features=values.text(config.get("features", ""), "features"),
        privileged=kind == "lxc" and not values.flag(config.get("unprivileged")),
    )


@dataclass(frozen=True, slots=True)
class _Device:
    family: str
    key: str
    options: dict[str, str]

    @property
    def source(self) -> str:
        """The first item, under any of the names it may be given."""
        names = ("", "file", "volume", "host", "path")
        return next((self.options[name] for name in names if name in self.options), "")


def _devices(config: Mapping[str, object]) -> Iterator[_Device]:
    matches = filter(None, map(_NUMBERED.fullmatch, config))
    for match in sorted(matches, key=lambda found: (found[1] or "", int(found[2] or 0), found[0])):
        key = match[0]
        yield _Device(match[1] or key, key, values.properties(config[key], key))


def _cpus(kind: GuestKind, config: Mapping[str, object]) -> float | None:
    def amount(key: str) -> float:
        return values.number(config.get(key) or 0, key)

    if kind == "qemu":
        return amount("vcpus") or (amount("sockets") or 1.0) * (amount("cores") or 1.0)
    return amount("cores") or amount("cpulimit") or None


def _threads(config: Mapping[str, object]) -> int:
    sockets, cores = (values.integer(config.get(key) or 1, key) for key in ("sockets", "cores"))
    pinned_to = values.id_ranges(values.text(config.get("affinity", ""), "affinity"), "affinity")
    return max(sockets * cores, min(pinned_to, default=0) + 1)


def _disk(device: _Device) -> Disk:
    volume, kind = device.source, _DISK_KINDS[device.family]
    on_host = volume.startswith("/")
    if device.options.get("media") == "cdrom" or volume in ("none", "cdrom"):
        own = re.search(r"[:/]vm-[0-9]+-cloudinit(\.\w+)?$", volume)
        kind = "cloudinit" if own else "cdrom"
    elif on_host:
        kind = "host_path"
    storage = volume.partition(":")[0] if ":" in volume and not on_host else None
    size = values.size(device.options.get("size", "0"), f"the size of {device.key}")
    if kind == "cloudinit":  # Its size is fixed, and written down only after a clone.
        size = size or CLOUDINIT_BYTES
    replicated = values.flag(device.options.get("replicate", 1))
    return Disk(device.key, kind, volume, storage, size or None, replicated)


def _mapping(device: _Device) -> str | None:
    if device.family == "virtiofs":
        return f"dir/{device.options.get('dirid', device.source)}"
    if device.family == "rng" and device.options.get("source", device.source) == "/dev/hwrng":
        return "hwrng"
    kind = {"hostpci": "pci", "usb": "usb"}.get(device.family)
    return f"{kind}/{device.options['mapping']}" if kind and "mapping" in device.options else None


def _boot_disk(config: Mapping[str, object], disks: tuple[Disk, ...]) -> str | None:
    order = values.properties(config.get("boot", ""), "boot").get("order", "").split(";")
    keys = [disk.key for disk in disks if disk.kind == "disk"]
    preferred = (*order, config.get("bootdisk"), "rootfs", *keys)
    return next((str(key) for key in preferred if key in keys), None)


def _addresses(device: _Device) -> Iterator[IPv4Interface | IPv6Interface]:
    for option in ("ip", "ip6"):
        if option in device.options:
            with suppress(ValueError):  # dhcp, manual or auto
                yield ip_interface(device.options[option])


def _numa_pin(device: _Device) -> NumaPin:
    return NumaPin(
        key=device.key,
        host_nodes=values.id_ranges(device.options.get("hostnodes", ""), device.key),
        cpus=len(values.id_ranges(device.options.get("cpus", ""), device.key)),
        memory_mb=values.positive(device.options.get("memory"), device.key),
    )


def _host_tie(device: _Device) -> str | None:
    key, source = device.key, device.source
    if device.family in _DISK_KINDS:
        if source == "cdrom":
            return f"{key} is the host's CD drive"
        if source.startswith("/") and not values.flag(device.options.get("shared")):
            return f"{key} is the host path {source}"
    portable = "mapping" in device.options or source in ("socket", "spice")
    if device.family in ("hostpci", "usb", "serial", "parallel") and not portable:
        return f"{key} is the host device {source}"
    if device.family == "dev" and source not in _ON_EVERY_HOST:
        # Proxmox would move it, and it would fail to start where the device is missing.
        return f"{key} is the host device {source}, which no other node is known to have"
    return None


def _larger(now: GuestConfig, then: GuestConfig) -> GuestConfig:
    def pinned(pins: tuple[NumaPin, ...]) -> tuple[int, int]:
        bound = [pin for pin in pins if pin.host_nodes]
        return sum(pin.memory_mb or 0 for pin in bound), sum(pin.cpus for pin in bound)

    volumes = {disk.volume for disk in now.disks}
    return replace(
        now,
        cpus=None if now.cpus is None or then.cpus is None else max(now.cpus, then.cpus),
        memory_mb=max(now.memory_mb, then.memory_mb),
        disks=now.disks + tuple(disk for disk in then.disks if disk.volume not in volumes),
        addresses=tuple(dict.fromkeys(now.addresses + then.addresses)),
        bridges=now.bridges | then.bridges,
        mappings=now.mappings | then.mappings,
        pci_mappings=tuple((Counter(now.pci_mappings) | Counter(then.pci_mappings)).elements()),
        numa_pins=max(now.numa_pins, then.numa_pins, key=pinned),
        host_ties=tuple(dict.fromkeys(now.host_ties + then.host_ties)),
        next_cpu_model=then.cpu_model,
        cpu_flags=now.cpu_flags | then.cpu_flags,
        threads=max(now.threads, then.threads),
        snippets=now.snippets | then.snippets,
    )
