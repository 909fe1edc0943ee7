"""Answers that are remembered between rounds, each under the name that warnings call it by."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from placement.proxmox.connection import Connection, Params
from placement.proxmox.reader import Fact, Job, Reader

T = TypeVar("T")

Get = Callable[[str], object]


class Facts:
    """`want` queues a read if one is due; the fact that it returns is filled by `fetch`."""

    def __init__(self, connection: Connection, reader: Reader, max_age: float) -> None:
        self._connection, self._reader, self._max_age = connection, reader, max_age
        self._facts: dict[str, Fact[Any]] = {}
        self._wanted: set[str] = set()
        self._asked: list[str] = []
        self._jobs: list[Job] = []
        self._now = 0.0

    def begin_round(self, now: float, *, forget_unwanted: bool) -> None:
        if forget_unwanted:
            self._facts = {name: self._facts[name] for name in self._wanted}
            self._wanted = set()
        self._asked, self._jobs, self._now = [], [], now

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
        """Without a `lane` it has its own. What is not `reachable` is only recalled."""
        fact = self._facts.setdefault(name, Fact())
        self._wanted.add(name)
        if reachable and (always or fact.due(self._now, self._max_age, stamp)):
            self._asked.append(name)
            self.queue(fact, lane or name, read, params, stamp)
        return fact

    def queue(
        self,
        fact: Fact[T],
        lane: str,
        read: Callable[[Get], T],
        params: Params | None = None,
        stamp: object = None,
    ) -> None:
        def by(deadline: float) -> T:
            return read(lambda path: self._connection.read_by(deadline, path, params))

        self._jobs.append(Job(fact, lane, by, stamp))

    def fetch(self) -> None:
        jobs, self._jobs = self._jobs, []
        self._reader.run(jobs, self._now)

    def stalled(self, lane: str) -> bool:
        return self._reader.stalled(lane)

    def failures(self) -> Iterator[str]:
        for name in self._asked:
            if error := self._facts[name].error:
                yield f"Cannot read {name}. {error}"
