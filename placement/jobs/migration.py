"""The job that carries out a move. Where the guest is decides how it ends, not what a task says."""

from contextlib import suppress
from dataclasses import replace

from placement.claims import moves
from placement.jobs import consent, engine
from placement.jobs.consent import ALLOW_MIGRATE
from placement.jobs.engine import Job, JobData, JobFailed, Kind, Run, Step, Wait
from placement.jobs.migration_spec import MigrationSpec
from placement.ledger import allocations
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import places
from placement.model.claim import State
from placement.model.guest import Guest
from placement.model.move import CannotMove, Move, MoveState
from placement.model.workload import Workload
from placement.planning.blockers import misfit_of_held
from placement.proxmox import GuestRow, ProxmoxError, Upid, parse_upid
from placement.proxmox.tasks import cause_in
from placement.scheduler.names import DISABLED, DISABLED_BECAUSE
from placement.store import events, guest_rows, move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES
from placement.store.plan_rows import PLANS
from placement.store.state import load_state
from placement.store.workloads import load_workload

HA_TIMEOUT = 180.0
"""Seconds for the HA manager to take up a request. It looks every ten."""
_TASKS = ("qmigrate", "vzmigrate")
_STARTS = ("qmstart", "vzstart")
_HA_AT_WORK = ("migrate", "relocate")


def start(
    tx: Transaction, workload: Workload, who: str, why: str, *, homeward: bool = False
) -> None:
    """Have the service carry out the workload's move, if it has a guest.

    A guest that is `homeward` may enter a node that its operator has closed to new ones.
    """
    guest, move = workload.guest, workload.moving
    if guest and move:
        data: JobData = {
            "vmid": guest.vmid,
            "move": move.migration_uuid,
            "source": move.source,
            "target": move.target,
            "homeward": homeward,
        }
        whose = {"cluster": guest.cluster, "consumer_uuid": workload.uuid}
        told = {"subject": workload.subject, "project": workload.project, "who": who, "why": why}
        engine.start(tx, MIGRATE, data, **whose, **told)
        events.record(tx, who, "migration_queued", workload.subject, why, workload.project)


def by_move(reading: ReadTransaction) -> dict[str, Job]:
    """The active jobs, by their move's `migration_uuid`."""
    return {job.data["move"]: job for job in engine.active(reading.connection, kind=MIGRATE.name)}


def has_started(job: Job) -> bool:
    return job.sent_at is not None or job.task is not None or job.steps[0] != "migrate"


def check_may_end(tx: ReadTransaction, consumer_uuid: str, *, as_arrived: bool) -> None:
    """Refuse to end a move that the service is carrying out.

    That would free the very resources that the guest is using, or is bound for.
    """
    for job in engine.active(tx.connection, consumer_uuid=consumer_uuid, kind=MIGRATE.name):
        if _its_move(tx, job) and (as_arrived or has_started(job)):
            raise CannotMove(
                f"The service is migrating it to {job.data['target']}, and will end the move "
                "itself. Only an admin can end it sooner."
            )


def hold_arrival(tx: Transaction, consumer_uuid: str) -> None:
    """Keep the target of a guest that has set out, before its move is forgotten."""
    move = move_rows.under_way(tx.connection, consumer_uuid)
    guest = GUESTS.one(tx.connection, consumer_uuid=consumer_uuid) if move else None
    if move is None or guest is None or guest.missing_since is not None:
        return
    job = by_move(tx).get(move.migration_uuid)
    if was_seen(guest) or (job and has_started(job)):
        arriving = load_workload(tx, consumer_uuid).local(tx.snapshot)
        allocations.write(tx, [guest.arrival_write(arriving)], force=True)


def was_seen(guest: Guest | None) -> bool:
    """Whether sync last saw the guest migrating, by anyone's hand."""
    return guest is not None and guest.facts.is_migrating


