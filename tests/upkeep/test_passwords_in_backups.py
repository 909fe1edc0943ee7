"""Guests' passwords wait in the database for their builds. Only `db move` may copy them."""

import gzip
import math

import pytest

from placement.db.database import Database
from tests.operations.support import CONTAINER, POOL, VM, JobLab
from tests.support.dumps import in_format, tables_in, tables_of

PASSWORDS = ("being-built", "not-yet-begun", "in-the-queue")


@pytest.fixture
def job_lab(make_lab):
    job_lab = JobLab(make_lab(1, top=POOL, allow_create=True))
    job_lab.cluster.task_seconds = math.inf
    job_lab.put("container", create=CONTAINER | {"password": PASSWORDS[0]}).ok()
    job_lab.work(4)
    job_lab.put("vm", create=VM | {"cipassword": PASSWORDS[1]}).ok()
    job_lab.put("filler", 40).ok()
    job_lab.put("queued", 40, wait="1h", create=CONTAINER | {"password": PASSWORDS[2]}).ok()
    assert job_lab.state("queued") == "queued"
    return job_lab


def passwords_in(anything):
    return tuple(each for each in PASSWORDS if each in str(anything))


@pytest.mark.both_databases
@pytest.mark.parametrize("version", ["current", "0004"])
def test_a_backup_has_no_guests_password(job_lab, run, new_database, tmp_path, version):
    backup, source = tmp_path / "placement.backup", job_lab.site.settings["database"]
    if version != "current":
        source = in_format(version, tables_of(job_lab.site.ledger.database), new_database())

    assert run("db", "backup", backup, "--database", source).status == 0

    assert passwords_in(gzip.decompress(backup.read_bytes())) == ()
    assert [len(tables_in(backup)[name]) for name in ("jobs", "waiters")] == [2, 1]
    assert passwords_in(tables_of(Database(source))) == PASSWORDS
    assert (
        run("db", "restore", backup, "--replace", "--config", job_lab.site.config_file).status == 0
    )
    assert job_lab.state("queued") == "failed"


@pytest.mark.both_databases
def test_a_move_carries_the_passwords(job_lab, run, new_database):
    job_lab.site.term.resign()
    target = new_database()
    assert run("db", "move", target, "--config", job_lab.site.config_file).status == 0
    assert passwords_in(tables_of(Database(target))) == PASSWORDS
