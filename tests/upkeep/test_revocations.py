"""A restore revives no revoked token, and revokes no other."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import text

from placement import tokens
from placement.db.database import Database
from placement.ledger.transactions import Ledger
from placement.store import pausing
from placement.upkeep import backups
from tests.support.dumps import in_format, tables_of
from tests.support.server import wait_until

pytestmark = pytest.mark.both_databases


class Operator:
    """Runs the commands on one database."""

    def __init__(self, run, url):
        self.run, self.url = run, url

    def do(self, *command):
        done = self.run(*command, "--database", self.url)
        assert done.status == 0, done.err
        return done

    def create(self, name, role="claimer"):
        return self.do("tokens", "create", name, "--role", role).out.strip()

    def revoke(self, name):
        self.do("tokens", "revoke", name)

    def back_up(self, path):
        self.do("db", "backup", path)
        return path

    def restore(self, path):
        return self.do("db", "restore", path, "--replace")

    def accepts(self, *secrets):
        with (
            closing(Database(self.url)) as database,
            closing(tokens.Gate(database, time.time)) as gate,
        ):
            return [gate.identify(secret) is not None for secret in secrets]

    def in_0004(self, url):
        """The same data as the release of that format would hold it."""
        return Operator(self.run, in_format("0004", tables_of(Database(self.url)), url))


@pytest.fixture
def operator(run, database_url):
    return Operator(run, database_url)


def test_a_token_revoked_after_the_backup_stays_revoked(site, operator, tmp_path):
    secrets = operator.create("leaked"), operator.create("kept")
    backup = operator.back_up(tmp_path / "backup")
    operator.revoke("leaked")
    listed = operator.do("tokens", "list", "--format", "json").out

    operator.restore(backup)

    assert operator.do("tokens", "list", "--format", "json").out == listed
    assert [site.api.with_token(each).get("/claims").status for each in secrets] == [401, 200]


@pytest.mark.parametrize("old_target", [False, True], ids=["to current", "to 0004"])
@pytest.mark.parametrize("reused", [False, True], ids=["revoked", "name reused"])
def test_a_backup_of_0004_revives_no_token(operator, new_database, tmp_path, old_target, reused):
    secrets = operator.create("ci"), operator.create("kept")
    backup = operator.in_0004(new_database()).back_up(tmp_path / "backup")
    operator.revoke("ci")
    if reused:
        operator.create("ci")
    target = operator.in_0004(new_database()) if old_target else operator
    target.restore(backup)
    assert target.accepts(*secrets) == [False, True]


def test_0004s_only_token_stays_revoked_though_its_name_was_reused(
    site, operator, new_database, tmp_path
):
    site.api.add_provider("pve", VCPU=1)
    site.api.claim("web", {"VCPU": 1}).ok()
    leaked = operator.create("ci")
    backup = operator.in_0004(new_database()).back_up(tmp_path / "backup")
    operator.revoke("ci")
    operator.create("ci")
    target = operator.in_0004(new_database())
    target.restore(backup)
    assert target.accepts(leaked) == [False]


def test_a_backup_of_0004_keeps_a_token_that_is_newer_than_the_databases(
    operator, new_database, tmp_path
):
    kept, old = operator.create("kept"), operator.create("ci")
    behind = operator.in_0004(new_database())
    operator.revoke("ci")
    new = operator.create("ci")
    behind.restore(operator.in_0004(new_database()).back_up(tmp_path / "backup"))
    assert behind.accepts(kept, old, new) == [True, False, True]


def test_a_revocation_outlives_the_reuse_of_its_name(operator, tmp_path):
    leaked = operator.create("ci")
    backup = operator.back_up(tmp_path / "backup")
    operator.revoke("ci")
    operator.create("ci")
    for _ in range(2):
        operator.restore(backup)
        assert operator.accepts(leaked) == [False]
        assert operator.accepts(operator.create("ci")) == [True]


def test_a_revocation_outlives_a_restore_of_a_backup_without_its_token(operator, tmp_path):
    kept = operator.create("kept")
    early = operator.back_up(tmp_path / "early")
    leaked = operator.create("ci")
    late = operator.back_up(tmp_path / "late")
    operator.revoke("ci")
    operator.restore(early)
    operator.restore(late)
    assert operator.accepts(leaked, kept) == [False, True]


@pytest.mark.parametrize("old_backup", [False, True], ids=["current", "0004"])
def test_a_restore_over_a_fresh_database_revokes_nothing(
    site, operator, run, new_database, tmp_path, old_backup
):
    site.api.add_provider("pve", VCPU=1)
    site.api.claim("web", {"VCPU": 1}).ok()
    admin = operator.create("first-admin", "admin")
    source = operator.in_0004(new_database()) if old_backup else operator
    fresh = Operator(run, new_database())
    fresh.create("first-admin", "admin")
    with closing(Database(fresh.url)) as database, Ledger(database).write() as tx:
        pausing.pause(tx, "So that it has an event of its own.")
    fresh.restore(source.back_up(tmp_path / "backup"))
    assert fresh.accepts(admin) == [True]


def test_a_restore_that_leaves_no_admin_token_names_the_way_in(site, operator, tmp_path):
    operator.create("first-admin", "admin")
    operator.create("ci")
    backup = operator.back_up(tmp_path / "backup")
    assert operator.restore(backup).err == ""
    operator.revoke("first-admin")
    operator.create("second-admin", "admin")

    assert "tokens create NAME --role admin" in operator.restore(backup).err

    admin = site.api.with_token(operator.create("first-admin", "admin"))
    assert admin.post("/jobs/resume").status == 204


def test_a_revocation_that_commits_as_the_restore_begins_is_kept(site, operator, tmp_path, backend):
    leaked = operator.create("ci")
    backup, other = operator.back_up(tmp_path / "backup"), Database(operator.url)

    def restore_is_waiting():
        with site.ledger.database.connection() as connection:
            return connection.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))

    with ThreadPoolExecutor(1) as pool, site.ledger.write() as tx:
        tokens.revoke(tx, "ci")
        restored = pool.submit(backups.restore, other, backup, replace=True)
        wait_until(restore_is_waiting if backend == "postgresql" else restored.running)
    restored.result()
    assert operator.accepts(leaked) == [False]
