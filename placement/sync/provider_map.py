"""Which provider stands for each node, storage and NUMA cell of a cluster."""

from collections.abc import Collection

from placement.model import places, usage
from placement.scheduler.model import Allocations
from placement.scheduler.names import DISK_GB, SHARES
from placement.scheduler.snapshot import Snapshot


class ProviderMap:
    def __init__(self, snapshot: Snapshot, cluster: str, nodes: Collection[str]) -> None:
        """`nodes` are those that are synced. On any other, only shared disks are counted."""
        self.snapshot = snapshot
        self.roots: dict[str, str] = {}
        self._disks: dict[tuple[str | None, str], str] = {}
        self._cells: dict[tuple[str | None, int], str] = {}
        self._node_of: dict[str, str | None] = {}
        self._closed: set[str] = set()
        for uuid in places.of_cluster(snapshot, cluster):
            provider = snapshot.providers[uuid]
            root, labels = snapshot.providers[provider.root_uuid], provider.labels
            node = self._node_of[uuid] = None if SHARES in root.traits else places.node_name(root)
            if node is not None and node not in nodes:
                continue
            if node is not None and provider is root:
                self.roots[node] = uuid
            if places.CELL in labels and provider.inventories:
                self._cells[node, labels[places.CELL]] = uuid
            if places.STORAGE in labels and DISK_GB in provider.inventories:
                place = node, labels[places.STORAGE]
                if not provider.inventories[DISK_GB].capacity:
                    self._closed.add(uuid)
                if uuid not in self._closed or place not in self._disks:
                    self._disks[place] = uuid

    def places(self) -> object:
        """Equal for two maps that map everything alike."""
        return self.roots, self._disks, self._cells, self._node_of, self._closed

    def disk(self, node: str, storage: str) -> str | None:
        """Find the provider for a storage on a node.

        A storage that became shared, or a node's main one, leaves a closed provider behind.
        """
        found = filter(None, (self._disks.get((node, storage)), self._disks.get((None, storage))))
        return min(found, key=self._closed.__contains__, default=None)

    def cell(self, node: str, number: int) -> str | None:
        return self._cells.get((node, number))

    def nodes_of(self, allocations: Allocations) -> set[str]:
        return {node for uuid in allocations if (node := self._node_of.get(uuid))}

    def counterpart(
        self, node: str, storage: str | None, cell: int | None, actual: Allocations | None
    ) -> str | None:
        """Find the provider that stands for a claim's part on `node`.

        A disk whose storage is not there is where the guest's `actual` disks are.
        """
        if cell is not None:
            return self.cell(node, cell)
        if storage is None:
            return self.roots.get(node)
        in_use = (uuid for uuid, held in (actual or {}).items() if DISK_GB in held)
        return self.disk(node, storage) or next(in_use, None)

    def carried(
        self, allocations: Allocations, node: str, actual: Allocations | None = None
    ) -> Allocations:
        """The same allocations on `node`, less those for which it has no provider."""
        kept: list[Allocations] = []
        for uuid, name, amount in usage.entries(allocations):
            new: str | None = uuid if uuid in self.snapshot.providers else None
            if uuid in self._node_of:
                labels = self.snapshot.providers[uuid].labels
                storage = labels.get(places.STORAGE) if name == DISK_GB else None
                new = self.counterpart(node, storage, labels.get(places.CELL), actual)
            if new:
                kept.append({new: {name: amount}})
        return usage.total(kept)

    def local(self, allocations: Allocations) -> Allocations:
        return {uuid: held for uuid, held in allocations.items() if self._node_of.get(uuid)}
