"""Rows as frozen dataclasses, for tables whose columns are exactly a class's fields."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Generic, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Table,
    bindparam,
    delete,
    insert,
    select,
    update,
)

Item = TypeVar("Item")


class Records(Generic[Item]):
    def __init__(self, table: Table, item_class: type[Item]) -> None:
        self.table, self.c, self._item_class = table, table.c, item_class
        self._key = [column.name for column in table.primary_key]
        this_row = [table.c[name] == bindparam(f"key_{name}") for name in self._key]
        self._insert = insert(table)
        self._update = update(table).where(*this_row)
        self._delete = delete(table).where(*this_row)

    def one(self, connection: Connection, **equal: Any) -> Item | None:
        return next(iter(self.all(connection, **equal)), None)

    def all(self, connection: Connection, **equal: Any) -> list[Item]:
        """Those with these values, none of which may be None."""
        return self._items(connection, _matching(self.table, tuple(equal)), equal)

    def where(
        self,
        connection: Connection,
        *conditions: ColumnElement[bool],
        order_by: Sequence[Any] = (),
        limit: int | None = None,
    ) -> list[Item]:
        query = select(self.table).where(*conditions).order_by(*order_by).limit(limit)
        return self._items(connection, query, {})

    def add(self, connection: Connection, item: Item) -> None:
        connection.execute(self._insert, self._columns(item))

    def save(self, connection: Connection, item: Item) -> None:
        """Update it, or add it if it is not there."""
        if not connection.execute(self._update, self._columns(item) | self._key_of(item)).rowcount:
            self.add(connection, item)

    def remove(self, connection: Connection, item: Item) -> None:
        connection.execute(self._delete, self._key_of(item))

    def _items(
        self, connection: Connection, query: Executable, values: dict[str, Any]
    ) -> list[Item]:
        return [self._item_class(**row._asdict()) for row in connection.execute(query, values)]

    def _columns(self, item: Item) -> dict[str, Any]:
        return {column.name: getattr(item, column.name) for column in self.table.c}

    def _key_of(self, item: Item) -> dict[str, Any]:
        return {f"key_{name}": getattr(item, name) for name in self._key}


@cache
def _matching(table: Table, names: tuple[str, ...]) -> Executable:
    # Building a statement costs as much as running it.
    return select(table).where(*(table.c[name] == bindparam(name) for name in names))
