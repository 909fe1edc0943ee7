"""Background work in small pieces, so that requests never wait long for the lock or the GIL."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from placement.ledger.transactions import Ledger, Transaction

BATCH = 25
"""The most reservations or claims that one transaction changes."""
WRITER_PAUSE = 0.01
"""Seconds after each transaction. The write lock is not fair, so waiting writers need a gap."""
TIME_SLICE = 0.001
"""Seconds of planning after which other threads get the interpreter."""
Item = TypeVar("Item")


@contextmanager
def short_write(ledger: Ledger) -> Iterator[Transaction]:
    """Open a write transaction, and after it let the writers that waited go first."""
    with ledger.write() as tx:
        yield tx
    time.sleep(WRITER_PAUSE)


def paced(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, releasing the GIL after each `TIME_SLICE`.

    Beside a busy thread, a request would wait Python's 5 ms for it after each of its queries.
    """
    since = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - since > TIME_SLICE:
            time.sleep(0)
            since = time.monotonic()


def batches(items: Sequence[Item]) -> list[Sequence[Item]]:
    return [items[at : at + BATCH] for at in range(0, len(items), BATCH)]
