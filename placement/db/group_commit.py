"""Group commit: the writers that wait in one process share a transaction, and so one disk flush.

Each runs in its own thread, one after another, behind its own savepoint. The last commits for all.
None returns before that, not even one that was refused: its cause may be an earlier member's write.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Generic, Protocol, TypeVar

from sqlalchemy import Connection

from placement.db.backend import OUTAGES, WRITER_TIMEOUT, DatabaseBusy, DatabaseUnavailable
from placement.db.statement import flush, roll_back_to, savepoint
from placement.turns import Turnstile, writing

MOST_MEMBERS = 32
"""PostgreSQL slows all readers once a transaction has more than 64 savepoints."""
OPEN_SECONDS = 0.05
"""For how long it takes more members, while its first member and other processes wait.

Counted from the end of the first member's work, so that those behind long work need not wait for
another process's long work too.
"""


class _Transaction(Protocol):
    connection: Connection


Shared = TypeVar("Shared", bound=_Transaction)


class _Group(Generic[Shared]):
    def __init__(self, transaction: AbstractContextManager[Shared]) -> None:
        self._stack = ExitStack()
        self.shared = self._stack.enter_context(transaction)
        self.members = 0
        self._closes_at = 0.0
        self._ended = threading.Event()
        self._failure: BaseException | None = None
        writing.take(until=self._ended)

    @property
    def has_room(self) -> bool:
        return self.members < MOST_MEMBERS and time.monotonic() < self._closes_at

    def count_member(self) -> None:
        self._closes_at = self._closes_at or time.monotonic() + OPEN_SECONDS
        self.members += 1

    def end(self, error: BaseException | None = None) -> None:
        """Commit, or after an error roll back. Raises what went wrong."""
        try:
            with self._stack:
                if error:
                    raise error
        except BaseException as failure:
            self._failure = failure
            raise
        finally:
            self._ended.set()

    def wait(self) -> None:
        self._ended.wait()
        if failure := self._failure:
            is_outage = isinstance(failure, DatabaseUnavailable)
            detail = getattr(failure, "detail", "") if is_outage else "The database did not commit."
            raise DatabaseUnavailable(detail) from failure


class GroupCommit(Generic[Shared]):
    def __init__(self, begin: Callable[[float], AbstractContextManager[Shared]]) -> None:
        """`begin` opens a write transaction within so many seconds, and commits it on leaving."""
        self._begin = begin
        self._turns = Turnstile()
        self._open: _Group[Shared] | None = None

    @contextmanager
    def member(self, *, is_long: bool) -> Iterator[Shared]:
        """Write in turn, and leave once that is durable. Long work lets no earlier member wait."""
        deadline = time.monotonic() + WRITER_TIMEOUT
        if not self._turns.enter(WRITER_TIMEOUT):
            raise DatabaseBusy
        refusal, is_shared, is_passed_on = None, True, False
        try:
            group, self._open = self._open, None
            if group and is_long:
                group.end()
                group = None
            group = group or _Group(self._begin(deadline - time.monotonic()))
            own = f"member{group.members}"
            try:
                if group.members:
                    savepoint(group.shared.connection, own)
                try:
                    with _switching_often() if is_long else nullcontext():
                        yield group.shared
                    is_shared = bool(group.members) or self._turns.is_awaited
                    if is_shared:  # If a deferred write fails, it must fail only this member.
                        flush(group.shared.connection)
                except Exception as error:
                    if not group.members or isinstance(error, OUTAGES):
                        raise
                    refusal = error
                    roll_back_to(group.shared.connection, own)
            except BaseException as error:
                group.end(error)
            group.count_member()
            self._open = group
            is_passed_on = is_shared and group.has_room and self._turns.pass_on()
            if not is_passed_on:
                self._open = None
                group.end()
        finally:
            if not is_passed_on:
                self._turns.leave()
        group.wait()
        if refusal:
            raise refusal


@contextmanager
def _switching_often() -> Iterator[None]:
    """Make the whole process switch threads sooner.

    Long work must win the interpreter back after each statement, while all writers wait.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0001)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
