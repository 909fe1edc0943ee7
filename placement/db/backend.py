"""What a kind of database must supply."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, exc
from sqlalchemy.pool import ConnectionPoolEntry

from placement.db.statement import SENDER, Sender
from placement.errors import Invalid, Unavailable

WRITER_TIMEOUT = 20
"""Seconds that a writer waits for its turn before its request gets 503."""
POOL_SIZE = 8
OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
_UNTRANSLATABLE_CHARACTER = "22P05"


class DatabaseUnavailable(Unavailable):
    code = "placement.database_unavailable"


class DatabaseBusy(DatabaseUnavailable):
    def __init__(self) -> None:
        super().__init__("Other writers have kept the database busy for too long.")


class DatabaseMigrated(DatabaseUnavailable):
    code = "placement.database_migrated"

    def __init__(self, found: str, own: str) -> None:
        super().__init__(
            f"The database is now in format {found}, and this process runs a release for {own}, "
            "so it writes nothing. Restart it with the release that migrated the database."
        )


def unstorable_text(error: Exception) -> Invalid | None:
    """Return the refusal, if the error is about a character that the database's encoding lacks."""
    if getattr(getattr(error, "orig", None), "sqlstate", None) != _UNTRANSLATABLE_CHARACTER:
        return None
    return Invalid(
        "This has a character that the database's encoding lacks. Leave it out, or have an admin "
        "move the data to a database in UTF8."
    )


class Backend(ABC):
    begin_read: tuple[str, ...]
    begin_write: tuple[str, ...]
    defers_writes = False
    """Whether a round trip costs enough, and one statement can hold several writes."""

    def __init__(self, url: URL, **connect_args: Any) -> None:
        self.url = url
        self.engine = create_engine(
            url,
            connect_args=connect_args,
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,  # `Database` ends every transaction that it begins.
            pool_size=POOL_SIZE,
            max_overflow=24,
            pool_timeout=5,
            pool_use_lifo=True,
            hide_parameters=True,  # Errors are logged, and parameters may be secrets.
        )
        event.listen(self.engine, "connect", self._connected)

    def _connected(self, raw: Any, record: ConnectionPoolEntry) -> None:
        self.prepare_connection(raw)
        record.info[SENDER] = self.sender(raw)

    @abstractmethod
    def sender(self, raw: Any) -> Sender:
        """Return the quickest way to run statements on a driver connection."""

    @abstractmethod
    def prepare_connection(self, raw: Any) -> None:
        """Apply our settings to a new driver connection."""

    def writer_turn(self, timeout: float) -> AbstractContextManager[object]:
        """Queue behind the writers of other processes, where a row lock does not."""
        return nullcontext()

    def prepare_storage(self) -> None:  # noqa: B027
        """Do what must precede the first transaction on a new database."""

    def exists(self) -> bool:
        """Return whether the database exists: False if connecting would create it."""
        return True

    def damage(self, connection: Connection) -> list[str]:
        """Return what the database's own check of its files finds, where it has one."""
        return []

    def allow_idling(self, connection: Connection) -> None:  # noqa: B027
        """Let this one transaction wait between statements for any time, as on a slow disk."""

    def lock_schema(self, connection: Connection) -> None:  # noqa: B027
        """Keep other starting processes out until this write transaction ends."""
