"""Plans for a whole cluster, a move's bandwidth limit, broken rules, expiring tokens, replicas."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Text, text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("moves", Column("bwlimit", BigInteger))
    # SQLite cannot make a column nullable, so the table is built anew.
    drains = op.get_bind().execute(text("SELECT * FROM plans")).mappings().all()
    op.drop_table("plans")
    plans = op.create_table(
        "plans",
        Column("uuid", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("node_uuid", Text, ForeignKey("providers.uuid", ondelete="CASCADE")),
        Column("cluster", Text),
        Column("stopped", Boolean, nullable=False),
        Column("stuck", Text, nullable=False),
        Column("details", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("ended_at", Double),
    )
    op.bulk_insert(plans, [{**drain, "details": "{}"} for drain in drains])
    op.add_column("clusters", Column("violations", Text, nullable=False, server_default="[]"))
    op.add_column("claims", Column("violation", Text))
    op.add_column("tokens", Column("expires_at", Double))
    op.add_column("tokens", Column("last_used_at", Double))
    op.create_index("ix_guests_revision", "guests", ["cluster", "revision"])
    op.create_index("ix_claims_revision", "claims", ["cluster", "revision"])
    op.create_table(
        "replicas",
        Column("name", Text, primary_key=True),
        Column("digests", Text, nullable=False),
        Column("seen_at", Double, nullable=False),
    )
