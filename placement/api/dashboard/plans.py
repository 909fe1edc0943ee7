"""The page of drains, rolls and rebalancings. As their routes, it is for admins."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from marshmallow import Schema
from sqlalchemy import Connection

from placement.api.dashboard.layout import Typed, page, render
from placement.api.routing import Call, Reply, about
from placement.errors import listing
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.operations import drain_progress, drain_record, rebalancing, rolls
from placement.operations.drains import SHUTDOWN
from placement.operations.roll_record import Stage
from placement.scheduler.model import Provider
from placement.store import event_search, events, plan_rows
from placement.store.events import EVENTS
from placement.store.plan_rows import PLANS
from placement.tokens import Role
from placement.units import counted

_RUNNING = ("draining", "returning", "running", "waiting", "moving")
_FAILURE_IS_NEWS = 86400
"""Seconds for which a failed rebalancing needs attention. Its row stays until the next."""


@dataclass(frozen=True)
class Begun:
    kind: str
    """`Drain`, `Roll` or `Rebalancing`."""
    subject: str
    begun_at: float
    reason: str | None
    progress: Mapping[str, Any]
    """As its route replies."""
    trouble: str | None
    """Follows its title, if it needs an admin."""

    @property
    def title(self) -> str:
        return f"The {self.kind.lower()} of {self.subject}"

    @property
    def state(self) -> str:
        return str(self.progress["state"])

    @property
    def is_running(self) -> bool:
        return self.state in _RUNNING

    @property
    def done(self) -> str:
        """Say how far it has come."""
        if "steps" in self.progress:
            rows, end, noun = self.progress["steps"], "done", "node"
        else:
            rows, end, noun = self.progress["moves"], "confirmed", "move"
        return f"{sum(row['state'] == end for row in rows)} of {counted(len(rows), noun)} done"


class ShownStep(Schema):
    node = about(
        "As `cluster/node`: whose step of a roll to list. By default the present.", Typed()
    )


@page("/plans", role=Role.ADMIN, query=ShownStep)
def plans_page(call: Call) -> Reply:
    """Show each drain, and each cluster's latest roll and rebalancing, guest by guest."""
    with call.ledger.read() as reading:
        begun = load(call, reading)
    return render(call, "plans", plans=begun)


def load(call: Call, reading: ReadTransaction) -> list[Begun]:
    """List the plans that the caller may see: those that go on first, and then the newest."""
    if call.caller.role is not Role.ADMIN:
        return []
    found = [*_drains(call, reading), *_of_clusters(call, reading)]
    return sorted(found, key=lambda each: (not (each.is_running or each.trouble), -each.begun_at))


def _drains(call: Call, reading: ReadTransaction) -> Iterator[Begun]:
    rolled = {e.cluster for e in plan_rows.under_way(reading.connection, kind=plan_rows.ROLL)}
    for stored in PLANS.all(reading.connection, kind=plan_rows.DRAIN):
        node = reading.snapshot.providers.get(stored.node_uuid or "")
        if node is None:
            continue
        if drain_record.is_of_a_roll(stored) and node.labels.get(places.CLUSTER) in rolled:
            continue  # Its roll shows it.
        progress = drain_progress.of(reading, call.settings, node)
        names = listing((each["name"] or each["guest"] for each in progress.stuck), 5)
        is_stuck = progress.stuck and progress.state in ("stuck", "draining")
        trouble = f"is stuck on {names}." if is_stuck else None
        reason = _reason_of_drain(reading.connection, node, stored.created_at)
        yield Begun("Drain", node.name, stored.created_at, reason, asdict(progress), trouble)


def _reason_of_drain(connection: Connection, node: Provider, begun_at: float) -> str | None:
    """Return the last reason that was given for it, or else that of the node's cordon."""
    is_given = EVENTS.c.why != f"{places.node_name(node)} is being drained."
    own = {"subject": node.name, "action": "drain_planned"}
    told = events.newest(connection, 1, None, EVENTS.c.at >= begun_at, is_given, **own)
    return told[0].why if told else event_search.cordon_reason(connection, node.name)


def _of_clusters(call: Call, reading: ReadTransaction) -> Iterator[Begun]:
    connection, settings = reading.connection, call.settings
    for name in settings.cluster:
        if stored := plan_rows.of_cluster(connection, name, plan_rows.ROLL):
            shown, asked = rolls.progress(reading, settings, name), stored.details["request"]
            if asked["stuck"] == SHUTDOWN:
                shown["steps"] = list(map(_with_shutdowns, shown["steps"]))
            why = asked.get("reason")
            yield Begun("Roll", name, stored.created_at, why, shown, _trouble_of_roll(shown))
        if stored := plan_rows.of_cluster(connection, name, plan_rows.REBALANCE):
            shown = rebalancing.progress(reading, settings, name)
            failed = [m["name"] or m["guest"] for m in shown["moves"] if m["state"] == "failed"]
            is_news = reading.now - (stored.ended_at or reading.now) < _FAILURE_IS_NEWS
            trouble = f"failed to move {listing(failed, 5)}." if failed and is_news else None
            why = stored.details.get("why")
            yield Begun("Rebalancing", name, stored.created_at, why, shown, trouble)


def _with_shutdowns(step: Mapping[str, Any]) -> Mapping[str, Any]:
    """Show those who cannot leave as shutdowns. Only the present step knows each one's state."""
    if step["state"] not in ("planned", Stage.CHECKING, "done"):
        return step
    state = "done" if step["state"] == "done" else "planned"
    return {**step, "stuck": [{**each, "state": state} for each in step["stuck"]]}


def _trouble_of_roll(shown: Mapping[str, Any]) -> str | None:
    verbs = {"failed": "has failed", "needs_consent": "needs consent", "waiting": "waits"}
    if verb := verbs.get(shown["state"]):
        return f"{verb} at {shown['node']}. {shown['message']}"
    emptying = (step for step in shown["steps"] if step["state"] == Stage.EMPTYING)
    # One that has a state is to be shut down, and so holds nothing up.
    stuck = [
        e["name"] or e["guest"] for step in emptying for e in step["stuck"] if "state" not in e
    ]
    is_stuck = stuck and shown["state"] == "running"
    return f"is stuck at {shown['node']}, on {listing(stuck, 5)}." if is_stuck else None
