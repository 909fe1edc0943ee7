"""Answers that are remembered between rounds, each under the name that warnings call it by."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from placement.proxmox.connection import Connection, Params
from placement.proxmox.reader import Fact, Job, Reader

T = TypeVar("T")

Get = Callable[..., object]
"""Reads a path. A query may follow it, in place of the fact's own."""

# What was read together ages together; renewing it in portions keeps the rounds even.
_RENEWALS_PER_FETCH = 32


def at(path: str, parse: Callable[[object], T]) -> Callable[[Get], T]:
    """Return a read of one path."""
    return lambda get: parse(get(path))


class Facts:
    """`want` queues a read if one is due; the fact that it returns is filled by `fetch`."""

    def __init__(self, connection: Connection, reader: Reader, max_age: float) -> None:
        self._connection, self._reader, self._max_age = connection, reader, max_age
        self._facts: dict[str, Fact[Any]] = {}
        self._wanted: set[str] = set()
        self._asked: list[str] = []
        self._jobs: list[Job] = []
        self._renewals: list[Job] = []
        self._now = 0.0

    def begin_round(self, now: float, *, forget_unwanted: bool) -> None:
        self._reader.begin_round()
        if forget_unwanted:
            self._facts = {name: self._facts[name] for name in self._wanted}
            self._wanted = set()
        self._asked, self._jobs, self._renewals, self._now = [], [], [], now

    def want(
        self,
        name: str,
        read: Callable[[Get], T],
        params: Params | None = None,
        *,
        lane: str | None = None,
        always: bool = False,
        stamp: object = None,
        reachable: bool = True,
    ) -> Fact[T]:
        """Ask for a fact to be read in this round.

        Without a `lane` it has its own. What is not `reachable` is only recalled.
        """
        fact = self._facts.setdefault(name, Fact())
        self._wanted.add(name)
        if reachable:
            self._asked.append(name)
            job = Job(fact, lane or name, self._by_deadline(read, params), stamp)
            if always or fact.read_at is None or fact.error or stamp != fact.stamp:
                self._jobs.append(job)
            elif fact.older_than(self._max_age, self._now):
                self._renewals.append(job)
        return fact

    def recall(self, name: str) -> Any:
        """Return the last answer, if there was one."""
        return self._facts[name].value if name in self._facts else None

    def queue(self, fact: Fact[T], lane: str, read: Callable[[Get], T]) -> None:
        """Read into a fact that the caller keeps."""
        self._jobs.append(Job(fact, lane, self._by_deadline(read, None)))

    def fetch(self) -> None:
        oldest = sorted(self._renewals, key=lambda job: job.fact.read_at or 0)
        jobs = self._jobs + oldest[:_RENEWALS_PER_FETCH]
        self._jobs, self._renewals = [], []
        self._reader.run(jobs, self._now)

    def stalled(self, lane: str) -> bool:
        return self._reader.stalled(lane)

    def failures(self) -> Iterator[str]:
        for name in self._asked:
            if error := self._facts[name].error:
                yield f"Cannot read {name}. {error}"

    def _by_deadline(self, read: Callable[[Get], T], params: Params | None) -> Callable[[float], T]:
        def by(deadline: float) -> T:
            return read(lambda path, query=params: self._connection.read_by(deadline, path, query))

        return by
