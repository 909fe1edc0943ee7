"""The part of a survey that finds out on which nodes guests' files and mapped devices exist."""

from collections.abc import Collection, Iterable

from placement.proxmox import values
from placement.proxmox.facts import Facts, at
from placement.proxmox.guest_config import GuestConfig
from placement.proxmox.listing import Listing
from placement.proxmox.paths import storage_path
from placement.proxmox.reader import Fact
from placement.proxmox.roll_call import RollCall
from placement.proxmox.storage_replies import Volume, parse_volumes


class FileSurvey:
    """Asks only for the kinds of thing that some guest uses. Make it, and then fetch."""

    def __init__(
        self,
        listing: Listing,
        facts: Facts,
        nodes: RollCall,
        synced: Collection[str],
        configs: Collection[GuestConfig],
    ) -> None:
        self._used = frozenset(volume for config in configs for volume in config.files)
        self._listed: dict[str, list[Fact[dict[str, Volume]]]] = {node: [] for node in synced}
        folders = {volume.partition("/")[0] for volume in self._used}
        for storage in listing.resources.storages:
            for content in ("snippets", "iso") if storage.node in synced else ():
                if f"{storage.name}:{content}" in folders and not storage.shared:
                    fact = facts.want(
                        f"the {content} files on {storage.name} of {storage.node}",
                        at(f"{storage_path(storage.node, storage.name)}/content", parse_volumes),
                        {"content": content},
                        stamp=self._used,
                        reachable=storage.active and not nodes.trouble(storage.node),
                    )
                    self._listed[storage.node].append(fact)
        mapped = {each.partition("/")[0] for config in configs for each in config.mappings}
        self._mappings = {
            kind: facts.want(
                f"the {kind} mappings", at(f"/cluster/mapping/{kind}", parse_mapped), always=True
            )
            for kind in sorted(mapped & {"usb", "dir"})
        }

    def files_of(self, node: str) -> frozenset[str] | None:
        """Find those on its local storages that some guest names. None while any are unknown."""
        listed = [fact.value for fact in self._listed[node]]
        if any(each is None for each in listed):
            return None
        return self._used.intersection(volume for each in listed for volume in each or ())

    def mappings_of(self, node: str) -> frozenset[str] | None:
        """Find its USB and directory mappings, as `usb/ID`. None while any are unknown."""
        if any(fact.value is None for fact in self._mappings.values()):
            return None
        return frozenset(
            f"{kind}/{name}"
            for kind, fact in self._mappings.items()
            for name, nodes in (fact.value or {}).items()
            if node in nodes
        )


def parse_mapped(data: object) -> dict[str, frozenset[str]]:
    """Parse a list of mappings into the nodes that each has an entry for."""
    return {
        values.text(row.get("id"), "a mapping's id"): frozenset(_nodes(row.get("map", [])))
        for row in values.records(data, "the mappings")
    }


def _nodes(entries: object) -> Iterable[str]:
    for entry in values.items(entries, "map"):
        yield values.text(values.properties(entry, "map").get("node"), "a mapped node")
