"""The guests that a drain shuts down because they cannot leave, and starts again afterwards."""

from collections.abc import Iterable, Sequence

from placement.config.settings import Settings
from placement.jobs import downtime, engine
from placement.jobs.engine import Job
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import places
from placement.model.workload import Workload
from placement.operations import drain_progress, drain_record
from placement.operations.drain_record import Shutdown, Stored, key, known, with_details
from placement.planning.plan import Stuck
from placement.scheduler.model import Provider
from placement.store import plan_rows
from placement.store.plan_rows import PLANS
from placement.store.workloads import load_workloads


def planned(
    tx: ReadTransaction,
    stored: Stored,
    workloads: Iterable[Workload],
    chosen: Sequence[Stuck],
    *,
    by_roll: bool,
) -> list[Shutdown]:
    """List a drain's shutdowns after a planning. Of the earlier ones, only those begun are kept."""
    down = {key(known(w)) for w in workloads if w.guest and w.guest.tracking.downtime}
    active = {job.id for job in _active(tx, stored)}
    entries = {
        key(each): each
        for each in stored.details.get("shutdowns", ())
        if key(each) in down or each["job"] in active
    }
    for each in chosen:
        entry = Shutdown(**known(each.workload), why=each.why, job=None, by_roll=by_roll)
        if entries.get(key(entry), entry)["job"] not in active:
            entries[key(entry)] = entry
    return list(entries.values())


def begin(tx: Transaction, stored: Stored, node: Provider) -> None:
    """Give a job to each shutdown that has had none."""
    entries, name = stored.details.get("shutdowns", []), places.node_name(node)
    due = {key(each): each for each in entries if each["job"] is None}
    jobs = {}
    for each in load_workloads(tx, drain_record.consumers(tx, node, due.values())):
        why = f"It cannot leave {name}. {due[key(known(each))]['why']}"
        job = downtime.start(tx, downtime.SHUT_DOWN, each, stored.details["who"], why)
        jobs[key(known(each))] = job.id
    begun: list[Shutdown] = [{**each, "job": jobs.get(key(each), each["job"])} for each in entries]
    PLANS.save(tx.connection, with_details(stored, shutdowns=[e for e in begun if e["job"]]))


def call_off(tx: Transaction, stored: Stored, why: str) -> None:
    for job in _active(tx, stored):
        engine.cancel(tx, job, why)


def start_again(
    tx: Transaction, stored: Stored, node: Provider, who: str, *, by_roll: bool = False
) -> list[int]:
    """Start those that were shut down and have not been seen running since. Gives their jobs."""
    found = (each for each in stored.details.get("shutdowns", ()) if each["by_roll"] or not by_roll)
    workloads = load_workloads(tx, drain_record.consumers(tx, node, found))
    why = f"It was shut down for the work on {places.node_name(node)}."
    down = (each for each in workloads if each.guest and each.guest.tracking.downtime)
    return [_start(tx, each, who, why) for each in down]


def start_returned(tx: Transaction, stored: Stored, node: Provider, who: str) -> list[int]:
    """Start those that left running, failed to start elsewhere, and have come back stopped."""
    left = (each for each in stored.details["away"] if each["by_roll"] and each["was_running"])
    name = places.node_name(node)
    return [
        _start(tx, each, who, f"It ran when it left {name}.")
        for each in load_workloads(tx, drain_record.consumers(tx, node, left))
        if (guest := each.guest) and guest.node == name
        if guest.facts.start_failure and not guest.facts.running
    ]


def _start(tx: Transaction, workload: Workload, who: str, why: str) -> int:
    kind = downtime.START_AGAIN
    under_way = engine.active(tx.connection, kind=kind.name, consumer_uuid=workload.uuid)
    return (under_way[0] if under_way else downtime.start(tx, kind, workload, who, why)).id


def keep(ledger: Ledger, settings: Settings) -> None:
    """Begin the shutdowns of each drain whose other guests have left. The leader's task."""
    with ledger.read() as reading:
        if not _due(reading, settings):
            return
    with ledger.write() as tx:
        for stored, node in _due(tx, settings):
            begin(tx, stored, node)


def _due(tx: ReadTransaction, settings: Settings) -> list[tuple[Stored, Provider]]:
    due = []
    for stored in PLANS.all(tx.connection, kind=plan_rows.DRAIN, stopped=False):
        is_waiting = any(each["job"] is None for each in stored.details.get("shutdowns", ()))
        if is_waiting and not (drain_record.is_of_a_roll(stored) or stored.details["returning"]):
            node = tx.snapshot.providers[stored.node_uuid or ""]
            progress = drain_progress.of(tx, settings, node)
            if not (progress.is_moving or progress.stuck or progress.stale):
                due.append((stored, node))
    return due


def _active(tx: ReadTransaction, stored: Stored) -> list[Job]:
    own = {each["job"] for each in stored.details.get("shutdowns", ())}
    found = engine.active(tx.connection, kind=downtime.SHUT_DOWN.name) if own else ()
    return [job for job in found if job.id in own]