def _migrate(run: Run) -> Upid | None:
    row = _locate(run)
    if row.ref.node != run.job.data["source"]:
        return None
    if task := _task_under_way(run):
        run.remember(task=str(task))
        return task
    if row.ha_state in _HA_AT_WORK:
        raise Wait("The HA manager is moving it.")
    _await_ha(run)
    with run.term.ledger.read() as reading:
        _spec(run, reading)
    if row.lock:
        raise Wait(f"The guest {row.ref.vmid} is locked ({row.lock}).")
    run.await_earlier_write()
    running = bool(run.actions.status(row.ref).running)
    _check_still_works(run, row, running)
    run.remember(was_running=running)
    # Once the intent is committed it counts as started, and a stop no longer holds it back.
    task = run.send(lambda: _send(run, row, running), check=lambda tx: _spec(run, tx))
    run.remember(task=str(task))
    return task


def _check_still_works(run: Run, row: GuestRow, running: bool) -> None:
    """Judge the move again: Proxmox shuts a container down before it refuses, or crashes a VM."""
    with run.term.ledger.read() as reading:
        workload = load_workload(reading, run.job.consumer_uuid)
        state = load_state(reading, run.settings, [workload])
    if workload.guest and workload.moving:
        if running and workload.guest.facts.running is False:
            raise Wait("It has been started since sync last saw it.")
        facts, config = workload.guest.facts, run.actions.config(row.ref)
        if facts.cpu_models is None or facts.needs_digest != config.needs_digest:
            raise Wait("Sync has yet to read its config as it is now.")
        target = state.snapshot.providers[workload.moving.target_uuid]
        if why := misfit_of_held(state, workload, target):
            raise JobFailed(why)


def _send(run: Run, row: GuestRow, running: bool) -> Upid:
    with run.term.ledger.read() as reading:
        spec = _spec(run, reading)
    return run.actions.migrate(
        row.ref,
        spec.target,
        online=running,
        restart=running,
        local_disks=running,
        target_storage=spec.storages,
        bwlimit=spec.bwlimit,
    )


def _spec(run: Run, reading: ReadTransaction) -> MigrationSpec:
    """Say how to migrate. Raises unless that is still allowed and wanted."""
    job = run.job
    if not run.cluster.allow_migrate:
        raise JobFailed(consent.is_off(job.cluster, ALLOW_MIGRATE))
    move = _its_move(reading, job)
    guest = GUESTS.one(reading.connection, consumer_uuid=job.consumer_uuid)
    if move is None or guest is None:
        raise JobFailed("Its move was ended by other hands.")
    if CLAIMS.one(reading.connection, uuid=job.consumer_uuid, state=State.DESTROYING):
        raise JobFailed("Its claim is being destroyed.")
    plan = PLANS.one(reading.connection, uuid=move.plan_uuid) if move.plan_uuid else None
    if plan and plan.stopped and not has_started(job):
        raise Wait("Its plan has been stopped, and its move is about to be called off.")
    target = reading.snapshot.providers[move.target_uuid]
    if target.labels.get(DISABLED_BECAUSE) == places.UNSEEN:
        raise Wait(f"Sync has yet to see {move.target} again.")
    if DISABLED in target.traits and not (job.data.get("homeward") and places.is_up(target)):
        raise JobFailed(f"{move.target} is {target.labels.get(DISABLED_BECAUSE, 'disabled')} now.")
    return MigrationSpec.of(reading.snapshot, guest, move)


def _await_ha(run: Run) -> None:
    """Wait or fail if HA has been asked and nothing shows of it."""
    job = run.job
    if job.sent_at is None or "task" not in job.data:
        return
    last = parse_upid(job.data["task"])
    if not last.only_asks_ha:
        return
    for ended in run.actions.ended_tasks(last.node, job.data["vmid"], last.started_at):
        if ended.upid.type in _TASKS and ended.error:
            run.remember(task=str(ended.upid))
            raise JobFailed(str(ended.error))
    if run.now - job.sent_at < HA_TIMEOUT:
        raise Wait("The HA manager has been asked.")
    raise JobFailed("The HA manager was asked, but did not move it. Its log may say why.")


