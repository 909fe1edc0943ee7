"""Backups, restores and moves are streams: neither their size nor their pace stops them."""

import gzip
import json
import re
import time
import tracemalloc
from contextlib import closing

import pytest
from sqlalchemy import event, insert, text
from sqlalchemy.engine import Engine

from placement.db import dump_files, dumps, schema
from placement.db.postgresql import PostgreSQL
from placement.db.tables.claims import events
from tests.support.dumps import document, tables_in, tables_of


def add_events(database, numbers, **values):
    row = {"position": 0, "at": 1.5, "who": "ci", "action": "held", "subject": "web", "why": ""}
    with database.write() as connection:
        connection.execute(insert(events), [row | {"revision": n} | values for n in numbers])


@pytest.fixture
def small_batches(monkeypatch):
    for module in (dumps, dump_files):
        monkeypatch.setattr(module, "ROWS_AT_ONCE", 50)


@pytest.mark.both_databases
def test_memory_does_not_grow_with_the_books(site, run, new_database, tmp_path, small_batches):
    backup, config = tmp_path / "placement.backup", ("--config", site.config_file)

    def peak(*command):
        tracemalloc.start()
        try:
            assert run("db", *command, *config).status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def peaks_with(numbers):
        add_events(site.ledger.database, numbers, why="x" * 10_000)
        return [
            peak("backup", backup),
            peak("restore", backup, "--replace"),
            peak("move", new_database()),
        ]

    small, large = peaks_with(range(-200, 0)), peaks_with(range(-1700, -200))  # 15 MB more.
    assert sum(row["who"] == "ci" for row in tables_in(backup)["events"]) == 1700
    assert max(after - before for before, after in zip(small, large, strict=True)) < 3_000_000


@pytest.mark.parametrize("backend", ["postgresql"])
def test_postgresql_keeps_the_rows_until_they_are_asked_for(site):
    """tracemalloc cannot see what the driver's C library holds."""
    add_events(site.ledger.database, range(3 * dumps.ROWS_AT_ONCE))
    last_query = text(
        "SELECT query FROM pg_stat_activity"
        " WHERE datname = current_database() AND state = 'idle in transaction'"
    )
    with dumps.take(site.ledger.database) as dump, site.ledger.database.connection() as other:
        next(rows for name, rows in dump.batches if name == "events" and rows)
        assert re.match(r"FETCH FORWARD \d+ ", other.scalar(last_query))


@pytest.mark.parametrize("backend", ["postgresql"])
@pytest.mark.parametrize("command", ["backup", "restore", "move"])
def test_a_stall_does_not_trip_the_idle_timeout(
    site, run, new_database, tmp_path, monkeypatch, command
):
    site.api.add_provider("pve")
    site.as_role("admin")
    backup, config = tmp_path / "placement.backup", ("--config", site.config_file)
    run("db", "backup", backup, *config)
    prepare, stalls = PostgreSQL.prepare_connection, []

    def impatiently(backend, raw):
        prepare(backend, raw)
        raw.execute("SET idle_in_transaction_session_timeout = '500ms'")
        raw.commit()

    def stall(connection, cursor, statement, *_):
        if statement.startswith(("SELECT providers.uuid", "INSERT INTO providers")) and not stalls:
            stalls.append(statement)
            time.sleep(1)

    monkeypatch.setattr(PostgreSQL, "prepare_connection", impatiently)
    arguments = {"backup": [backup], "restore": [backup, "--replace"], "move": [new_database()]}
    event.listen(Engine, "before_cursor_execute", stall)
    try:
        done = run("db", command, *arguments[command], *config)
    finally:
        event.remove(Engine, "before_cursor_execute", stall)
    assert (done.status, done.err, len(stalls)) == (0, "", 1)


@pytest.mark.parametrize("backend", ["postgresql"])
def test_other_transactions_keep_the_idle_timeout(site):
    with site.ledger.database.read() as connection:
        site.ledger.database.backend.allow_idling(connection)
    with site.ledger.database.read() as connection:
        assert connection.scalar(text("SHOW idle_in_transaction_session_timeout")) == "10s"


@pytest.mark.parametrize("backend", ["postgresql"])
@pytest.mark.parametrize("command", ["backup", "move"])
def test_a_source_that_fails_midway_is_named_and_nothing_is_left(
    site, run, postgres, new_database, tmp_path, command
):
    (folder := tmp_path / "backups").mkdir()
    backup, target, source = folder / "backup", new_database(), site.settings["database"]
    run("db", "backup", backup, "--database", source)
    earlier = backup.read_bytes()

    def cut_off(connection, cursor, statement, *_):
        if statement.startswith("SELECT providers.uuid"):
            pid = cursor.connection.info.backend_pid
            postgres.execute(f"SELECT pg_terminate_backend({pid}, 5000)")

    event.listen(Engine, "before_cursor_execute", cut_off)
    try:
        failed = run("db", command, backup if command == "backup" else target, "--database", source)
    finally:
        event.remove(Engine, "before_cursor_execute", cut_off)
    assert (failed.status, f"Cannot use {site.ledger.database}:" in failed.err) == (1, True)
    assert [each.read_bytes() for each in folder.iterdir()] == [earlier]
    assert "holds no data" in run("db", "check", "--database", target).err


@pytest.mark.both_databases
@pytest.mark.parametrize("writer", ["ours", "one document"])
def test_every_value_comes_back_exactly(site, run, new_database, tmp_path, small_batches, writer):
    database, backup, target = site.ledger.database, tmp_path / "placement.backup", new_database()
    add_events(database, range(2**62 - 60, 2**62 + 60), at=1_800_000_000.1234567)
    for number, at in enumerate([0.0, 0.1 + 0.2, 5e-324, 1e22, 1.7976931348623157e308]):
        add_events(database, [-(2**62) - number], at=at, why='"café" \\ ☕ 😀\n]},')
    tables = tables_of(database)
    if writer == "ours":
        run("db", "backup", backup, "--config", site.config_file)
    else:
        whole = document(schema.known_versions()[0], tables)
        backup.write_bytes(gzip.compress(json.dumps(whole).encode()))

    assert run("db", "restore", backup, "--database", target).status == 0

    with closing(schema.open_database(target)) as restored:
        ours = [row for row in tables_of(restored)["events"] if row["who"] == "ci"]
    assert ours == tables["events"]
    assert len(tables["events"]) == 125
