"""What a roll asks of Proxmox about a node: may it go down, reboot it, and is it back."""

from collections.abc import Sequence

from placement.errors import listing
from placement.jobs import consent, engine
from placement.jobs.consent import ALLOW_REBOOT
from placement.jobs.engine import Job, JobData, JobFailed, JobState, Kind, Run, Step, Wait
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import places
from placement.model.guest import HIBERNATED
from placement.proxmox import ProxmoxError, errors
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED_BECAUSE
from placement.store import clusters, events
from placement.store.guest_rows import GUESTS
from placement.units import counted

GOING_DOWN = 120.0
"""Seconds within which an empty node that was told to reboot is sure to have gone offline."""


def start(
    tx: Transaction, node: Provider, steps: Sequence[Step], data: JobData, who: str, why: str
) -> Job:
    data = {**data, "source": places.node_name(node)}
    whose = {"cluster": node.labels[places.CLUSTER], "consumer_uuid": node.uuid, "project": None}
    told = {"subject": node.name, "who": who, "why": why}
    return engine.start(tx, NODE_WORK, data, steps=[step.name for step in steps], **whose, **told)


def may_be_going_down(tx: ReadTransaction, node: Provider) -> bool:
    """Say whether a reboot that nobody saw end is recent. A node stays online for a while."""
    last = engine.newest(tx.connection, 1, None, kind=NODE_WORK.name, consumer_uuid=node.uuid)
    return any(
        job.state != JobState.DONE and tx.now - job.data.get("since", -GOING_DOWN) < GOING_DOWN
        for job in last
    )


def _healthy(run: Run) -> None:
    name, membership = run.job.data["source"], run.node_actions.membership()
    if not membership.quorate:
        raise Wait("The cluster is not quorate.")
    if name not in membership.online:
        raise Wait(f"{name} is offline.")
    if trouble := run.node_actions.ceph_trouble():
        raise Wait(f"Ceph is {trouble}.")
    with run.term.ledger.read() as tx:
        cluster = clusters.known(tx.connection, run.settings)[run.job.cluster]
        if problem := cluster.staleness(tx.now) or cluster.problem:
            raise Wait(f"Sync is not healthy. {problem}")


def _seen(run: Run) -> None:
    """Wait until the ledger shows the node as it is after the work."""
    job, name = run.job, run.job.data["source"]
    with run.term.ledger.read() as tx:
        cluster = clusters.known(tx.connection, run.settings)[job.cluster]
        node = tx.snapshot.providers.get(job.consumer_uuid)
    if node is None or (cluster.healthy_at or 0) < min(job.created_at, run.now):
        raise Wait(f"Sync has yet to see {name} again.")
    because = node.labels.get(DISABLED_BECAUSE)
    if not places.is_up(node):
        raise Wait(f"Sync finds {name} {because}.")
    if name in cluster.details.get("without_statistics", ()):
        raise Wait(f"{name} does not yet say which guests run.")
    if because == places.IN_MAINTENANCE and not job.data["in_maintenance"]:
        command = f"ha-manager crm-command node-maintenance disable {name}"
        raise Wait(f"{name} is still in HA maintenance. `{command}` ends that.")


def _quorum(run: Run) -> None:
    name, membership = run.job.data["source"], run.node_actions.membership()
    try:
        votes = run.node_actions.votes() if membership.cluster_name else None
    except (errors.Unreachable, errors.NodeUnreachable, errors.BadCredentials):
        raise
    except ProxmoxError as error:
        return _unless_trusted(run, f"The cluster's votes are not known: {error}")
    if votes is None or votes.nodes.keys() == {name}:
        return _unless_trusted(run, f"{name} stands alone, so all is down while it is")
    if unlisted := membership.online - votes.nodes.keys():
        return _unless_trusted(run, f"The votes of {listing(unlisted)} are not known")
    others = membership.online - {name}
    if (cast := votes.cast(others)) >= votes.needed:
        return None
    left = counted(cast, "vote")
    why = f"Without {name} the cluster would have {left}, and quorum needs {votes.needed}."
    if votes.cast(others, with_qdevice=True) >= votes.needed:
        raise Wait(f"{why} Its QDevice is not connected.")
    raise JobFailed(why)


def _unless_trusted(run: Run, doubt: str) -> None:
    if not run.job.data["trust_quorum"]:
        run.remember(unsure=True)
        raise JobFailed(doubt)


def _empty(run: Run) -> None:
    """Go by the node's own word. A lock shows work on a stopped guest, such as its backup."""
    job, name = run.job, run.job.data["source"]
    with run.term.ledger.database.read() as connection:
        known = GUESTS.all(connection, cluster=job.cluster)
    busy = [guest.vmid for guest in known if guest.facts.migrating_to == name]
    for row in run.node_actions.guests(name):
        if row.running is not False or row.lock not in (None, HIBERNATED):
            busy.append(row.ref.vmid)
    if busy:
        raise Wait(f"{name} is not empty: {listing(map(str, busy))} run there, or are at work.")


def _reboot(run: Run) -> None:
    job, name = run.job, run.job.data["source"]
    if job.sent_at is not None and _has_restarted(run):
        return run.remember(rebooted=True)
    run.await_earlier_write()

    def act() -> None:
        if not run.cluster.allow_reboot:
            raise JobFailed(consent.is_off(job.cluster, ALLOW_REBOOT))
        run.node_actions.reboot(name)

    # All in one look, since what held before a long wait is no proof.
    for check in (_healthy, _quorum, _empty):
        check(run)
    if job.sent_at is None:
        run.remember(since=run.now)
    run.send(act)
    with run.saving(data={"rebooted": True}) as tx:
        events.record(tx, job.who, "rebooted", job.subject, job.why)
    return None


def _restarted(run: Run) -> None:
    name = run.job.data["source"]
    try:
        if _has_restarted(run):
            return
    except (errors.Unreachable, errors.NodeUnreachable):
        raise Wait(f"{name} has not come back yet.") from None
    raise Wait(f"{name} has not restarted yet.")


def _has_restarted(run: Run) -> bool:
    """Go by its uptime, in whole seconds, since a short absence can fall between two looks."""
    elapsed = run.now - run.job.data["since"]
    return run.node_actions.uptime(run.job.data["source"]) + 1 <= elapsed


HEALTHY, QUORUM, EMPTY = Step("healthy", _healthy), Step("quorum", _quorum), Step("empty", _empty)
REBOOT, RESTARTED = Step("reboot", _reboot), Step("restarted", _restarted)
SEEN = Step("seen", _seen)
NODE_WORK = Kind(
    "node",
    (HEALTHY, QUORUM, EMPTY, REBOOT, RESTARTED, SEEN),
    finish=lambda *_: None,
    after_restore=lambda *_: None,
)
