"""One account, which signs in by token or by password, and what it may do where."""

import secrets
from collections.abc import Callable

from .errors import Forbidden, Unauthorized

AUDITOR = tuple(f"{kind}.Audit" for kind in ("Sys", "VM", "Datastore", "Pool", "SDN", "Mapping"))
_CONFIG = ("CPU", "Memory", "Disk", "Network", "Options", "HWType", "CDROM", "Cloudinit")
PROVISIONER = (
    *("VM.Allocate", "VM.Clone", "VM.PowerMgmt", "VM.Migrate"),
    *(f"VM.Config.{kind}" for kind in _CONFIG),
    *("Datastore.AllocateSpace", "SDN.Use", "Mapping.Use"),
)
TICKET_SECONDS = 7200


class Access:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.user = "placement@pve"
        self.password = secrets.token_hex(12)
        self.token_name = "sync"
        self.token_value = secrets.token_hex(16)
        self.token_expires = float("inf")
        self._clock = clock
        self._tickets: dict[str, tuple[float, str]] = {}
        self._rules = {"/": dict.fromkeys(AUDITOR + PROVISIONER, True)}

    @property
    def token_id(self) -> str:
        return f"{self.user}!{self.token_name}"

    @property
    def token(self) -> str:
        return f"{self.token_id}={self.token_value}"

    @property
    def paths(self) -> list[str]:
        return list(self._rules)

    def set_privileges(self, path: str, privileges: tuple[str, ...], held: bool) -> None:
        """Give or take privileges on a path and everything below it. None named means all."""
        changes = dict.fromkeys(privileges or AUDITOR + PROVISIONER, held)
        self._rules.setdefault(path, {})
        for other, rule in self._rules.items():
            if other == path or other.startswith(path.rstrip("/") + "/"):
                rule.update(changes)

    def privileges(self, path: str) -> list[str]:
        named = {privilege for rule in self._rules.values() for privilege in rule}
        return sorted(privilege for privilege in named if self.allows(path, privilege))

    def allows(self, path: str, *any_of: str) -> bool:
        return any(self._nearest_rule(path, privilege) for privilege in any_of)

    def allows_guest(self, vmid: int, pool: str | None, privilege: str) -> bool:
        """A pool passes on to its members what was granted on the pool itself."""
        by_pool = self._rules.get(f"/pool/{pool}", {}).get(privilege, False)
        return by_pool or self._nearest_rule(f"/vms/{vmid}", privilege)

    def require(self, path: str, privilege: str) -> None:
        if not self.allows(path, privilege):
            raise Forbidden(f"{path}, {privilege}")

    def require_on_guest(self, vmid: int, pool: str | None, privilege: str) -> None:
        if not self.allows_guest(vmid, pool, privilege):
            raise Forbidden(f"/vms/{vmid}, {privilege}")

    def sign_in(self, user: str, password: str) -> tuple[str, str]:
        """A ticket and its CSRF token. A ticket that is still valid serves as a password."""
        if user != self.user or not (password == self.password or self._valid(password)):
            raise Unauthorized
        ticket, csrf = f"PVE:{user}:{secrets.token_hex(20)}", secrets.token_hex(20)
        self._tickets[ticket] = (self._clock(), csrf)
        return ticket, csrf

    def identify(self, method: str, authorization: str, ticket: str, csrf: str) -> str:
        if authorization == f"PVEAPIToken={self.token}" and self._clock() < self.token_expires:
            return self.token_id
        if self._valid(ticket) and (method == "GET" or csrf == self._tickets[ticket][1]):
            return self.user
        raise Unauthorized

    def _valid(self, ticket: str) -> bool:
        issued = self._tickets.get(ticket)
        return issued is not None and self._clock() - issued[0] < TICKET_SECONDS

    def _nearest_rule(self, path: str, privilege: str) -> bool:
        while True:
            held = self._rules.get(path or "/", {}).get(privilege)
            if held is not None or not path:
                return bool(held)
            path = path.rpartition("/")[0]
