"""Tables of named claims, and of what sync has seen. The records in `claims` explain them."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
)

from placement.db.tables.base import Document, Moment, metadata

clusters = Table(
    "clusters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("checked_at", Moment),
    Column("healthy_at", Moment),
    Column("stale_at", Moment),
    Column("problem", Text),
    Column("warnings", Document, nullable=False),
    Column("details", Document, nullable=False),
    Column("unread", Document),
    Column("read", Document, nullable=False),
    Column("skipped", Document, nullable=False),
    Column("dhcp_ranges", Document, nullable=False),
    Column("violations", Document, nullable=False),
)

guests = Table(
    "guests",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("vmid", BigInteger, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("name", Text),
    Column("node", Text, nullable=False),
    Column("template", Boolean, nullable=False),
    Column("consumer_uuid", Text, nullable=False, unique=True),
    Column("charge", Document),
    Column("details", Document, nullable=False),
    Column("stopped_since", Moment),
    Column("missing_since", Moment),
    Column("revision", BigInteger, nullable=False),
    Index("ix_guests_revision", "cluster", "revision"),
)

claims = Table(
    "claims",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("request", Document, nullable=False),
    Column("state", Text, nullable=False),
    Column("message", Text),
    Column("marker", Text, nullable=False),
    Column("group", Text),
    Column("cluster", Text),
    Column("root_uuid", Text, index=True),
    Column("node", Text),
    Column("vmid", BigInteger),
    Column("ip", Text, unique=True),
    Column("parts", Document, nullable=False),
    Column("details", Document, nullable=False),
    Column("deadline", Moment),
    Column("created_at", Moment, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("expires_at", Moment),
    Column("stopped_limit", Moment),
    Column("kept_until", Moment),
    Column("spared_until", Moment),
    Column("yields_above", Integer),
    Column("failure_code", Text),
    Column("reservation", Text),
    Column("restored", Boolean, nullable=False),
    Column("held", Boolean, nullable=False),
    Column("conflict", Text, index=True),
    Column("violation", Text),
    UniqueConstraint("project", "name"),
    UniqueConstraint("cluster", "vmid"),
    Index("ix_claims_group", "project", "group"),
    Index("ix_claims_revision", "cluster", "revision"),
    Index("ix_claims_state", "state", "deadline"),
)

releases = Table(
    "releases",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("vmid", BigInteger, primary_key=True, autoincrement=False),
    Column("project", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),
)

moves = Table(
    "moves",
    metadata,
    Column("consumer_uuid", Text, primary_key=True),
    Column("migration_uuid", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("message", Text),
    Column("source_uuid", Text, nullable=False),
    Column("target_uuid", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("relocation", Document, nullable=False),
    Column("begun_at", Moment, nullable=False),
    Column("deadline", Moment),
    Column("plan_uuid", Text),
    Column("bwlimit", BigInteger),
)

plans = Table(
    "plans",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("node_uuid", ForeignKey("providers.uuid", ondelete="CASCADE")),
    Column("cluster", Text),
    Column("stopped", Boolean, nullable=False),
    Column("stuck", Document, nullable=False),
    Column("details", Document, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("ended_at", Moment),
)

identifiers = Table(
    "identifiers",
    metadata,
    Column("space", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Column("holder", Text, primary_key=True, index=True),
    Column("released_at", Moment),
    Index("ix_identifiers_released", "space", "released_at", "value"),
)

identifier_cursors = Table(
    "identifier_cursors",
    metadata,
    Column("pool", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("revision", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("at", Moment, nullable=False, index=True),
    Column("who", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False, index=True),
    Column("project", Text),
    Column("why", Text, nullable=False),
)
