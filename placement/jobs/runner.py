"""Takes jobs through their steps. Nothing here waits for a task: each round looks once more."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from placement.config.cluster import DEFAULT_JOB_TIMEOUT
from placement.config.load import Config
from placement.connections import Connections
from placement.errors import Unavailable
from placement.jobs import engine
from placement.jobs.engine import (
    ClusterMissing,
    Interrupted,
    Job,
    JobFailed,
    JobState,
    Kind,
    Run,
    Step,
    Wait,
)
from placement.leader import Deposed, Term
from placement.model import places
from placement.proxmox import ProxmoxError, errors, parse_upid
from placement.scheduler.names import DISABLED_BECAUSE
from placement.store import gaps, pausing
from placement.store.guest_rows import GUESTS

log = logging.getLogger(__name__)

THREADS = 16
"""For each cluster, so that one that hangs stalls no other."""
PASSING = (
    errors.Unreachable,
    errors.NodeUnreachable,
    errors.BadCredentials,
    errors.BadReply,
    errors.NoQuorum,
    errors.OutcomeUnknown,
    errors.GuestLocked,
    errors.LockTimeout,
    errors.ConfigChanged,
    # After these, the step's next look finds out what is the case.
    errors.GuestMissing,
    errors.GuestExists,
    errors.AlreadyInState,
)
_FRESH_STEP = {"sent_at": None, "task": None, "waiting_since": None, "message": None}


class Runner:
    def __init__(self, kinds: Iterable[Kind], config: Config, connections: Connections) -> None:
        self._kinds = {kind.name: kind for kind in kinds}
        self._config, self._connections = config, connections
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._in_hand: dict[int, Future[None]] = {}
        self._timeouts: dict[str, float] = {}
        """Each cluster's `job_timeout`, as it last was in the config."""

    def round(self, term: Term) -> list[Future[None]]:
        """Give a turn to each job that is not having one, within its concurrency limits."""
        self._timeouts |= {each.name: each.job_timeout for each in self._config.settings.clusters}
        # Before the rows are read: a turn that ends in between has changed its row.
        self._in_hand = {id: turn for id, turn in self._in_hand.items() if not turn.done()}
        with term.ledger.database.read() as connection:
            active = [] if pausing.paused(connection) else engine.active(connection)
        inside = {job.id for job in active if job.sent_at is not None or job.id in self._in_hand}
        taken = Counter(
            key for job in active if job.id in inside for key in self._concurrency_limits(job)
        )
        turns = []
        for job in active:
            if job.id not in inside and not job.cancelled:
                concurrency_limits = self._concurrency_limits(job)
                if any(taken[key] >= limit for key, limit in concurrency_limits.items()):
                    continue
                taken.update(concurrency_limits.keys())
            if job.id not in self._in_hand:
                turns.append(self._hand_out(job, term))
        return turns

    def _concurrency_limits(self, job: Job) -> Mapping[tuple[str, str], int]:
        cluster = self._config.settings.cluster.get(job.cluster)
        concurrency_limits = self._kinds[job.kind].step(job.steps[0]).concurrency_limits
        limits = concurrency_limits(job, cluster) if concurrency_limits and cluster else {}
        return {(job.cluster, name): limit for name, limit in limits.items()}

    def _hand_out(self, job: Job, term: Term) -> Future[None]:
        if job.cluster not in self._pools:
            self._pools[job.cluster] = ThreadPoolExecutor(THREADS, f"jobs {job.cluster}")
        run = Run(job, term, self._config, self._connections)
        timeout = self._timeouts.get(job.cluster, DEFAULT_JOB_TIMEOUT)
        turn = self._pools[job.cluster].submit(_take_turn, run, self._kinds[job.kind], timeout)
        self._in_hand[job.id] = turn
        return turn


def _take_turn(run: Run, kind: Kind, timeout: float) -> None:
    try:
        try:
            _go_as_far_as_possible(run, kind)
        except ClusterMissing as cause:
            _await_cluster(run, kind, str(cause), timeout)
    except (Deposed, Interrupted):
        pass
    except Unavailable as error:
        log.warning("Job %d will try again: %s", run.job.id, error.detail)
    except Exception:  # Nobody reads the future, and one bad job must not pass unseen.
        log.exception("Job %d failed, and will try again.", run.job.id)


def _go_as_far_as_possible(run: Run, kind: Kind) -> None:
    since = run.job.data.get("cluster_missing_since")
    if run.cluster and since is not None:
        # That time must not use up a step's own wait, whose end would undo the job.
        waiting = run.job.waiting_since
        waiting = None if waiting is None else waiting + max(0, run.now - since)
        run.save(data={"cluster_missing_since": None}, waiting_since=waiting, message=None)
    # Only a round may let a job into a step with concurrency limits.
    while _advance(run, kind) and not kind.step(run.job.steps[0]).concurrency_limits:
        pass


def _await_cluster(run: Run, kind: Kind, message: str, timeout: float) -> None:
    """Wait for the cluster to return to the config, or give up and leave its guest as it is."""
    since = run.job.data.get("cluster_missing_since")
    if since is None or since > run.now:
        run.save(message=message, data={"cluster_missing_since": run.now})
    elif _has_timed_out(run, since, timeout):
        error = (
            f"{run.job.error or ''} Gave up waiting (job_timeout). {message} Nothing was undone."
        )
        _go_on(run, kind, [], JobState.FAILED, error=error.strip(), data={"undo_failed": True})


