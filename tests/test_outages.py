"""While the database is away, full or locked, requests get 503. Then they work again."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from psycopg.errors import ConnectionTimeout, DivisionByZero
from sqlalchemy import event, func, select

from placement.db import postgresql_watch
from placement.db.backend import DatabaseUnavailable
from placement.db.database import Database
from placement.db.postgresql_pipeline import Pipeline
from placement.db.statement import Statement
from placement.upkeep import audit
from tests.support.api import at_once
from tests.support.server import wait_until


def is_told_to_retry(answer):
    told = answer.status, answer.code, answer.headers.get("retry-after")
    return told == (503, "placement.database_unavailable", "5")


def test_writers_give_up_on_a_frozen_one_and_leave_no_lock_behind(site, database_url, monkeypatch):
    api, frozen = site.api, Database(database_url)
    node = api.add_provider("pve", VCPU=8)

    with monkeypatch.context() as patch, frozen.write():
        patch.setattr("placement.db.group_commit.WRITER_TIMEOUT", 0.2)
        refused = at_once(lambda number: api.claim(f"web-{number}", {"VCPU": 1}), range(4))
        assert all(map(is_told_to_retry, refused))
        assert api.usage(node) == {"VCPU": 0}

    assert api.claim("web-0", {"VCPU": 1}).status == 201
    with frozen.write():
        assert api.usage(node) == {"VCPU": 1}
    frozen.close()


def test_a_full_database_refuses_a_write_whole_and_takes_it_once_there_is_room(site):
    api, database = site.api, site.ledger.database
    node = api.add_provider("pve", VCPU=1000)
    batch = {"claims": [{"name": f"web-{n}", "resources": {"VCPU": 1}} for n in range(50)]}

    def forbid_growth(raw, _):
        raw.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the present size.

    database.close()
    event.listen(database.backend.engine, "connect", forbid_growth)
    refused = api.post("/claims", batch)
    assert is_told_to_retry(refused)
    assert api.usage(node) == {"VCPU": 0}

    event.remove(database.backend.engine, "connect", forbid_growth)
    database.close()
    assert api.post("/claims", batch).status == 201
    assert api.usage(node) == {"VCPU": 50}
    assert audit.faults(site.ledger) == []


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_postgresql_restart_loses_nothing_and_needs_no_restart_of_ours(site, postgres):
    api, reader = site.api, site.as_role("reader")
    api.add_provider("pve", VCPU=8)
    claimed = api.claim("web", {"VCPU": 1}).ok()

    postgres.stop()
    try:
        assert is_told_to_retry(api.claim("db", {"VCPU": 1}))
        for path in ("/healthz", "/claims/web", "/allocation_candidates?resources=VCPU:1"):
            assert is_told_to_retry(api.get(path))
            assert is_told_to_retry(reader.get(path))
    finally:
        postgres.start()
    assert api.get("/claims/web").ok() == claimed

    # Nobody notices this one: the first request after it finds its pooled connection dead.
    postgres.stop()
    postgres.start()
    assert api.claim("db", {"VCPU": 1}).status == 201


@pytest.mark.parametrize("backend", ["postgresql"])
def test_psycopg_lets_us_probe_a_silent_server_and_give_up(database_url, monkeypatch):
    """This rests on psycopg's undocumented `Connection.wait`, so it guards the version pin."""
    monkeypatch.setattr(postgresql_watch, "SILENCE", 0.05)
    probes = []

    def unanswered():
        raise ConnectionTimeout

    with postgresql_watch.Connector().connect(database_url) as connection:
        connection.probe = lambda: probes.append("answered")
        assert connection.execute("SELECT 7, pg_sleep(1)").fetchone()[0] == 7
        assert len(probes) > 1

        connection.probe = unanswered
        with pytest.raises(ConnectionTimeout):
            connection.execute("SELECT pg_sleep(20)")
        assert connection.closed


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_pipeline_gives_up_on_a_silent_server_too(database_url, monkeypatch):
    monkeypatch.setattr(postgresql_watch, "SILENCE", 0.05)

    def unanswered():
        raise ConnectionTimeout

    with postgresql_watch.Connector().connect(database_url, autocommit=True) as connection:
        pipeline, connection.probe = Pipeline(connection), lambda: None
        assert pipeline.send([("SELECT pg_sleep(0.2)", ()), ("SELECT 7", ())]) == ([(7,)], 1)

        connection.probe = unanswered
        with pytest.raises(ConnectionTimeout):
            pipeline.send([("SELECT pg_sleep(20)", ())])
        assert connection.closed


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_pipeline_outlasts_errors_large_values_and_many_statements(database_url):
    large = "x" * 20_000_000  # More than a socket holds, in both directions at once.
    with postgresql_watch.Connector().connect(database_url, autocommit=True) as connection:
        pipeline, echo = Pipeline(connection), "SELECT $1::text"
        with pytest.raises(DivisionByZero):
            pipeline.send([("SELECT 1 / $1::int", [0]), (echo, ["never prepared"])])
        assert pipeline.send([(echo, [large]), (echo, [large])]) == ([(large,)], 1)

        for number in range(500):
            assert pipeline.send([(f"SELECT {number}", ())]) == ([(number,)], 1)
        [(prepared,)], _ = pipeline.send([("SELECT count(*) FROM pg_prepared_statements", ())])
        assert prepared <= 202


@pytest.mark.parametrize("backend", ["postgresql"])
def test_the_servers_reason_for_hanging_up_is_passed_on(site):
    leaving = Statement(select(func.pg_terminate_backend(func.pg_backend_pid()).label("gone")))
    with pytest.raises(DatabaseUnavailable, match="due to administrator command"):
        site.ledger.database.fetch(leaving)


@pytest.mark.parametrize("backend", ["postgresql"])
def test_reads_recover_once_a_migration_has_changed_a_columns_type(site):
    api = site.api
    api.add_provider("pve", VCPU=8)
    api.claim("web", {"VCPU": 1}).ok()
    api.get("/claims/web").ok()
    with site.ledger.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE claims ALTER yields_above TYPE bigint")
    assert is_told_to_retry(api.get("/claims/web"))
    api.get("/claims/web").ok()


def test_a_freed_connection_goes_to_whoever_waits_for_one(site):
    database = site.ledger.database
    with ThreadPoolExecutor(1) as waiter, ExitStack() as held:
        for _ in range(31):
            held.enter_context(database.connection())
        with database.connection():
            served = waiter.submit(site.ledger.current)
            wait_until(lambda: database.backend.engine.pool._pool.not_empty._waiters)
        served.result()
