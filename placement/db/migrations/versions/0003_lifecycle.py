"""Jobs, the queue, the pause switch, and what ends a claim's life."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("expires_at", "stopped_limit", "kept_until", "spared_until"):
        op.add_column("claims", Column(name, Double))
    op.add_column("claims", Column("yields_above", Integer))
    op.add_column("claims", Column("failure_code", Text))
    op.create_table(
        "jobs",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("kind", Text, nullable=False),
        Column("cluster", Text, nullable=False),
        Column("consumer_uuid", Text, nullable=False, index=True),
        Column("subject", Text, nullable=False),
        Column("project", Text),
        Column("who", Text, nullable=False),
        Column("why", Text, nullable=False),
        Column("state", Text, nullable=False, index=True),
        Column("steps", Text, nullable=False),
        Column("undo", Text, nullable=False),
        Column("sent_at", Double),
        Column("task", Text),
        Column("waiting_since", Double),
        Column("message", Text),
        Column("error", Text),
        Column("cancelled", Boolean, nullable=False),
        Column("data", Text, nullable=False),
        Column("secrets", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("ended_at", Double),
    )
    op.create_table(
        "waiters",
        Column("claim_uuid", Text, primary_key=True),
        Column("position", BigInteger, nullable=False, unique=True),
        Column("until", Double, nullable=False),
        Column("promise", Text),
        Column("victims", Text, nullable=False),
        Column("ready_at", Double),
        Column("secrets", Text, nullable=False),
    )
    op.create_table(
        "pauses",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("since", Double, nullable=False),
        Column("why", Text, nullable=False),
    )
