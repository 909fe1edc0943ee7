"""The `pve-placement` command, with witnesses and, on request, defects patched in from outside.

A witness adds a row to the transaction that it objects to, so the row exists exactly if that
transaction was committed.
"""

import itertools
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flask import has_request_context, request
from sqlalchemy import Column, MetaData, Table, Text, insert, select

from placement.cli.main import main
from placement.db import group_commit
from placement.db.tables.service import leader
from placement.leader import Term
from placement.ledger import capacity
from placement.ledger.replica import Replica
from placement.ledger.transactions import Ledger, Transaction
from placement.operations import expiry, removal
from placement.scheduler.model import Provider
from placement.store import identifiers, pausing

DEFECTS_VARIABLE = "CHAOS_DEFECTS"
FREEZING_PATH = "/claims/freeze-in-mid-write"
objections = Table("chaos_objections", MetaData(), Column("kind", Text), Column("detail", Text))


def _object(tx: Transaction, kind: str, detail: str) -> None:
    row = {"kind": kind, "detail": f"At revision {tx.revision}, {detail}"}
    tx.connection.execute(insert(objections), row)


def _is_catching_up(tx: Transaction) -> bool:
    """After a restore, sync counts newer guests beside restored claims that it has yet to lapse."""
    return not has_request_context() and bool(pausing.paused(tx.connection))


def _witness_providers() -> None:
    put = Transaction.put

    def witnessed(tx: Transaction, provider: Provider) -> Provider:
        for name, inventory in provider.inventories.items():
            used = provider.used.get(name, 0)
            if used > inventory.capacity and not _is_catching_up(tx):
                _object(
                    tx, "OVERFILLED", f"{provider.name} had {used} of {inventory.capacity} {name}."
                )
        return put(tx, provider)

    Transaction.put = witnessed


def _witness_terms() -> None:
    check = Term.check

    def witnessed(term: Term, tx: Transaction) -> None:
        if (holder := tx.connection.scalar(select(leader.c.holder))) != term.name:
            _object(tx, "DEPOSED", f"{term.name} wrote while {holder} led.")
        check(term, tx)

    Term.check = witnessed


def _freeze_on_request() -> None:
    """A signal from outside would seldom find a worker inside its transaction."""
    begin = Transaction.__init__

    def freezing(tx: Transaction, *arguments: Any) -> None:
        if has_request_context() and request.path == FREEZING_PATH:
            signal.raise_signal(signal.SIGSTOP)
        begin(tx, *arguments)

    Transaction.__init__ = freezing


def _skip_capacity_check() -> None:
    capacity._check_free = lambda *_: None


def _skip_fence() -> None:
    Term.check = lambda *_: None


def _skip_catching_up() -> None:
    Replica.current = lambda replica: replica.state


class _Dropped(Exception):
    pass


def _drop_some_commits() -> None:
    write, requests = Ledger.write, itertools.count(1)

    @contextmanager
    def forgetful(ledger: Ledger, **options: bool) -> Iterator[Transaction]:
        with suppress(_Dropped), write(ledger, **options) as tx:
            yield tx
            if has_request_context() and next(requests) % 10 == 0:
                raise _Dropped

    Ledger.write = forgetful


def _answer_before_commit() -> None:
    group_commit._Group.wait = lambda _: None


def _destroy_on_release() -> None:
    delete = removal.delete

    def destroying(*arguments: Any, **options: Any) -> Any:
        is_built = request.path.startswith("/claims/farm-")
        return delete(*arguments, **options | ({"destroy": True} if is_built else {}))

    removal.delete = destroying


def _leave_expired_guests() -> None:
    expiry.has_no_guest = lambda _: True


def _overlook_addresses() -> None:
    hold = identifiers.hold

    def only_vmids(tx: Transaction, holder: str, added: Iterable[tuple[str, int]]) -> None:
        is_guest = holder.startswith("farm/")
        hold(tx, holder, [each for each in added if not is_guest or each[0].startswith("vmid")])

    identifiers.hold = only_vmids


DEFECTS: dict[str, Callable[[], None]] = {
    "addresses": _overlook_addresses,
    "capacity": _skip_capacity_check,
    "commits": _drop_some_commits,
    "consent": _destroy_on_release,
    "early-answers": _answer_before_commit,
    "fence": _skip_fence,
    "orphans": _leave_expired_guests,
    "snapshot": _skip_catching_up,
}

if __name__ == "__main__":
    for defect in os.environ[DEFECTS_VARIABLE].split():
        DEFECTS[defect]()
    _witness_providers()
    _witness_terms()
    _freeze_on_request()
    main()