def _arrive(run: Run) -> None:
    row = _at_rest(run)
    node = row.ref.node
    if node == run.job.data["source"]:
        raise JobFailed(f"The task has ended, but the guest is still on {node}.")
    if node != run.job.data["target"]:
        raise JobFailed(f"The guest went to {node} instead.")
    if _is_down(run, row):
        asked_at = run.job.waiting_since or run.now
        # HA starts a container in a task of its own, some seconds later.
        if row.ha_managed and not _failed_start(run) and run.now - asked_at < HA_TIMEOUT:
            raise Wait("The HA manager has yet to start it.")
        raise JobFailed(f"It has arrived on {node}, but does not run there.")


def _is_down(run: Run, row: GuestRow) -> bool:
    """Say whether a guest that left running is stopped now."""
    return bool(run.job.data.get("was_running")) and not run.actions.status(row.ref).running


def _failed_start(run: Run) -> Upid | None:
    data = run.job.data
    since = parse_upid(data["task"]).started_at if "task" in data else int(run.job.created_at)
    ended = run.actions.ended_tasks(data["target"], data["vmid"], since)
    return next((each.upid for each in ended if each.upid.type in _STARTS and each.error), None)


def _look(run: Run) -> None:
    """Find out where the guest is after a failure, and why that was.

    A task can fail with the guest on its target, and a lost call can land.
    """
    data = run.job.data
    with run.term.ledger.read() as reading:
        move = MOVES.one(reading.connection, migration_uuid=data["move"])
    if move is None or move.state not in (MoveState.MOVING, MoveState.CONFIRMED):
        return
    if run.job.sent_at is None and "task" not in data:
        return
    with suppress(JobFailed):
        row = _at_rest(run)
        if row.ref.node == data["source"] and "task" not in data:
            run.await_earlier_write()
        run.remember(arrived_stopped=row.ref.node == data["target"] and _is_down(run, row))
    with suppress(ProxmoxError):
        own = parse_upid(data["task"]) if "task" in data else None
        if task := (run.job.data.get("arrived_stopped") and _failed_start(run)) or own:
            run.remember(cause=cause_in(run.actions.task_log(task)))


def _at_rest(run: Run) -> GuestRow:
    row = _locate(run)
    run.remember(found_on=row.ref.node)
    # A lock alone proves nothing: it stays for ever if the source dies in mid-migration.
    if row.lock == "migrate" and _task_under_way(run):
        raise Wait("Proxmox is still migrating it.")
    return row


def _locate(run: Run) -> GuestRow:
    row = run.locate(run.job.data["vmid"])
    if row is None:
        raise JobFailed(f"The guest {run.job.data['vmid']} is gone from Proxmox.")
    return row


def _task_under_way(run: Run) -> Upid | None:
    running = run.actions.active_tasks(run.job.data["source"], run.job.data["vmid"])
    return next((task for task in running if task.type in _TASKS), None)


def _its_move(reading: ReadTransaction, job: Job) -> Move | None:
    move = move_rows.under_way(reading.connection, job.consumer_uuid)
    return move if move and move.migration_uuid == job.data["move"] else None


def _end_move(tx: Transaction, job: Job) -> None:
    if job.data.get("arrived_stopped"):
        for guest in GUESTS.all(tx.connection, consumer_uuid=job.consumer_uuid):
            why = job.data.get("cause") or "its tasks name no cause"
            facts = replace(guest.facts, running=False, start_failure=why)
            guest_rows.save(tx, replace(guest, facts=facts))
    if _its_move(tx, job) is None:
        return  # Sync saw it arrive first, or it was called off.
    if job.data.get("found_on") == job.data["target"]:
        moves.confirm(tx, job.consumer_uuid, job.who)
        return
    cause = job.data.get("cause")
    told = f" Its log says: {cause}" if cause and cause not in (job.error or "") else ""
    engine.JOBS.save(tx.connection, replace(job, error=f"{job.error}{told}"))
    moves.fail(tx, job.consumer_uuid, job.who, f"{job.error}{told}")


MIGRATE = Kind(
    "migrate",
    (
        Step(
            "migrate",
            _migrate,
            undo=(Step("look", _look),),
            concurrency_limits=lambda _, cluster: {"migrations": cluster.parallel_migrations},
        ),
        Step("arrive", _arrive),
    ),
    finish=lambda tx, _, job: _end_move(tx, job),
    after_restore=_end_move,
)
