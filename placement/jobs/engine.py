"""Jobs: work on Proxmox in steps, kept as rows so that it survives a crash.

To add a kind of job:

1. Write each step as a function of a `Run`. It looks at Proxmox first, because after a crash it
   is called again. It returns None if its goal is reached, or the task that will reach it, which
   is then polled for it. It makes its one write through `run.send`, and raises `Wait` to be called
   again later, or `JobFailed`. Of Proxmox's errors, those in `runner.PASSING` count as `Wait`,
   and all others as failure. After a task that `only_asks_ha`, the step is called again.
2. Declare its `Kind`. When a step fails, the `undo` of that step and of those before it run, last
   first. Step names are stored, so they must not change.
3. List the kind in `tasks.KINDS`, and call `start` in the transaction that decides on the work.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from sqlalchemy import Connection, delete, func, select

from placement.config.cluster import ClusterSettings
from placement.config.load import Config
from placement.config.settings import Settings
from placement.connections import Connections
from placement.db.records import Records
from placement.db.statement import Statement
from placement.db.tables.lifecycle import jobs
from placement.errors import SetupError
from placement.leader import Term
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model.claim import Claim
from placement.proxmox import (
    Actions,
    GuestRow,
    NodeActions,
    ProxmoxError,
    Upid,
    errors,
)
from placement.proxmox import Connection as ProxmoxConnection
from placement.store import pausing
from placement.store.clusters import CLUSTERS

Result = TypeVar("Result")


class JobState(StrEnum):
    RUNNING = "running"
    UNDOING = "undoing"
    DONE = "done"
    FAILED = "failed"


ACTIVE = (JobState.RUNNING, JobState.UNDOING)


class Wait(Exception):
    """The step cannot go on yet. After the cluster's `job_timeout` of this, it fails."""


class ClusterMissing(Exception):
    """The job's cluster is not in the config, perhaps only while somebody edits that."""


class JobFailed(Exception):
    """The step will never succeed. The text is for the claim's owner."""


class Interrupted(Exception):
    """Jobs were paused, or this one cancelled, while a step was under way."""


JobData = TypedDict(
    "JobData",
    {
        # Of every kind.
        "vmid": int,
        "undo_failed": bool,
        "was_running": bool,
        "cluster_missing_since": float | None,
        # Of a build or a destroy.
        "type": Literal["qemu", "lxc"] | None,
        # Of a build, whose source is a template.
        "source": str,
        "storages": list[str],
        "devices": list[str],
        "begun": bool,
        "stranger": bool,
        "growth": tuple[str, int] | None,
        "disks": dict[str, str],
        "inherits_protection": bool,
        # Of a destroy: the claim that needs its resources, and whether a start calls it off.
        "for": str,
        "if_stopped": bool,
        # Of a migration, whose source is a node.
        "move": str,
        "target": str,
        "task": str,
        "found_on": str,
        "arrived_stopped": bool,
        "cause": str | None,
        "homeward": bool,
        # Of a shutdown or a start, whose source is its guest's node.
        "appeared": int,
        # Of the work on a node, which is its source.
        "since": float,
        "rebooted": bool,
        "trust_quorum": bool,
        "unsure": bool,
        "in_maintenance": bool,
    },
    total=False,
)
"""A job's own notes. The keys are stored, so they must not change."""


@dataclass(frozen=True, kw_only=True)
class Job:
    id: int
    kind: str
    cluster: str
    consumer_uuid: str
    """The claim, or the guest's own consumer. For work on a node, the node's UUID."""
    subject: str
    """As in events."""
    project: str | None
    who: str
    why: str
    state: str = JobState.RUNNING
    steps: Sequence[str]
    """Those that are left. The first is under way."""
    undo: Sequence[str] = ()
    """What would undo the steps that are done."""
    sent_at: float | None = None
    """Since when this step's write may have reached Proxmox. Committed before it is sent."""
    task: str | None = None
    waiting_since: float | None = None
    message: str | None = None
    """What it waits for."""
    error: str | None = None
    """Why it fails. While it is being undone, it is known already."""
    cancelled: bool = False
    data: JobData = field(default_factory=JobData)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Erased when it ends or fails."""
    created_at: float
    ended_at: float | None = None


JOBS = Records(jobs, Job)


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[["Run"], Upid | None]
    undo: tuple["Step", ...] = ()
    concurrency_limits: Callable[[Job, ClusterSettings], Mapping[str, int]] | None = None
    """Bounds: for each name, how many of the cluster's jobs may be in such a step at once."""
    patient: bool = False
    """It waits for Proxmox past `job_timeout`, for as long as its guest's node is synced."""


@dataclass(frozen=True)
class Kind:
    name: str
    steps: tuple[Step, ...]
    finish: Callable[[Transaction, Settings, Job], None]
    """Settles the ledger, in the transaction that ends the job as done or as failed."""
    after_restore: Callable[[Transaction, Job], None]
    """Settles them for a job from a backup, whose outcome nobody knows."""

    def step(self, name: str) -> Step:
        every = (each for step in self.steps for each in (step, *step.undo))
        return next(step for step in every if step.name == name)


_LAST = Statement(select(func.max(jobs.c.id).label("id")))


