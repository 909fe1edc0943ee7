"""The log: one line an entry, each with the id of the request that caused it."""

import logging
import re
from contextvars import ContextVar

request_id: ContextVar[str] = ContextVar("request_id", default="-")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def printable(text: str) -> str:
    """Escape control characters.

    Users' text must not forge a log line or steer a terminal.
    """
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        record.request_id, record.message = request_id.get(), printable(record.message)
        return super().formatMessage(record)


def set_up_logging(level: str) -> None:
    # No line shows these, and each write logs one. Python's logging HOWTO names the switches.
    logging.logThreads = logging.logMultiprocessing = False
    logging._srcfile = None
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Formatter("%(asctime)s %(levelname)s [%(process)d %(request_id)s] %(message)s")
    )
    # Libraries stay at warning whatever ours is: at debug they print requests, secrets and all.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("placement").setLevel(level.upper())
