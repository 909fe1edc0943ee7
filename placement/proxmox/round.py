"""One survey: what to ask, in which order, and how the answers add up to a view."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import TypeVar

from placement.proxmox import ha, node_replies, tasks
from placement.proxmox.config_cache import ConfigCache
from placement.proxmox.facts import Facts, Get
from placement.proxmox.guest_config import Disk, GuestConfig, parse_pending
from placement.proxmox.listing import Listing
from placement.proxmox.paths import guest_path, node_path, storage_path, task_path
from placement.proxmox.reader import Fact
from placement.proxmox.resources import (
    GuestRow,
    NodeRow,
    PciMapping,
    Storage,
    parse_pci_mappings,
    parse_version,
)
from placement.proxmox.view import ClusterView, Guest, Node

T = TypeVar("T")

_Place = tuple[str | None, str]
"""Where volumes lie: the node, or None for a shared storage, and the storage's name."""


def _at(path: str, parse: Callable[[object], T]) -> Callable[[Get], T]:
    return lambda get: parse(get(path))


@dataclass(frozen=True, slots=True)
class _Details:
    bridges: Fact[frozenset[str]]
    storages: Fact[dict[str, Storage]]


class Round:
    def __init__(
        self,
        listing: Listing,
        facts: Facts,
        configs: ConfigCache,
        only: frozenset[str] | None,
        now: float,
    ) -> None:
        self._listing, self._facts, self._configs = listing, facts, configs
        self._only, self._now = only, now
        self._rows = listing.resources.guests
        self._node_rows = sorted(listing.resources.nodes, key=lambda row: row.name)
        named = {name.lower() for name in only or ()}
        self._in_scope = [r for r in self._node_rows if only is None or r.name.lower() in named]
        self._storages: dict[str, dict[str, Storage]] = defaultdict(dict)
        for storage in sorted(listing.resources.storages, key=lambda storage: storage.name):
            self._storages[storage.node][storage.name] = storage
        members = listing.membership
        listed_up = {row.name for row in self._node_rows if row.status != "offline"}
        self._online = members.online if members else listed_up

    def run(self) -> ClusterView:
        facts, whole = self._facts, not self._listing.problems
        facts.begin_round(self._now, forget_unwanted=whole)
        self._configs.follow(self._rows, complete=whole)

        # First, who answers. Nothing more is asked of a node that does not.
        self._status = {row.name: self._want_status(row.name) for row in self._node_rows}
        version = facts.want("the version", _at("/version", parse_version))
        ask = partial(facts.want, always=True)
        mappings = ask("the PCI mappings", _at("/cluster/mapping/pci", parse_pci_mappings))
        rules = ask("the HA rules", ha.read_ha_rules)
        ha_status = ask(
            "the HA status", _at("/cluster/ha/status/manager_status", ha.parse_ha_status)
        )
        recent = ask("the tasks", _at("/cluster/tasks", tasks.parse_task_list))
        facts.fetch()

        details = {row.name: self._want_details(row.name) for row in self._in_scope}
        templates = self._want_templates()
        logs = self._want_migration_logs(() if recent.error else recent.value or ())
        self._configs.notice(recent.value or ())
        self._queue_configs()
        facts.fetch()

        sizes = self._want_volume_sizes()
        facts.fetch()

        targets = dict(ha_status.value.targets) if ha_status.value and not ha_status.error else {}
        targets |= {vmid: log.value for vmid, log in logs.items() if log.value}
        guests = {
            row.ref.vmid: self._guest(row, sizes, targets.get(row.ref.vmid))
            for row in sorted(self._rows, key=lambda row: row.ref.vmid)
        }
        resting = ha_status.value.maintenance if ha_status.value else frozenset()
        nodes = {
            row.name: self._node(row, details[row.name], templates, mappings.value, resting)
            for row in self._in_scope
        }
        members = self._listing.membership
        return ClusterView(
            started_at=self._now,
            problems=self._listing.problems,
            warnings=(*facts.failures(), *self._warnings(guests)),
            version=version.value,
            cluster_name=members.cluster_name if members else None,
            nodes=MappingProxyType(nodes),
            guests=MappingProxyType(guests),
            pci_mappings=MappingProxyType({each.name: each for each in mappings.value or ()}),
            ha_rules=rules.value,
        )

    def _trouble(self, node: str) -> str | None:
        if node not in self._online or node not in self._status:
            return f"{node} is offline"
        if self._facts.stalled(node):
            return f"{node} is hanging"
        error = self._status[node].error
        return str(error) if error else None

    def _place(self, node: str, storage: str) -> _Place:
        row = self._storages[node].get(storage)
        return (None if row and row.shared else node, storage)

    def _want_status(self, node: str) -> Fact[node_replies.NodeStatus]:
        return self._facts.want(
            f"the status of {node}",
            _at(f"{node_path(node)}/status", node_replies.parse_node_status),
            lane=node,
            always=True,
            reachable=node in self._online,
        )

    def _want_details(self, node: str) -> _Details:
        want = partial(self._facts.want, reachable=not self._trouble(node))
        bridges = _at(f"{node_path(node)}/network", node_replies.parse_bridges)
        live = _at(
            f"{node_path(node)}/storage", partial(node_replies.parse_node_storages, node=node)
        )
        states = {name: storage.active for name, storage in self._storages[node].items()}
        return _Details(
            want(f"the bridges of {node}", bridges, {"type": "any_bridge"}, lane=node),
            # In a lane of its own: a dead NFS server hangs this call while the node is well.
            want(f"the storages of {node}", live, stamp=states),
        )

    def _want_content(
        self, what: str, place: _Place, stamp: object = None, content: str | None = None
    ) -> Fact[dict[str, int]]:
        owner, name = place
        holders = (
            node
            for node in ([owner] if owner else self._status)
            if name in self._storages[node]
            and self._storages[node][name].active
            and not self._trouble(node)
        )
        node = next(holders, None)
        return self._facts.want(
            f"the {what} on {name}" + (f" of {owner}" if owner else ""),
            lambda get: node_replies.parse_volumes(
                get(f"{storage_path(node or '', name)}/content")
            ),
            {"content": content},
            stamp=stamp,
            reachable=node is not None,
        )

    def _want_templates(self) -> dict[_Place, Fact[dict[str, int]]]:
        places = {
            self._place(row.name, name)
            for row in self._in_scope
            for name, storage in self._storages[row.name].items()
            if "vztmpl" in storage.content
        }
        return {place: self._want_content("templates", place, content="vztmpl") for place in places}

    def _want_volume_sizes(self) -> dict[_Place, Fact[dict[str, int]]]:
        unsized: dict[_Place, set[GuestConfig]] = defaultdict(set)
        for row in self._rows:
            if config := self._configs[row.ref.vmid].fact.value:
                for disk in config.disks:
                    if disk.takes_space and disk.size_bytes is None:
                        # The whole config, since a volume's name comes back with a reused VMID.
                        unsized[self._place(row.ref.node, disk.storage or "")].add(config)
        return {
            place: self._want_content("volumes", place, each) for place, each in unsized.items()
        }

    def _want_migration_logs(
        self, recent: Sequence[tasks.TaskStatus]
    ) -> dict[int, Fact[str | None]]:
        moves = (task.upid for task in recent if task.running)
        return {
            move.vmid: self._facts.want(
                f"the log of {move}",
                _at(f"{task_path(move)}/log", tasks.parse_migration_target),
                lane=move.node,
                always=True,
                reachable=not self._trouble(move.node),
            )
            for move in moves
            if move.type in ("qmigrate", "vzmigrate") and move.vmid
        }

    def _queue_configs(self) -> None:
        answering = {node for node in self._status if not self._trouble(node)}
        for entry in self._configs.take_due(self._rows, answering, self._now):
            ref = entry.row.ref
            read = _at(f"{guest_path(ref)}/pending", partial(parse_pending, ref.kind))
            self._facts.queue(entry.fact, ref.node, read)

    def _guest(
        self, row: GuestRow, sizes: Mapping[_Place, Fact[dict[str, int]]], target: str | None
    ) -> Guest:
        def sized(disk: Disk) -> Disk:
            if disk.size_bytes is not None:
                return disk
            listed = sizes[self._place(row.ref.node, disk.storage or "")].value or {}
            return replace(disk, size_bytes=listed.get(disk.volume))

        entry = self._configs[row.ref.vmid]
        config, error = entry.fact.value, entry.fact.error
        trouble = None if self._configs.fresh(entry) else self._trouble(row.ref.node)
        return Guest(
            row=row,
            config=config,
            config_error=trouble or (str(error) if error else None),
            volumes=tuple(sized(disk) for disk in config.disks if disk.takes_space)
            if config
            else (),
            migrating_to=None if target == row.ref.node else target,
        )

    def _node(
        self,
        row: NodeRow,
        details: _Details,
        templates: Mapping[_Place, Fact[dict[str, int]]],
        mappings: Sequence[PciMapping] | None,
        in_maintenance: frozenset[str],
    ) -> Node:
        name, trouble = row.name, self._trouble(row.name)
        status = self._status[name].value
        sizes = status if status and not (trouble and row.cpus) else row
        devices = {each.name: each.devices[name] for each in mappings or () if name in each.devices}
        storages = {
            key: self._storage(storage, details.storages, templates.get(self._place(name, key)))
            for key, storage in self._storages[name].items()
        }
        return Node(
            name=name,
            online=name in self._online,
            maintenance=row.ha_state == "maintenance" or name in in_maintenance,
            trouble=trouble,
            cpus=sizes.cpus,
            memory_mb=sizes.memory_mb,
            load=status.load if status and not trouble else None,
            cpu_flags=status.cpu_flags if status else None,
            bridges=details.bridges.value,
            pci_devices=None if mappings is None else MappingProxyType(devices),
            storages=MappingProxyType(storages),
        )

    def _storage(
        self, row: Storage, listed: Fact[dict[str, Storage]], templates: Fact[dict[str, int]] | None
    ) -> Storage:
        """The row says `available` for minutes after a storage or its node has died."""
        live = (listed.value or {}).get(row.name, row)
        active = live.active and (row.active or listed.error is None)
        sizes = row if row.total_bytes else live
        found = {} if templates is None else templates.value
        return replace(
            row,
            active=active and row.node in self._online,
            total_bytes=sizes.total_bytes,
            templates=None if found is None else frozenset(found),
        )

    def _warnings(self, guests: Mapping[int, Guest]) -> Iterator[str]:
        for name in sorted(self._only or ()):
            if name.lower() not in map(str.lower, self._status):
                yield f"The cluster has no node {name!r}; it has {', '.join(self._status)}"
        for row in self._in_scope:
            if row.name not in self._online:
                yield f"Node {row.name} is offline"
            elif row.status == "unknown":
                yield f"Node {row.name} is up but publishes no statistics: is pvestatd stuck?"
        for vmid, guest in guests.items():
            # One warning for a silent node says enough about its guests.
            if guest.config_error and not self._trouble(guest.ref.node):
                yield f"Cannot read the config of guest {vmid}. {guest.config_error}"
            for disk in guest.volumes:
                if disk.size_bytes is None:
                    yield f"The size of {disk.volume} of guest {vmid} is not known"
