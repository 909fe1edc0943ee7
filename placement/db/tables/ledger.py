"""The ledger's tables."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, Table, Text

from placement.db.tables.base import Document, Moment, metadata

revision = Table(
    "revision",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("number", BigInteger, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Column("vocabulary_stamp", BigInteger, nullable=False),
)

# A provider is one row, inventories and usage included, so that a worker catches up in one
# statement and a claim updates one row. Nothing searches these documents in SQL.
providers = Table(
    "providers",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("parent_uuid", Text, index=True),
    Column("root_uuid", Text, nullable=False),
    Column("generation", BigInteger, nullable=False),
    Column("owner", Text),
    Column("labels", Document, nullable=False),
    Column("inventories", Document, nullable=False),
    Column("used", Document, nullable=False),
    Column("traits", Document, nullable=False),
    Column("aggregates", Document, nullable=False),
    Column("updated_at", Moment, nullable=False),
    Column("stamp", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("backing", Document),
)

custom_names = Table(
    "custom_names",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("created_at", Moment, nullable=False),
)

consumers = Table(
    "consumers",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("type", Text),
    Column("owner", Text),
    Column("generation", BigInteger, nullable=False),
    Column("updated_at", Moment, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Index("ix_consumers_project", "project"),
)

allocations = Table(
    "allocations",
    metadata,
    Column("consumer_uuid", ForeignKey("consumers.uuid", ondelete="CASCADE"), primary_key=True),
    Column("provider_uuid", ForeignKey("providers.uuid"), primary_key=True, index=True),
    Column("resource_class", Text, primary_key=True),
    Column("amount", BigInteger, nullable=False),
)
