"""The privileges that we need, and which of them the signed-in user lacks."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from placement.proxmox import values
from placement.proxmox.connection import Params
from placement.proxmox.guest_config import GuestConfig


@dataclass(frozen=True, slots=True, order=True)
class Privilege:
    name: str
    path: str

    def __str__(self) -> str:
        return f"{self.name} on {self.path}"


def _on(path: str, *names: str) -> tuple[Privilege, ...]:
    return tuple(Privilege(name, path) for name in names)


_CONFIG = ("CPU", "Memory", "Disk", "Network", "Options", "HWType", "CDROM", "Cloudinit")

TO_READ = (
    *_on("/", "Sys.Audit"),
    *_on("/access", "Sys.Audit"),  # Without it, the ACL comes back empty.
    *_on("/nodes", "Sys.Audit"),
    *_on("/vms", "VM.Audit"),
    *_on("/storage", "Datastore.Audit"),
    *_on("/pool", "Pool.Audit"),
    *_on("/sdn", "SDN.Audit"),
    *_on("/mapping", "Mapping.Audit"),
)
TO_CREATE = (
    *_on("/vms", "VM.Allocate", "VM.Clone", "VM.PowerMgmt", *(f"VM.Config.{c}" for c in _CONFIG)),
    *_on("/storage", "Datastore.AllocateSpace"),
    *_on("/sdn", "SDN.Use"),
)
TO_PASS_PCI = _on("/mapping", "Mapping.Use")
TO_MANAGE_HA = _on("/", "Sys.Console")
TO_REBOOT = _on("/nodes", "Sys.PowerMgmt")
TO_DESTROY = _on("/vms", "VM.Allocate", "VM.PowerMgmt")
TO_MIGRATE = (
    *_on("/vms", "VM.Migrate", "VM.Config.Disk"),
    *_on("/storage", "Datastore.AllocateSpace"),
)

# We use everything under these, so a privilege on one must reach all its children. The number is
# the depth of the last that counts: a bridge is /sdn/zones/ZONE/BRIDGE, and its VLANs hide nothing.
_TREES = {"/nodes": 2, "/vms": 2, "/storage": 2, "/mapping": 3, "/sdn": 4, "/pool": 4}
# Below these paths, Proxmox also lists a thing to those who may use it.
_AS_GOOD = {
    "Mapping.Audit": ("/mapping/", ("Mapping.Use", "Mapping.Modify")),
    "SDN.Audit": ("/sdn/zones/localnetwork", ("SDN.Use",)),
}
_NO_SUCH_CHILD = "0"
_MOST_CONFIRMED = 10


def to_clone(template: GuestConfig, version: str | None) -> tuple[Privilege, ...]:
    """Return what cloning this template needs beyond `TO_CREATE`, on that version of Proxmox."""
    mappings = sorted(template.mappings)
    # The check of CPU models came with an update during 9.1, which the version does not show.
    release = [int(number) for number in re.findall("[0-9]+", version or "")[:2]]
    model = template.cpu_model or ""
    if model.startswith("custom-") and (not release or release >= [9, 1]):
        mappings.append(f"cpu/{model.removeprefix('custom-')}")
    return tuple(Privilege("Mapping.Use", f"/mapping/{each}") for each in mappings)


@dataclass(frozen=True, slots=True)
class AclEntry:
    path: str
    type: str
    """`user`, `token` or `group`."""
    holder: str
    role: str


@dataclass(frozen=True, slots=True)
class Permissions:
    """Effective privileges by path, each with whether it propagates."""

    by_path: Mapping[str, Mapping[str, bool]]
    acl: tuple[AclEntry, ...] = ()
    """Everyone's entries, if `acl_is_whole`."""
    inherited: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    """What children get, for paths with a privilege that does not propagate."""

    @property
    def acl_is_whole(self) -> bool:
        return "Sys.Audit" in self.by_path.get("/access", {})

    def anywhere(self, *names: str) -> bool:
        """Whether any of these privileges is held on any path."""
        return any(name in held for held in self.by_path.values() for name in names)

    def missing(self, needed: Iterable[Privilege]) -> tuple[Privilege, ...]:
        """List each needed privilege that is absent, at its own path or else at the paths below."""
        lacking: list[Privilege] = []
        for need in needed:
            gaps = self.gaps(need)
            lacking += [need] if need.path in gaps else [Privilege(need.name, at) for at in gaps]
        return tuple(dict.fromkeys(lacking))

    def gaps(self, need: Privilege) -> list[str]:
        """List every path at which the need is not met: its own, and in a tree those below."""
        depth = _TREES.get(need.path, 0)
        below = (p for p in self.by_path if p.startswith(f"{need.path}/") and p.count("/") <= depth)
        return [
            path
            for path in (need.path, *sorted(below))
            if not self._holds(need.name, path, has_children=path.count("/") < depth)
        ]

    def _holds(self, name: str, path: str, has_children: bool) -> bool:
        held = self.by_path.get(path, {})
        passed_on = self.inherited.get(path) or {each for each in held if held[each]}
        below, others = _AS_GOOD.get(name, ("", ()))
        enough = {name, *(others if path.startswith(below) else ())}
        # A pool's roles only add to those of its members, except NoAccess, which leaves none.
        return all(
            bool(each) if path.startswith("/pool/") else not enough.isdisjoint(each)
            for each in ((held, passed_on) if has_children else (held,))
        )


