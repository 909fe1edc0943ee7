"""What a roll does at each stage of a node.

A stage looks at the ledger, and gives either what it waits for or an action. Actions run under the
write lock, and give the roll's next position. A `Refusal` from either stops the roll.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from placement.claims import cordons, moves
from placement.config.settings import Settings
from placement.errors import Conflict
from placement.jobs import node_work
from placement.jobs.engine import ACTIVE, JOBS, Job, JobData, JobState, Step, cancel
from placement.jobs.node_work import EMPTY, HEALTHY, QUORUM, REBOOT, RESTARTED, SEEN
from placement.lazy import cached_property
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import places
from placement.operations import capacity, drain_progress, drains, returns, shutdowns, spare
from placement.operations.apply import StalePlan
from placement.operations.drain_progress import Progress
from placement.operations.drain_record import Stored as Drain
from placement.operations.drain_record import with_details
from placement.operations.drains import SHUTDOWN, DrainRequest, InRoll
from placement.operations.roll_record import (
    STAGES,
    Position,
    RollRequest,
    Stage,
    Stored,
    entering,
    request_of,
    step_of,
)
from placement.planning import ha
from placement.planning.emptying import Terms
from placement.planning.plan import Stuck
from placement.planning.roll import avoided
from placement.scheduler.model import Provider
from placement.scheduler.names import CORDONED, DISABLED_BECAUSE
from placement.store import gaps, plan_rows
from placement.store.plan_rows import PLANS

Action = Callable[[Transaction], Position]
Outcome = str | Action
FINISHED = "finished"
"""The stage that ends a node's step."""


@dataclass(frozen=True)
class Turn:
    """One look at a roll."""

    tx: ReadTransaction
    settings: Settings
    stored: Stored

    @property
    def position(self) -> Position:
        return self.stored.details["position"]

    @property
    def who(self) -> str:
        return self.stored.details["who"]

    @property
    def cluster(self) -> str:
        return self.stored.cluster or ""

    @property
    def name(self) -> str:
        return step_of(self.stored)["node"]

    @property
    def why(self) -> str:
        return self.request.reason or f"{self.name} is being rolled."

    @cached_property
    def request(self) -> RollRequest:
        return request_of(self.stored)

    @cached_property
    def node(self) -> Provider:
        if node := self.tx.snapshot.providers.get(step_of(self.stored)["node_uuid"]):
            return node
        raise Conflict(f"{self.name} has left the cluster.")

    @cached_property
    def drain(self) -> Drain:
        stored = plan_rows.drain_of(self.tx.connection, self.node.uuid)
        if stored is None:
            raise Conflict(f"The drain of {self.name} is gone.")
        return stored

    @cached_property
    def progress(self) -> Progress:
        return drain_progress.of(self.tx, self.settings, self.node)

    @cached_property
    def jobs(self) -> list[Job]:
        return JOBS.where(self.tx.connection, JOBS.c.id.in_(self.position["jobs"]))

    def onward(self, tx: Transaction) -> Position:
        """Go to the next stage that this roll has."""
        later = STAGES[STAGES.index(Stage(self.position["stage"])) + 1 :]
        return entering(next((each for each in later if self._has(each)), FINISHED), tx.now)

    def _has(self, stage: Stage) -> bool:
        request, passed = self.request, self.position.get("passed", ())
        if stage in (Stage.BEFORE, Stage.WORK, Stage.AFTER):
            return request.pauses_at(stage) and stage not in passed
        needs = {
            Stage.HOLDING_FOR_HA: request.ha_maintenance and Stage.BEFORE not in passed,
            Stage.LEFT_TO_HA: request.ha_maintenance,
            Stage.CHECKING_AGAIN: request.stuck == SHUTDOWN,
            Stage.SHUTTING_DOWN: request.stuck == SHUTDOWN,
            Stage.VERIFYING: self._has(Stage.WORK),
            Stage.REBOOTING: request.reboot or request.expect_reboot,
        }
        return needs.get(stage, True)


