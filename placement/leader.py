"""The one background leader, elected through the database, and the periodic tasks that it runs."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import select, update

from placement.db.statement import Statement
from placement.db.tables.service import leader
from placement.errors import Unavailable
from placement.ledger.transactions import Ledger, ReadTransaction
from placement.turns import party

log = logging.getLogger(__name__)

LEASE = 10.0
"""Seconds after a leader's last sign of life until another may take over."""
HEARTBEAT = 2.0
_EXPIRY = Statement(select(leader.c.expires_at))


class Deposed(Exception):
    """Another process leads now. Stop, and leave the work to it."""


class Term:
    """One unbroken spell of leading. Safety rests on its name alone; clocks only time elections."""

    def __init__(self, ledger: Ledger) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self.ledger = ledger.fenced(self.check)
        """Its writes raise `Deposed` once the term is over."""

    @classmethod
    def win(cls, ledger: Ledger, *, by_force: bool = False) -> "Term | None":
        """Take the lease if it has run out, or `by_force` whoever holds it."""
        if not by_force and _is_running(ledger.database.fetch(_EXPIRY)[0][0], ledger.clock()):
            return None
        term = cls(ledger)
        with ledger.write() as tx:
            if not by_force and _is_running(_EXPIRY.rows(tx.connection)[0][0], tx.now):
                return None
            tx.connection.execute(
                update(leader).values(holder=term.name, expires_at=tx.now + LEASE)
            )
        return term

    def renew(self) -> None:
        """Take or renew the lease.

        Also the way to make sure of leading, right before an act that cannot be fenced.
        """
        with self.ledger.write() as tx:
            tx.connection.execute(update(leader).values(expires_at=tx.now + LEASE))

    def resign(self) -> None:
        with self.ledger.write() as tx:
            tx.connection.execute(update(leader).values(holder=None, expires_at=0.0))

    def check(self, tx: ReadTransaction) -> None:
        if tx.connection.scalar(select(leader.c.holder)) != self.name:
            raise Deposed(self.name)


def _is_running(expires_at: float, now: float) -> bool:
    # A lease far in the future was written by a clock that has since been set back.
    return now < expires_at <= now + 10 * LEASE


@dataclass(frozen=True)
class PeriodicTask:
    name: str
    interval: float
    run: Callable[[Term], object]


@dataclass(frozen=True)
class Chore:
    """What every process does now and then, whether it leads or not."""

    name: str
    interval: float
    run: Callable[[], object]


class Leader:
    """Stands for election, and while it leads runs each task in a thread of its own."""

    def __init__(
        self, ledger: Ledger, tasks: Sequence[PeriodicTask] = (), chores: Sequence[Chore] = ()
    ) -> None:
        self._ledger = ledger
        self._stopping = threading.Event()
        self._term: Term | None = None
        self._threads = [
            threading.Thread(target=self._repeat, args=[task], name=task.name, daemon=True)
            for task in tasks
        ] + [
            threading.Thread(target=self._do, args=[chore], name=chore.name, daemon=True)
            for chore in chores
        ]
        self._campaign = threading.Thread(target=self._stand, name="election", daemon=True)

    def start(self, term: Term | None = None) -> None:
        self._term = term
        for thread in (self._campaign, *self._threads):
            thread.start()

    def stop(self) -> None:
        """Resign, so that a successor need not wait out the lease."""
        self._stopping.set()
        self._campaign.join(HEARTBEAT)
        if self._term:
            guarded("election", self._term.resign)

    def _stand(self) -> None:
        while not self._stopping.is_set():
            guarded("election", self._renew_or_win)
            self._stopping.wait(HEARTBEAT)

    def _renew_or_win(self) -> None:
        if self._term is None:
            self._term = Term.win(self._ledger)
            if self._term:
                log.info("This process now leads, as %s.", self._term.name)
            return
        try:
            self._term.renew()
        except Deposed:
            log.warning("Another process has taken the lead.")
            self._term = None

    def _do(self, chore: Chore) -> None:
        while not self._stopping.is_set():
            guarded(chore.name, chore.run)
            self._stopping.wait(chore.interval)

    def _repeat(self, task: PeriodicTask) -> None:
        while not self._stopping.is_set():
            if term := self._term:
                guarded(task.name, task.run, term)
            self._stopping.wait(task.interval if term else 0.2)


def guarded(name: str, work: Callable[..., object], *arguments: object) -> None:
    party.set(f"task {name}")
    try:
        work(*arguments)
    except Deposed:
        log.info("%s stopped: another process leads now.", name)
    except Unavailable as error:
        log.warning("%s will try again: %s", name, error.detail)
    except Exception:  # One bad round must not end the task.
        log.exception("%s failed, and will try again.", name)
