"""One template, and on which nodes and storages a guest from it can be built and started."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from placement.lazy import cached_property
from placement.model import build_checks, cpus, devices, places
from placement.model.guest import Cloning, Guest
from placement.model.guest_spec import GuestSpec
from placement.model.request import ClaimRequest
from placement.planning import compatibility
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED_BECAUSE, SHARES, VCPU, custom_name, is_device
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot


class Misfit(NamedTuple):
    """Why a node is ruled out, as in a `Restriction`."""

    rule: str
    reason: str
    passing: bool = False


@dataclass(frozen=True)
class Source:
    """One template of the name that a request gives. Often each node has a copy of its own."""

    snapshot: Snapshot
    request: ClaimRequest
    pool_bridge: str | None
    guest: Guest | None = None
    """None for an ostemplate."""

    @property
    def kind(self) -> str:
        return self.guest.kind if self.guest else "lxc"

    @property
    def cloning(self) -> Cloning | None:
        return self.guest.facts.cloning if self.guest else None

    @cached_property
    def obstacle(self) -> str | None:
        """Say why no node could build what `create` asks for."""
        if not (spec := self.request.create):
            return None
        if self.guest is None:
            return next(build_checks.of_features(spec, None), None)
        if self.cloning is None:
            return None
        if spec.ha and (ties := self.cloning["host_ties"]):
            return f"{ties[0]}, so HA could not restart the guest on another node"
        return next(build_checks.of_clone(self.request, spec, self.cloning), None)

    @cached_property
    def reach(self) -> list[Provider]:
        """List the nodes on which Proxmox can make a guest from it."""
        if self.guest is None:
            known, name = self.snapshot.providers.values(), self.request.source
            return [each for each in known if name in each.labels.get(places.OSTEMPLATES, ())]
        if self._home is None:
            return []
        # A VM needs all its source volumes shared, a container only those that it ends up with.
        if not self.cloning or self.cloning["host_ties"]:
            return [self._home]
        needed = [*self.cloning["storages"], *self.cloning["iso_storages"]]
        if (self.kind == "qemu" or self._is_linked) and not _shares(self._home, needed):
            return [self._home]
        kept = self.cloning["storages"] if self._is_linked else ()
        return [node for node in self._nodes.values() if _shares(node, kept)]

    @cached_property
    def misfits(self) -> Mapping[str, Misfit]:
        """Say, by UUID, why the guest would not be built or not start on a node in reach."""
        found = ((node.uuid, next(self._misfits(node), self._delay)) for node in self.reach)
        return {uuid: misfit for uuid, misfit in found if misfit}

    @cached_property
    def roots(self) -> frozenset[str]:
        """Find the nodes where it works, or will once what is passing has passed."""
        lasting = {uuid for uuid, misfit in self.misfits.items() if not misfit.passing}
        return frozenset(node.uuid for node in self.reach) - lasting

    @cached_property
    def storages(self) -> frozenset[str]:
        """Find the providers that can take the disks which come from the template."""
        return frozenset(
            uuid for uuid, each in self.snapshot.providers.items() if self._takes(each)
        )

    @cached_property
    def restart_nodes(self) -> list[Provider]:
        """List the nodes where its guest would start, whether or not it can be built there."""
        nodes = self._nodes.values() if self.guest else self.snapshot.providers.values()
        wanted = devices.as_resources(self.cloning["devices"] if self.cloning else ())
        asked = [name for name in self.request.resources if is_device(name)]
        return [
            node
            for node in filter(places.is_node, nodes)
            if all(each.passing for each in self._misfits(node))
            and all(name in node.inventories for name in (*wanted, *asked))
            and _threads(node) >= (self.request.resources[VCPU] if self.kind == "qemu" else 0)
        ]

    @property
    def _is_linked(self) -> bool:
        return bool(self.guest and self.request.create and not self.request.create.full)

    @cached_property
    def _nodes(self) -> Mapping[str, Provider]:
        return places.nodes_by_name(self.snapshot, self.guest.cluster) if self.guest else {}

    @property
    def _home(self) -> Provider | None:
        return self._nodes.get(self.guest.node) if self.guest else None

    @cached_property
    def _delay(self) -> Misfit | None:
        """Say why it cannot be cloned just now. The call goes to the template's node."""
        if not (self.guest and self._home):
            return None
        name, why = self.request.source, self._home.labels.get(DISABLED_BECAUSE)
        if why in (places.OFFLINE, places.SILENT, places.REMOVED):
            return Misfit("template", f"unable to clone {name}, whose node is {why}", True)
        if self.request.create and self.cloning is None:
            return Misfit("template", f"unable to clone {name}, which sync has yet to read", True)
        return None

    def _takes(self, provider: Provider) -> bool:
        labels = provider.labels
        if places.CONTENT_FOR[self.kind] not in labels.get(places.CONTENT, ()):
            return False
        if self.guest is None:
            return True
        if self._home is None or labels.get(places.CLUSTER) != self.guest.cluster:
            return False
        name = labels[places.STORAGE]
        if self._is_linked and self.cloning and self.cloning["boot_storage"] not in (None, name):
            return False
        # A clone's storage must be on the template's node too.
        if SHARES in provider.traits:
            return _shares(self._home, [name])
        return provider.root_uuid == self._home.uuid

    def _misfits(self, node: Provider) -> Iterator[Misfit]:
        for bridge in self._bridges:
            if not places.has_bridge(node, bridge):
                yield Misfit("bridge", f"without the bridge {bridge}")
        for each in self._cpu_restrictions:
            if node.uuid not in each.uuids:
                yield Misfit(each.rule, each.reason)
        if self.guest:
            yield from self._lacks(node, self.guest)
            yield from self._device_misfits(node)

    def _lacks(self, node: Provider, template: Guest) -> Iterator[Misfit]:
        labels, cloning = node.labels, self.cloning
        for name in template.facts.mappings:
            if name not in labels.get(places.MAPPINGS, ()):
                yield Misfit("mapping", f"without an entry in the mapping {name}")
        for volume in template.facts.files:
            # Few tokens may list snippets, so the template's own node is trusted to have them.
            is_trusted = ":snippets/" in volume and node is self._home
            if not is_trusted and volume not in labels.get(places.FILES, ()):
                yield Misfit("file", f"not known to have the file {volume}")
        for name in cloning["file_storages"] if cloning else ():
            if not _shares(node, [name]):
                yield Misfit("storage", f"unable to reach the storage {name}")
        if cloning and _threads(node) < (needed := cloning["threads"]):
            yield Misfit("cpu", f"with fewer than the {needed} threads that its affinity needs")

    def _device_misfits(self, node: Provider) -> Iterator[Misfit]:
        if not (self.request.create and self.cloning):
            return
        inherited = devices.as_resources(self.cloning["devices"])
        for name in node.labels.get(places.MEDIATED, ()):
            kind = custom_name("PCI", name)
            if self.request.resources.get(kind, 0) > inherited[kind]:
                reason = f"where the mapping {name} needs an mdev type, which a template must name"
                yield Misfit("mapping", reason)
        for kind, count in inherited.items():
            if self.request.resources.get(kind, 0) < count > node.free(kind):
                yield Misfit("mapping", f"short of {kind}, which the template takes", True)

    @cached_property
    def _bridges(self) -> list[str]:
        if self.guest and self.cloning is None:
            return list(self.guest.facts.bridges)
        spec = self.request.create or GuestSpec(type="qemu", options={}, secrets={})
        inherited = self.cloning["nics"] if self.cloning else {}
        has_address = bool(self.request.create and self.request.ip_pool)
        return sorted(spec.bridges(inherited, self.pool_bridge, has_address=has_address))

    @cached_property
    def _cpu_restrictions(self) -> list[Restriction]:
        if not (self.guest and self.guest.facts.cpu_models):
            return []
        guest, create = self.guest, self.request.create
        model = own = self.guest.facts.cpu_models[0]
        if create and "cpu" in create.options:  # It replaces the template's flags too.
            model = create.options["cpu"]
            kept = tuple(flag for flag in guest.facts.cpu_flags if flag in cpus.ENCRYPTIONS)
            guest = replace(guest, facts=replace(guest.facts, cpu_flags=kept))
        # The template's node says nothing of a model that the template does not have.
        is_comparable = model == own or not cpus.needs_like_cpu(model, live=False)
        compared = model if is_comparable else cpus.DEFAULT_MODEL
        found = list(compatibility.cpu_model(self.snapshot, guest, compared, live=False))
        able = (n.uuid for n in self._nodes.values() if cpus.may_run(cpus.of(n), model))
        return [*found, Restriction("cpu", f"unable to run the CPU model {model}", frozenset(able))]


def _shares(node: Provider, storages: Collection[str]) -> bool:
    return all(name in node.labels.get(places.SHARED_STORAGES, ()) for name in storages)


def _threads(node: Provider) -> int:
    return node.inventories[VCPU].total if VCPU in node.inventories else 0
