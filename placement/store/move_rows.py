"""Reading moves."""

from sqlalchemy import Connection

from placement.db.records import Records
from placement.db.tables.claims import moves
from placement.model.move import Move, MoveState

MOVES = Records(moves, Move)


def under_way(connection: Connection, consumer_uuid: str) -> Move | None:
    return MOVES.one(connection, consumer_uuid=consumer_uuid, state=MoveState.MOVING)
