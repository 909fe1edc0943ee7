"""Limits on what a project holds, through claims, plain allocations and released guests."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import select

from placement.config.settings import Quota, Settings
from placement.db.tables.ledger import consumers as table
from placement.errors import Conflict, listing
from placement.ledger import consumers
from placement.ledger.books import Transaction
from placement.ledger.consumers import Usage
from placement.model import places
from placement.model.guest import MOVE_TYPE


class TooManyGuests(Conflict):
    code = "placement.exceeded_number_of_vms"


class QuotaExceeded(Conflict):
    code = "placement.quota_exceeded"


@contextmanager
def enforced(tx: Transaction, settings: Settings, projects: Iterable[str]) -> Iterator[None]:
    """Refuse the enclosed writes if they take a project over a quota, or further over."""
    before = {project: _usage(tx, project) for project in projects if project in settings.quotas}
    yield
    for project, earlier in before.items():
        try:
            _check(project, settings.quotas[project], earlier, _usage(tx, project))
        except Conflict as refusal:
            if released := _released_guests(tx, project):
                refusal.detail += (
                    " Guests whose claims it released count too, until they are destroyed or an "
                    f"admin adopts them: {listing(released, 5)}."
                )
            raise


def _released_guests(tx: Transaction, project: str) -> list[str]:
    """Sync's consumer for a guest has the guest's label as its user."""
    theirs = table.c.project == project, table.c.owner.startswith(places.sync_owner(""))
    return list(tx.connection.scalars(select(table.c.user).where(*theirs)))


def _usage(tx: Transaction, project: str) -> Usage:
    # A guest that is moving is one guest. A plain consumer counts, since anyone can pick its type.
    by_type = consumers.usage_by_type(tx.connection, project, but_owned=MOVE_TYPE)
    return sum(by_type.values(), Usage())


def _check(project: str, quota: Quota, before: Usage, after: Usage) -> None:
    if quota.claims is not None and after.consumers > max(quota.claims, before.consumers):
        raise TooManyGuests(
            f"The project {project} holds {before.consumers:,} claims, and its quota "
            f"(quotas.{project}.claims) is {quota.claims:,}."
        )
    for name, limit in quota.resources.items():
        held, wanted = before.resources.get(name, 0), after.resources.get(name, 0)
        if wanted > max(limit, held):
            raise QuotaExceeded(
                f"The project {project} holds {held:,} {name} and asks for {wanted - held:,} more, "
                f"but its quota (quotas.{project}.resources) is {limit:,}."
            )
