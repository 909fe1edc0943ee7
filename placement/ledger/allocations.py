"""Writing allocations. Whatever takes capacity passes through `write`, and so its one check."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import bindparam, delete, update

from placement.db.statement import Statement, insert_rows
from placement.db.tables import ledger as tables
from placement.errors import Conflict, Forbidden, Invalid, NotFound
from placement.ledger import capacity, consumers, providers
from placement.ledger.capacity import Growth
from placement.ledger.transactions import Transaction
from placement.ledger.values import Consumer, Write
from placement.ledger.vocabulary import Kind
from placement.scheduler.model import Inventory

_is_consumer = tables.consumers.c.uuid == bindparam("key")
_UPDATE_CONSUMER = Statement(update(tables.consumers).where(_is_consumer))
_DELETE_CONSUMER = Statement(delete(tables.consumers).where(_is_consumer))
_DELETE_HELD = Statement(
    delete(tables.allocations).where(tables.allocations.c.consumer_uuid == bindparam("key"))
)


class StaleConsumer(Conflict):
    code = "placement.concurrent_update"

    def __init__(self, uuid: str, current: Consumer | None) -> None:
        now = f"is at generation {current.generation}" if current else "does not exist (send null)"
        # Nova matches the first three words, to tell this from a race that it may retry.
        super().__init__(
            f"consumer generation conflict: {uuid} {now}. "
            f"Read GET /allocations/{uuid} again and redo your change on top of it."
        )


def write(
    tx: Transaction,
    writes: Sequence[Write],
    *,
    force: bool = False,
    only_project: str | None = None,
    are_new: bool = False,
) -> None:
    """Apply all the writes as one. With `force` they are recorded whether or not they fit.

    `are_new` says that their UUIDs were drawn just now, which spares a query.
    """
    before = (
        {} if are_new else consumers.get_many(tx.connection, [each.consumer for each in writes])
    )
    advanced: set[str] = set()
    for each in writes:
        current = before.get(each.consumer)
        _check_writer(each, current, only_project)
        _check_names(tx, each)
        # A provider that a consumer merely leaves for another keeps its generation.
        advanced.update(each.allocations or (current.allocations if current else ()))
    growth = capacity.growth_of(writes, before.values())
    if not force:
        capacity.check(tx.snapshot, writes, growth)
    _store(tx, writes, before)
    _add_usage(tx, growth, advanced)


def delete_consumer(tx: Transaction, uuid: str, *, only_project: str | None = None) -> None:
    """Delete a plain consumer. Unlike writing nothing, this moves no provider's generation."""
    current = consumers.get(tx.connection, uuid)
    if current is None:
        raise NotFound(f"The consumer {uuid[:80]} has no allocations.")
    nothing = Write(uuid, {})
    _check_writer(nothing, current, only_project)
    _store(tx, [nothing], {uuid: current})
    _add_usage(tx, capacity.growth_of([nothing], [current]), set())


def reshape(
    tx: Transaction, inventories: Mapping[str, Mapping[str, Inventory]], writes: Sequence[Write]
) -> None:
    """Replace inventories and the allocations on them together."""
    for uuid, new in inventories.items():
        if new:  # In between, the old and the new allocations must both have a home.
            provider = tx.snapshot.providers[uuid]
            providers.set_inventories(tx, provider, {**provider.inventories, **new})
    write(tx, writes)
    for uuid, new in inventories.items():
        providers.set_inventories(tx, tx.snapshot.providers[uuid], new)


def _check_writer(change: Write, current: Consumer | None, only_project: str | None) -> None:
    if only_project is not None:
        foreign = current is not None and current.project != only_project
        if foreign or (change.allocations and change.project != only_project):
            raise Forbidden(f"This token may change only consumers of the project {only_project}.")
    if current and current.owner and not change.owner:
        raise Conflict(
            f"The consumer {current.uuid} is managed by {current.owner}, and is read-only here.",
            code=consumers.MANAGED,
        )
    if change.generation not in ("any", current.generation if current else None):
        raise StaleConsumer(change.consumer, current)


def _check_names(tx: Transaction, change: Write) -> None:
    for uuid, resources in change.allocations.items():
        if uuid not in tx.snapshot.providers:
            raise Invalid(providers.NoSuchProvider(uuid).detail)
        tx.vocabulary.check(Kind.CLASS, resources)


def _store(tx: Transaction, writes: Sequence[Write], before: Mapping[str, Consumer]) -> None:
    added: list[dict[str, Any]] = []
    for each in writes:
        current, key = before.get(each.consumer), {"key": each.consumer}
        row = {
            "project": each.project,
            "user": each.user,
            "type": each.type or (current.type if current else None),
            "owner": each.owner,
            "generation": current.generation + 1 if current else 1,
            "updated_at": tx.now,
            "revision": tx.revision,
        }
        if current and each.allocations:
            _DELETE_HELD.run(tx.connection, key)
            _UPDATE_CONSUMER.run(tx.connection, row | key)
        elif current:
            _DELETE_CONSUMER.run(tx.connection, key)  # Its allocations go with it.
        elif each.allocations:
            added.append(row | {"uuid": each.consumer})
    held = [
        {"consumer_uuid": w.consumer, "provider_uuid": uuid, "resource_class": name, "amount": n}
        for w in writes
        for uuid, resources in w.allocations.items()
        for name, n in resources.items()
    ]
    insert_rows(tx.connection, tables.consumers, added)
    insert_rows(tx.connection, tables.allocations, held)


def _add_usage(tx: Transaction, growth: Growth, advanced: set[str]) -> None:
    for uuid, changes in growth.items():
        provider = capacity.grown(tx.snapshot.providers[uuid], changes)
        tx.put(replace(provider, generation=provider.generation + (uuid in advanced)))
