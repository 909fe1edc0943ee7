"""Writing allocations. Whatever takes capacity passes through `write`, and so its one check."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import bindparam, delete, update

from placement.db.statement import Statement, insert_rows
from placement.db.tables import ledger as tables
from placement.errors import Conflict, Forbidden, Invalid, NotFound, listing
from placement.ledger import consumers, providers
from placement.ledger.books import Transaction
from placement.ledger.values import Consumer, Write
from placement.ledger.vocabulary import Kind
from placement.scheduler.model import Inventory, Provider
from placement.scheduler.names import DISK_GB, SET_ASIDE
from placement.scheduler.snapshot import Snapshot

_is_consumer = tables.consumers.c.uuid == bindparam("key")
_UPDATE_CONSUMER = Statement(update(tables.consumers).where(_is_consumer))
_DELETE_CONSUMER = Statement(delete(tables.consumers).where(_is_consumer))
_DELETE_HELD = Statement(
    delete(tables.allocations).where(tables.allocations.c.consumer_uuid == bindparam("key"))
)

Growth = Mapping[str, Mapping[str, int]]
"""The net change of usage, by provider and class."""


class StaleConsumer(Conflict):
    code = "placement.concurrent_update"

    def __init__(self, uuid: str, current: Consumer | None) -> None:
        now = f"is at generation {current.generation}" if current else "does not exist (send null)"
        # Nova matches the first three words, to tell this from a race that it may retry.
        super().__init__(
            f"consumer generation conflict: {uuid} {now}. "
            f"Read GET /allocations/{uuid} again and redo your change on top of it."
        )


class DoesNotFit(Conflict):
    """Its code is the default one, which is what Placement's clients expect here."""


def write(
    tx: Transaction,
    writes: Sequence[Write],
    *,
    facts: bool = False,
    only_project: str | None = None,
) -> None:
    """Apply all the writes as one. `facts` are recorded whether or not they fit."""
    before = consumers.get_many(tx.connection, [each.consumer for each in writes])
    advanced: set[str] = set()
    for each in writes:
        current = before.get(each.consumer)
        _check_writer(each, current, only_project)
        _check_names(tx, each)
        # A provider that a consumer merely leaves for another keeps its generation.
        advanced.update(each.allocations or (current.allocations if current else ()))
    growth = _growth(writes, before)
    if not facts:
        _check_fit(tx, writes, growth)
    _store(tx, writes, before)
    _charge(tx, growth, advanced)


def delete_consumer(tx: Transaction, uuid: str, *, only_project: str | None = None) -> None:
    """Delete a plain consumer. Unlike writing nothing, this moves no provider's generation."""
    current = consumers.get(tx.connection, uuid)
    if current is None:
        raise NotFound(f"The consumer {uuid[:80]} has no allocations.")
    nothing = Write(uuid, {})
    _check_writer(nothing, current, only_project)
    _store(tx, [nothing], {uuid: current})
    _charge(tx, _growth([nothing], {uuid: current}), set())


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


def _growth(writes: Sequence[Write], before: Mapping[str, Consumer]) -> Growth:
    growth: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for sign, holders in ((1, writes), (-1, before.values())):
        for holder in holders:
            for uuid, resources in holder.allocations.items():
                for name, amount in resources.items():
                    growth[uuid][name] += sign * amount
    return growth


def _check_fit(tx: Transaction, writes: Sequence[Write], growth: Growth) -> None:
    """A write may keep or shrink a provider's excess, but never make or worsen one."""
    known = tx.snapshot.providers
    for each in writes:
        for uuid, resources in each.allocations.items():
            provider = known[uuid]
            for name, amount in resources.items():
                more = growth[uuid][name]
                # What sync found may break the unit limits, and must still be able to change hands.
                if more > 0 or not each.owner:
                    _check_units(provider, name, amount)
                if more > 0:
                    _check_room(tx.snapshot, provider, name, growth)
                if more > 0 and not each.owner and SET_ASIDE in known[provider.root_uuid].traits:
                    raise DoesNotFit(
                        f"{provider.name} is set aside for reservations.",
                        code="placement.set_aside",
                    )


def _check_units(provider: Provider, name: str, amount: int) -> None:
    inventory = provider.inventories.get(name)
    if inventory is None:
        raise DoesNotFit(f"{provider.name} has no inventory of {name}.")
    if not inventory.allows(amount):
        raise DoesNotFit(
            f"{provider.name} gives {name} from {inventory.min_unit:,} to {inventory.max_unit:,} "
            f"in steps of {inventory.step_size:,}, so not {amount:,}."
        )


def _check_room(snapshot: Snapshot, provider: Provider, name: str, growth: Growth) -> None:
    more, room = growth[provider.uuid][name], snapshot.room(provider.uuid, name)
    if more > room:
        used, capacity = provider.used.get(name, 0), provider.inventories[name].capacity
        really = f", but only {max(0, room):,} are really free" if room < capacity - used else ""
        raise DoesNotFit(
            f"{provider.name} has no room for {more:,} more {name}: "
            f"{used:,} of {capacity:,} are in use{really}."
        )
    costs = snapshot.siblings(provider.uuid, name)
    growing = [uuid for uuid in costs if growth.get(uuid, {}).get(name, 0) > 0]
    if len(growing) > 1:
        together = sum(growth[uuid][name] / costs[uuid] for uuid in growing)
        most = max(snapshot.room(uuid, name) / costs[uuid] for uuid in growing)
        if round(together - most, 6) > 0:
            names = listing(snapshot.providers[uuid].name for uuid in growing)
            raise DoesNotFit(
                f"{names} draw on the same space, which has room for {most:,.0f} more {name}, "
                f"not {together:,.0f}."
            )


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


def _charge(tx: Transaction, growth: Growth, advanced: set[str]) -> None:
    for uuid, changes in growth.items():
        provider = tx.snapshot.providers[uuid]
        sums = {name: provider.used.get(name, 0) + more for name, more in changes.items()}
        used = {name: amount for name, amount in {**provider.used, **sums}.items() if amount}
        generation, backing = provider.generation + (uuid in advanced), provider.backing
        if backing and backing.built > used.get(DISK_GB, 0):
            # Its data may still be there, so giving up an allocation frees no real space.
            backing = replace(backing, built=used.get(DISK_GB, 0))
        tx.put(replace(provider, used=used, generation=generation, backing=backing))
