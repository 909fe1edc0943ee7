"""Drains as rows, and whether a claim holds its resources."""

import json
from typing import Any
from uuid import uuid4

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Text, false, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("claims", Column("held", Boolean, nullable=False, server_default=false()))
    op.execute(
        "UPDATE claims SET held = true WHERE state IN ('held', 'bound', 'creating')"
        " OR (state = 'destroying' AND uuid IN (SELECT uuid FROM consumers))"
    )
    op.add_column("moves", Column("plan_uuid", Text))
    op.create_table(
        "plans",
        Column("uuid", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("node_uuid", Text, ForeignKey("providers.uuid", ondelete="CASCADE"), nullable=False),
        Column("stopped", Boolean, nullable=False),
        Column("stuck", Text, nullable=False),
        Column("created_at", Double, nullable=False),
    )
    for node in _rows(
        "SELECT uuid, name FROM providers WHERE parent_uuid IS NULL AND (name IN"
        " (SELECT subject FROM events WHERE action = 'drain_planned')"
        " OR uuid IN (SELECT source_uuid FROM moves))"
    ):
        _store_drain(node.uuid, node.name)


def _store_drain(node: str, name: str) -> None:
    """Until now a drain was its events. Where those are pruned, its moves still tell of it."""
    story: list[Any] = []
    for event in _rows(
        "SELECT action, at, revision FROM events WHERE subject = :name AND project IS NULL AND"
        " action IN ('drain_planned', 'drain_stopped', 'uncordoned') ORDER BY revision, position",
        name=name,
    ):
        story = [] if event.action == "uncordoned" else [*story, event]
    plannings = [event for event in story if event.action == "drain_planned"]
    jobs = _rows("SELECT data FROM jobs WHERE kind = 'migrate' AND state IN ('running', 'undoing')")
    with_job = {json.loads(job.data)["move"] for job in jobs}
    # A drain began its moves in the transaction of its event, so at the very same time.
    times = {event.at for event in plannings}
    [(oldest,)] = _rows("SELECT min(at) FROM events")
    moves = [
        move
        for move in _rows("SELECT * FROM moves WHERE source_uuid = :node", node=node)
        if move.begun_at in times
        or move.migration_uuid in with_job
        or (move.state == "moving" and (oldest is None or move.begun_at < oldest))
    ]
    if not (plannings or (moves and _is_cordoned(node))):
        return
    plan = {
        "uuid": str(uuid4()),
        "node": node,
        "stopped": bool(story) and story[-1].action == "drain_stopped",
        "stuck": json.dumps(_stuck(plannings[-1].revision) if plannings else {}),
        "at": min(times or {move.begun_at for move in moves}),
    }
    run = op.get_bind().execute
    run(text("INSERT INTO plans VALUES (:uuid, 'drain', :node, :stopped, :stuck, :at)"), plan)
    for move in moves:
        link = {"plan": plan["uuid"], "consumer": move.consumer_uuid}
        run(text("UPDATE moves SET plan_uuid = :plan WHERE consumer_uuid = :consumer"), link)


def _is_cordoned(node: str) -> bool:
    [provider] = _rows("SELECT traits FROM providers WHERE uuid = :node", node=node)
    return "CUSTOM_CORDONED" in provider.traits


def _stuck(revision: int) -> dict[str, str]:
    """By consumer. An event names a claim, else a guest, else the consumer itself."""
    uuids = {(c.project, c.name): c.uuid for c in _rows("SELECT project, name, uuid FROM claims")}
    for guest in _rows("SELECT cluster, vmid, consumer_uuid FROM guests"):
        uuids[None, f"{guest.cluster}/{guest.vmid}"] = guest.consumer_uuid
    told = "SELECT * FROM events WHERE revision = :revision AND action = 'drain_stuck'"
    return {
        uuids.get((event.project, event.subject), event.subject): event.why
        for event in _rows(told, revision=revision)
    }


def _rows(query: str, **values: object) -> list[Any]:
    return list(op.get_bind().execute(text(query), values))
