"""The doctor's checks of `default_storage` and `excluded_storages`."""

from collections.abc import Iterator

from placement.config.cluster import ClusterSettings
from placement.doctor.findings import Finding, Level
from placement.errors import did_you_mean, listing
from placement.proxmox import ClusterView
from placement.proxmox.resources import GUEST_CONTENT


def candidates(view: ClusterView) -> list[str]:
    """List the storages that could be the default: those on most nodes first, then shared ones."""
    rows = [each for node in view.nodes.values() for each in node.storages.values()]
    usable = [each for each in rows if each.content & GUEST_CONTENT and each.total_bytes]
    names = [each.name for each in usable]
    merit = {
        s.name: (names.count(s.name), len(s.content & GUEST_CONTENT), s.shared) for s in usable
    }
    return sorted(sorted(merit), key=merit.__getitem__, reverse=True)


def findings(settings: ClusterSettings, view: ClusterView) -> Iterator[Finding]:
    known = {name for node in view.nodes.values() for name in node.storages}
    for name in settings.excluded_storages:
        if name.lower() not in map(str.lower, known):
            lack = f"excluded_storages names {name}, which no node has.{did_you_mean(name, known)}"
            yield Finding(Level.WARNING, "storage", lack)
    if not (default := settings.default_storage):
        return
    usable = candidates(view)
    if not (found := next((each for each in usable if each.lower() == default.lower()), None)):
        lack = f"default_storage is {default}, which takes no guest's disk on any node."
        yield Finding(Level.FAILED, "storage", lack + did_you_mean(default, usable))
    elif without := [node.name for node in view.nodes.values() if found not in node.storages]:
        lack = (
            f"default_storage is {found}, which is not on {listing(without)}. A claim gets a disk "
            "there only if it names a storage."
        )
        yield Finding(Level.WARNING, "storage", lack)