def _advance(run: Run, kind: Kind) -> bool:
    """Whether the job has come to a new step."""
    try:
        try:
            return _work(run, kind) and _step_done(run, kind)
        except (Wait, *PASSING) as cause:
            _wait(run, cause, kind.step(run.job.steps[0]))
            return False
    except (JobFailed, ProxmoxError) as failure:
        return _step_failed(run, kind, _told(run.job, failure))


def _work(run: Run, kind: Kind) -> bool:
    """Whether the step has reached its goal."""
    job = run.job
    if job.task is None:
        # A write of unknown outcome is the step's to find, or its undo would not know of it.
        if job.cancelled and job.state == JobState.RUNNING and job.sent_at is None:
            raise JobFailed(job.error)
        try:
            task = kind.step(job.steps[0]).run(run)
        except Interrupted:
            if job.cancelled and job.state == JobState.RUNNING:
                raise JobFailed(job.error) from None
            raise
        if task is None:
            return True
        run.save(task=str(task), message=None)
    return _poll(run)


def _poll(run: Run) -> bool:
    task = parse_upid(run.job.task)
    try:
        status = run.actions.task_status(task)
    except errors.BadRequest:  # Proxmox has forgotten the task, so only a look can tell.
        run.save(task=None)
        return False
    if status.error:
        run.save(task=None, sent_at=None)
        raise status.error
    if status.succeeded and task.only_asks_ha:
        run.save(task=None)
        return False
    return status.succeeded


def _wait(run: Run, cause: Exception, step: Step) -> None:
    job, message = run.job, _told(run.job, cause)
    # The clock may have been set back since the wait began.
    since = run.now if job.waiting_since is None else min(job.waiting_since, run.now)
    # To give up on an undo because Proxmox is away would leave an orphan.
    patient = (step.patient or job.state == JobState.UNDOING) and not isinstance(cause, Wait)
    if _has_timed_out(run, since, run.cluster.job_timeout) and (
        not (patient or job.task)
        or (isinstance(cause, errors.NodeUnreachable) and _node_has_left(run))
    ):
        raise JobFailed(f"Gave up waiting (job_timeout). {message}")
    if (message, since) != (job.message, job.waiting_since):
        run.save(message=message, waiting_since=since)


def _has_timed_out(run: Run, since: float, timeout: float) -> bool:
    """Whether `job_timeout` has passed. Gaps do not count, since giving up can destroy a guest."""
    with run.term.ledger.database.read() as connection:
        now = run.now
        return since <= gaps.read(connection, run.settings, now).before(now, timeout)


def _node_has_left(run: Run) -> bool:
    """Whether the node of its task, or else of its guest, is no longer synced."""
    job = run.job
    with run.term.ledger.read() as reading:
        guest = GUESTS.one(reading.connection, cluster=job.cluster, vmid=job.data["vmid"])
        known, ours = reading.snapshot.providers, places.of_cluster(reading.snapshot, job.cluster)
    synced = {
        places.node_name(known[uuid])
        for uuid in ours
        if places.is_node(known[uuid])
        and known[uuid].labels.get(DISABLED_BECAUSE) != places.RETIRED
    }
    node = parse_upid(job.task).node if job.task else guest.node if guest else None
    return node is not None and node not in synced


def _step_done(run: Run, kind: Kind) -> bool:
    job = run.job
    if job.state == JobState.UNDOING:
        return _go_on(run, kind, job.steps[1:], JobState.FAILED)
    return _go_on(run, kind, job.steps[1:], JobState.DONE, undo=_undo_so_far(job, kind))


def _step_failed(run: Run, kind: Kind, error: str) -> bool:
    job = run.job
    if job.state == JobState.UNDOING:
        error = f"{job.error} It could not be undone: {error}"
        return _go_on(run, kind, [], JobState.FAILED, error=error, data={"undo_failed": True})
    undoing: dict[str, Any] = {"state": JobState.UNDOING, "undo": [], "secrets": {}, "error": error}
    undoing["sent_at"] = job.sent_at  # A write of unknown outcome may yet land.
    return _go_on(run, kind, _undo_so_far(job, kind), JobState.FAILED, **undoing)


def _undo_so_far(job: Job, kind: Kind) -> list[str]:
    return [*(step.name for step in kind.step(job.steps[0]).undo), *job.undo]


def _go_on(run: Run, kind: Kind, steps: Iterable[str], ending: JobState, **changes: Any) -> bool:
    changes = {**_FRESH_STEP, **changes, "steps": list(steps)}
    if changes["steps"]:
        run.save(**changes)
        return True
    changes |= {"state": ending, "ended_at": run.now, "secrets": {}}
    if ending == JobState.DONE:
        changes["error"] = None
    settings = run.settings
    with run.saving(**changes) as tx:
        [job] = engine.JOBS.all(tx.connection, id=run.job.id)
        kind.finish(tx, settings, job)
    return False


def _told(job: Job, error: Exception) -> str:
    """The error's text without the job's secrets, which Proxmox may quote back."""
    text = str(error)
    for secret in job.secrets.values():
        text = text.replace(secret, "***")
    return text if text.endswith(".") else f"{text}."
