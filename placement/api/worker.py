"""A gunicorn worker that slow or idle clients cannot starve.

Gunicorn's threaded worker lends each connection a thread while its request trickles in, so a few
slow clients can hold them all. Here every connection can have a thread, and none for long.
"""

import select
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from gunicorn.workers.gthread import ThreadWorker

SECONDS_TO_SEND = 15
"""For a client to send its whole request."""
SECONDS_IN_ALL = 120
"""Until it has also read the whole reply."""
_LINGER_MS = 1000
_STACK_BYTES = 1024 * 1024


class Worker(ThreadWorker):  # type: ignore[misc]
    def init_process(self) -> None:
        threading.stack_size(_STACK_BYTES)
        # The one writer gives up the interpreter at each statement, and all others wait for it.
        sys.setswitchinterval(0.0005)
        self._busy_since: dict[Any, float] = {}
        super().init_process()

    def handle(self, conn: Any) -> Any:
        while (keep := self._answer(conn)) is True and self._sends_another_soon(conn):
            pass
        return keep

    def _sends_another_soon(self, conn: Any) -> bool:
        """Waiting here spares the next request a round through the accepting thread."""
        if self.nr_conns >= self.cfg.threads or conn.parser.unreader.buf.getvalue():
            return False
        waiting = select.poll()
        waiting.register(conn.sock, select.POLLIN)
        return bool(self.alive and waiting.poll(_LINGER_MS))

    def _answer(self, conn: Any) -> Any:
        self._busy_since[conn] = time.monotonic()
        try:
            keep = super().handle(conn)
            if not keep:
                # Closing waits for the client, and gunicorn would do that in the accepting thread.
                with suppress(OSError):
                    conn.close(graceful=True)
            return keep
        finally:
            del self._busy_since[conn]

    def notify(self) -> None:
        """Called on every turn of the accepting loop, and at least once a second."""
        super().notify()
        now = time.monotonic()
        for conn, since in self._busy_since.copy().items():
            if now - since < SECONDS_TO_SEND:
                break  # They are in the order of their starts.
            # Ending only the reading side leaves a request that we are slow to answer unharmed.
            side = socket.SHUT_RD if now - since < SECONDS_IN_ALL else socket.SHUT_RDWR
            with suppress(OSError):
                socket.socket.shutdown(conn.sock, side)  # Beneath TLS, which is another thread's.
