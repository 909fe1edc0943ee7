"""The table of endpoints, and the call that one of them receives."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from .errors import ApiError
from .model import Guest, Node
from .parameters import Checkers
from .state import State
from .tasks import Work
from .volumes import Json


@dataclass
class Call:
    state: State
    user: str
    answering_node: str
    type: str  # `qemu` or `lxc` on a guest's routes
    path: Json  # the path's variables
    params: Json

    @property
    def node(self) -> Node:
        return self.state.nodes[self.path["node"]]

    def guest(self, *privileges: str) -> Guest:
        """Find the guest in the path. Privileges are checked before its existence."""
        vmid = self.path["vmid"]
        known = self.state.guests.get(vmid)
        for privilege in privileges:
            self.state.access.require_on_guest(vmid, known.pool if known else None, privilege)
        return self.state.guest_at(self.node.name, self.type, vmid)

    def start_task(self, type: str, guest: Guest, work: Work) -> str:
        return self.state.tasks.start(self.node.name, type, guest.vmid, self.user, work).upid


Handler = TypeVar("Handler", bound=Callable[[Call], Any])


@dataclass(frozen=True)
class Route:
    method: str
    template: str
    pattern: re.Pattern[str]
    handler: Callable[[Call], Any]
    checkers: Checkers
    required: tuple[str, ...]
    since: int

    @property
    def guest_type(self) -> str:
        return "lxc" if "/lxc" in self.template else "qemu"


ROUTES: list[Route] = []


def route(
    method: str,
    template: str,
    checkers: Checkers | None = None,
    required: tuple[str, ...] = (),
    since: int = 8,
) -> Callable[[Handler], Handler]:
    """Declare an endpoint. `{type}` in the template declares it for both `qemu` and `lxc`."""

    def register(handler: Handler) -> Handler:
        for path in {template.replace("{type}", type) for type in ("qemu", "lxc")}:
            pattern = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path))
            ROUTES.append(Route(method, path, pattern, handler, checkers or {}, required, since))
        return handler

    return register


def find_route(method: str, path: str, version: int) -> tuple[Route, dict[str, str]]:
    for candidate in ROUTES:
        known = candidate.method == method and candidate.since <= version
        if known and (match := candidate.pattern.fullmatch(path)):
            return candidate, match.groupdict()
    raise ApiError(f"Method '{method} {path}' not implemented", 501)
