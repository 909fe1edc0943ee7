"""Limits on what a project holds, through claims, plain allocations and released guests."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import bindparam, select

from placement.config.settings import Quota, Settings
from placement.db.statement import Statement, remembered
from placement.db.tables.ledger import consumers as table
from placement.errors import Conflict, listing
from placement.ledger import consumers
from placement.ledger.consumers import Usage
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.ledger.values import Write
from placement.ledger.vocabulary import standard_first
from placement.model import places, usage
from placement.model.guest import MOVE_TYPE
from placement.model.state import ClusterState
from placement.scheduler import wording
from placement.units import counted

_theirs = table.c.project == bindparam("project"), table.c.owner.startswith(places.sync_owner(""))
_RELEASED = Statement(select(table.c.user).where(*_theirs))


class TooManyGuests(Conflict):
    code = "placement.exceeded_number_of_vms"


class QuotaExceeded(Conflict):
    code = "placement.quota_exceeded"


class Limit(NamedTuple):
    limit: int | None
    used: int


@contextmanager
def enforced(tx: Transaction, settings: Settings, projects: Iterable[str]) -> Iterator[None]:
    """Refuse the enclosed writes if they take a project over a quota, or further over."""
    before = {project: _usage(tx, project) for project in projects if project in settings.quotas}
    yield
    for project, earlier in before.items():
        _compare(tx, project, settings.quotas[project], earlier, _usage(tx, project))


def check(
    tx: ReadTransaction,
    state: ClusterState,
    project: str,
    writes: Sequence[Write],
    assumed: Sequence[Write] = (),
) -> None:
    """As `enforced`, for writes yet to be made, after what the state and `assumed` suppose."""
    quota = state.settings.quotas.get(project)
    if not (writes and quota and (quota.resources or quota.claims is not None)):
        return
    stored, gone = _usage(tx, project), {each.uuid for each in state.removed}
    unsaved, amounts = [], Counter(stored.resources)
    for each in state.unsaved.values():
        if not each.claim or each.claim.revision or each.guest or each.uuid in gone:
            unsaved.append(each)
        elif each.allocations:  # A batch's new members, which are many and have no rows.
            stored.consumers += 1
            for resources in each.allocations.values():
                for name, amount in resources.items():
                    amounts[name] += amount
    stored.resources = dict(amounts)
    assumed = [
        *(each.claim.write(each.allocations) for each in unsaved if each.claim and each.consumer),
        *(each.guest.own_write({}) for each in unsaved if each.guest),
        *(Write(each.uuid, {}) for each in state.removed),
        *assumed,
    ]
    current = consumers.get_many(tx.connection, {each.consumer for each in (*assumed, *writes)})

    def after(several: Iterable[Write]) -> Usage:
        total = stored
        for uuid, write in {each.consumer: each for each in several}.items():
            for sign, holder in ((-1, current.get(uuid)), (1, write)):
                if holder and holder.project == project and holder.allocations:
                    held = usage.by_class(holder.allocations)
                    total += Usage(sign, {name: sign * amount for name, amount in held.items()})
        return total

    _compare(tx, project, quota, after(assumed), after([*assumed, *writes]))


def left(tx: ReadTransaction, settings: Settings, project: str) -> dict[str, int]:
    """Find what the project's quota has left: by class, and of `claims`."""
    if (quota := settings.quotas.get(project)) is None:
        return {}
    used = _usage(tx, project)
    found = {name: most - used.resources.get(name, 0) for name, most in quota.resources.items()}
    return found | ({} if quota.claims is None else {"claims": quota.claims - used.consumers})


def beside_use(tx: ReadTransaction, settings: Settings, project: str) -> dict[str, Limit]:
    """List a project's limits, and all that it uses: `claims` first, and then by class."""
    quota, used = settings.quotas.get(project, Quota()), _usage(tx, project)
    return {"claims": Limit(quota.claims, used.consumers)} | {
        name: Limit(quota.resources.get(name), used.resources.get(name, 0))
        for name in standard_first({*quota.resources, *used.resources})
    }


def _compare(tx: ReadTransaction, project: str, quota: Quota, before: Usage, after: Usage) -> None:
    if refusal := next(_excesses(project, quota, before, after), None):
        if released := _released_guests(tx, project):
            refusal.detail += (
                " Guests whose claims it released count too, until they are destroyed or an "
                f"admin adopts them: {listing(released, 5)}."
            )
        raise refusal


def _excesses(project: str, quota: Quota, before: Usage, after: Usage) -> Iterator[Conflict]:
    if quota.claims is not None and after.consumers > max(quota.claims, before.consumers):
        yield TooManyGuests(
            f"The project {project} holds {counted(before.consumers, 'claim')}, and its quota "
            f"(quotas.{project}.claims) is {quota.claims:,}."
        )
    for name, limit in quota.resources.items():
        held, wanted = before.resources.get(name, 0), after.resources.get(name, 0)
        if wanted > max(limit, held):
            yield QuotaExceeded(
                f"The project {project} holds {wording.quantity(name, held)} and asks for "
                f"{wording.figure(name, wanted - held)} more, but its quota "
                f"(quotas.{project}.resources) is {wording.figure(name, limit)}."
            )


def _released_guests(tx: ReadTransaction, project: str) -> list[str]:
    """List the guests that count for the project without a claim.

    Sync's consumer for a guest has the guest's label as its user.
    """
    return [row.user for row in _RELEASED.rows(tx.connection, {"project": project})]


def _usage(tx: ReadTransaction, project: str) -> Usage:
    # A guest that is moving is one guest. A plain consumer counts, since anyone can pick its type.
    # The plan of a batch asks once for each member.
    known, key = remembered(tx.connection, despite_writes=False), ("usage", project)
    if key not in known:
        known[key] = consumers.usage_by_type(tx.connection, project, but_owned=MOVE_TYPE)
    return sum(known[key].values(), Usage())
