"""PostgreSQL, through psycopg 3: for several replicas."""

from typing import Any

from sqlalchemy import URL, Connection, event, func, select

from placement.db.backend import WRITER_TIMEOUT, Backend
from placement.db.statement import Sender, before_other_statement
from placement.errors import SetupError

_SCHEMA_LOCK = 0x7076_6570  # Any number will do, so long as every release uses the same.
_NOTICE_OUTAGES = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}


class PostgreSQL(Backend):
    # A restore replaces the tables, and to an older snapshot the new ones look empty. So a reader
    # waits for it in LOCK, which takes no snapshot, and not in its first query.
    begin_read = (
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        "LOCK TABLE revision IN ACCESS SHARE MODE",
    )
    # After waiting for the revision row, a writer must see what its predecessor committed.
    begin_write = ("BEGIN ISOLATION LEVEL READ COMMITTED",)
    defers_writes = True

    def __init__(self, url: URL) -> None:
        try:
            from placement.db.postgresql_watch import Connector
        except ImportError:
            hint = "pip install '.[postgres]'"
            raise SetupError(f"PostgreSQL needs the postgres extra: {hint}.") from None
        defaults = {key: value for key, value in _NOTICE_OUTAGES.items() if key not in url.query}
        super().__init__(url.set(drivername="postgresql+psycopg"), **defaults)
        connect = Connector().connect
        event.listen(self.engine, "do_connect", lambda _d, _r, args, more: connect(*args, **more))
        event.listen(
            self.engine, "before_cursor_execute", lambda opened, *_: before_other_statement(opened)
        )

    def prepare_connection(self, raw: Any) -> None:
        raw.execute(
            f"SET lock_timeout = '{WRITER_TIMEOUT}s';"
            # A frozen process must not hold the revision row, and so every writer, for ever.
            "SET idle_in_transaction_session_timeout = '10s';"
            "SET client_encoding = 'UTF8';"
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        raw.commit()

    def sender(self, raw: Any) -> Sender:
        from placement.db.postgresql_pipeline import Pipeline

        return Pipeline(raw).send

    def allow_idling(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")

    def lock_schema(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
