"""Reading consumers, and what they hold."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache

from sqlalchemy import ColumnElement, Connection, bindparam, func, null, select, union_all

from placement.db.database import Record
from placement.db.statement import Statement
from placement.db.tables.ledger import allocations, consumers
from placement.ledger.values import Consumer

MANAGED = "placement.consumer.managed"
"""The code of a refusal to change a consumer that has an owner."""

_HOLDINGS = select(
    consumers, allocations.c.provider_uuid, allocations.c.resource_class, allocations.c.amount
).join_from(consumers, allocations)
_ONE = Statement(_HOLDINGS.where(consumers.c.uuid == bindparam("uuid")))
_SEVERAL = _HOLDINGS.where(consumers.c.uuid.in_(bindparam("uuids", expanding=True)))


@dataclass
class Usage:
    consumers: int = 0
    resources: dict[str, int] = field(default_factory=dict)

    def __add__(self, other: "Usage") -> "Usage":
        names = self.resources | other.resources
        summed = {n: self.resources.get(n, 0) + other.resources.get(n, 0) for n in names}
        return Usage(self.consumers + other.consumers, summed)


def get(connection: Connection, uuid: str) -> Consumer | None:
    return _assemble(_ONE.rows(connection, {"uuid": uuid})).get(uuid)


def get_many(connection: Connection, uuids: Collection[str]) -> dict[str, Consumer]:
    if len(uuids) == 1:
        return _assemble(_ONE.rows(connection, {"uuid": next(iter(uuids))}))
    return _assemble(connection.execute(_SEVERAL, {"uuids": list(uuids)}))


def everyone(connection: Connection) -> dict[str, Consumer]:
    return _assemble(connection.execute(_HOLDINGS))


def on_providers(connection: Connection, uuids: Collection[str]) -> dict[str, Consumer]:
    """Whoever holds anything on these providers, with all that they hold anywhere."""
    there = select(allocations.c.consumer_uuid).where(allocations.c.provider_uuid.in_(uuids))
    return _assemble(
        connection.execute(_HOLDINGS.where(consumers.c.uuid.in_(there.correlate(None))))
    )


def holding_on(connection: Connection, uuids: Collection[str], *, but_owned: str) -> set[str]:
    """Name whoever holds anything on these providers. `but_owned` is as for `usage_by_type`."""
    there = allocations.c.provider_uuid.in_(uuids), _is_not_owned(but_owned)
    return set(
        connection.scalars(select(consumers.c.uuid).join_from(consumers, allocations).where(*there))
    )


def _is_not_owned(kind: str) -> ColumnElement[bool]:
    return consumers.c.owner.is_(None) | consumers.c.type.is_distinct_from(kind)


def usage_by_type(
    connection: Connection, project: str, user: str | None = None, *, but_owned: str | None = None
) -> dict[str | None, Usage]:
    """Sum a project's usage by consumer type.

    `but_owned` leaves out the consumers of that type that have an owner.
    """
    rows = _summing(bool(user), but_owned).rows(connection, {"project": project, "user": user})
    usages = {kind: Usage(int(amount)) for kind, name, amount in rows if name is None}
    for kind, name, amount in rows:
        if name is not None:
            usages[kind].resources[name] = int(amount)
    return usages


@cache
def _summing(by_user: bool, but_owned: str | None) -> Statement:
    """For each type, a row without a class counts the consumers."""
    whose = [consumers.c.project == bindparam("project")]
    whose += [consumers.c.user == bindparam("user")] if by_user else []
    whose += [_is_not_owned(but_owned)] if but_owned else []
    kind, name = consumers.c.type, allocations.c.resource_class
    sums = select(kind, name, func.sum(allocations.c.amount).label("amount"))
    sums = sums.join_from(consumers, allocations).where(*whose).group_by(kind, name)
    counts = select(kind, null(), func.count()).where(*whose).group_by(kind)
    return Statement(union_all(sums, counts))


def _assemble(rows: Iterable[Record]) -> dict[str, Consumer]:
    found: dict[str, Consumer] = {}
    for *head, provider, resource_class, amount in rows:
        if head[0] not in found:
            found[head[0]] = Consumer(*head)
        found[head[0]].allocations.setdefault(provider, {})[resource_class] = amount
    return found
