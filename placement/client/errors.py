"""What calls raise. The class follows from the stable code, and else from the HTTP status."""

from collections.abc import Mapping
from typing import Any

from placement.client.reading import read
from placement.client.results import Explanation


class PlacementError(Exception):
    """`status`, `code` and `request_id` are None where the service gave none."""

    def __init__(self, detail: str, raw: Mapping[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.raw: Mapping[str, Any] = raw or {}
        self.status: int | None = self.raw.get("status")
        self.code: str | None = self.raw.get("code")
        self.request_id: str | None = self.raw.get("request_id")
        self.claim: str | None = self.raw.get("claim")
        """The claim that a batch was refused for."""


class InvalidRequest(PlacementError):
    """Sending it again will not help."""


class Unauthorized(PlacementError):
    """The token is missing, unknown or revoked."""


class Forbidden(PlacementError):
    """The token's role or project does not allow it."""


class NotFound(PlacementError):
    pass


class Conflict(PlacementError):
    """It cannot be done as things stand. Nothing was changed."""


class NotEnoughResources(Conflict):
    @property
    def can_ever_fit(self) -> bool | None:
        """False if it would not fit even with every node empty; None if that is not known."""
        return self.raw.get("can_ever_fit")

    @property
    def explanation(self) -> Explanation | None:
        given = self.raw.get("explanation")
        return read(Explanation, given) if given else None


class FailoverAtRisk(Conflict):
    """It would take capacity that `tolerate_node_failures` keeps."""

    @property
    def nodes(self) -> list[str]:
        """Those whose loss the cluster would then not survive."""
        return list(self.raw.get("nodes", ()))


class NoAvailableVmid(Conflict):
    pass


class NoAvailableIp(Conflict):
    pass


class TooManyGuests(Conflict):
    """The project's quota of claims, or the cluster's `max_guests`, is used up."""


class QuotaExceeded(Conflict):
    """The project's quota of a resource is used up."""


class AllocationMoveFailed(Conflict):
    """One of the two consumers changed, or the source vanished. Nothing was moved."""


class ServiceUnavailable(PlacementError):
    """No answer, or "try later". A write that got no answer may still have been made."""

    retry_after: float | None = None
    """How many seconds the service asked for."""


class WaitTimedOut(PlacementError):
    """The work that was waited for goes on."""


_BY_CODE: dict[object, type[PlacementError]] = {
    "placement.not_enough_resources": NotEnoughResources,
    "placement.failover_at_risk": FailoverAtRisk,
    "placement.no_available_vm_id": NoAvailableVmid,
    "placement.no_available_ip": NoAvailableIp,
    "placement.exceeded_number_of_vms": TooManyGuests,
    "placement.quota_exceeded": QuotaExceeded,
}
_BY_STATUS: dict[int, type[PlacementError]] = {
    400: InvalidRequest,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    **dict.fromkeys((413, 414), InvalidRequest),
    **dict.fromkeys((408, 429, 502, 503, 504), ServiceUnavailable),
}


def error_for(status: int, error: Mapping[str, Any], retry_after: str) -> PlacementError:
    kind = _BY_CODE.get(error.get("code")) or _BY_STATUS.get(status, PlacementError)
    made = kind(error["detail"], {**error, "status": status})
    if isinstance(made, ServiceUnavailable) and retry_after.isdecimal():
        made.retry_after = float(retry_after)
    return made
