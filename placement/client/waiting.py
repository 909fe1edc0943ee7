"""Waiting for work that the service does in its background."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from placement.client.errors import ServiceUnavailable, WaitTimedOut

Seen = TypeVar("Seen")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def wait_for(
    subject: str,
    look: Callable[[], Seen],
    unfinished: Callable[[Seen], str | None],
    *,
    timeout: float | None,
    longest_outage: float,
) -> Seen:
    """Poll until `unfinished`, which words the state of the work, has nothing to say."""
    began = answered = time.monotonic()
    state: str | None = "out of reach"
    pause = _FIRST_PAUSE
    while True:
        try:
            seen = look()
            answered = time.monotonic()
            if (state := unfinished(seen)) is None:
                return seen
        except ServiceUnavailable:
            # The work survives a restart of the service, so the wait for it does too.
            if time.monotonic() - answered >= longest_outage:
                raise
        left = math.inf if timeout is None else began + timeout - time.monotonic()
        if left <= 0:
            raise WaitTimedOut(f"{subject} is still {state} after {timeout:g} seconds.")
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, _LONGEST_PAUSE)
