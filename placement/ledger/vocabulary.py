"""The traits and resource classes that exist: the standard ones, and custom ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import os_resource_classes
import os_traits

from placement.errors import Invalid, did_you_mean, listing
from placement.lazy import cached_property
from placement.scheduler.names import POOL_PREFIX, custom_name
from placement.scheduler.trait_terms import Terms

CUSTOM_PREFIX = "CUSTOM_"


class Kind(StrEnum):
    TRAIT = "trait"
    CLASS = "resource class"


STANDARD = {
    Kind.TRAIT: dict.fromkeys(sorted(os_traits.get_traits()), 0.0),
    Kind.CLASS: dict.fromkeys(os_resource_classes.STANDARDS, 0.0),
}


@dataclass(frozen=True, eq=False)
class Vocabulary:
    stamp: int = -1
    custom: Mapping[Kind, Mapping[str, float]] = field(default_factory=dict)

    @cached_property
    def names(self) -> Mapping[Kind, Mapping[str, float]]:
        """Every name, standard ones first, with when it was made."""
        return {kind: {**STANDARD[kind], **self.custom.get(kind, {})} for kind in Kind}

    def check(self, kind: Kind, names: Iterable[str]) -> None:
        known = self.names[kind]
        for name in names:
            if name not in known:
                raise Invalid(f"There is no {kind} {name[:255]}.{self._hint(kind, name)}")

    def check_terms(self, key: str, terms: Terms, code: str | None = None) -> None:
        """Refuse trait terms that are unknown or contradict each other.

        `code` is for a contradiction.
        """
        if both := terms.contradiction:
            raise Invalid(f"{key} both requires and forbids {listing(both)}.", code=code)
        self.check(Kind.TRAIT, terms.names)

    def _hint(self, kind: Kind, name: str) -> str:
        known = self.names[kind]
        if kind is Kind.TRAIT and name.upper().startswith(POOL_PREFIX):
            return f" Known pools: {listing((n for n in known if n.startswith(POOL_PREFIX)), 50)}."
        if kind is Kind.CLASS and (device := custom_name("PCI", name)) in known:
            return f" Did you mean {device}?"
        return did_you_mean(name, known)


def standard_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name.startswith(CUSTOM_PREFIX), name))