def terms_for(tx: ReadTransaction, settings: Settings, cluster: str, request: RollRequest) -> Terms:
    terms = Terms(stopped_stay=True, guestless_stay_until=tx.now - drain_progress.BUILD_GRACE)
    if not request.ha_maintenance:
        return terms
    census = spare.censuses(tx, settings, {cluster: 0})[cluster]
    return replace(terms, ha=(census, capacity.ha_scheduler(tx, settings, cluster)))


def _checking(turn: Turn) -> Outcome:
    if not turn.jobs:
        begin = _beginning(turn, [HEALTHY, QUORUM])
        was = turn.node.labels.get(DISABLED_BECAUSE) == places.IN_MAINTENANCE
        return lambda tx: {**begin(tx), "in_maintenance": was}
    return _following(turn)


def _emptying(turn: Turn) -> Outcome:
    if outcome := _while_moving(turn, f"Guests are leaving {turn.name}."):
        return outcome
    if turn.position["planned"] and not turn.progress.unplanned:
        return turn.onward
    planned = _plan_drain(turn.tx, turn)
    if turn.position["planned"] and not (planned.emptying.plan.moves or _has_news(turn, planned)):
        return _awaiting(turn, planned.left)

    def hold(tx: Transaction) -> Position:
        drains.carry_out(tx, turn.settings, planned, turn.who)
        return {"planned": planned.is_last_part, "since": tx.now}

    return hold


def _while_moving(turn: Turn, message: str) -> Outcome | None:
    """Give up held moves that would no longer work, and wait for the others."""
    if drains.misfits(turn.tx, turn.settings, turn.node):
        return _doing(lambda tx: drains.fail_misfits(tx, turn.settings, turn.node, turn.who))
    if turn.position["planned"]:
        _check(turn.progress)
        if turn.progress.is_moving:
            return message
    return None


def _has_news(turn: Turn, planned: drains.Planned) -> bool:
    listed = {each["vmid"] for each in turn.progress.shutdowns}
    return any(each.workload.vmid not in listed for each in planned.to_shut_down)


def _plan_drain(tx: ReadTransaction, turn: Turn) -> drains.Planned:
    asked, details = turn.request, turn.stored.details
    request = DrainRequest(
        migrate=asked.migrate,
        stuck=SHUTDOWN if asked.stuck == SHUTDOWN else "leave",
        stopped="stay",
        storage=asked.storage,
        bwlimit=asked.bwlimit,
        reason=turn.why,
    )
    nodes = [step["node_uuid"] for step in details["steps"]]
    terms = replace(
        terms_for(tx, turn.settings, turn.cluster, asked),
        avoided=avoided(nodes, details["at"], return_guests=asked.return_guests),
    )
    roll = InRoll(
        terms, asked.return_guests, {each["vmid"] for each in step_of(turn.stored)["stuck"]}
    )
    planned = drains.plan(tx, turn.settings, turn.node.uuid, request, roll)
    if stuck := [s for s in planned.left if s.workload.uuid not in planned.emptying.passing]:
        raise Conflict(f"{turn.name} cannot be emptied, because {drains.why_stuck(stuck)}")
    return planned


def _awaiting(turn: Turn, stuck: Sequence[Stuck]) -> str:
    """Wait for what is locked or being built, for up to `job_timeout`."""
    tx, why = turn.tx, "".join(f"{each.workload.label}: {each.why}" for each in stuck[:1])
    timeout = turn.settings.cluster[turn.cluster].job_timeout
    if turn.position["since"] <= gaps.read(tx.connection, turn.settings, tx.now).before(
        tx.now, timeout
    ):
        raise Conflict(f"Gave up waiting (job_timeout). {why}")
    return f"It waits for {why or 'sync.'}"


