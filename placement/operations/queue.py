"""Serving the claims that wait, in their order.

The leader remembers why each one waits, and judges it again only once something has been freed or
changed. What no provider shows, such as a VMID that has cooled down, a few spot checks find.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice

from sqlalchemy import func, select

from placement.config.settings import Settings
from placement.db.statement import Statement
from placement.ledger.transactions import Ledger, ReadTransaction
from placement.model import places
from placement.model.claim import Claim
from placement.model.workload import Workload
from placement.operations import queue_turns
from placement.operations.waiters import WAITERS
from placement.scheduler.snapshot import Snapshot
from placement.store.claim_rows import CLAIMS

MOST_IN_VAIN = 25
"""Of one project's waiters in one round. Its others have the next, after other projects'."""
SPOT_CHECKS = 2
"""In each round, so many of a project's first waiters, and as many of its longest unjudged."""
QUIET_LOAD = 200
"""While nothing changes, the leader skips a round for every so many waiters."""
_MOST_RESTS = 10
_BATCH = 100
_OUTLINE = Statement(
    select(
        func.count().label("length"),
        func.count(WAITERS.c.promise).label("promises"),
        func.max(WAITERS.c.position).label("last"),
        func.min(WAITERS.c.until).label("first_end"),
        func.max(WAITERS.c.until).label("last_end"),
    )
)
_LINE = Statement(
    select(
        WAITERS.c.claim_uuid,
        WAITERS.c.until,
        WAITERS.c.promise.is_not(None).label("has_promise"),
        WAITERS.c.victims,
        WAITERS.c.ready_at,
    ).order_by(WAITERS.c.position)
)


@dataclass
class _Known:
    project: str
    needs: int
    """Equal for claims that would be refused alike."""
    skips_queue: bool
    keeps: frozenset[str] = frozenset()
    """The nodes that it could use, and so keeps from those behind it."""
    judged_in: int = 0
    """The round. A newcomer has 0."""
    is_due: bool = True


