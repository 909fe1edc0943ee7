"""Clusters, guests, named claims, moves, VMIDs and addresses, and events."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Text, UniqueConstraint

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "clusters",
        Column("name", Text, primary_key=True),
        Column("checked_at", Double),
        Column("healthy_at", Double),
        Column("stale_at", Double),
        Column("problem", Text),
        Column("warnings", Text, nullable=False),
        Column("details", Text, nullable=False),
    )
    op.create_table(
        "guests",
        Column("cluster", Text, primary_key=True),
        Column("vmid", BigInteger, primary_key=True, autoincrement=False),
        Column("kind", Text, nullable=False),
        Column("name", Text),
        Column("node", Text, nullable=False),
        Column("template", Boolean, nullable=False),
        Column("consumer_uuid", Text, nullable=False, unique=True),
        Column("charge", Text),
        Column("details", Text, nullable=False),
        Column("stopped_since", Double),
        Column("missing_since", Double),
        Column("revision", BigInteger, nullable=False),
    )
    op.create_table(
        "claims",
        Column("uuid", Text, primary_key=True),
        Column("project", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("user", Text, nullable=False),
        Column("request", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("message", Text),
        Column("marker", Text, nullable=False),
        Column("group", Text),
        Column("cluster", Text),
        Column("root_uuid", Text, index=True),
        Column("node", Text),
        Column("vmid", BigInteger),
        Column("ip", Text, unique=True),
        Column("parts", Text, nullable=False),
        Column("details", Text, nullable=False),
        Column("deadline", Double),
        Column("created_at", Double, nullable=False),
        Column("revision", BigInteger, nullable=False),
        UniqueConstraint("project", "name"),
        UniqueConstraint("cluster", "vmid"),
        Index("ix_claims_group", "project", "group"),
        Index("ix_claims_state", "state", "deadline"),
    )
    op.create_table(
        "moves",
        Column("consumer_uuid", Text, primary_key=True),
        Column("migration_uuid", Text, nullable=False),
        Column("state", Text, nullable=False, index=True),
        Column("message", Text),
        Column("source_uuid", Text, nullable=False),
        Column("target_uuid", Text, nullable=False),
        Column("source", Text, nullable=False),
        Column("target", Text, nullable=False),
        Column("relocation", Text, nullable=False),
        Column("begun_at", Double, nullable=False),
        Column("deadline", Double),
    )
    op.create_table(
        "identifiers",
        Column("space", Text, primary_key=True),
        Column("value", Text, primary_key=True),
        Column("holder", Text, primary_key=True, index=True),
        Column("released_at", Double),
        Index("ix_identifiers_released", "space", "released_at", "value"),
    )
    op.create_table(
        "identifier_cursors",
        Column("pool", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "events",
        Column("revision", BigInteger, primary_key=True, autoincrement=False),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("at", Double, nullable=False, index=True),
        Column("who", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("subject", Text, nullable=False, index=True),
        Column("project", Text),
        Column("why", Text, nullable=False),
    )
