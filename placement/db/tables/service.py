"""Tables of the service itself: who may call it, and which process leads."""

from sqlalchemy import Column, Integer, Table, Text

from placement.db.tables.base import Document, Moment, metadata

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("project", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
    Column("expires_at", Moment),
    Column("last_used_at", Moment),
)

revocations = Table(
    "revocations",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("revoked_at", Moment, nullable=False),
)

leader = Table(
    "leader",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("holder", Text),
    Column("expires_at", Moment, nullable=False),
    Column("seen_at", Moment),
)

replicas = Table(
    "replicas",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digests", Document, nullable=False),
    Column("seen_at", Moment, nullable=False),
)

gaps = Table(
    "gaps",
    metadata,
    Column("start", Moment, primary_key=True),
    Column("end", Moment, nullable=False),
)
