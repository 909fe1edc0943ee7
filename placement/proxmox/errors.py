"""What can go wrong at Proxmox, one class for each thing a caller does differently."""

import re


class ProxmoxError(Exception):
    """Proxmox did not do what was asked. `detail` is its own message, where it gave one."""

    code = "refused"
    cause = "Proxmox refused"

    def __init__(self, detail: str, call: str = "") -> None:
        super().__init__(detail, call)
        self.detail = detail
        self.call = call

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" + (f" ({self.call})" if self.call else "")


class Unreachable(ProxmoxError):
    code = "unreachable"
    cause = "Proxmox is unreachable"


class TlsError(Unreachable):
    code = "tls"
    cause = "TLS to Proxmox failed (check ca_file and the host name)"


class BadCredentials(ProxmoxError):
    code = "bad_credentials"
    cause = "Proxmox rejected the credentials (wrong, expired or revoked)"


class MissingPrivilege(ProxmoxError):
    code = "missing_privilege"
    cause = "A Proxmox privilege is missing"


class NodeUnreachable(ProxmoxError):
    """The cluster answers, but could not pass the call on to the node."""

    code = "node_unreachable"
    cause = "The node is unreachable"


class NodeHanging(NodeUnreachable):
    code = "node_hanging"
    cause = "The node does not answer in time"


class GuestMissing(ProxmoxError):
    """Deleted and migrated look the same from one node: `Actions.locate` tells them apart."""

    code = "guest_missing"
    cause = "The guest is not on that node"


class GuestExists(ProxmoxError):
    code = "guest_exists"
    cause = "The VMID is taken"


class GuestLocked(ProxmoxError):
    code = "guest_locked"
    cause = "The guest is locked"


class LockTimeout(ProxmoxError):
    """Of a lock that the whole cluster shares, such as a shared storage's."""

    code = "lock_timeout"
    cause = "Proxmox is busy"


class GuestProtected(ProxmoxError):
    code = "guest_protected"
    cause = "The guest is protected"


class AlreadyInState(ProxmoxError):
    """A start of a running guest, or a stop of a stopped one."""

    code = "already_in_state"
    cause = "The guest is already in that state"


class ConfigChanged(ProxmoxError):
    code = "config_changed"
    cause = "The guest's config changed since it was read"


class NoQuorum(ProxmoxError):
    code = "no_quorum"
    cause = "The cluster has no quorum"


class BadRequest(ProxmoxError):
    code = "bad_request"
    cause = "The request is not valid"


class Unsupported(ProxmoxError):
    code = "unsupported"
    cause = "This version of Proxmox does not have that call"


class BadReply(ProxmoxError):
    """The only error that a parser raises."""

    code = "bad_reply"
    cause = "The reply is not what Proxmox sends"


class OutcomeUnknown(ProxmoxError):
    """A write may have happened. Look at the guest and its tasks before trying again."""

    code = "outcome_unknown"
    cause = "The outcome is unknown, Proxmox may have carried out the request"


_BY_STATUS: dict[int, type[ProxmoxError]] = {
    400: BadRequest,
    401: BadCredentials,
    403: MissingPrivilege,
    501: Unsupported,
    **dict.fromkeys((502, 503, 504), Unreachable),
    **dict.fromkeys(range(595, 600), NodeUnreachable),
}

# Every ordinary failure is a 500 or a failed task, so only the wording tells them apart.
_BY_WORDING: dict[str, type[ProxmoxError]] = {
    r"no quorum": NoQuorum,
    r"Configuration file '.*' does not exist": GuestMissing,
    r"(VM|CT) \d+ already exists|config file already exists": GuestExists,
    r"is locked \(|can't lock file": GuestLocked,
    r"got lock request timeout|-locked command timed out": LockTimeout,
    r"protection mode enabled": GuestProtected,
    r"(VM|CT) \d+ (already|not) running": AlreadyInState,
    r"detected modified configuration|checksum mismatch \(file change": ConfigChanged,
    r"Permission check failed|only root can|only allowed for root": MissingPrivilege,
}


def classify(message: str, status: int = 500) -> type[ProxmoxError]:
    """Return the error that an HTTP failure, or the exit status of a task, stands for."""
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    matches = (error for wording, error in _BY_WORDING.items() if re.search(wording, message))
    return next(matches, ProxmoxError)
