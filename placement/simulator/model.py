"""The things in a cluster. Tests may read and assign their fields."""

import hashlib
import re
from dataclasses import dataclass, field

from .cpus import AMD, BROADWELL_XEON, INTEL
from .errors import ApiError
from .volumes import CLOUDINIT_SIZE, DISK_KEY, GIB, Disk, Json, parse_disk

_COMMON_DEVICES = ("/dev/net/tun", "/dev/fuse", "/dev/null", "/dev/zero", "/dev/urandom")


@dataclass
class Node:
    name: str
    cpus: int
    memory_gb: float
    sockets: int = 1
    cpu_model: str = BROADWELL_XEON["cpu_model"]
    cpu_flags: str = BROADWELL_XEON["cpu_flags"]
    cpu_vendor: str | None = INTEL  # None: the node does not report it
    devices: list[str] = field(default_factory=lambda: list(_COMMON_DEVICES))
    bridges: list[str] = field(default_factory=lambda: ["vmbr0"])
    vnets: dict[str, str] = field(default_factory=dict)  # SDN vnet -> its zone
    loadavg: tuple[float, float, float] = (0.2, 0.2, 0.2)
    maintenance: bool = False
    online: bool = True
    hanging: bool = False
    publishing: bool = True  # whether its pvestatd works
    address: str = ""  # with its prefix length, on its first bridge
    gateway: str | None = None
    has_ceph: bool = True  # whether it can answer for the cluster's own Ceph, if there is one
    osds: int = 0
    votes: int = 1
    booted_at: float | None = None  # None: long ago
    boot_seconds: float = 60  # from a reboot's request until it is back; `math.inf` for never

    @property
    def memory(self) -> int:
        return int(self.memory_gb * GIB)

    @property
    def real_vendor(self) -> str:
        return self.cpu_vendor or (AMD if "AMD" in self.cpu_model else INTEL)

    def bridge_path(self, bridge: str) -> str:
        """Give the path where the privileges on a bridge or vnet are kept."""
        return f"/sdn/zones/{self.vnets.get(bridge, 'localnetwork')}/{bridge}"


@dataclass
class Reboot:
    node: str
    asked_at: float
    interrupted: list[int]  # the guests that ran there when it was asked
    down_at: float | None = None
    over: bool = False


@dataclass(frozen=True)
class Volume:
    volid: str
    node: str | None  # None on a shared storage
    content: str
    size: int
    written: int

    @property
    def storage(self) -> str:
        return self.volid.partition(":")[0]

    @property
    def vmid(self) -> int:
        """Give the VMID that it is named for."""
        return int(re.findall(r"-(\d{3,})-", self.volid)[-1])


@dataclass
class Storage:
    name: str
    type: str
    content: str
    shared: bool
    size_gb: float
    nodes: set[str] | None = None
    used_gb: float = 0  # by data that is in no volume
    used_gb_on: dict[str, float] = field(default_factory=dict)
    size_gb_on: dict[str, float] = field(default_factory=dict)  # nodes whose store differs
    drift_mb: int = 0  # each reading of the total is off by up to this much
    disabled: bool = False
    inactive_on: set[str] = field(default_factory=set)
    files: dict[str, set[str] | None] = field(default_factory=dict)  # volid -> nodes, or all
    leftovers: list[Volume] = field(default_factory=list)  # volumes that no config names
    on: str | None = None  # another storage, whose space it draws on
    copies: int = 3  # of a Ceph pool
    options: Json = field(default_factory=dict)  # more of its definition, such as `sparse`

    @property
    def definition(self) -> Json:
        """Say where it keeps its data."""
        base = self.on or self.name
        by_type: dict[str, Json] = {
            "lvm": {"vgname": base},
            "lvmthin": {"vgname": "pve", "thinpool": base},
            "zfspool": {"pool": f"{base}/{self.name}"},
            "rbd": {"pool": self.name},
            "nfs": {"server": f"{base}.example.org", "export": f"/{self.name}"},
        }
        return by_type.get(self.type, {"path": f"/mnt/{self.name}"}) | self.options

    @property
    def has_files(self) -> bool:
        return self.type in ("dir", "nfs", "cifs", "cephfs")

    def can_link(self, guest: "Guest") -> bool:
        """Say if it can hold linked clones of a guest's volumes."""
        return self.type in ("lvmthin", "zfspool", "zfs", "rbd", "btrfs") or (
            self.has_files and guest.is_vm
        )

    def replicates(self, disk: Disk) -> bool:
        return self.type == "zfspool" and "replicate=0" not in disk.options

    def is_thick_for(self, guest: "Guest") -> bool:
        reserves = self.type == "zfspool" and guest.is_vm and not self.options.get("sparse")
        return reserves or self.type == "lvm"

    def enabled_on(self, node: str) -> bool:
        return not self.disabled and (self.nodes is None or node in self.nodes)

    def active_on(self, node: str) -> bool:
        return self.enabled_on(node) and node not in self.inactive_on

    def holds(self, content: str) -> bool:
        return content in self.content.split(",")

    def files_on(self, node: str) -> list[str]:
        return [volid for volid, nodes in self.files.items() if nodes is None or node in nodes]


