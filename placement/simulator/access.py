"""One account, which signs in by token or by password, and what it may do where."""

import secrets
from collections.abc import Callable

from .acl import NO_ACCESS, Acl, Holder
from .errors import Forbidden, Unauthorized

AGENT_AUDIT = "VM.GuestAgent.Audit"
AUDITOR = (
    *(f"{kind}.Audit" for kind in ("Sys", "VM", "Datastore", "Pool", "SDN", "Mapping")),
    AGENT_AUDIT,
)
_CONFIG = ("CPU", "Memory", "Disk", "Network", "Options", "HWType", "CDROM", "Cloudinit")
PROVISIONER = (
    *("VM.Allocate", "VM.Clone", "VM.PowerMgmt", "VM.Migrate"),
    *(f"VM.Config.{kind}" for kind in _CONFIG),
    *("Datastore.AllocateSpace", "SDN.Use", "Mapping.Use"),
)
TICKET_SECONDS = 7200


class Access:
    """While `separate_token` is on, the account may do what both its user and its token may.

    That holds for a sign-in by password too.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.user = "placement@pve"
        self.password = secrets.token_hex(12)
        self.token_name = "sync"
        self.token_value = secrets.token_hex(16)
        self.token_expires = float("inf")
        self.separate_token = True
        self.groups: set[str] = set()  # those that the user is in
        self.roles: dict[str, set[str]] = {NO_ACCESS: set(), "PVEAuditor": set(AUDITOR)}
        self.acl = Acl()
        self._clock = clock
        self._tickets: dict[str, tuple[float, str]] = {}
        self.set_privileges("/", (), True)

    @property
    def token_id(self) -> str:
        return f"{self.user}!{self.token_name}"

    @property
    def token(self) -> str:
        return f"{self.token_id}={self.token_value}"

    def add_entry(self, path: str, role: str, *holders: str, propagate: bool = True) -> None:
        """Do as `pveum acl modify`. A holder is `user@realm`, `user@realm!token` or a group.

        With none named, the entry is for the account's user and its token.
        """
        if role not in self.roles:
            raise ValueError(f"role {role!r} does not exist")
        for holder in self._holders(*holders):
            self.acl.add(path, holder, role, propagate)

    def remove_entry(self, path: str, role: str, *holders: str) -> None:
        """Do as `pveum acl delete`."""
        for holder in self._holders(*holders):
            self.acl.remove(path, holder, role)

    def set_privileges(self, path: str, privileges: tuple[str, ...], held: bool) -> None:
        """Give or take privileges on a path and everything below it. None named means all.

        The account's entries there are replaced by a role made for the purpose.
        """
        changes = set(privileges or AUDITOR + PROVISIONER)
        below = [each for each in self.acl.by_path if each.startswith(path.rstrip("/") + "/")]
        ours = [each for each in below if self.acl.by_path[each].keys() & self._holders()]
        for each, had in {each: set(self.privileges(each)) for each in (path, *ours)}.items():
            role = f"Custom{len(self.roles)}"
            self.roles[role] = had | changes if held else had - changes
            for holder in self._holders():
                self.acl.by_path.setdefault(each, {})[holder] = {role: True}

    def privileges(self, path: str, pool: str | None = None) -> dict[str, bool]:
        """List what is held on a path, perhaps a member of `pool`, and whether it propagates."""
        user, token = self._holders()
        held = self._privileges_of(user, [Holder("group", g) for g in self.groups], path, pool)
        if not self.separate_token:
            return held
        by_token = self._privileges_of(token, [], path, pool)
        return {name: held[name] and by_token[name] for name in held if name in by_token}

    def allows(self, path: str, *any_of: str) -> bool:
        return not self.privileges(path).keys().isdisjoint(any_of)

    def allows_guest(self, vmid: int, pool: str | None, privilege: str) -> bool:
        return privilege in self.privileges(f"/vms/{vmid}", pool)

    def require(self, path: str, privilege: str) -> None:
        if not self.allows(path, privilege):
            raise Forbidden(f"{path}, {privilege}")

    def require_on_guest(self, vmid: int, pool: str | None, privilege: str) -> None:
        if not self.allows_guest(vmid, pool, privilege):
            raise Forbidden(f"/vms/{vmid}, {privilege}")

    def sign_in(self, user: str, password: str) -> tuple[str, str]:
        """Issue a ticket and its CSRF token. A ticket that is still valid serves as a password."""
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

    def _holders(self, *names: str) -> list[Holder]:
        return [
            Holder("token" if "!" in name else "user" if "@" in name else "group", name)
            for name in names or (self.user, self.token_id)
        ]

    def _privileges_of(
        self, holder: Holder, groups: list[Holder], path: str, pool: str | None
    ) -> dict[str, bool]:
        """Unite the roles on a path and on its pool. NoAccess among them cancels all."""
        roles = self.acl.roles(path, holder, groups)
        if pool:
            roles = dict.fromkeys(self.acl.roles(f"/pool/{pool}", holder, groups), False) | roles
        held: dict[str, bool] = {}
        if NO_ACCESS not in roles:
            for role in sorted(roles, key=roles.__getitem__):  # One that propagates wins.
                held |= dict.fromkeys(self.roles[role], roles[role])
        return held
