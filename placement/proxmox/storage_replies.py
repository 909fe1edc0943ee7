"""Storages' definitions and content, Ceph's pools and OSDs, and replication jobs."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from placement.proxmox import values
from placement.proxmox.errors import ProxmoxError

_NO_CEPH = ("binary not installed", "not initialized")


@dataclass(frozen=True, slots=True)
class Definition:
    """Where a storage keeps its data."""

    server: str = ""
    """Empty for a node's own disks, and for the cluster's own Ceph."""
    device: str = ""
    """The volume group, thin pool, ZFS pool, Ceph pool, export or directory."""
    dataset: str = ""
    """The ZFS dataset or Ceph pool whose use it reports."""
    sparse: bool = False
    volume_chains: bool = False
    """Its snapshots are volumes of their own."""


@dataclass(frozen=True, slots=True)
class Volume:
    size_bytes: int | None
    vmid: int | None
    """The guest that a disk is named for. None for a backup, an ISO or a template."""


@dataclass(frozen=True, slots=True)
class CephPool:
    rule: int
    copies: int | None
    """None if it is erasure coded."""


@dataclass(frozen=True, slots=True)
class Ceph:
    osds: Mapping[str, int]
    """How many each node has."""
    pools: Mapping[str, CephPool]


@dataclass(frozen=True, slots=True)
class ReplicationJob:
    vmid: int
    target: str


def parse_definitions(data: object) -> dict[str, Definition]:
    return {
        values.text(row.get("storage"), "a storage's name"): _definition(row)
        for row in values.records(data, "the storages")
    }


def _definition(row: Mapping[str, object]) -> Definition:
    def field(*keys: str) -> str:
        return next((values.text(row[key], key) for key in keys if row.get(key)), "")

    server = " ".join(sorted(values.words(field("monhost", "server", "portal"), "server")))
    if row.get("type") in ("zfspool", "zfs"):
        dataset = field("pool")
        return Definition(
            server, dataset.partition("/")[0], dataset, values.flag(row.get("sparse"))
        )
    if row.get("type") == "rbd":
        pool = field("data-pool", "pool") or "rbd"
        return Definition(server, pool, pool)
    device = (field("vgname", "export", "share", "path"), field("thinpool"))
    chains = values.flag(row.get("snapshot-as-volume-chain"))
    return Definition(server, "/".join(filter(None, device)), volume_chains=chains)


def parse_volumes(data: object) -> dict[str, Volume]:
    """Parse a storage's content, by volume id."""
    return {
        values.text(row.get("volid"), "volid"): Volume(
            values.positive(row.get("size") or row.get("approximate-size"), "size"),
            values.positive(row.get("vmid"), "vmid") if row.get("content") != "backup" else None,
        )
        for row in values.records(data, "the storage's content")
    }


def read_ceph(read: Callable[[str], object], node_path: str) -> Ceph | None:
    """Read the cluster's own Ceph, as one node sees it. None from a node that has none."""
    try:
        tree, pools = read(f"{node_path}/ceph/osd"), read(f"{node_path}/ceph/pool")
    except ProxmoxError as error:
        if any(wording in error.detail for wording in _NO_CEPH):
            return None
        raise
    return Ceph(MappingProxyType(parse_osds(tree)), MappingProxyType(parse_ceph_pools(pools)))


def parse_osds(data: object) -> dict[str, int]:
    """Count how many OSDs each host has. One that is under two CRUSH roots counts once."""
    hosts: dict[object, str] = {}
    branches = [(values.record(values.record(data, "the OSDs").get("root"), "root"), "")]
    for branch, host in branches:  # The list grows as it is walked.
        if branch.get("type") == "host":
            host = values.text(branch.get("name"), "a host's name")
        if branch.get("type") == "osd":
            hosts[values.text(branch.get("id"), "an OSD's id")] = values.text(
                branch.get("host") or host, "an OSD's host"
            )
        children = values.records(branch.get("children") or [], "the OSDs")
        branches += [(child, host) for child in children]
    return dict(Counter(hosts.values()))


def parse_ceph_pools(data: object) -> dict[str, CephPool]:
    return {
        values.text(row.get("pool_name"), "a pool's name"): CephPool(
            values.integer(row.get("crush_rule"), "crush_rule"),
            values.positive(row.get("size"), "size") if row.get("type") != "erasure" else None,
        )
        for row in values.records(data, "the Ceph pools")
    }


def parse_replication_jobs(data: object) -> frozenset[ReplicationJob]:
    """Parse the replication jobs: disabled ones too, since their copies stay."""
    return frozenset(map(_job, values.records(data, "the replication jobs")))


def parse_uncopied(data: object) -> frozenset[ReplicationJob]:
    """Find, in a node's replication status, the jobs that have yet to make their first copy."""
    rows = values.records(data, "the replication status")
    return frozenset(_job(row) for row in rows if not row.get("last_sync"))


def _job(row: Mapping[str, object]) -> ReplicationJob:
    return ReplicationJob(
        values.integer(row.get("guest"), "guest"), values.text(row.get("target"), "target")
    )
