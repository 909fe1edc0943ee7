"""The table of reservations. The record in `operations.reservations` explains it."""

from sqlalchemy import Column, Integer, Table, Text

from placement.db.tables.base import Document, Moment, metadata

reservations = Table(
    "reservations",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("request", Document, nullable=False),
    Column("resources", Document, nullable=False),
    Column("count", Integer, nullable=False),
    Column("start", Moment, nullable=False),
    Column("end", Moment, nullable=False),
    Column("places", Document, nullable=False),
    Column("promised", Document, nullable=False),
    Column("announced", Text, nullable=False),
    Column("message", Text),
    Column("reported", Document, nullable=False),
)