def parse_acl(data: object) -> tuple[AclEntry, ...]:
    keys = ("path", "type", "ugid", "roleid")
    return tuple(
        AclEntry(*(values.text(row.get(key), key) for key in keys))
        for row in values.records(data, "the ACL")
    )


def parse_permissions(data: object) -> Permissions:
    return Permissions(
        {
            path: {name: values.flag(flag) for name, flag in values.record(held, path).items()}
            for path, held in values.record(data, "the permissions").items()
        }
    )


def read_permissions(
    read: Callable[[str, Params], object],
    needed: Iterable[Privilege] = (),
    suspects: Iterable[str] = (),
) -> Permissions:
    """Read what we hold on the paths of `TO_READ`, of `needed`, and of every entry in the ACL.

    Proxmox lists our privileges on the paths of all entries, whoever they are for, but leaves out
    those where we hold nothing. Only these cost a call, so other people's entries cost none.

    `suspects` are paths to make sure of, such as that of a guest which is no longer listed.
    """
    acl = parse_acl(read("/access/acl", {}))
    by_path = dict(parse_permissions(read("/access/permissions", {})).by_path)

    def held_on(path: str) -> Mapping[str, bool]:
        return parse_permissions(read("/access/permissions", {"path": path})).by_path.get(path, {})

    def ask(path: str) -> Mapping[str, bool]:
        if path not in by_path:
            by_path[path] = held_on(path)
        return by_path[path]

    needs = (*TO_READ, *needed)
    for need in needs:
        ask(need.path)
    # An entry that was deleted between the two reads is left out too, so ask. After a few
    # denials, take the listing's word for the rest.
    denials = 0
    for path in sorted({entry.path for entry in acl} - by_path.keys()):
        if denials >= _MOST_CONFIRMED:
            by_path[path] = {}
        elif not ask(path):
            denials += 1
    # An entry that does not propagate leaves the children with what they get from further up.
    doubted = {path for need in needs for path in Permissions(by_path).gaps(need)}
    stopping = sorted(path for path in doubted if not all(by_path[path].values()))
    inherited = {path: held_on(f"{path}/{_NO_SUCH_CHILD}") for path in stopping[:_MOST_CONFIRMED]}
    if not Permissions(by_path, acl, inherited).missing(TO_READ):
        for path in suspects:
            ask(path)
    return Permissions(by_path, acl, inherited)
