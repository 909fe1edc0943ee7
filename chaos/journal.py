"""What a run did and what it found."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import StrEnum
from http.client import HTTPException

from tests.support.api import Answer, Api


class Broken(StrEnum):
    """The promises, each named by its breach."""

    LOST = "An acknowledged write was lost, or a refused one kept"
    OVERFILLED = "A provider was overfilled"
    HELD_TWICE = "A VMID or address was held twice"
    CONSENT = "A guest was stopped or destroyed without consent"
    ORPHAN = "A guest was orphaned"
    ADDRESS = "An address that a guest uses was given out"
    LEDGER = "The ledger did not add up"
    SNAPSHOT = "A worker's snapshot differed from the database"
    DEPOSED = "A deposed leader wrote"
    ANSWER = "A request got a wrong answer, or none in time"
    CRASH = "Background work raised an unexpected error"
    STUCK = "The service did not recover by itself"


class Outcome(StrEnum):
    ACKNOWLEDGED = "Writes acknowledged"
    REFUSED = "Writes refused with 409"
    IN_DOUBT = "Writes unanswered, or given 503"
    READ = "Reads compared with what was acknowledged"


class Journal:
    """Shared by all threads."""

    def __init__(self) -> None:
        self.operations: Counter[tuple[str, Outcome]] = Counter()
        self.completed: Counter[str] = Counter()
        """Errands that came to their proper end, by kind."""
        self.injected: Counter[str] = Counter()
        self.survived: Counter[str] = Counter()
        self.violations: dict[Broken, set[str]] = defaultdict(set)
        self.outage_seconds: list[float] = []
        """How long each probe took to get its 503 while the database was away."""
        self._holders: dict[object, str] = {}
        self._lock = threading.RLock()

    def count(self, operation: str, outcome: Outcome) -> None:
        with self._lock:
            self.operations[operation, outcome] += 1

    def complete(self, kind: str) -> None:
        with self._lock:
            self.completed[kind] += 1

    def operation_count(self) -> int:
        with self._lock:
            return self.operations.total()

    def total(self, outcome: Outcome) -> int:
        with self._lock:
            return sum(n for (_, each), n in self.operations.items() if each == outcome)

    def report(self, broken: Broken, *details: str) -> None:
        with self._lock:
            for detail in details:
                self.violations[broken].add(detail)

    def violation_count(self) -> int:
        with self._lock:
            return sum(map(len, self.violations.values()))

    def hold(self, holder: str, identifiers: Iterable[object]) -> None:
        with self._lock:
            for each in identifiers:
                if (other := self._holders.setdefault(each, holder)) != holder:
                    self.report(Broken.HELD_TWICE, f"{each} is held by {other} and by {holder}.")

    def release(self, holder: str) -> None:
        """Before the request to delete: from then on, another may rightly get them."""
        with self._lock:
            self._holders = {each: by for each, by in self._holders.items() if by != holder}

    def holders(self) -> dict[object, str]:
        with self._lock:
            return dict(self._holders)

    def go_back_to(self, holders: dict[object, str]) -> None:
        with self._lock:
            self._holders = holders

    def ask(self, api: Api, method: str, path: str, body: object = None) -> Answer | None:
        """Send a request, and judge what holds for every answer. None if there was none."""
        try:
            answer: Answer = api.request(method, path, body)
        except TimeoutError:
            self.report(Broken.ANSWER, f"{method} {path} hung.")
            return None
        except (OSError, HTTPException):
            return None
        if answer.status == 503 and "retry-after" not in answer.headers:
            self.report(Broken.ANSWER, f"{method} {path} got 503 without Retry-After.")
        if answer.status not in (200, 201, 202, 204, 404, 409, 503):
            self.report(Broken.ANSWER, f"{method} {path} got {answer.status}: {answer.content!r}")
        return answer