def start(tx: Transaction, kind: Kind, data: JobData, **fields: Any) -> Job:
    """Add a job, by default with all of its kind's steps.

    `fields` are cluster, consumer_uuid, subject, project, who, why, and maybe secrets or steps.
    """
    [(last,)] = _LAST.rows(tx.connection)
    fields.setdefault("steps", [step.name for step in kind.steps])
    job = Job(id=(last or 0) + 1, kind=kind.name, data=data, created_at=tx.now, **fields)
    JOBS.add(tx.connection, job)
    return job


def about(claim: Claim, who: str, why: str) -> dict[str, Any]:
    """The fields of a job for a claim."""
    whose = {"cluster": claim.cluster, "consumer_uuid": claim.uuid, "project": claim.project}
    return {**whose, "subject": claim.name, "who": who, "why": why}


def active(connection: Connection, **equal: Any) -> list[Job]:
    """List the active jobs, oldest first."""
    conditions = [jobs.c[key] == value for key, value in equal.items()]
    return JOBS.where(connection, jobs.c.state.in_(ACTIVE), *conditions, order_by=[jobs.c.id])


def newest(connection: Connection, limit: int, before: int | None, **equal: Any) -> list[Job]:
    conditions = [jobs.c[key] == value for key, value in equal.items()]
    if before is not None:
        conditions.append(jobs.c.id < before)
    return JOBS.where(connection, *conditions, order_by=[jobs.c.id.desc()], limit=limit)


def cancel(tx: Transaction, job: Job, why: str) -> None:
    """Have it undone, once its task has ended. If that was its last task, it counts as done."""
    JOBS.save(tx.connection, replace(job, cancelled=True, error=job.error or why))


def prune(tx: Transaction, retention: float) -> None:
    tx.connection.execute(delete(jobs).where(jobs.c.ended_at < tx.now - retention))


class Run:
    """A job in the leader's hands: all that a step may use."""

    def __init__(self, job: Job, term: Term, config: Config, connections: Connections) -> None:
        self.job, self.term, self._config, self._connections = job, term, config, connections

    @property
    def now(self) -> float:
        return self.term.ledger.clock()

    @property
    def settings(self) -> Settings:
        return self._config.settings

    @property
    def cluster(self) -> ClusterSettings:
        """Its settings as they are now."""
        if cluster := self.settings.cluster.get(self.job.cluster):
            return cluster
        raise ClusterMissing(f"The cluster {self.job.cluster} is not in the config.")

    @property
    def actions(self) -> Actions:
        return Actions(self._connection)

    @property
    def node_actions(self) -> NodeActions:
        return NodeActions(self._connection)

    @property
    def _connection(self) -> ProxmoxConnection:
        try:
            return self._connections.to(self.cluster)
        except SetupError as error:
            raise errors.BadCredentials(str(error)) from None

    def locate(self, vmid: int) -> GuestRow | None:
        """Find a guest in the cluster.

        None is proof that the VMID is free in the very cluster that sync last saw.
        """
        actions = self.actions
        if row := actions.locate(vmid):
            return row
        with self.term.ledger.database.read() as connection:
            synced = CLUSTERS.one(connection, name=self.job.cluster)
        # A node that was split off keeps our token, and knows none of the others' guests.
        if synced is None or actions.cluster_name() != synced.details.get("cluster_name"):
            raise Wait("Proxmox answers as another cluster than the one that sync last saw.")
        return None

    def remember(self, **data: Unpack[JobData]) -> None:
        """Commit notes to `job.data`."""
        if {**self.job.data, **data} != self.job.data:
            self.save(data=data)

    def save(self, **changes: Any) -> None:
        with self.saving(**changes):
            pass

    @contextmanager
    def saving(self, **changes: Any) -> Iterator[Transaction]:
        """Save changes to the job in the enclosed transaction. `data` is added to its notes."""
        with self.term.ledger.write() as tx:
            # Read anew: a request may have cancelled it, or changed its notes.
            job = self._stored(tx)
            changes["data"] = {**job.data, **changes.get("data", {})}
            job = replace(job, **changes)
            JOBS.save(tx.connection, job)
            yield tx
        self.job = job

    def send(
        self, write: Callable[[], Result], check: Callable[[Transaction], object] | None = None
    ) -> Result:
        """Commit the intent unless `check` raises, make sure of leading, and write to Proxmox."""
        earlier = self.job.sent_at
        with self.saving(sent_at=self.now) as tx:
            self.check(tx)
            if check:
                check(tx)
        try:
            self.term.renew()
            return write()
        except errors.OutcomeUnknown:
            raise
        except (ProxmoxError, Wait, JobFailed, Interrupted):
            self.save(sent_at=earlier)
            raise

    def await_earlier_write(self) -> None:
        """Wait while an earlier write, of which nothing shows yet, may still be on its way."""
        sent_at = self.job.sent_at
        if sent_at is not None and 0 <= self.now - sent_at < 2 * self.cluster.timeout:
            raise Wait("Proxmox may still be working on an earlier request.")

    def check(self, reading: ReadTransaction) -> None:
        """Raise unless this process still leads, and the job is still wanted."""
        self.term.check(reading)
        job = self._stored(reading)
        if pausing.paused(reading.connection) or (job.cancelled and job.state == JobState.RUNNING):
            raise Interrupted

    def _stored(self, reading: ReadTransaction) -> Job:
        [job] = JOBS.all(reading.connection, id=self.job.id)
        return job
