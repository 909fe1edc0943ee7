"""Refusals. Each class owns its HTTP status and stable code, so routes assemble none."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class Refusal(Exception):
    """The service will not do what was asked. `extra` is shown beside the detail."""

    status = 500
    code = "placement.undefined_code"

    def __init__(self, detail: str, *, code: str | None = None, **extra: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.extra = extra


class Invalid(Refusal):
    status = 400


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Unavailable(Refusal):
    """Nothing is wrong with the request: send it again later."""

    status = 503
    code = "placement.unavailable"


class SetupError(Exception):
    """The service cannot start, or a command cannot run, for a reason the operator can mend."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, naming the likeliest meaning; or nothing."""
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(word[:100].lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]}?" if close else ""


def listing(names: Iterable[object], most: int = 20) -> str:
    """Join names for a message: sorted, and cut short when there are many."""
    ordered = sorted(map(str, names))
    rest = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + rest if ordered else "none"