class Queue:
    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}
        self._snapshot = Snapshot()
        self._settings: Settings | None = None
        self._round = 0
        self._outdated: set[str] = set()
        """The projects whose waiters were judged before the last change."""
        self._behind: set[str] = set()
        """Those that the last round left unfinished. They finish before they start over."""
        self._outline: object = None
        self._rests_left = 0
        """Earned by a round that had nothing to do but spot checks, which found nothing."""

    def serve(self, ledger: Ledger, settings: Settings) -> None:
        """Give each waiting claim its turn.

        Each waiter that lacks capacity keeps those behind it off the nodes that it could use.
        """
        with ledger.read() as reading:
            if self._may_rest(reading, settings):
                return
            line = _LINE.rows(reading.connection)
            self._catch_up(reading, settings, [each.claim_uuid for each in line])
        if not line:
            return
        self._round += 1
        nodes, checked = places.select(self._snapshot, places.is_node), set(self._spot_checks())
        awaited: frozenset[str] = frozenset()
        refused: set[int] = set()
        in_vain: Counter[str] = Counter()
        behind: set[str] = set()
        passed_over: set[str] = set()
        called_back: set[str] = set()
        is_all_awaited, is_settled = False, True
        for row in line:
            uuid, known, now = row.claim_uuid, self._known[row.claim_uuid], ledger.clock()
            project, is_over = known.project, row.until <= now
            is_shut_out = known.needs in refused or (is_all_awaited and not known.skips_queue)
            if row.has_promise or (is_shut_out and not is_over):
                known.keeps, known.is_due = frozenset(), True
                if row.has_promise and not row.victims and (row.ready_at or now) <= now:
                    queue_turns.hand_over(ledger, settings, uuid)
                continue
            if (known.is_due or is_over) and in_vain[project] >= MOST_IN_VAIN:
                behind.add(project)
            if project in behind or not (known.is_due or is_over or uuid in checked):
                passed_over.add(project)
            else:
                in_doubt = project in self._outdated or not known.is_due
                is_next = is_over or not (in_doubt and project in passed_over)
                try:
                    keeps = queue_turns.try_one(ledger, settings, uuid, awaited, is_next=is_next)
                except queue_turns.OutOfTurn:
                    called_back.add(project)
                    behind.add(project)
                    continue
                in_vain[project] += keeps is not None or is_over
                is_settled &= not known.is_due and keeps == known.keeps
                if not self._judge(uuid, keeps):
                    continue
            refused.add(known.needs)
            if known.keeps and not is_over:
                awaited |= known.keeps
                is_all_awaited = nodes <= awaited
        if is_settled and not (behind or self._outdated):
            self._rests_left = min(_MOST_RESTS, len(line) // QUIET_LOAD)
        self._behind = behind - called_back
        self._outdated |= called_back

    def _may_rest(self, tx: ReadTransaction, settings: Settings) -> bool:
        """Say whether this round could do no more than spot checks, and had them lately."""
        [outline], before = _OUTLINE.rows(tx.connection), self._outline
        self._outline = outline
        is_quiet = (
            self._rests_left > 0
            and outline == before
            and not outline.promises
            and tx.now < outline.first_end
            and settings is self._settings
            and not _has_gained(self._snapshot, tx.snapshot)
        )
        self._rests_left = self._rests_left - 1 if is_quiet else 0
        return is_quiet

    def _judge(self, uuid: str, keeps: frozenset[str] | None) -> bool:
        """Remember the outcome of a waiter's turn, and say whether it still waits."""
        known = self._known[uuid]
        # What a spot check has found, or nodes that are no longer kept, may help the others too.
        if known.keeps.difference(keeps or ()) or (keeps is None and not known.is_due):
            self._start_over({each.project for each in self._known.values()})
        if keeps is None:
            del self._known[uuid]
        else:
            known.keeps, known.is_due, known.judged_in = keeps, False, self._round
        return keeps is not None

    def _start_over(self, projects: set[str]) -> None:
        projects |= self._outdated
        self._outdated = projects & self._behind
        for each in self._known.values() if projects != self._outdated else ():
            each.is_due |= each.project in projects and each.project not in self._behind

    def _catch_up(self, tx: ReadTransaction, settings: Settings, uuids: Sequence[str]) -> None:
        before = self._known if settings is self._settings else {}
        known = self._known = {uuid: before[uuid] for uuid in uuids if uuid in before}
        has_left = any(before[uuid].keeps for uuid in before.keys() - known.keys())
        has_changed = known and (has_left or _has_gained(self._snapshot, tx.snapshot))
        self._start_over({each.project for each in known.values()} if has_changed else set())
        new = (uuid for uuid in uuids if uuid not in before)
        while some := list(islice(new, _BATCH)):  # Their requests may be large.
            for claim in CLAIMS.where(tx.connection, CLAIMS.c.uuid.in_(some)):
                known[claim.uuid] = _Known(
                    claim.project, _needs(settings, claim), claim.asked.skips_queue
                )
        self._known = {uuid: known[uuid] for uuid in uuids}
        self._snapshot, self._settings = tx.snapshot, settings

    def _spot_checks(self) -> Iterator[str]:
        unlike: dict[str, dict[int, str]] = defaultdict(dict)
        for uuid, each in self._known.items():
            unlike[each.project].setdefault(each.needs, uuid)
        for own in unlike.values():
            yield from islice(own.values(), SPOT_CHECKS)
            rest = islice(own.values(), SPOT_CHECKS, None)
            yield from nsmallest(SPOT_CHECKS, rest, key=lambda uuid: self._known[uuid].judged_in)


def _has_gained(before: Snapshot, now: Snapshot) -> bool:
    """Say whether a provider has freed something, or has changed in more than usage."""
    if now.reshaped_since(before):
        return True
    pairs = ((each, now.providers[uuid]) for uuid, each in before.providers.items())
    changed = ((old, new) for old, new in pairs if old is not new)
    return any(new.used.get(name, 0) < n for old, new in changed for name, n in old.used.items())


def _needs(settings: Settings, claim: Claim) -> int:
    asked = claim.asked
    rank = asked.priority if asked.preempt else None
    rights = (rank, asked.reservation, asked.preemptible, not asked.create)
    rules = Workload(claim.uuid, claim=claim).selected_by(settings)
    return hash(repr((claim.project, asked.shape, asked.constraints, asked.ip_pool, rights, rules)))
