"""Checks a cluster's set-up, and says how to mend it. It only reads."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from placement.config.cluster import ClusterSettings
from placement.connections import endpoint_of
from placement.doctor import access, storage_policy
from placement.doctor.commands import command
from placement.doctor.findings import Finding, Level
from placement.errors import listing
from placement.proxmox import Actions, ClusterView, Connection, Endpoint, Surveyor, errors
from placement.proxmox.resources import GUEST_CONTENT
from placement.units import counted

ROOT_CA = "/etc/pve/pve-root-ca.pem"
_HIGHEST_VMID = 999_999_999


@dataclass
class Examination:
    """Iterate it for the findings, which come as they are made."""

    settings: ClusterSettings
    view: ClusterView | None = None

    def __iter__(self) -> Iterator[Finding]:
        settings, endpoint = self.settings, replace(endpoint_of(self.settings), retries=0)
        working = yield from _urls(endpoint)
        if not working:
            return
        connection = Connection(replace(endpoint, urls=working))
        actions = Actions(connection)
        surveyor = Surveyor(connection, nodes=settings.nodes, deadline=settings.node_timeout)
        try:
            with closing(surveyor):
                view = self.view = surveyor.survey()
            yield from access.privileges(actions, endpoint, settings, view)
            problems = [p for p in view.problems if p.code != errors.MissingPrivilege.code]
            yield from (Finding(Level.FAILED, "cluster", f"{each}.") for each in problems)
            if view.healthy:  # Otherwise what is absent from it may well exist.
                yield from _nodes(view)
                for warning in settings.misnamed_nodes(view.nodes):
                    yield Finding(Level.WARNING, "config", warning)
                yield from _storages(settings, view)
                yield from _failover(settings, view)
                yield from storage_policy.findings(settings, view)
                yield _vmids(settings, view, actions.next_id_range())
        except errors.ProxmoxError as error:
            yield Finding(Level.FAILED, "cluster", f"{error}.")


def copy_ca_command(url: str) -> str:
    host = urlsplit(url).netloc.rpartition(":")[0]
    return command("scp", f"root@{host}:{ROOT_CA}", ".")


def _urls(endpoint: Endpoint) -> Generator[Finding, None, list[str]]:
    """Check the URLs, and return those that work. One is enough: the service fails over."""
    versions: dict[str, str] = {}
    failures: dict[str, errors.ProxmoxError] = {}
    for url in endpoint.urls:
        try:
            versions[url] = Actions(Connection(replace(endpoint, urls=[url]))).version()
        except errors.ProxmoxError as error:
            failures[url] = error
    for url, version in versions.items():
        yield Finding(Level.OK, "url", f"{url} answers as Proxmox VE {version}.")
    for url, failure in failures.items():
        yield _url_failure(Level.WARNING if versions else Level.FAILED, url, failure, endpoint)
    if not endpoint.verify_tls:
        risk = "verify_tls is off, so whoever is between here and Proxmox can read the token."
        yield Finding(Level.WARNING, "tls", risk)
    elif versions:
        trusted = endpoint.ca_file or "the usual authorities"
        yield Finding(Level.OK, "tls", f"The certificate is verified by {trusted}.")
    return list(versions)


def _url_failure(level: Level, url: str, error: errors.ProxmoxError, endpoint: Endpoint) -> Finding:
    detail = error.detail.removeprefix(f"{url}: ")
    if isinstance(error, errors.TlsError):
        advice = (
            "Use a host name that the certificate has."
            if "mismatch" in detail.lower()
            else "If it is Proxmox's own certificate, fetch its authority, and name it in ca_file:"
        )
        commands = (copy_ca_command(url),) if advice.endswith(":") else ()
        return Finding(level, "tls", f"{url} is not trusted: {detail}. {advice}", commands)
    if isinstance(error, errors.BadCredentials):
        return access.rejected(level, url, endpoint)
    return Finding(level, "url", f"{url}: {error.cause}: {detail}.")


def _nodes(view: ClusterView) -> Iterator[Finding]:
    ailing = {
        node.name: "it is offline" if not node.online else node.trouble or "it is in maintenance"
        for node in view.nodes.values()
        if not node.online or node.trouble or node.maintenance
    }
    for name, why in ailing.items():
        yield Finding(Level.WARNING, "nodes", f"{name} takes no guests: {why}.")
    ready = len(view.nodes) - len(ailing)
    summary = f"{ready} of {counted(len(view.nodes), 'node')} can take guests."
    yield Finding(Level.OK if ready else Level.FAILED, "nodes", summary)
    yield from (Finding(Level.WARNING, "cluster", f"{warning}.") for warning in view.warnings[:20])


def _storages(settings: ClusterSettings, view: ClusterView) -> Iterator[Finding]:
    usable: set[str] = set()
    for node in view.nodes.values():
        if not node.online:
            continue
        for_guests = [each for each in node.storages.values() if each.content & GUEST_CONTENT]
        # An iSCSI storage is active without a size: its LUNs are picked, not allocated.
        sized = {each.name for each in for_guests if each.active and each.total_bytes}
        usable |= sized
        for each in for_guests:
            if not each.active:
                yield Finding(Level.WARNING, "storage", f"{each.name} is inactive on {node.name}.")
        if not sized:
            lack = f"{node.name} has no storage that can take a guest's disk."
            yield Finding(Level.WARNING, "storage", lack)
        main = settings.capacity_of(node.name).main_storage
        if main and main.lower() not in {s.name.lower() for s in for_guests if not s.shared}:
            lack = f"main_storage is {main}, which is no local guest storage of {node.name}."
            yield Finding(Level.WARNING, "storage", lack)
    if usable:
        yield Finding(Level.OK, "storage", f"Disks can go to {listing(usable)}.")
    else:
        lack = "No storage takes disk images or containers, so no claim can have a disk."
        yield Finding(Level.FAILED, "storage", lack)


def _failover(settings: ClusterSettings, view: ClusterView) -> Iterator[Finding]:
    managed = sum(guest.row.ha_managed for guest in view.guests.values())
    if (tolerated := settings.tolerate_node_failures) >= len(view.nodes):
        yield Finding(
            Level.WARNING,
            "failover",
            f"tolerate_node_failures is {tolerated}, which leaves none of the {len(view.nodes)} "
            "nodes to restart guests on. Claims will be refused.",
        )
    elif managed and not tolerated and len(view.nodes) > 1:
        yield Finding(
            Level.WARNING,
            "failover",
            f"{counted(managed, 'guest is', 'guests are')} under HA, but claims may take the "
            "capacity that a failover needs. Set tolerate_node_failures = 1.",
        )


def _vmids(settings: ClusterSettings, view: ClusterView, theirs: range) -> Finding:
    low, high = settings.vmid_range
    ours = f"vmid_range ({low} to {high})"
    if sum(low <= vmid <= high for vmid in view.guests) > high - low:
        return Finding(Level.FAILED, "vmids", f"Guests have every id of {ours}.")
    if high < theirs.start or low >= theirs.stop:
        return Finding(Level.OK, "vmids", f"Proxmox hands out no id of {ours}.")
    overlap = (
        f"Proxmox hands out {theirs.start} to {theirs.stop - 1}, lowest first, which overlaps "
        f"{ours}. A guest made by hand could take a claim's id."
    )
    # Proxmox's upper bound is exclusive.
    if theirs.start < low:
        lower, upper = theirs.start, low
    elif high < _HIGHEST_VMID:
        lower, upper = high + 1, theirs.stop if theirs.stop > high + 1 else _HIGHEST_VMID + 1
    else:
        return Finding(Level.WARNING, "vmids", f"{overlap} Narrow vmid_range.")
    mend = f"pvesh set /cluster/options --next-id lower={lower},upper={upper}"
    return Finding(Level.WARNING, "vmids", f"{overlap} On a Proxmox node, run:", (mend,))
