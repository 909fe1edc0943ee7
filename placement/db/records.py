"""Rows as frozen dataclasses, for tables whose columns are exactly a class's fields."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    bindparam,
    delete,
    insert,
    select,
    update,
)

from placement.db.statement import Statement, remembered

Item = TypeVar("Item")


class Records(Generic[Item]):
    def __init__(self, table: Table, item_class: type[Item]) -> None:
        self.table, self.c, self._item_class = table, table.c, item_class
        self._key = [column.name for column in table.primary_key]
        this_row = [table.c[name] == bindparam(f"key_{name}") for name in self._key]
        self._insert = Statement(insert(table))
        self._update = Statement(update(table).where(*this_row))
        self._delete = Statement(delete(table).where(*this_row))

    def one(self, connection: Connection, **equal: Any) -> Item | None:
        return next(iter(self.all(connection, **equal)), None)

    def all(self, connection: Connection, **equal: Any) -> list[Item]:
        """Return the records with these values, none of which may be None."""
        return self._items(_matching(self.table, tuple(equal)).rows(connection, equal))

    def whole(self, connection: Connection) -> Sequence[Item]:
        """Return all of a small table. The writers that share a commit read it once."""
        known: dict[Any, Sequence[Item]] = remembered(connection)
        if self not in known:
            known[self] = self.all(connection)
        return known[self]

    def where(
        self,
        connection: Connection,
        *conditions: ColumnElement[bool],
        order_by: Sequence[Any] = (),
        limit: int | None = None,
    ) -> list[Item]:
        query = select(self.table).where(*conditions).order_by(*order_by).limit(limit)
        return self._items(connection.execute(query))

    def add(self, connection: Connection, item: Item) -> None:
        self._forget(connection)
        self._insert.defer(connection, self._columns(item))

    def save(self, connection: Connection, item: Item) -> None:
        """Update it, or add it if it is not there."""
        self._forget(connection)
        if not self._update.run(connection, self._columns(item) | self._key_of(item)):
            self.add(connection, item)

    def remove(self, connection: Connection, item: Item) -> None:
        self._forget(connection)
        self._delete.run(connection, self._key_of(item))

    def _forget(self, connection: Connection) -> None:
        remembered(connection).pop(self, None)

    def _items(self, rows: Iterable[Any]) -> list[Item]:
        return [self._item(row._asdict()) for row in rows]

    def _item(self, columns: dict[str, Any]) -> Item:
        return self._item_class(**columns)

    def _column(self, item: Item, name: str) -> Any:
        return getattr(item, name)

    def _columns(self, item: Item) -> dict[str, Any]:
        return {column.name: self._column(item, column.name) for column in self.table.c}

    def _key_of(self, item: Item) -> dict[str, Any]:
        return {f"key_{name}": getattr(item, name) for name in self._key}


@cache
def _matching(table: Table, names: tuple[str, ...]) -> Statement:
    return Statement(select(table).where(*(table.c[name] == bindparam(name) for name in names)))
