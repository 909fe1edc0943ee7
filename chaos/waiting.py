"""Every wait of the harness has an end, and an interruption cuts it short."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

TIMEOUT = 120
interruption = threading.Event()

Value = TypeVar("Value")


class Stuck(Exception):
    """What should have happened did not."""


class Interrupted(Exception):
    """The run is to end now."""


def wait_for(
    what: str, condition: Callable[[], Value | None], timeout: float = TIMEOUT, every: float = 0.2
) -> Value:
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Stuck(f"Waited {timeout} s in vain for {what}.")
        if interruption.wait(every):
            raise Interrupted
    return value
