"""The part of a survey that reads storages, their volumes, Ceph and replication."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from placement.lazy import cached_property
from placement.proxmox import storage_replies
from placement.proxmox.connection import Params
from placement.proxmox.facts import Facts, at
from placement.proxmox.guest_config import Disk, GuestConfig
from placement.proxmox.listing import Listing
from placement.proxmox.node_replies import parse_node_storages
from placement.proxmox.paths import node_path, storage_path
from placement.proxmox.reader import Fact
from placement.proxmox.resources import GUEST_CONTENT, GuestRef, Storage
from placement.proxmox.roll_call import RollCall
from placement.proxmox.storage_replies import Ceph, ReplicationJob, Volume

_Place = tuple[str | None, str]
"""Where volumes lie: the node, or None for a shared storage, and the storage's name."""
_Content = Fact[dict[str, Volume]]

# Proxmox probes each storage that it lists, and a dead share takes it 10 s.
_DISKS, _FILES = {"content": "images,rootdir"}, {"content": "vztmpl,iso"}


class StorageSurvey:
    """Make it, then call `want_details` and `want_figures`, with a fetch after each of these."""

    def __init__(
        self, listing: Listing, facts: Facts, nodes: RollCall, synced: Collection[str]
    ) -> None:
        self._listing, self._facts, self._nodes, self._synced = listing, facts, nodes, synced
        self._rows: dict[str, dict[str, Storage]] = defaultdict(dict)
        for storage in sorted(listing.resources.storages, key=lambda storage: storage.name):
            self._rows[storage.node][storage.name] = storage
        self._names = frozenset(storage.name for storage in listing.resources.storages)
        definitions = at("/storage", storage_replies.parse_definitions)
        self._definitions = facts.want("the storages", definitions, stamp=self._names)
        jobs = at("/cluster/replication", storage_replies.parse_replication_jobs)
        self.jobs = facts.want("the replication jobs", jobs, always=True)
        self._templates: dict[_Place, _Content] = {}
        self._volumes: dict[_Place, _Content] = {}
        self._ceph: list[Fact[Ceph | None]] = []
        self._uncopied: dict[str, Fact[frozenset[ReplicationJob]]] = {}
        self._files: dict[str, Fact[dict[str, Storage]]] = {}
        self._published = 0
        self._live: dict[str, Fact[dict[str, Storage]]] = {}
        self._configs: Mapping[GuestRef, GuestConfig | None] = {}

    def want_details(self) -> None:
        for place in self._places(self._synced, {"vztmpl"}):
            self._templates[place] = self._want_content("templates", place, content="vztmpl")
        for node in self._synced:
            states = {name: storage.active for name, storage in self._rows[node].items()}
            self._files[node] = self._want_states(
                f"the file storages of {node}", node, _FILES, states
            )
        self._want_ceph()
        replicated = {job.vmid for job in self.jobs.value or ()}
        for node in {
            r.ref.node for r in self._listing.resources.guests if r.ref.vmid in replicated
        }:
            read = at(f"{node_path(node)}/replication", storage_replies.parse_uncopied)
            name, reachable = f"the replication status of {node}", not self._nodes.trouble(node)
            self._uncopied[node] = self._facts.want(name, read, always=True, reachable=reachable)

    def want_figures(
        self, configs: Mapping[GuestRef, GuestConfig | None], round_: int, published: int
    ) -> None:
        """Ask for free space and volumes. After the configs, so the figures include their disks.

        The cached figures, which stand in if that fails, include those of the round `published`.
        """
        self._configs, self._published = configs, published
        for node in self._synced:
            self._live[node] = self._want_states(f"the storages of {node}", node, _DISKS, round_)
        # To any other token Proxmox lists no guest's volumes.
        if self._listing.permissions.anywhere("VM.Config.Disk", "Datastore.Allocate"):
            self._want_volumes()

    def storages_of(self, node: str) -> dict[str, Storage]:
        return {name: self._storage(row) for name, row in self._rows[node].items()}

    def volumes_of(self, guest: GuestRef) -> tuple[Disk, ...]:
        """Return the volumes that count as this guest's: each once, and sized where that is
        possible.
        """
        config = self._configs[guest]
        found: dict[str, Disk] = {}
        for disk in config.disks if config else ():
            place = self._place(guest.node, disk.storage or "")
            if not disk.takes_space or self._bearers[place, disk.volume] != guest.vmid:
                continue
            listed = self._volumes[place].value if place in self._volumes else None
            if disk.size_bytes is None and listed and disk.volume in listed:
                disk = replace(disk, size_bytes=listed[disk.volume].size_bytes)
            other = found.setdefault(disk.volume, disk)
            found[disk.volume] = max(other, disk, key=lambda each: each.size_bytes or 0)
        return tuple(found.values())

    def listed_vmids(self) -> dict[str, frozenset[int] | None]:
        """Return the VMIDs that volumes are named for, by where those lie."""
        return {
            _named("volumes", place): None if fact.value is None else _vmids(fact.value)
            for place, fact in self._volumes.items()
        }

    def uncopied(self) -> frozenset[ReplicationJob]:
        """Return the jobs that have not run yet, or whose node answers but will not say."""
        failing = {
            node for node, fact in self._uncopied.items() if fact.error and fact.value is None
        }
        there = {ref.vmid for ref in self._configs if ref.node in failing}
        doubtful = frozenset(job for job in self.jobs.value or () if job.vmid in there)
        return doubtful.union(*(fact.value or () for fact in self._uncopied.values()))

    def ceph(self) -> Ceph | None:
        """Return the latest word of a node that has Ceph.

        Empty if all that were asked have none.
        """
        having = [fact for fact in self._ceph if fact.value]
        if having:
            return max(having, key=lambda fact: fact.read_at or 0).value
        is_absent = any(f.read_at is not None for f in self._ceph) and not any(
            f.error for f in self._ceph
        )
        return Ceph({}, {}) if is_absent else None

    @cached_property
    def _bearers(self) -> dict[tuple[_Place, str], int]:
        """Whose usage each volume is: of the guests that have it, the one it is named for."""
        unread = {ref.vmid for ref, config in self._configs.items() if config is None}
        bearers: dict[tuple[_Place, str], int] = {}
        for ref, config in self._configs.items():
            for disk in config.disks if config else ():
                key = self._place(ref.node, disk.storage or ""), disk.volume
                if key[0][0] is None and disk.owner in unread:  # It keeps its last usage.
                    bearers[key] = disk.owner
                elif key not in bearers or disk.owner == ref.vmid:
                    bearers[key] = ref.vmid
        return bearers

    def _place(self, node: str, storage: str) -> _Place:
        row = self._rows[node].get(storage)
        return (None if row and row.shared else node, storage)

    def _places(self, nodes: Collection[str], content: Collection[str]) -> set[_Place]:
        rows = (row for node in nodes for row in self._rows[node].values())
        return {self._place(r.node, r.name) for r in rows if not r.content.isdisjoint(content)}

    def _want_states(
        self, name: str, node: str, query: Params, stamp: object
    ) -> Fact[dict[str, Storage]]:
        # In a lane of its own: a dead NFS server hangs this call while the node is well.
        read = at(f"{node_path(node)}/storage", partial(parse_node_storages, node=node))
        reachable = not self._nodes.trouble(node)
        return self._facts.want(name, read, query, stamp=stamp, reachable=reachable)

    def _want_ceph(self) -> None:
        def want(node: str, *, reachable: bool) -> Fact[Ceph | None]:
            read = partial(storage_replies.read_ceph, node_path=node_path(node))
            return self._facts.want(f"Ceph on {node}", read, stamp=self._names, reachable=reachable)

        known = {node: want(node, reachable=False) for node in self._nodes.status}
        answering = self._nodes.answering()
        # Each node that has Ceph tells of all of it, so once one is found it alone is asked.
        having = [n for n in answering if known[n].value and not known[n].error]
        for node in having[:1] or answering:
            want(node, reachable=True)
        self._ceph = list(known.values())

    def _want_volumes(self) -> None:
        unsized: dict[_Place, set[GuestConfig]] = defaultdict(set)
        for ref, config in self._configs.items():
            for disk in config.disks if config else ():
                if config and disk.takes_space and disk.size_bytes is None:
                    # The whole config, since a volume's name comes back with a reused VMID.
                    unsized[self._place(ref.node, disk.storage or "")].add(config)
        present = {ref.vmid for ref in self._configs}
        for place in self._places(self._nodes.status, GUEST_CONTENT):
            # Once a guest is gone, only a new listing tells whether its volumes went with it.
            before = self._facts.recall(_named("volumes", place))
            stamp = unsized[place], _vmids(before or {}) - present
            self._volumes[place] = self._want_content("volumes", place, stamp)

    def _want_content(
        self, what: str, place: _Place, stamp: object = None, content: str | None = None
    ) -> _Content:
        owner, name = place
        holders = (
            node
            for node in ([owner] if owner else self._nodes.status)
            if name in self._rows[node]
            and self._rows[node][name].active
            and not self._nodes.trouble(node)
        )
        node = next(holders, None)
        return self._facts.want(
            _named(what, place),
            lambda get: storage_replies.parse_volumes(
                get(f"{storage_path(node or '', name)}/content")
            ),
            {"content": content},
            stamp=stamp,
            reachable=node is not None,
        )

    def _storage(self, row: Storage) -> Storage:
        """Build a storage's view from its row.

        The row says `available` for minutes after a storage or its node has died.
        """
        holds_disks = bool(row.content & GUEST_CONTENT)
        listed = (self._live if holds_disks else self._files)[row.node]
        live = (listed.value or {}).get(row.name)
        active = (live or row).active and (row.active or listed.error is None)
        figures = replace(row, measured_in=self._published if row.total_bytes else 0)
        # Active, since an unused pool on full disks has a total of 0.
        if live and live.active and isinstance(listed.stamp, int):
            if not (listed.error and row.total_bytes):
                figures = replace(live, measured_in=listed.stamp)
            elif listed.stamp > self._published:
                fuller = min(live, row, key=lambda each: each.free_bytes)
                figures = replace(fuller, measured_in=listed.stamp)
        templates = self._templates.get(self._place(row.node, row.name), Fact({})).value
        return replace(
            row,
            active=active and row.node in self._nodes.online,
            total_bytes=figures.total_bytes,
            used_bytes=figures.used_bytes,
            free_bytes=figures.free_bytes,
            measured_in=figures.measured_in,
            templates=None if templates is None else frozenset(templates),
            definition=(self._definitions.value or {}).get(row.name),
        )


def _named(what: str, place: _Place) -> str:
    return f"the {what} on {place[1]}" + (f" of {place[0]}" if place[0] else "")


def _vmids(volumes: Mapping[str, Volume]) -> frozenset[int]:
    return frozenset(volume.vmid for volume in volumes.values() if volume.vmid)
