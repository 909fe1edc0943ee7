"""The ledger, tokens and the leader's lease."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    head = op.create_table(
        "revision",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("number", BigInteger, nullable=False),
        Column("checksum", BigInteger, nullable=False),
        Column("vocabulary_stamp", BigInteger, nullable=False),
    )
    op.bulk_insert(head, [{"id": 1, "number": 0, "checksum": 0, "vocabulary_stamp": 0}])
    op.create_table(
        "providers",
        Column("uuid", Text, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("parent_uuid", Text, index=True),
        Column("root_uuid", Text, nullable=False),
        Column("generation", BigInteger, nullable=False),
        Column("owner", Text),
        Column("labels", Text, nullable=False),
        Column("inventories", Text, nullable=False),
        Column("used", Text, nullable=False),
        Column("traits", Text, nullable=False),
        Column("aggregates", Text, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("stamp", BigInteger, nullable=False),
        Column("revision", BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "custom_names",
        Column("kind", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("created_at", Double, nullable=False),
    )
    op.create_table(
        "consumers",
        Column("uuid", Text, primary_key=True),
        Column("project", Text, nullable=False, index=True),
        Column("user", Text, nullable=False),
        Column("type", Text),
        Column("owner", Text),
        Column("generation", BigInteger, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("revision", BigInteger, nullable=False),
    )
    op.create_table(
        "allocations",
        Column(
            "consumer_uuid",
            Text,
            ForeignKey("consumers.uuid", ondelete="CASCADE"),
            primary_key=True,
        ),
        Column("provider_uuid", Text, ForeignKey("providers.uuid"), primary_key=True, index=True),
        Column("resource_class", Text, primary_key=True),
        Column("amount", BigInteger, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("digest", Text, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("role", Text, nullable=False),
        Column("project", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("revoked_at", Double),
    )
    lease = op.create_table(
        "leader",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("holder", Text),
        Column("expires_at", Double, nullable=False),
    )
    op.bulk_insert(lease, [{"id": 1, "holder": None, "expires_at": 0.0}])
