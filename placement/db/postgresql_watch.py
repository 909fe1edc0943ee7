"""Notices a PostgreSQL that is frozen. Its host still answers, so TCP's own timers never do."""

import time
from collections.abc import Callable, Generator
from typing import Any

import psycopg
from psycopg.errors import ConnectionTimeout

SILENCE = 2.0
"""Seconds without an answer, after which a new connection tells a slow query from a dead server."""
RESPITE = 1.0
"""Seconds after a timeout in which all give up at once, so that those in a queue do not add up."""


class Connector:
    """Makes the connections to one server."""

    def __init__(self) -> None:
        self._silent_until = 0.0

    def connect(self, *arguments: Any, **options: Any) -> "WatchedConnection":
        if time.monotonic() < self._silent_until:
            raise ConnectionTimeout("PostgreSQL does not answer.")
        try:
            connection = WatchedConnection.connect(*arguments, **options)
        except ConnectionTimeout:
            self._silent_until = time.monotonic() + RESPITE
            raise
        connection.probe = lambda: self.connect(*arguments, **options).close()
        return connection


class WatchedConnection(psycopg.Connection[Any]):
    """Overrides the undocumented `wait`, since psycopg has no timeout for a reply.

    That is why pyproject.toml pins psycopg.
    """

    probe: Callable[[], object]

    def wait(self, gen: Generator[Any, Any, Any], *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Wrap the driver's wait for the server.

        The driver resumes this ten times a second, also while nothing has arrived.
        """
        heard_at = time.monotonic()
        try:
            awaited = next(steps)
            while True:
                ready = yield awaited
                if not ready and time.monotonic() - heard_at > SILENCE:
                    self.give_up_if_frozen()
                    heard_at = time.monotonic()
                awaited = steps.send(ready)
        except StopIteration as end:
            return end.value

    def give_up_if_frozen(self) -> None:
        try:
            self.probe()
        except ConnectionTimeout:
            self.pgconn.finish()
            raise
        except psycopg.Error:
            pass  # A refusal, as for too many connections, is a sign of life too.