def _holding_for_ha(turn: Turn) -> Outcome:
    """Hold anew, since HA chooses by how the other guests stand now."""
    own = [m for m in turn.progress.moves if m.get("by_ha")]
    is_at_work = not ha.is_available(turn.node) or any(m["state"] != "held" for m in own)
    if not own or is_at_work:
        return turn.onward
    uuids = turn.drain.details["left_to_ha"]

    def hold(tx: Transaction) -> Position:
        for uuid in uuids:
            moves.fail(tx, uuid, turn.who, "Its target was chosen anew.")
        is_held = False
        while not is_held:
            planned = _plan_drain(tx, turn)
            drains.carry_out(tx, turn.settings, planned, turn.who)
            is_held = planned.is_last_part
        return turn.onward(tx)

    return hold


def _left_to_ha(turn: Turn) -> Outcome:
    _check(turn.progress)
    if any(each.get("by_ha") or each["state"] == "migrating" for each in turn.progress.moves):
        return f"It waits for HA to empty {turn.name}, after `{ha.maintenance_command(turn.name)}`."
    return turn.onward


def _checking_again(turn: Turn) -> Outcome:
    if not turn.progress.shutdowns:
        return turn.onward
    return _unless_refilled(turn) or _working(turn, [HEALTHY, QUORUM])


def _shutting_down(turn: Turn) -> Outcome:
    drain, node = turn.drain, turn.node
    if any(each["job"] is None for each in drain.details["shutdowns"]):
        return _doing(lambda tx: shutdowns.begin(tx, drain, node))
    _check(turn.progress)
    if any(each["state"] != drain_progress.STOPPED for each in turn.progress.shutdowns):
        return f"The guests that cannot leave {turn.name} are shutting down."
    return turn.onward


def _verifying(turn: Turn) -> Outcome:
    outcome = _unless_refilled(turn) or _working(turn, [HEALTHY, QUORUM, EMPTY])
    if outcome != turn.onward:
        return outcome
    return lambda tx: {**turn.onward(tx), "down_since": tx.now}


def _rebooting(turn: Turn) -> Outcome:
    position = turn.position
    if turn.request.reboot and not position.get("rebooted"):
        is_sent = any(job.sent_at is not None or job.data.get("rebooted") for job in turn.jobs)
        return (not is_sent and _unless_refilled(turn)) or _working(turn, [REBOOT, RESTARTED])
    return _working(turn, [RESTARTED], {"since": position["down_since"]})


def _recovering(turn: Turn) -> Outcome:
    data: JobData = {"in_maintenance": turn.position["in_maintenance"]}
    return _working(turn, [HEALTHY, SEEN], data)


def _starting(turn: Turn) -> Outcome:
    drain, node = turn.drain, turn.node
    if drain.details["shutdowns"] and not turn.position["planned"]:
        return lambda tx: {
            "jobs": shutdowns.start_again(tx, drain, node, turn.who, by_roll=True),
            "planned": True,
        }
    return _following(turn)


def _returning(turn: Turn) -> Outcome:
    if outcome := _while_moving(turn, f"Guests are returning to {turn.name}."):
        return outcome
    planned = returns.plan(turn.tx, turn.settings, turn.node.uuid, by_roll=True)
    plan, passing = planned.emptying.plan, planned.emptying.passing
    if plan.moves or not turn.position["planned"]:

        def hold(tx: Transaction) -> Position:
            returns.carry_out(tx, turn.settings, planned, turn.who, migrate=turn.request.migrate)
            return {"planned": True, "since": tx.now}

        return hold
    if waiting := [each for each in plan.unplaced if each.workload.uuid in passing]:
        return _awaiting(turn, waiting)
    return turn.onward


def _restarting(turn: Turn) -> Outcome:
    drain, node = turn.drain, turn.node
    if turn.position["planned"]:
        return _following(turn)
    return lambda tx: {"jobs": shutdowns.start_returned(tx, drain, node, turn.who), "planned": True}


