"""Tables of jobs and of the queue. The records in `jobs` and `operations` explain them."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, Table, Text

from placement.db.tables.base import Document, Moment, metadata

jobs = Table(
    "jobs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("cluster", Text, nullable=False),
    Column("consumer_uuid", Text, nullable=False, index=True),
    Column("subject", Text, nullable=False),
    Column("project", Text),
    Column("who", Text, nullable=False),
    Column("why", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("steps", Document, nullable=False),
    Column("undo", Document, nullable=False),
    Column("sent_at", Moment),
    Column("task", Text),
    Column("waiting_since", Moment),
    Column("message", Text),
    Column("error", Text),
    Column("cancelled", Boolean, nullable=False),
    Column("data", Document, nullable=False),
    Column("secrets", Document, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("ended_at", Moment),
)

waiters = Table(
    "waiters",
    metadata,
    Column("claim_uuid", Text, primary_key=True),
    Column("position", BigInteger, nullable=False, unique=True),
    Column("until", Moment, nullable=False),
    Column("promise", Document),
    Column("victims", Document, nullable=False),
    Column("ready_at", Moment),
    Column("secrets", Document, nullable=False),
)

pauses = Table(
    "pauses",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("since", Moment, nullable=False),
    Column("why", Text, nullable=False),
)
