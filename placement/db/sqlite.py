"""SQLite: one file, in WAL mode, with synchronous commits."""

import fcntl
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection

from placement.db.backend import WRITER_TIMEOUT, Backend, DatabaseBusy, DatabaseUnavailable
from placement.db.statement import Command, Sender
from placement.errors import SetupError


class SQLite(Backend):
    begin_read = ("BEGIN",)
    begin_write = ("BEGIN IMMEDIATE",)

    def __init__(self, url: URL) -> None:
        if url.database in (None, "", ":memory:") or url.query.get("mode") == "memory":
            raise SetupError("An in-memory database cannot be shared by workers. Name a file.")
        self.path = Path(str(url.database)).expanduser().resolve()
        super().__init__(URL.create("sqlite", database=str(self.path)), timeout=WRITER_TIMEOUT)

    def prepare_connection(self, raw: Any) -> None:
        raw.execute("PRAGMA synchronous = FULL")
        raw.execute("PRAGMA foreign_keys = ON")
        raw.execute("PRAGMA secure_delete = ON")  # Erased secrets must leave the file too.

    def sender(self, raw: Any) -> Sender:
        def send(commands: Sequence[Command]) -> tuple[list[Any], int]:
            *_, cursor = (raw.execute(sql, values) for sql, values in commands)
            return cursor.fetchall(), cursor.rowcount

        return send

    @contextmanager
    def writer_turn(self, timeout: float) -> Iterator[None]:
        # SQLite's own busy handler polls with growing sleeps, which starves unlucky writers.
        try:
            descriptor = os.open(f"{self.path}-turn", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise DatabaseUnavailable(f"The database cannot be written: {error}") from error
        try:
            _lock(descriptor, timeout)
            yield
        finally:
            os.close(descriptor)

    def prepare_storage(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Not `touch`: closing a descriptor would drop this process's SQLite locks.
            if not self.path.exists():
                os.close(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600))
            elif _is_our_empty_file(self.path):
                self.path.chmod(0o600)  # SQLite gives its other files the same mode.
        except OSError as error:
            raise SetupError(f"Cannot create the database {self.path}: {error.strerror}.") from None
        with self.writer_turn(WRITER_TIMEOUT), self.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def exists(self) -> bool:
        return self.path.exists()

    def damage(self, connection: Connection) -> list[str]:
        found = connection.exec_driver_sql("PRAGMA integrity_check").scalars()
        return [f"SQLite reports: {line}" for line in found if line != "ok"]


def _is_our_empty_file(path: Path) -> bool:
    found = path.stat()
    return path.is_file() and found.st_size == 0 and found.st_uid == os.geteuid()


def _lock(descriptor: int, timeout: float) -> None:
    """Lock the file, within a time limit.

    `flock` has no time limit, and its holder may be frozen, so a thread does the waiting.
    """
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        waiter = threading.Thread(target=_wait_for_lock, args=[os.dup(descriptor)], daemon=True)
        waiter.start()
        waiter.join(timeout)
        if waiter.is_alive():
            raise DatabaseBusy from None


def _wait_for_lock(duplicate: int) -> None:
    """Wait for the file's lock.

    The lock lasts while the original is open, so one that comes too late is dropped at once.
    """
    try:
        fcntl.flock(duplicate, fcntl.LOCK_EX)
    finally:
        os.close(duplicate)
