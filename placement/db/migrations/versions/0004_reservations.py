"""Reservations, and the claims that draw on them."""

from alembic import op
from sqlalchemy import Column, Double, Integer, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("claims", Column("reservation", Text))
    op.create_table(
        "reservations",
        Column("project", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("request", Text, nullable=False),
        Column("resources", Text, nullable=False),
        Column("count", Integer, nullable=False),
        Column("start", Double, nullable=False),
        Column("end", Double, nullable=False),
        Column("places", Text, nullable=False),
        Column("promised", Text, nullable=False),
        Column("announced", Text, nullable=False),
        Column("message", Text),
        Column("reported", Text, nullable=False),
    )
