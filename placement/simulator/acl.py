"""The access control list, and which roles it gives to whom."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

NO_ACCESS = "NoAccess"

Roles = dict[str, bool]
"""Each with whether it propagates."""


class Holder(NamedTuple):
    type: str  # `user`, `token` or `group`
    name: str


class Acl:
    def __init__(self) -> None:
        self.by_path: dict[str, dict[Holder, Roles]] = {}

    def __iter__(self) -> Iterator[tuple[str, Holder, str, bool]]:
        for path, holders in self.by_path.items():
            for holder, roles in holders.items():
                yield from ((path, holder, *role) for role in roles.items())

    def add(self, path: str, holder: Holder, role: str, propagate: bool) -> None:
        self.by_path.setdefault(path, {}).setdefault(holder, {})[role] = propagate

    def remove(self, path: str, holder: Holder, role: str) -> None:
        holders = self.by_path.get(path, {})
        holders.get(holder, {}).pop(role, None)
        if not any(holders.values()):
            self.by_path.pop(path, None)

    def roles(self, path: str, holder: Holder, groups: Sequence[Holder]) -> Roles:
        """Give the roles of the nearest entries, where the holder's own replace its groups'."""
        level = path
        while True:
            if level in self.by_path:
                for holders in ([holder], groups):
                    if found := self._at(level, holders, inherited=level != path):
                        return found
            if level == "/":
                return {}
            level = level.rpartition("/")[0] or "/"

    def _at(self, path: str, holders: Iterable[Holder], inherited: bool) -> Roles:
        return {
            role: propagates
            for holder in holders
            for role, propagates in self.by_path[path].get(holder, {}).items()
            if propagates or not inherited
        }
