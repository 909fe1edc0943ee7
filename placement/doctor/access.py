"""The doctor's checks of the sign-in and its privileges."""

from collections.abc import Iterator
from typing import NamedTuple

from placement import proxmox
from placement.config.cluster import ClusterSettings
from placement.doctor.commands import AUDITOR, granting, replacing_token
from placement.doctor.findings import Finding, Level
from placement.errors import listing
from placement.proxmox import Actions, ClusterView, Endpoint, Privilege


class _Purpose(NamedTuple):
    name: str
    role: str
    needed: tuple[Privilege, ...]


def rejected(level: Level, url: str, endpoint: Endpoint) -> Finding:
    if endpoint.token_parts is None:
        return Finding(level, "sign-in", f"{url} rejects the password of {endpoint.user_id}.")
    user, token, _ = endpoint.token_parts
    message = (
        f"{url} rejects the token {user}!{token}: its secret is wrong, or it has expired or is "
        "gone. Unless you have the right secret, make the token anew, which ends the old secret "
        "for all who use it. On a Proxmox node, run:"
    )
    return Finding(level, "sign-in", message, replacing_token(user, token))


def privileges(
    actions: Actions, endpoint: Endpoint, settings: ClusterSettings, view: ClusterView
) -> Iterator[Finding]:
    """Report one finding for each purpose.

    The last that fails has the commands that mend them all.
    """
    purposes = list(_purposes(settings, view))
    held = actions.permissions(need for purpose in purposes for need in purpose.needed)
    lacks = []
    for name, _, needed in purposes:
        if missing := held.missing(needed):
            lacks.append(f"{name} lacks {listing(missing, 12)}.")
        else:
            yield Finding(Level.OK, "privileges", f"All that {name} needs is granted.")
    if lacks:
        yield from (Finding(Level.FAILED, "privileges", lack) for lack in lacks[:-1])
        commands = granting({role: needed for _, role, needed in purposes}, held, endpoint)
        yield Finding(Level.FAILED, "privileges", f"{lacks[-1]} On a Proxmox node, run:", commands)


def _purposes(settings: ClusterSettings, view: ClusterView) -> Iterator[_Purpose]:
    yield _Purpose("sync", AUDITOR, proxmox.TO_READ)
    if settings.allow_create:
        yield _Purpose("allow_create", "PlacementCreate", tuple(_to_create(view)))
    if settings.allow_ha:
        yield _Purpose("allow_ha", "PlacementHA", proxmox.TO_MANAGE_HA)
    if settings.allow_destroy:
        yield _Purpose("allow_destroy", "PlacementDestroy", proxmox.TO_DESTROY)
    if settings.allow_migrate:
        yield _Purpose("allow_migrate", "PlacementMigrate", proxmox.TO_MIGRATE)
    if settings.allow_reboot:
        yield _Purpose("allow_reboot", "PlacementReboot", proxmox.TO_REBOOT)


def _to_create(view: ClusterView) -> Iterator[Privilege]:
    yield from proxmox.TO_CREATE
    if view.pci_mappings:
        yield from proxmox.TO_PASS_PCI
    for guest in view.guests.values():
        if guest.template and guest.config:
            yield from proxmox.to_clone(guest.config, view.version)
