"""The privileges that we need, and which of them the signed-in user lacks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from placement.proxmox import values
from placement.proxmox.connection import Params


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
TO_DESTROY = _on("/vms", "VM.Allocate", "VM.PowerMgmt")
TO_MIGRATE = (
    *_on("/vms", "VM.Migrate", "VM.Config.Disk"),
    *_on("/storage", "Datastore.AllocateSpace"),
)

# We use everything under these, so a privilege on one must reach all its children.
_TREES = ("/nodes", "/vms", "/storage", "/sdn", "/mapping")


@dataclass(frozen=True, slots=True)
class Permissions:
    """Effective privileges by path, each with whether it propagates."""

    by_path: Mapping[str, Mapping[str, bool]]

    def missing(self, needed: Iterable[Privilege]) -> tuple[Privilege, ...]:
        """Each needed privilege that is absent, at its own path or else at the paths below."""
        lacking: list[Privilege] = []
        for need in needed:
            propagates = self.by_path.get(need.path, {}).get(need.name)
            if propagates is None or (need.path in _TREES and not propagates):
                lacking.append(need)
            elif need.path in _TREES:
                lacking += sorted(
                    Privilege(need.name, path)
                    for path, held in self.by_path.items()
                    if path.startswith(f"{need.path}/") and need.name not in held
                )
        return tuple(dict.fromkeys(lacking))


def parse_permissions(data: object) -> Permissions:
    return Permissions(
        {
            path: {name: values.flag(flag) for name, flag in values.record(held, path).items()}
            for path, held in values.record(data, "the permissions").items()
        }
    )


def read_permissions(
    read: Callable[[str, Params], object], suspects: Iterable[str] = ()
) -> Permissions:
    """The full listing can omit a path with no privilege at all, so such paths are asked for.

    `suspects` are paths to make sure of, such as that of a guest which is no longer listed.
    """
    by_path = dict(parse_permissions(read("/access/permissions", {})).by_path)

    def ask(paths: Iterable[str]) -> None:
        for path in paths:
            if path not in by_path:
                reply = parse_permissions(read("/access/permissions", {"path": path}))
                by_path[path] = reply.by_path.get(path, {})

    ask(need.path for need in TO_READ)
    if not Permissions(by_path).missing(TO_READ):
        ask(suspects)
    return Permissions(by_path)
