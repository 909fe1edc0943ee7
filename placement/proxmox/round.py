"""One survey: what to ask, in which order, and how the answers add up to a view."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from types import MappingProxyType

from placement.proxmox import addresses, ha, node_replies, tasks
from placement.proxmox.config_cache import ConfigCache
from placement.proxmox.errors import GuestMissing
from placement.proxmox.facts import Facts, at
from placement.proxmox.file_survey import FileSurvey
from placement.proxmox.guest_addresses import GuestAddresses
from placement.proxmox.guest_config import GuestConfig
from placement.proxmox.listing import Listing
from placement.proxmox.network_survey import NetworkSurvey
from placement.proxmox.paths import node_path, task_path
from placement.proxmox.reader import Fact
from placement.proxmox.resources import (
    GuestRef,
    GuestRow,
    NodeRow,
    PciMapping,
    parse_pci_mappings,
    parse_version,
)
from placement.proxmox.roll_call import RollCall
from placement.proxmox.snapshots import read_guest
from placement.proxmox.storage_survey import StorageSurvey
from placement.proxmox.task_history import TaskHistory
from placement.proxmox.view import ClusterView, Guest, Node, NodeNetwork, Replica

_TO_ASK_AGENTS = ("VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted", "VM.Monitor")
_LOG_LINES = 10_000


class Round:
    def __init__(
        self,
        listing: Listing,
        facts: Facts,
        configs: ConfigCache,
        reports: GuestAddresses,
        history: TaskHistory,
        only: frozenset[str] | None,
        now: float,
    ) -> None:
        self._listing, self._facts, self._configs, self._reports = listing, facts, configs, reports
        self._history, self._only, self._now = history, only, now
        self._may_ask_agents = listing.permissions.anywhere(*_TO_ASK_AGENTS)
        self._rows = sorted(listing.resources.guests, key=lambda row: row.ref.vmid)
        named = {name.lower() for name in only or ()}
        nodes = sorted(listing.resources.nodes, key=lambda row: row.name)
        self._in_scope = [row for row in nodes if only is None or row.name.lower() in named]

    def run(self, *, patient: bool) -> ClusterView:
        listing, facts, whole = self._listing, self._facts, not self._listing.problems
        facts.begin_round(self._now, forget_unwanted=whole)
        self._configs.follow(self._rows, complete=whole)
        vmids = {row.ref.vmid for row in self._rows}
        if whole:
            self._reports.keep_only(vmids)

        self._nodes = RollCall(listing, facts)
        self._disks = StorageSurvey(listing, facts, self._nodes, [r.name for r in self._in_scope])
        self._network = NetworkSurvey(facts, self._nodes)
        version = facts.want("the version", at("/version", parse_version))
        ask = partial(facts.want, always=True)
        mappings = ask("the PCI mappings", at("/cluster/mapping/pci", parse_pci_mappings))
        ha_config = ask("the HA rules", ha.read_ha_config)
        ha_status = ask(
            "the HA status", at("/cluster/ha/status/manager_status", ha.parse_ha_status)
        )
        crs = ask("the datacenter's options", at("/cluster/options", ha.parse_crs))
        recent = ask("the tasks", at("/cluster/tasks", tasks.parse_task_list))
        facts.fetch()

        bridges = {row.name: self._want_bridges(row.name) for row in self._in_scope}
        self._disks.want_details()
        self._network.want_details()
        logs = self._want_migration_logs(() if recent.error else recent.value or ())
        self._configs.notice(recent.value or ())
        self._history.follow(None if recent.error else recent.value, self._now)
        self._start_logs = self._want_start_logs()
        self._queue_configs()
        facts.fetch()

        self._configs.note_disks(self._now)
        configs = {row.ref: self._configs[row.ref.vmid].fact.value for row in self._rows}
        self._disks.want_figures(configs, self._configs.round, self._configs.published_round)
        known = list(filter(None, configs.values()))
        synced = [row.name for row in self._in_scope]
        self._files = FileSurvey(listing, facts, self._nodes, synced, known)
        facts.fetch()
        self._cloned_on = _cloned_on(configs)
        unasked = self._reports.ask(
            filter(self._can_report, self._rows), self._now, patient=patient
        )

        targets = dict(ha_status.value.targets) if ha_status.value and not ha_status.error else {}
        targets |= {vmid: log.value for vmid, log in logs.items() if log.value}
        replicas = self._replicas()
        guests = {
            row.ref.vmid: self._guest(row, targets.get(row.ref.vmid), replicas)
            for row in self._rows
        }
        resting = ha_status.value.maintenance if ha_status.value else frozenset()
        nodes = {
            row.name: self._node(row, bridges[row.name].value, mappings.value, resting)
            for row in self._in_scope
        }
        jobs, managed = self._disks.jobs.value, ha_config.value
        named = {
            "HA": managed.vmids if managed else None,
            "replication": None if jobs is None else frozenset(job.vmid for job in jobs),
            **self._disks.listed_vmids(),
        }
        return ClusterView(
            started_at=self._now,
            problems=listing.problems,
            warnings=(*facts.failures(), *self._warnings(guests)),
            version=version.value,
            cluster_name=listing.membership.cluster_name if listing.membership else None,
            nodes=MappingProxyType(nodes),
            guests=MappingProxyType(guests),
            pci_mappings=MappingProxyType({each.name: each for each in mappings.value or ()}),
            ha_rules=managed.rules if managed else None,
            without_failback=managed.without_failback if managed else frozenset(),
            without_auto_rebalance=managed.without_auto_rebalance if managed else frozenset(),
            crs=crs.value,
            watched_since=self._history.watched_since,
            ceph=self._disks.ceph(),
            networks=MappingProxyType(self._networks(unasked)),
            sdn=self._network.sdn(vmids),
            leftovers={where: each and each - vmids for where, each in named.items()},
        )

    def _want_bridges(self, node: str) -> Fact[frozenset[str]]:
        return self._facts.want(
            f"the bridges of {node}",
            at(f"{node_path(node)}/network", node_replies.parse_bridges),
            {"type": "any_bridge"},
            lane=node,
            reachable=not self._nodes.trouble(node),
        )

    def _want_migration_logs(
        self, recent: Sequence[tasks.TaskStatus]
    ) -> dict[int, Fact[str | None]]:
        moves = (task.upid for task in recent if task.running)
        return {
            move.vmid: self._facts.want(
                f"the log of {move}",
                at(f"{task_path(move)}/log", tasks.parse_migration_target),
                lane=move.node,
                always=True,
                reachable=not self._nodes.trouble(move.node),
            )
            for move in moves
            if move.type in ("qmigrate", "vzmigrate") and move.vmid
        }

    def _want_start_logs(self) -> dict[int, Fact[tuple[str, ...]]]:
        containers = (row for row in self._rows if row.ref.kind == "lxc")
        return {
            row.ref.vmid: self._facts.want(
                f"the log of the failed {task}",
                at(f"{task_path(task)}/log", tasks.parse_task_log),
                {"limit": _LOG_LINES},
                lane=task.node,
                reachable=not self._nodes.trouble(task.node),
            )
            for row in containers
            if (task := self._history.failed_start(row, self._now))
        }

    def _queue_configs(self) -> None:
        for entry in self._configs.take_due(self._rows, set(self._nodes.answering()), self._now):
            ref = entry.row.ref
            read = partial(read_guest, ref=ref, last=entry.fact.value)
            self._facts.queue(entry.fact, ref.node, read)

    def _can_report(self, row: GuestRow) -> bool:
        if row.running is False or self._nodes.trouble(row.ref.node):
            return False
        config = self._configs[row.ref.vmid].fact.value
        if config is None or config.placeholder:
            return False
        return row.ref.kind == "lxc" or (config.has_agent and self._may_ask_agents)

    def _replicas(self) -> Mapping[int, list[Replica]] | None:
        if self._disks.jobs.value is None:
            return None
        uncopied, by_vmid = self._disks.uncopied(), defaultdict(list)
        for job in sorted(self._disks.jobs.value, key=lambda job: job.target):
            by_vmid[job.vmid].append(Replica(job.target, job not in uncopied))
        return by_vmid

    def _guest(
        self, row: GuestRow, target: str | None, replicas: Mapping[int, list[Replica]] | None
    ) -> Guest:
        vmid, node = row.ref.vmid, row.ref.node
        entry = self._configs[vmid]
        config, error = entry.fact.value, entry.fact.error
        trouble = None if self._configs.fresh(entry) else self._nodes.trouble(node)
        log = self._start_logs.get(vmid)
        return Guest(
            row=row,
            config=config,
            config_error=trouble or (str(error) if error else None),
            volumes=self._disks.volumes_of(row.ref),
            disks_since=entry.disks_since,
            migrating_to=None if target == node else target,
            replicas=None if replicas is None else tuple(replicas.get(vmid, ())),
            reported=self._reports.of(vmid),
            leased=self._network.leased_to(vmid),
            cloned_on=frozenset(self._cloned_on.get((node, vmid), ())),
            last_restart=self._history.last_restart(vmid),
            start_failure=(tasks.cause_in(log.value or ()) or "its task failed") if log else None,
        )

    def _node(
        self,
        row: NodeRow,
        bridges: frozenset[str] | None,
        mappings: Sequence[PciMapping] | None,
        in_maintenance: frozenset[str],
    ) -> Node:
        name, trouble = row.name, self._nodes.trouble(row.name)
        status = self._nodes.status[name].value
        sizes = status if status and not (trouble and row.cpus) else row
        devices = {each.name: each.devices[name] for each in mappings or () if name in each.devices}
        mapped = None if mappings is None else self._files.mappings_of(name)
        return Node(
            name=name,
            online=name in self._nodes.online,
            maintenance=row.ha_state == "maintenance" or name in in_maintenance,
            has_statistics=row.status != "unknown",
            trouble=trouble,
            cpus=sizes.cpus,
            memory_mb=sizes.memory_mb,
            load=status.load if status and not trouble else None,
            cpu_flags=status.cpu_flags if status else None,
            cpu_model=status.cpu_model if status else None,
            cpu_vendor=status.cpu_vendor if status else None,
            mappings=None if mapped is None else mapped | {f"pci/{each}" for each in devices},
            files=self._files.files_of(name),
            bridges=bridges,
            pci_devices=None if mappings is None else MappingProxyType(devices),
            storages=MappingProxyType(self._disks.storages_of(name)),
        )

    def _networks(self, unasked: Collection[str]) -> dict[str, NodeNetwork]:
        unread: dict[str, list[int]] = defaultdict(list)
        for row in self._rows:
            fact = self._configs[row.ref.vmid].fact
            if fact.value is None and not isinstance(fact.error, GuestMissing):
                unread[row.ref.node].append(row.ref.vmid)
        listed = self._listing.membership.addresses if self._listing.membership else {}
        return {
            node: NodeNetwork(
                trouble=self._nodes.trouble(node),
                cluster_address=addresses.parse([listed.get(node)]),
                addresses=found,
                unread_configs=tuple(unread[node]),
                has_unasked_guests=node in unasked,
            )
            for node, found in self._network.node_addresses().items()
        }

    def _warnings(self, guests: Mapping[int, Guest]) -> Iterator[str]:
        known = self._nodes.status
        for name in sorted(self._only or ()):
            if name.lower() not in map(str.lower, known):
                yield f"The cluster has no node {name!r}; it has {', '.join(known)}"
        for row in self._in_scope:
            if row.name not in self._nodes.online:
                yield f"Node {row.name} is offline"
            elif row.status == "unknown":
                yield f"Node {row.name} is up but publishes no statistics: is pvestatd stuck?"
        for vmid, guest in guests.items():
            # One warning for a silent node says enough about its guests.
            if guest.config_error and not self._nodes.trouble(guest.ref.node):
                yield f"Cannot read the config of guest {vmid}. {guest.config_error}"
            for disk in guest.volumes:
                # Other kinds never have a size in a config, and count through the storage's use.
                if disk.size_bytes is None and disk.kind == "disk":
                    yield f"The size of {disk.volume} of guest {vmid} is not known"


def _cloned_on(configs: Mapping[GuestRef, GuestConfig | None]) -> dict[tuple[str, int], set[str]]:
    """Find, by node and template, the storages on which it has linked clones."""
    found: dict[tuple[str, int], set[str]] = defaultdict(set)
    for ref, config in configs.items():
        for disk in config.disks if config else ():
            if disk.linked_clone and disk.storage and disk.named_for:
                found[ref.node, disk.named_for[0]].add(disk.storage)
    return found
