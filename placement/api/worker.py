"""A gunicorn worker that slow or idle clients cannot starve.

Gunicorn's threaded worker lends each connection a thread while its request trickles in, so a few
slow clients can hold them all. Here every connection can have a thread, and none for long.

Gunicorn has no hook for this, and does not document its worker's methods or its connections. So
pyproject.toml pins it, and tests/test_serving.py tests what is assumed here.
"""

import ctypes
import platform
import select
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from gunicorn.workers.gthread import ThreadWorker

SECONDS_TO_SEND = 15
"""For a client to send its whole request."""
SECONDS_IN_ALL = 120
"""Until it has also read the whole reply."""
_LINGER_SECONDS = 1
_STACK_BYTES = 1024 * 1024
_M_ARENA_MAX = -8


class _Closed(Exception):
    """Tells gunicorn that a connection is closed already.

    After an exception it counts the connection off once. After `False` it would count it off, fail
    to close it, and count it off again, until `worker_connections` limited nothing.
    """


def _is_readable(sock: socket.socket, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(sock, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))


class Worker(ThreadWorker):  # type: ignore[misc]
    def init_process(self) -> None:
        threading.stack_size(_STACK_BYTES)
        # With a heap for each thread, what one large request has freed is of no use to the next.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
        # The one writer gives up the interpreter at each statement, and all others wait for it.
        sys.setswitchinterval(0.001)
        # A request reads two dozen settings, and gunicorn finds each by way of a failed look-up.
        self.cfg.__dict__.update({name: each.get() for name, each in self.cfg.settings.items()})
        self._busy_since: dict[Any, float] = {}
        super().init_process()

    def handle(self, conn: Any) -> Any:
        # Gunicorn's own wait opens an epoll file, so that a silent client would cost two files.
        conn.wait_for_data = partial(_is_readable, conn.sock)
        while (keep := self._answer(conn)) is True and self._sends_another_soon(conn):
            pass
        return keep

    def _sends_another_soon(self, conn: Any) -> bool:
        """Wait briefly, and return whether the client sends another request.

        Waiting here spares the next request a round through the accepting thread.
        """
        if self.nr_conns >= self.cfg.threads or conn.parser.unreader.buf.getvalue():
            return False
        return bool(self.alive) and _is_readable(conn.sock, _LINGER_SECONDS)

    def _answer(self, conn: Any) -> Any:
        self._busy_since[conn] = time.monotonic()
        try:
            keep = super().handle(conn)
            if not keep:
                # Closing waits for the client, and gunicorn would do that in the accepting thread.
                with suppress(OSError):
                    conn.close(graceful=True)
                raise _Closed
            return keep
        finally:
            del self._busy_since[conn]

    def notify(self) -> None:
        """Tell the arbiter that the worker is alive, and cut off connections that are overdue.

        Called on every turn of the accepting loop, and at least once a second.
        """
        super().notify()
        now = time.monotonic()
        for conn, since in self._busy_since.copy().items():
            if now - since < SECONDS_TO_SEND:
                break  # They are in the order of their starts.
            # Ending only the reading side leaves a request that we are slow to answer unharmed.
            side = socket.SHUT_RD if now - since < SECONDS_IN_ALL else socket.SHUT_RDWR
            with suppress(OSError):
                socket.socket.shutdown(conn.sock, side)  # Beneath TLS, which is another thread's.
