"""Making, renaming and deleting custom traits and resource classes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from sqlalchemy import delete, insert, select, update

from placement.db.tables.ledger import allocations, consumers, custom_names
from placement.errors import Conflict, Invalid, NotFound, listing
from placement.ledger.consumers import MANAGED
from placement.ledger.transactions import Transaction
from placement.ledger.vocabulary import STANDARD, Kind, Vocabulary

CUSTOM_NAME = re.compile(r"CUSTOM_[A-Z0-9_]{1,248}\Z")
Value = TypeVar("Value")


def created_at(vocabulary: Vocabulary, kind: Kind, name: str) -> float:
    if name not in vocabulary.names[kind]:
        raise NotFound(f"There is no {kind} {name[:255]}.")
    return vocabulary.names[kind][name]


def check_custom(kind: Kind, name: str) -> None:
    if not CUSTOM_NAME.match(name):
        raise Invalid(
            f"{name[:255]} cannot name a new {kind}. A name starts with CUSTOM_, goes on in "
            "A-Z, 0-9 and _, and has at most 255 characters."
        )


def ensure(tx: Transaction, kind: Kind, names: Iterable[str]) -> set[str]:
    """Make those of the names that do not exist yet, and return them."""
    new = {name for name in names if name not in tx.vocabulary.names[kind]}
    for name in new:
        check_custom(kind, name)
    if new:
        rows = [{"kind": kind.value, "name": name, "created_at": tx.now} for name in new]
        tx.connection.execute(insert(custom_names), rows)
        tx.reread_vocabulary()
    return new


def create(tx: Transaction, kind: Kind, name: str) -> None:
    if not ensure(tx, kind, [name]):
        raise Conflict(f"The {kind} {name} exists already.")


def remove(tx: Transaction, kind: Kind, name: str) -> None:
    _check_changeable(tx, kind, name)
    users = [
        provider.name
        for provider in tx.snapshot.providers.values()
        if name in (provider.traits if kind is Kind.TRAIT else provider.inventories)
    ]
    if users:
        raise Conflict(f"The {kind} {name} is in use by {listing(users)}.")
    _forget(tx, kind, name)


def rename_class(tx: Transaction, old: str, new: str) -> None:
    _check_changeable(tx, Kind.CLASS, old)
    if new == old:
        return
    held = allocations.c.resource_class == old
    owners = select(consumers.c.owner).join_from(consumers, allocations)
    if owner := tx.connection.scalar(owners.where(held, consumers.c.owner.is_not(None))):
        raise Conflict(f"{old} is held by {owner}, which goes by that name.", code=MANAGED)

    def renamed(by_class: Mapping[str, Value]) -> dict[str, Value]:
        return {new if name == old else name: value for name, value in by_class.items()}

    create(tx, Kind.CLASS, new)
    for provider in tx.snapshot.providers.values():
        if old in provider.inventories:
            inventories, used = renamed(provider.inventories), renamed(provider.used)
            tx.put(replace(provider, inventories=inventories, used=used))
    tx.connection.execute(update(allocations).where(held).values(resource_class=new))
    _forget(tx, Kind.CLASS, old)


def _check_changeable(tx: Transaction, kind: Kind, name: str) -> None:
    created_at(tx.vocabulary, kind, name)
    if name in STANDARD[kind]:
        raise Invalid(f"{name} is a standard {kind}, which cannot be changed or deleted.")


def _forget(tx: Transaction, kind: Kind, name: str) -> None:
    this = (custom_names.c.kind == kind.value) & (custom_names.c.name == name)
    tx.connection.execute(delete(custom_names).where(this))
    tx.reread_vocabulary()
