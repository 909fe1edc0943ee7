import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from placement.db.database import Database
from placement.db.schema import VERSION_TABLE, open_database, stored_version
from placement.db.tables import metadata
from placement.errors import SetupError


@pytest.mark.both_databases
def test_the_migrations_build_the_tables_that_the_code_uses(site):
    with site.ledger.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


@pytest.mark.both_databases
def test_a_database_from_a_newer_release_is_refused_untouched(site, database_url):
    with site.ledger.database.write() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(SetupError, match="format 9999, from a newer release"):
        open_database(database_url)
    with site.ledger.database.read() as connection:
        assert stored_version(connection) == "9999"


@pytest.mark.both_databases
def test_another_programs_database_is_refused(database_url):
    foreign = Database(database_url)
    with foreign.write() as connection:
        connection.exec_driver_sql("CREATE TABLE allocations (id INTEGER)")
    foreign.close()
    with pytest.raises(SetupError, match=r"another program's tables \(allocations\)"):
        open_database(database_url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("placement.db", "not a URL"),
        ("mysql://localhost/placement", "cannot be mysql"),
        ("sqlite://", "in-memory"),
        ("postgresql://me:pass@word@/placement?host={folder}", "Write it as %40"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
        ("sqlite:///{folder}/notes.txt/placement.db", "Cannot create"),
    ],
)
def test_an_unusable_database_names_the_cause(tmp_path, url, cause):
    (tmp_path / "notes.txt").write_text("Not for SQLite. " * 100)
    with pytest.raises(SetupError, match=cause):
        open_database(url.format(folder=tmp_path))


def test_a_failed_connection_does_not_show_the_password(postgres):
    with pytest.raises(SetupError, match="does not exist") as failure:
        open_database(postgres.url("absent").replace("postgres@", "postgres:hunter2@"))
    assert "hunter2" not in str(failure.value)


def test_a_user_who_may_not_create_tables_is_told_the_remedy(postgres):
    postgres.execute("CREATE ROLE guest LOGIN")
    url = postgres.new_database().replace("//postgres@", "//guest@")
    with pytest.raises(SetupError, match=r"permission denied for schema public\. Make this user"):
        open_database(url)


def test_sqlite_is_durable_and_private(site):
    database = site.ledger.database
    with database.read() as connection:
        modes = [
            connection.exec_driver_sql(f"PRAGMA {p}").scalar()
            for p in ("journal_mode", "synchronous")
        ]
    assert modes == ["wal", 2]
    files = database.backend.path.parent.iterdir()
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_an_empty_file_that_was_made_for_the_database_becomes_private(tmp_path):
    path = tmp_path / "placement.db"
    path.touch()
    path.chmod(0o644)
    database = open_database(f"sqlite:///{path}")
    with database.write():
        modes = {each.name: each.stat().st_mode & 0o777 for each in tmp_path.iterdir()}
    database.close()
    assert modes == {f"placement.db{end}": 0o600 for end in ("", "-wal", "-shm", "-turn")}
