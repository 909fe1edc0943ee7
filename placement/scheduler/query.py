"""What is asked of the scheduler."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from placement.errors import Invalid
from placement.lazy import cached_property
from placement.scheduler.model import Resources
from placement.scheduler.names import MEMORY_MB, VCPU

Clauses = tuple[frozenset[str], ...]
"""Every clause must hold, and a clause holds if any one of its names does."""

DEFAULT_CAP = 50_000


class SearchTooLarge(Invalid):
    code = "placement.search_too_large"

    def __init__(self) -> None:
        super().__init__(
            "This request has too many ways of not quite fitting to try them all. "
            "Ask for fewer groups, or narrow them with traits or in_tree. "
            "In a claim, name each disk's storage, or the nodes."
        )


@dataclass(frozen=True)
class Group:
    """A group with a suffix is served by one provider; the one without, by one per class."""

    suffix: str = ""
    resources: Resources = field(default_factory=dict)
    required: Clauses = ()
    forbidden: frozenset[str] = frozenset()
    member_of: Clauses = ()
    not_member_of: frozenset[str] = frozenset()
    in_tree: str | None = None
    only: tuple[tuple[str, "Restriction"], ...] = ()
    """For a class, limits on the providers that may give it."""


@dataclass(frozen=True)
class Restriction:
    """A caller's own rule: keep only these providers, or with `keep` off, all but these."""

    rule: str
    reason: str
    """Completes "3 nodes ...", for those that it removes."""
    uuids: frozenset[str]
    keep: bool = True
    passing: bool = False
    """True if waiting could lift it."""
    pairs: tuple[tuple[frozenset[str], frozenset[str]], ...] = ()
    """In a group's `only`: roots, with the providers that they may draw on. One pair must hold."""


@dataclass(frozen=True)
class Slot:
    """A part of the request that one provider must serve whole."""

    group: Group
    resources: Resources


@dataclass(frozen=True)
class Query:
    groups: tuple[Group, ...]
    isolate: bool = False
    same_subtree: tuple[frozenset[str], ...] = ()
    root_required: frozenset[str] = frozenset()
    root_forbidden: frozenset[str] = frozenset()
    one_provider_per_tree: bool = False
    restrictions: tuple[Restriction, ...] = ()
    """These apply to roots."""
    nodes_only: bool = False
    """Shared storage alone is no answer: every candidate stands on a node."""
    skip_disabled: Literal["all", "managed", "none"] = "none"
    skip_set_aside: bool = False
    low_budget: bool = False
    """Writers wait for this search, so it gives a hard puzzle up sooner."""
    pool_names: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By trait, for the wording of an explanation."""

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        """The slots of all groups. The unsuffixed group's come first."""
        slots = []
        for group in sorted(self.groups, key=lambda group: bool(group.suffix)):
            if group.suffix:
                slots.append(Slot(group, group.resources))
            else:
                slots += [Slot(group, {name: n}) for name, n in group.resources.items()]
        return tuple(slots)

    @cached_property
    def totals(self) -> Resources:
        totals: dict[str, int] = {}
        for slot in self.slots:
            for name, amount in slot.resources.items():
                totals[name] = totals.get(name, 0) + amount
        return totals

    @cached_property
    def contested(self) -> frozenset[str]:
        """Classes that several slots ask for, which may then compete for one provider."""
        askers = Counter(name for slot in self.slots for name in slot.resources)
        return frozenset(name for name, count in askers.items() if count > 1)

    @cached_property
    def loose_slots(self) -> range:
        """The slots of the unsuffixed group."""
        return range(sum(not slot.group.suffix for slot in self.slots))

    @cached_property
    def joint_traits(self) -> Clauses:
        """Traits that the providers of the unsuffixed group must have between them."""
        return self.slots[0].group.required if self.loose_slots else ()

    @cached_property
    def isolated_slots(self) -> range:
        """Slots that must each have a provider to themselves."""
        suffixed = range(len(self.loose_slots), len(self.slots))
        return suffixed if self.isolate and len(suffixed) > 1 else range(0)


@dataclass(frozen=True)
class Shuffle:
    kind: Literal["false", "ties", "top", "true"] = "false"
    top: int = 0

    @classmethod
    def parse(cls, text: str) -> "Shuffle":
        word, _, count = (part.strip() for part in text.lower().partition(":"))
        if word == "top" and count.isascii() and count.isdigit() and len(count) < 10 and int(count):
            return cls("top", int(count))
        plain = {"false": cls("false"), "ties": cls("ties"), "true": cls("true")}
        if word in plain and not count:
            return plain[word]
        raise ValueError("Must be false, ties, top:N or true.")


@dataclass(frozen=True)
class Preference:
    """How to order what fits."""

    strategy: str = "spread"
    weights: Mapping[str, float] = field(default_factory=dict)
    keep_room_for: Resources = field(default_factory=lambda: {VCPU: 14, MEMORY_MB: 49152})
    randomize: Shuffle = Shuffle()
    seed: int | None = None
    penalties: Mapping[str, int] = field(default_factory=dict)
    """By root UUID. Fewer penalties win whatever the score."""
    spare: tuple[str, ...] = ()
    """Among equal scores, the roots that have none of these classes free come first."""
