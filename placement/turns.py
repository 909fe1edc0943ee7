"""A lock that projects take in turn, so that one's many requests cannot crowd out the others'."""

import threading
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from placement.errors import Unavailable

LONGEST_WAIT = 60
"""Seconds that heavy work waits for its project's earlier work."""
MOST_LARGE = 32
LONGEST_PAUSE = 0.25
"""Seconds that a thread gives way at a time, so that its own work still ends."""

party: ContextVar[str] = ContextVar("party", default="")
"""Whom this thread works for: a project, or one of the leader's tasks."""


class Turnstile:
    """The parties that wait get one turn each, in a circle. Each party's own wait in line."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._holder: str | None = None
        self._waiting: dict[str, deque[threading.Lock]] = {}

    def enter(self, timeout: float) -> bool:
        """Wait for a turn, and say whether it came in time."""
        name, ticket = party.get(), threading.Lock()
        with self._guard:
            if self._holder is None:
                self._holder = name
                return True
            ticket.acquire()
            self._waiting.setdefault(name, deque()).append(ticket)
        if ticket.acquire(timeout=timeout):
            return True
        with self._guard:
            if ticket not in self._waiting.get(name, ()):
                return True  # It came just now.
            self._waiting[name].remove(ticket)
            if not self._waiting[name]:
                del self._waiting[name]
            return False

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiting)

    @property
    def length(self) -> int:
        with self._guard:
            return sum(map(len, self._waiting.values()))

    def pass_on(self) -> bool:
        """Give the turn to whoever is next. If nobody waits, keep it and return False."""
        with self._guard:
            return self._call_next()

    def leave(self) -> None:
        with self._guard:
            if not self._call_next():
                self._holder = None

    def _call_next(self) -> bool:
        if self._holder in self._waiting:
            self._waiting[self._holder] = self._waiting.pop(self._holder)  # To the back.
        if not self._waiting:
            return False
        self._holder, tickets = next(iter(self._waiting.items()))
        tickets.popleft().release()
        if not tickets:
            del self._waiting[self._holder]
        return True


class RightOfWay:
    """Lets urgent work have the interpreter, which it would win only rarely from many threads."""

    def __init__(self) -> None:
        self._ended: threading.Event | None = None

    def take(self, until: threading.Event) -> None:
        self._ended = until

    def give(self) -> None:
        """Pause while the latest urgent work goes on."""
        if self._ended:
            self._ended.wait(LONGEST_PAUSE)


writing = RightOfWay()
"""For the holder of the write lock. There is one for the process, as there is one interpreter."""


class TooMuchAtOnce(Unavailable):
    code = "placement.too_much_at_once"


class OneAtATime:
    """Keeps each party to one thread for each kind of heavy work.

    More would finish no sooner, since they share one interpreter, and would slow everyone else.
    """

    def __init__(self) -> None:
        self._lines: dict[Hashable, Turnstile] = {}
        """Lines are never removed: only an admin can add a project."""

    @contextmanager
    def turn(self, kind: Hashable, *, is_large: bool = False) -> Iterator[None]:
        """Wait for the turn. One that `is_large` in memory joins no long line."""
        key = party.get(), kind
        line = self._lines.get(key) or self._lines.setdefault(key, Turnstile())
        if is_large and line.length >= MOST_LARGE:
            raise TooMuchAtOnce(
                f"The project {party.get()} has {MOST_LARGE} requests like this one waiting "
                "already. Send fewer at once."
            )
        if not line.enter(LONGEST_WAIT):
            raise TooMuchAtOnce(
                f"Earlier requests like this one from the project {party.get()} have kept it "
                f"waiting for {LONGEST_WAIT} s. Send fewer at once."
            )
        try:
            yield
        finally:
            line.leave()
