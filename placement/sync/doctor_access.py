"""The doctor's checks of the sign-in and its privileges, with the `pveum` commands that mend."""

import shlex
from collections.abc import Iterator, Sequence

from placement import proxmox
from placement.config.cluster import ClusterSettings
from placement.errors import listing
from placement.proxmox import ClusterView, Endpoint, Permissions, Privilege
from placement.sync.doctor_findings import Finding, Level

AUDITOR = "PVEAuditor"


def command(*words: str) -> str:
    return shlex.join(words)


def rejected(level: Level, url: str, endpoint: Endpoint) -> Finding:
    if endpoint.token_parts is None:
        return Finding(level, "sign-in", f"{url} rejects the password of {endpoint.user_id}.")
    user, token, _ = endpoint.token_parts
    message = (
        f"{url} rejects the token {user}!{token}: its secret is wrong, or it has expired or is "
        "gone. On a Proxmox node, see whether it exists, or else make it:"
    )
    commands = (
        command("pveum", "user", "token", "list", user),
        command("pveum", "user", "token", "add", user, token),
    )
    return Finding(level, "sign-in", message, commands)


def privileges(
    held: Permissions, endpoint: Endpoint, settings: ClusterSettings, view: ClusterView
) -> Iterator[Finding]:
    # Cloning a template copies its mapped devices.
    to_create = (*proxmox.TO_CREATE, *(proxmox.TO_PASS_PCI if view.pci_mappings else ()))
    purposes = (
        (True, "sync", AUDITOR, proxmox.TO_READ),
        (settings.allow_create, "allow_create", "PlacementCreate", to_create),
        (settings.allow_destroy, "allow_destroy", "PlacementDestroy", proxmox.TO_DESTROY),
        (settings.allow_migrate, "allow_migrate", "PlacementMigrate", proxmox.TO_MIGRATE),
    )
    for is_wanted, purpose, role, needed in purposes:
        if not is_wanted:
            continue
        missing = held.missing(needed)
        if not missing:
            yield Finding(Level.OK, "privileges", f"All that {purpose} needs is granted.")
            continue
        paths = sorted({_where_to_grant(held, each) for each in missing})
        caution = "" if paths == ["/"] else " (and delete any NoAccess entry on that path)"
        message = f"{purpose} lacks {listing(missing, 12)}. On a Proxmox node, run{caution}:"
        commands = (*_definition(role, needed), *_grants(endpoint, role, paths))
        yield Finding(Level.FAILED, "privileges", message, commands)


def _where_to_grant(held: Permissions, privilege: Privilege) -> str:
    """A deeper entry replaces all inherited roles, so one is made only where there is one."""
    return privilege.path if held.by_path.get("/", {}).get(privilege.name) else "/"


def _definition(role: str, needed: Sequence[Privilege]) -> Iterator[str]:
    if role != AUDITOR:
        names = ",".join(dict.fromkeys(each.name for each in needed))
        yield command("pveum", "role", "add", role, "--privs", names)


def _grants(endpoint: Endpoint, role: str, paths: Sequence[str]) -> Iterator[str]:
    """A token can do only what both it and its user may, so both get the role."""
    holders = ["--users", endpoint.user_id]
    if token := endpoint.token_parts:
        holders += ["--tokens", f"{token.user}!{token.name}"]
    for path in paths:
        roles = role if path == "/" or role == AUDITOR else f"{AUDITOR},{role}"
        yield command("pveum", "acl", "modify", path, "--roles", roles, *holders)
