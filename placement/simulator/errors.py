"""How Proxmox refuses."""


class ApiError(Exception):
    """A failed call or task. Ordinary failures are 500 in Proxmox, never 404 or 409."""

    def __init__(self, message: str, status: int = 500) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.errors: dict[str, str] = {}


class BadParameters(ApiError):
    def __init__(self, /, **errors: str) -> None:
        super().__init__("Parameter verification failed.", 400)
        self.errors = errors


class Forbidden(ApiError):
    def __init__(self, detail: str) -> None:
        super().__init__(f"Permission check failed ({detail})", 403)


class Unauthorized(ApiError):
    def __init__(self) -> None:
        super().__init__("authentication failure", 401)


class Dropped(Exception):
    """The connection closes without a reply."""
