"""The operator's rules, and finding those that select a guest."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from marshmallow import ValidationError
from marshmallow.validate import Length, Regexp

from placement.config.section import setting, table
from placement.config.selector import Identity, Selector
from placement.errors import did_you_mean, listing
from placement.forms import Choice, CommaList, Flag, Text
from placement.lazy import cached_property
from placement.ledger.vocabulary import STANDARD, Kind
from placement.scheduler.trait_terms import Terms, read_typed_terms

POLICIES = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")
_CUSTOM_TRAIT = re.compile("CUSTOM_[A-Z0-9_]+")
_REMEMBERED = 2**15


class TraitTerms(CommaList):
    """One term to an item. Commas part terms, except those of an `in:`."""

    def __init__(self, *checks: Callable[[Any], None]) -> None:
        advice = 'A node pool is a trait, as in "required": ["CUSTOM_POOL_GOLD"].'
        hints = dict.fromkeys(("pool", "pools", "node_pool"), advice)
        super().__init__(Text(2000), validate=[Length(max=100), *checks], metadata={"hints": hints})

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        items = [value] if isinstance(value, str) and value.strip() else value
        terms: list[str] = []
        for item in super()._deserialize(items, *args, **kwargs):
            terms += [item] if item.lower().startswith("in:") else item.split(",")
        return tuple(filter(None, map(str.strip, terms)))


class Label(Text):
    """The key of a node's label, in any case."""

    def __init__(self) -> None:
        super().__init__(64, validate=Regexp(r"[a-z0-9][a-z0-9_.-]*\Z", error="Must be like rack."))

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        return super()._deserialize(value, *args, **kwargs).lower()


def _check_terms(typed: tuple[str, ...]) -> None:
    try:
        terms = read_typed_terms(typed)
    except ValueError as error:
        raise ValidationError(str(error)) from None
    if both := terms.contradiction:
        raise ValidationError(f"Both requires and forbids {listing(both)}.")
    for name in terms.names:
        if not (name in STANDARD[Kind.TRAIT] or _CUSTOM_TRAIT.fullmatch(name)):
            hint = did_you_mean(name, STANDARD[Kind.TRAIT]) or " A pool is CUSTOM_POOL_NAME."
            raise ValidationError(f"{name} is no trait.{hint}")


@dataclass(frozen=True, kw_only=True)
class RuleSettings:
    match: Selector = setting(table(Selector))
    required: tuple[str, ...] = setting(TraitTerms(_check_terms), ())
    policy: str | None = setting(Choice(POLICIES), None)
    across: str | None = setting(Label(), None)
    pinned: bool = setting(Flag(), False)

    def __post_init__(self) -> None:
        if self.across and not self.policy:
            raise ValueError("across needs a policy.")
        if not (self.required or self.policy or self.pinned):
            raise ValueError("It asks for nothing. Give required, policy or pinned.")

    @cached_property
    def terms(self) -> Terms:
        return read_typed_terms(self.required)


class RuleBook:
    """Finds a guest's rules without trying each, since there may be hundreds of both."""

    def __init__(self, rules: Mapping[str, RuleSettings]) -> None:
        self.rules = rules
        self._by_key: dict[object, list[str]] = defaultdict(list)
        self._by_name: list[str] = []
        for name, rule in rules.items():
            match = rule.match
            keys = match.vmid or match.tags or [("pool", pool) for pool in match.pools]
            for key in keys:
                self._by_key[key].append(name)
            if not keys:
                self._by_name.append(name)
        self.vmids = frozenset(vmid for rule in rules.values() for vmid in rule.match.vmid)
        """No new claim gets these: its node is chosen first, so it could not obey their rules."""
        self.selecting = lru_cache(_REMEMBERED)(self._selecting)
        """Names the rules that select a guest."""

    def _selecting(self, who: Identity) -> tuple[str, ...]:
        keys = (who.vmid, ("pool", who.pool), *who.tags)
        likely = {name for key in keys for name in self._by_key.get(key, ())}
        for name in self._by_name:
            if any(map(self.rules[name].match.glob.match, who.names)):
                likely.add(name)
        return tuple(sorted(name for name in likely if self.rules[name].match.selects(who)))
