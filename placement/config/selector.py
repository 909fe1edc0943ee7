"""Selects guests by what Proxmox knows of them, for a rule or for a request."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import translate
from typing import Any, NamedTuple

from marshmallow import fields
from marshmallow.validate import Length, Regexp

from placement.config.section import setting
from placement.forms import CommaList, Count, Text
from placement.lazy import cached_property


class Identity(NamedTuple):
    """All that a selector looks at. Its words are in lower case."""

    names: frozenset[str] = frozenset()
    """The guest's, and its claim's."""
    tags: frozenset[str] = frozenset()
    pool: str | None = None
    vmid: int | None = None

    @classmethod
    def of(
        cls, names: Iterable[str | None], tags: Iterable[str], pool: str | None, vmid: int | None
    ) -> "Identity":
        named = frozenset(name.lower() for name in names if name)
        if vmid and not named:  # So that `*` selects a guest without a name too.
            named = frozenset([""])
        return cls(named, frozenset(map(str.lower, tags)), pool and pool.lower(), vmid)

    def joined(self, other: "Identity") -> "Identity":
        names, tags = self.names | other.names, self.tags | other.tags
        return Identity(names, tags, self.pool or other.pool, self.vmid or other.vmid)


class _OneOrMore(CommaList):
    def __init__(self, item: fields.Field[Any]) -> None:
        super().__init__(item, validate=Length(1, 1000))

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        return super()._deserialize([value] if type(value) is int else value, *args, **kwargs)


_TAG = Regexp(r"[^;,\s*?]+\Z", error="Must be one whole tag. For any of several, give a list.")


@dataclass(frozen=True, kw_only=True)
class Selector:
    """A guest must meet every key that is given, with any one of that key's values."""

    tag: tuple[str, ...] = setting(
        _OneOrMore(Text(validate=_TAG)), (), about="Has this Proxmox tag, or one of these."
    )
    name: tuple[str, ...] = setting(
        _OneOrMore(Text()), (), about="Its name fits this glob, as in `web-*`, or one of these."
    )
    proxmox_pool: tuple[str, ...] = setting(
        _OneOrMore(Text()), (), about="Is in this Proxmox pool, or in one of these."
    )
    vmid: tuple[int, ...] = setting(
        _OneOrMore(Count(100, 999_999_999)), (), about="Has this VMID, or one of these."
    )

    def __post_init__(self) -> None:
        if not (self.tag or self.name or self.proxmox_pool or self.vmid):
            raise ValueError("Give at least one of tag, name, proxmox_pool and vmid.")

    def __str__(self) -> str:
        given = {key: getattr(self, key) for key in ("tag", "name", "proxmox_pool", "vmid")}
        return " and ".join(f"{k} {' or '.join(map(str, v))}" for k, v in given.items() if v)

    def selects(self, who: Identity) -> bool:
        return (
            (not self.tag or not self.tags.isdisjoint(who.tags))
            and (not self.proxmox_pool or who.pool in self.pools)
            and (not self.vmid or who.vmid in self.vmid)
            and (not self.name or any(map(self.glob.match, who.names)))
        )

    @cached_property
    def tags(self) -> frozenset[str]:
        return frozenset(map(str.lower, self.tag))

    @cached_property
    def pools(self) -> frozenset[str]:
        return frozenset(map(str.lower, self.proxmox_pool))

    @cached_property
    def glob(self) -> re.Pattern[str]:
        return re.compile("|".join(translate(each.lower()) for each in self.name))
