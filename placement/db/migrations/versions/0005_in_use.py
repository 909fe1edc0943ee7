"""Measured disk space, what sync has read, restored claims, the leader's gaps, revocations."""

import json

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text, false, text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("providers", Column("backing", Text))
    op.add_column("claims", Column("restored", Boolean, nullable=False, server_default=false()))
    op.add_column("claims", Column("conflict", Text))
    op.create_index("ix_claims_conflict", "claims", ["conflict"])
    op.add_column("clusters", Column("unread", Text))
    for name in ("read", "skipped", "dhcp_ranges"):
        op.add_column("clusters", Column(name, Text, nullable=False, server_default="[]"))
    _mark_synced_nodes_read()
    op.create_table(
        "releases",
        Column("cluster", Text, primary_key=True),
        Column("vmid", BigInteger, primary_key=True, autoincrement=False),
        Column("project", Text, nullable=False),
        Column("revision", BigInteger, nullable=False),
    )
    op.add_column("leader", Column("seen_at", Double))
    op.execute("UPDATE leader SET seen_at = (SELECT max(checked_at) FROM clusters)")
    op.create_table(
        "gaps",
        Column("start", Double, primary_key=True),
        Column("end", Double, nullable=False),
    )
    op.create_table(
        "revocations",
        Column("digest", Text, primary_key=True),
        Column("revoked_at", Double, nullable=False),
    )


def _mark_synced_nodes_read() -> None:
    """So that a node which is down during the upgrade closes no IP pool."""
    connection = op.get_bind()
    nodes: dict[str, list[str]] = {}
    for (stored,) in connection.execute(text("SELECT labels FROM providers")):
        labels = json.loads(stored)
        if "cluster" in labels and "node" in labels:
            nodes.setdefault(labels["cluster"], []).append(labels["node"])
    for cluster, names in nodes.items():
        connection.execute(
            text('UPDATE clusters SET "read" = :names WHERE name = :cluster'),
            {"names": json.dumps(sorted(names)), "cluster": cluster},
        )