def reopen(tx: Transaction, turn: Turn) -> None:
    """Leave the node as it was found. An operator's own cordon and drain stay."""
    node = tx.snapshot.providers[turn.node.uuid]
    drain = plan_rows.drain_of(tx.connection, node.uuid)
    if drain is None:
        raise StalePlan
    if drain.details.pop("was_cordoned") and CORDONED in node.traits:
        away = [each for each in drain.details["away"] if not each["by_roll"]]
        down = [each for each in drain.details["shutdowns"] if not each["by_roll"]]
        PLANS.save(tx.connection, with_details(drain, away=away, shutdowns=down, returning=False))
    else:
        PLANS.remove(tx.connection, drain)
        cordons.lift(tx, node, turn.who, f"The roll is done with {turn.name}.")


def _unless_refilled(turn: Turn) -> Action | None:
    """Go back to emptying if a guest has come to the node, or has been started there."""
    _check(turn.progress)
    if not (turn.progress.unplanned or turn.progress.is_moving):
        return None
    seen = turn.jobs

    def go_back(tx: Transaction) -> Position:
        if JOBS.where(tx.connection, JOBS.c.id.in_([job.id for job in seen])) != seen:
            raise StalePlan
        for job in (job for job in seen if job.state in ACTIVE):
            cancel(tx, job, f"{turn.name} is to be emptied again.")
        return {**entering(Stage.EMPTYING, tx.now), "planned": True}

    return go_back


def _working(turn: Turn, steps: Sequence[Step], data: JobData | None = None) -> Outcome:
    return _following(turn) if turn.jobs else _beginning(turn, steps, data)


def _beginning(turn: Turn, steps: Sequence[Step], more: JobData | None = None) -> Action:
    data: JobData = {"trust_quorum": turn.request.trust_quorum, **(more or {})}
    node = turn.node
    return lambda tx: {"jobs": [node_work.start(tx, node, steps, data, turn.who, turn.why).id]}


def _in_words(turn: Turn, job: Job) -> str:
    if job.kind != node_work.NODE_WORK.name:
        return f"Starting {job.subject}."
    if turn.position["stage"] == Stage.REBOOTING:
        return f"Rebooting {turn.name}."
    return f"Checking {turn.name} and the cluster."


def _following(turn: Turn) -> Outcome:
    """Wait for the stage's jobs."""
    if job := next((job for job in turn.jobs if job.state in ACTIVE), None):
        return job.message or _in_words(turn, job)
    if job := next((job for job in turn.jobs if job.state == JobState.FAILED), None):
        about = "" if job.kind == node_work.NODE_WORK.name else f"{job.subject} did not start: "
        failed: Position = {"failure": f"{about}{job.error}", "unsure": "unsure" in job.data}
        if job.data.get("rebooted"):
            failed |= {"rebooted": True, "down_since": job.data["since"]}
        return lambda _: failed
    return turn.onward


def _check(progress: Progress) -> None:
    if progress.failures:
        raise Conflict(progress.failures[0])


def _doing(work: Callable[[Transaction], None]) -> Action:
    def action(tx: Transaction) -> Position:
        work(tx)
        return {}

    return action


BY_STAGE: dict[str, Callable[[Turn], Outcome]] = {
    Stage.CHECKING: _checking,
    Stage.EMPTYING: _emptying,
    Stage.HOLDING_FOR_HA: _holding_for_ha,
    Stage.LEFT_TO_HA: _left_to_ha,
    Stage.CHECKING_AGAIN: _checking_again,
    Stage.SHUTTING_DOWN: _shutting_down,
    Stage.VERIFYING: _verifying,
    Stage.REBOOTING: _rebooting,
    Stage.RECOVERING: _recovering,
    Stage.STARTING: _starting,
    Stage.RETURNING: _returning,
    Stage.RESTARTING: _restarting,
}
"""A pause has none: only `continue` ends it."""
