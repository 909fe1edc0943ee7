"""Many reads at once, where whatever hangs costs one short deadline and then nothing."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from placement.errors import Unavailable
from placement.proxmox.errors import NodeHanging, ProxmoxError
from placement.turns import writing

T = TypeVar("T")
R = TypeVar("R")

_PROBE_TIMEOUT = 5  # In deadlines: a slow storage still gets its answer in.
_PROBE_GRACE = 0.25  # Seconds: a node that has recovered is back within the same round.


@dataclass(slots=True)
class Fact(Generic[T]):
    """The last good answer to one question, and why the latest attempt failed if it did."""

    value: T | None = None
    error: ProxmoxError | None = None
    read_at: float | None = None
    stamp: object = None
    """What the asker knew when the answer was read; another stamp makes the answer outdated."""

    def older_than(self, max_age: float, now: float) -> bool:
        """Return whether it is older than this, or the clock was set back."""
        return self.read_at is None or not 0 <= now - self.read_at < max_age


@dataclass(frozen=True, slots=True)
class Job:
    """`read` takes a deadline in seconds. Jobs of one `lane` hang together, as a node's do."""

    fact: Fact[Any]
    lane: str
    read: Callable[[float], object]
    stamp: object = None


@dataclass(frozen=True, slots=True)
class _Outcome:
    job: Job
    asked_at: float
    value: object
    error: ProxmoxError | None
    seconds: float

    def store(self) -> None:
        fact = self.job.fact
        fact.error = self.error
        if self.error is None:
            fact.value, fact.read_at, fact.stamp = self.value, self.asked_at, self.job.stamp


class Reader:
    """A lane that misses the deadline is stalled: its jobs fail at once, while one of them at a
    time is tried outside the pool until an answer comes in time again.
    """

    def __init__(self, parallel: int, deadline: float) -> None:
        self._pool = ThreadPoolExecutor(parallel, thread_name_prefix="proxmox-read")
        self._deadline = deadline
        self._stalled: set[str] = set()
        self._probes: dict[str, Future[_Outcome]] = {}

    def begin_round(self) -> None:
        """Begin a round, and collect late answers.

        Late answers count only now: a node must not come back halfway through a round.
        """
        self._collect_probes(list(self._probes))

    def run(self, jobs: Sequence[Job], now: float) -> None:
        """Update each job's fact. Facts change only on the caller's thread."""
        waiting = self._stalled - self._probes.keys()
        to_probe = {job.lane: job for job in jobs if job.lane in waiting}
        wait([self._probe(job, now) for job in to_probe.values()], _PROBE_GRACE)
        self._collect_probes(to_probe)
        for outcome in self._map(lambda job: self._in_pool(job, now), jobs):
            outcome.store()

    def each(self, work: Callable[[T], None], items: Iterable[T]) -> None:
        """Share the pool with reads that belong to no lane."""
        self._map(work, items)

    def stalled(self, lane: str) -> bool:
        return lane in self._stalled

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        def after_writes(item: T) -> R:
            writing.give()
            return work(item)

        stopping = Unavailable("The service is stopping.")
        try:
            results = self._pool.map(after_writes, items)
        except RuntimeError:  # The pool was shut down in mid-round.
            raise stopping from None
        try:
            return list(results)
        except CancelledError:
            raise stopping from None

    def _in_pool(self, job: Job, now: float) -> _Outcome:
        if job.lane in self._stalled:
            return _Outcome(job, now, None, NodeHanging(f"silent for {self._deadline:g} s"), 0)
        outcome = _attempt(job, now, self._deadline)
        if isinstance(outcome.error, NodeHanging):
            self._stalled.add(job.lane)
        return outcome

    def _probe(self, job: Job, now: float) -> Future[_Outcome]:
        future: Future[_Outcome] = Future()

        def probe() -> None:
            try:
                future.set_result(_attempt(job, now, self._deadline * _PROBE_TIMEOUT))
            except Exception as error:
                future.set_exception(error)

        # A daemon, so that a node that hangs does not hold up the process's exit.
        threading.Thread(target=probe, name="proxmox-probe", daemon=True).start()
        self._probes[job.lane] = future
        return future

    def _collect_probes(self, lanes: Iterable[str]) -> None:
        for lane in [lane for lane in lanes if self._probes[lane].done()]:
            outcome = self._probes.pop(lane).result()
            outcome.store()
            if outcome.seconds < self._deadline and not isinstance(outcome.error, NodeHanging):
                self._stalled.discard(lane)


def _attempt(job: Job, now: float, deadline: float) -> _Outcome:
    began = time.monotonic()
    try:
        value, error = job.read(deadline), None
    except ProxmoxError as failure:
        # A copy, since the original's traceback would keep every frame of the call alive.
        value, error = None, type(failure)(failure.detail, failure.call)
    return _Outcome(job, now, value, error, time.monotonic() - began)
