"""Sends several prepared statements in one round trip, through psycopg's binding of libpq.

A cursor, or psycopg's own pipeline, takes longer over a small statement than the server does.
"""

import itertools
import select
from collections.abc import Iterator, Sequence
from typing import Any

from psycopg import OperationalError, errors
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ConnStatus, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from placement.db import postgresql_watch
from placement.db.postgresql_watch import WatchedConnection
from placement.db.statement import Command

_MOST_PREPARED = 200


class Pipeline:
    def __init__(self, connection: WatchedConnection) -> None:
        # After each rollback, psycopg would drop all prepared statements, ours too.
        connection.prepare_threshold = None
        self._connection, self._adapters = connection, Transformer(connection)
        self._prepared: dict[str, bytes] = {}
        self._names = (b"s%d" % number for number in itertools.count())

    def send(self, commands: Sequence[Command]) -> tuple[list[Any], int]:
        """Run the commands up to the first error. Return the last one's rows and row count."""
        libpq = self._connection.pgconn
        if (
            len(self._prepared) > _MOST_PREPARED
            and libpq.transaction_status == TransactionStatus.IDLE
        ):
            self._connection.execute("DEALLOCATE ALL")
            self._prepared.clear()
        adapted: list[Command] = []
        try:
            for sql, values in commands:
                formats = [PyFormat.TEXT] * len(values)
                adapted.append((sql, self._adapters.dump_sequence(values, formats)))
        finally:
            # Even if a value is refused: the commands before it may set a savepoint.
            last = self._last_result(adapted) if adapted else None
        if last is None or not last.ntuples:
            return [], (last and last.command_tuples) or 0
        self._adapters.set_pgresult(last)
        return self._adapters.load_rows(0, last.ntuples, tuple), last.ntuples

    def _last_result(self, commands: Sequence[Command]) -> PGresult:
        try:
            results = self._exchange(commands)
        except BaseException:
            # What is left of the exchange would answer the next statement.
            self._connection.pgconn.finish()
            raise
        for each in results:
            if each.status == ExecStatus.FATAL_ERROR:
                error = errors.error_from_result(each)
                if isinstance(error, errors.FeatureNotSupported):
                    # A migration has changed a column's type, so what was prepared is of no use.
                    self._connection.pgconn.finish()
                    raise OperationalError(str(error))
                raise error
        return results[-1]

    def _exchange(self, commands: Sequence[Command]) -> list[PGresult]:
        libpq = self._connection.pgconn
        libpq.enter_pipeline_mode()
        preparing: list[tuple[int, str, bytes]] = []
        for position, (sql, values) in enumerate(commands):
            if (name := self._prepared.get(sql)) is None:
                name = next(self._names)
                libpq.send_prepare(name, sql.encode())
                preparing.append((position + len(preparing), sql, name))
            libpq.send_query_prepared(name, values)
        libpq.pipeline_sync()
        results: list[PGresult] = []
        try:
            results.extend(self._results())
        except OperationalError:
            for each in results:  # The server's last words say why it hung up.
                if each.status == ExecStatus.FATAL_ERROR:
                    raise OperationalError(each.error_message.decode(errors="replace")) from None
            raise
        libpq.exit_pipeline_mode()
        for position, sql, name in preparing:
            if results[position].status == ExecStatus.COMMAND_OK:
                self._prepared[sql] = name
        return results

    def _results(self) -> Iterator[PGresult]:
        libpq, socket = self._connection.pgconn, select.poll()
        while libpq.status == ConnStatus.OK:
            while libpq.is_busy():
                socket.register(libpq.socket, select.POLLIN | libpq.flush() * select.POLLOUT)
                if socket.poll(1000 * postgresql_watch.SILENCE):
                    libpq.consume_input()
                else:
                    self._connection.give_up_if_frozen()
            if (result := libpq.get_result()) is not None:
                if result.status == ExecStatus.PIPELINE_SYNC:
                    return
                yield result
        raise OperationalError(libpq.error_message.decode(errors="replace"))
