"""Who uses what: sums of guests and resources by project, tag or Proxmox pool."""

from collections import defaultdict

from sqlalchemy import Connection, func, select

from placement.db.tables.claims import guests
from placement.db.tables.ledger import allocations, consumers
from placement.ledger.consumers import Usage
from placement.model import usage
from placement.model.guest import MOVE_TYPE, REPLICA_TYPE
from placement.store.guest_rows import GUESTS


def by_project(connection: Connection, only: str | None) -> dict[str, Usage]:
    """Sum what each project holds, as its quota counts that."""
    project, name = consumers.c.project, allocations.c.resource_class
    is_own = consumers.c.owner.is_(None) | consumers.c.type.not_in([MOVE_TYPE, REPLICA_TYPE])
    templates = select(guests.c.consumer_uuid).where(guests.c.template)
    which = [is_own, consumers.c.uuid.not_in(templates), *([project == only] if only else [])]
    counts = select(project, func.count()).where(*which).group_by(project)
    found = {row[0]: Usage(row[1]) for row in connection.execute(counts)}
    sums = select(project, name, func.sum(allocations.c.amount)).join_from(consumers, allocations)
    for row in connection.execute(sums.where(*which).group_by(project, name)):
        found[row[0]].resources[row[1]] = int(row[2])
    return found


def by_fact(connection: Connection, fact: str) -> dict[str | None, Usage]:
    """Sum what guests take, by `tag` or by `proxmox_pool`. None stands for those without."""
    found: dict[str | None, Usage] = defaultdict(Usage)
    for guest in GUESTS.where(connection, ~GUESTS.c.template, GUESTS.c.missing_since.is_(None)):
        names = guest.identity.tags if fact == "tag" else filter(None, [guest.facts.pool])
        for name in [*names] or [None]:
            found[name] += Usage(1, usage.by_class(guest.charge or {}))
    return found