@dataclass(frozen=True)
class Process:
    """A guest's run. A live migration renews `began`, and keeps the CPU that the guest saw."""

    began: float = 0
    cpu_vendor: str = ""
    cpu_flags: str = ""


@dataclass(eq=False)
class Guest:
    vmid: int
    node: str
    type: str
    config: Json
    running: bool = False
    pool: str | None = None
    pending: Json = field(default_factory=dict)  # None marks a pending deletion
    unused_sizes: dict[str, int] = field(default_factory=dict)  # by volid: configs omit them
    ignores_shutdown: bool = False
    written: float = 0  # the share of its thin disks that takes space
    addresses: list[str] = field(default_factory=list)  # set inside it, with prefix lengths
    agent_runs: bool = True
    replication: dict[str, Json] = field(default_factory=dict)  # jobs, by target
    snapshots: dict[str, Json] = field(default_factory=dict)  # configs, by name
    process: Process = Process()
    bound_for: str | None = None  # the target of a migration under way
    crashed: bool = False  # by a live migration to a CPU that lacks what it was using

    @property
    def is_vm(self) -> bool:
        return self.type == "qemu"

    @property
    def noun(self) -> str:
        return "VM" if self.is_vm else "CT"

    @property
    def sid(self) -> str:
        return f"{self.noun.lower()}:{self.vmid}"

    @property
    def name_key(self) -> str:
        return "name" if self.is_vm else "hostname"

    @property
    def name(self) -> str:
        unnamed = f"VM {self.vmid}" if self.is_vm else f"CT{self.vmid}"
        return str(self.config.get(self.name_key, unnamed))

    @property
    def template(self) -> bool:
        return bool(self.config.get("template"))

    @property
    def content(self) -> str:
        """Name the content type that a storage needs to hold its disks."""
        return "images" if self.is_vm else "rootdir"

    @property
    def memory_mb(self) -> int:
        return int(str(self.config.get("memory", 512)).removeprefix("current="))

    @property
    def topology_cpus(self) -> int:
        return int(self.config.get("sockets", 1)) * int(self.config.get("cores", 1))

    @property
    def digest(self) -> str:
        return hashlib.sha1(repr((self.config, self.pending, self.snapshots)).encode()).hexdigest()

    @property
    def disks(self) -> dict[str, Disk]:
        return {k: parse_disk(v) for k, v in self.config.items() if DISK_KEY.fullmatch(k)}

    def size_of(self, disk: Disk) -> int:
        if disk.cloudinit:
            return CLOUDINIT_SIZE
        return self.unused_sizes.get(disk.volid, GIB) if disk.size is None else disk.size

    def task_type(self, action: str) -> str:
        if not self.is_vm:
            return f"vz{action}"
        return "qmigrate" if action == "migrate" else f"qm{action}"

    def check_unlocked(self) -> None:
        if "lock" in self.config:
            raise ApiError(f"{self.noun} is locked ({self.config['lock']})")

    def set_running(self, running: bool) -> None:
        """Set the power state, at which pending changes take effect."""
        self.config = self.config_with_pending()
        self.pending = {}
        self.running = running

    def config_with_pending(self) -> Json:
        return {k: v for k, v in (self.config | self.pending).items() if v is not None}


@dataclass
class HighAvailability:
    resources: dict[int, Json] = field(default_factory=dict)  # options, by vmid
    groups: dict[str, Json] = field(default_factory=dict)
    rules: dict[str, Json] = field(default_factory=dict)
    failed: set[int] = field(default_factory=set)  # in the manager's `error` state
    displaced: dict[int, str] = field(default_factory=dict)  # the node left for maintenance

    def add(self, guest: Guest, **options: object) -> None:
        """Make a guest a resource. Its requested state is its present one unless given."""
        given = {key: value for key, value in options.items() if value is not None}
        if given.get("state") == "error":
            self.failed.add(guest.vmid)
            given["state"] = "started"
        self.resources[guest.vmid] = {"state": "started" if guest.running else "stopped"} | given

    def manages(self, vmid: int) -> bool:
        return vmid in self.resources and self.resources[vmid]["state"] != "ignored"

    def request_state(self, vmid: int, state: str) -> None:
        if self.manages(vmid):
            self.resources[vmid]["state"] = state
