"""Which of a node's PCI mappings a claim's resources stand for."""

from collections import Counter
from collections.abc import Iterable

from placement.model import places
from placement.scheduler.model import Provider, Resources
from placement.scheduler.names import custom_name


def as_resources(mappings: Iterable[str]) -> Counter[str]:
    """Count devices by class, from a mapping's id for each."""
    return Counter(custom_name("PCI", name) for name in mappings)


def as_mappings(node: Provider, resources: Resources) -> list[str]:
    """List a mapping's id for each of the node's devices that is among these resources."""
    known = node.labels.get(places.MAPPINGS, ())
    names = (each.removeprefix("pci/") for each in known if each.startswith("pci/"))
    by_class = {custom_name("PCI", name): name for name in names}
    return [name for kind, name in by_class.items() for _ in range(resources.get(kind, 0))]
