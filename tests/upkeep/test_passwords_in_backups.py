"""Guests' passwords wait in the database for their builds. Only `db move` may copy them."""

import gzip
import math

import pytest

from placement.db.database import Database
from tests.lifecycle.support import CONTAINER, POOL, VM, Yard
from tests.support.dumps import in_format, tables_in, tables_of

PASSWORDS = ("being-built", "not-yet-begun", "in-the-queue")


@pytest.fixture
def yard(make_lab):
    yard = Yard(make_lab(1, top=POOL, allow_create=True))
    yard.cluster.task_seconds = math.inf
    yard.put("container", create=CONTAINER | {"password": PASSWORDS[0]}).ok()
    yard.work(4)
    yard.put("vm", create=VM | {"cipassword": PASSWORDS[1]}).ok()
    yard.put("filler", 40).ok()
    yard.put("queued", 40, wait="1h", create=CONTAINER | {"password": PASSWORDS[2]}).ok()
    assert yard.state("queued") == "queued"
    return yard


def passwords_in(anything):
    return tuple(each for each in PASSWORDS if each in str(anything))


@pytest.mark.both_databases
@pytest.mark.parametrize("version", ["current", "0004"])
def test_a_backup_has_no_guests_password(yard, run, new_database, tmp_path, version):
    backup, source = tmp_path / "books.backup", yard.site.settings["database"]
    if version != "current":
        source = in_format(version, tables_of(yard.site.books.database), new_database())

    assert run("db", "backup", backup, "--database", source).status == 0

    assert passwords_in(gzip.decompress(backup.read_bytes())) == ()
    assert [len(tables_in(backup)[name]) for name in ("jobs", "waiters")] == [2, 1]
    assert passwords_in(tables_of(Database(source))) == PASSWORDS
    assert run("db", "restore", backup, "--replace", "--config", yard.site.config_file).status == 0
    assert yard.state("queued") == "failed"


@pytest.mark.both_databases
def test_a_move_carries_the_passwords(yard, run, new_database):
    yard.site.term.resign()
    target = new_database()
    assert run("db", "move", target, "--config", yard.site.config_file).status == 0
    assert passwords_in(tables_of(Database(target))) == PASSWORDS
