"""Clients that remember what they were told, and hold the service to it."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from random import Random

from chaos.journal import Broken, Journal, Outcome
from chaos.lines import Line
from chaos.subjects import Claim, Consumer, Provider, State, Subject, matches
from tests.support.api import Api

MOST_SUBJECTS = 3
PAUSE_AFTER_DOUBT = 0.5
LINES_PER_SERVER = 2
"""So that a read often goes to another worker than the write did."""


class Client:
    """Before each write it reads the subject back, so that no later write can hide a loss."""

    def __init__(
        self, rng: Random, ports: Sequence[int], nodes: Sequence[str], journal: Journal, reads: int
    ) -> None:
        self._rng, self._nodes, self._journal, self._reads = rng, nodes, journal, reads
        self._lines = [Line(port) for port in ports for _ in range(LINES_PER_SERVER)]
        self.live: list[Subject] = []
        self._in_flight: list[Subject] = []
        """Their last write was not answered, and may yet commit."""

    def work(self, stop: threading.Event, pause: float) -> None:
        while not stop.wait(self._rng.uniform(0, 2 * pause)):
            if not self._step():
                stop.wait(PAUSE_AFTER_DOUBT)

    def hang_up(self) -> None:
        for line in self._lines:
            line.close()

    def verify(self) -> bool:
        """Read its subjects back. For after a write that began once all clients had stopped."""
        self._land()
        return all(self._read(subject) for subject in list(self.live))

    def _step(self) -> bool:
        """False if the service did not answer."""
        rng = self._rng
        for _ in range(self._reads):
            if self.live and not self._read(rng.choice(self.live)):
                return False
        if rng.randrange(MOST_SUBJECTS + 1) > len(self.live) or not self.live:
            subject: Subject = rng.choices([Claim, Consumer, Provider], [6, 3, 1])[0](rng)
            self.live.append(subject)
        else:
            subject = rng.choice(self.live)
            if not self._read(subject):
                return False
            if subject not in self.live:
                return True
        return self._write(subject)

    def _write(self, subject: Subject) -> bool:
        [before] = subject.possible
        write = subject.next_write(before, self._rng, self._nodes)
        if write.method == "DELETE":
            self._journal.release(subject.name)
        answer = self._journal.ask(self._api(), write.method, write.path, write.body)
        if answer is None or answer.status >= 500:
            self._journal.count(write.operation, Outcome.IN_DOUBT)
            subject.possible = [before, write.expected]
            self.live.remove(subject)
            self._in_flight.append(subject)
            return False
        if answer.status < 300:
            self._journal.count(write.operation, Outcome.ACKNOWLEDGED)
            subject.possible = [write.expected]
            if isinstance(subject, Claim) and answer.json:
                self._compare(subject, subject.state_in(answer.json))
        else:
            self._journal.count(write.operation, Outcome.REFUSED)
        self._forget_if_gone(subject)
        self._land()
        return True

    def _land(self) -> None:
        """Writers queue, so once a later write is answered, the earlier ones have ended."""
        self.live += self._in_flight
        self._in_flight.clear()

    def _read(self, subject: Subject) -> bool:
        answer = self._journal.ask(self._api(), "GET", subject.path)
        if answer is None or answer.status not in (200, 404):
            return False
        self._journal.count("read", Outcome.READ)
        self._compare(subject, subject.state_in(answer.json) if answer.status == 200 else None)
        self._forget_if_gone(subject)
        return True

    def _compare(self, subject: Subject, seen: State) -> None:
        if not any(matches(seen, each) for each in subject.possible):
            allowed = " or ".join(map(str, subject.possible))
            self._journal.report(Broken.LOST, f"{subject.path} is {seen}, not {allowed}.")
        subject.possible = [seen]
        if isinstance(subject, Claim) and seen:
            self._journal.hold(subject.name, [seen["vmid"], seen["ip"]])

    def _forget_if_gone(self, subject: Subject) -> None:
        if subject.possible == [None] and subject in self.live:
            self.live.remove(subject)

    def _api(self) -> Api:
        return self._rng.choice(self._lines).api


class Crowd:
    """All clients, set to work and to rest together."""

    def __init__(self, clients: Sequence[Client], pause: float) -> None:
        self.clients, self._pause = clients, pause
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(len(clients))
        self._running: list[Future[None]] = []

    @contextmanager
    def working(self) -> Iterator[None]:
        """On leaving, every client has ended its last request."""
        self._start()
        try:
            yield
        finally:
            self._rest()

    @contextmanager
    def resting(self) -> Iterator[None]:
        """For a break within `working`."""
        self._rest()
        yield
        self._start()

    def close(self) -> None:
        self._pool.shutdown()
        for client in self.clients:
            client.hang_up()

    def _start(self) -> None:
        self._stop.clear()
        self._running = [self._pool.submit(c.work, self._stop, self._pause) for c in self.clients]

    def _rest(self) -> None:
        self._stop.set()
        for each in self._running:
            each.result()
