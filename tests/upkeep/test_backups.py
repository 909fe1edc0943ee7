import gzip
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from sqlalchemy.exc import ProgrammingError

from placement.claims import pausing
from placement.db import dumps
from placement.db.database import Database
from placement.db.dumps import Dump
from placement.leader import Deposed
from placement.upkeep import audit, backups
from tests.support.site import Site

SMALL = {"VCPU": 1, "MEMORY_MB": 1024}


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "books.backup"


@pytest.mark.both_databases
def test_after_a_restore_claims_wait_for_sync_and_jobs_for_the_operator(lab, run, backup):
    config = ("--config", lab.site.config_file)
    lab.sync()
    kept = lab.api.claim("kept", SMALL).ok()
    assert "3 providers, 1 consumers, 1 claims" in run("db", "backup", backup, *config).out
    assert backup.stat().st_mode & 0o777 == 0o600
    lost = lab.api.claim("lost", SMALL).ok()["placement"]
    lab.cluster.add_guest(lost["vmid"], lost["node"], name="lost")

    refused = run("db", "restore", backup, *config)
    assert (refused.status, "--replace" in refused.err) == (1, True)
    assert lab.api.get("/claims/lost").status == 200
    assert run("db", "restore", backup, "--replace", *config).status == 0

    assert (lab.claimed("kept"), lab.api.get("/claims/lost").status) == (kept, 404)
    early = lab.api.claim("new", SMALL)
    assert (early.status, "restored from a backup" in early.detail) == (503, True)
    with pytest.raises(Deposed):
        lab.site.term.renew()
    lab.site.term = None
    lab.sync()
    assert lab.api.claim("new", SMALL).ok()["placement"]["vmid"] != lost["vmid"]
    with lab.site.books.database.read() as connection:
        assert pausing.paused(connection).why == backups.RESTORED
    assert run("db", "check", *config).out == "The books are consistent.\n"


@pytest.mark.both_databases
def test_a_request_that_arrives_during_a_restore_sees_whole_books(site, monkeypatch):
    site.api.add_provider("pve", VCPU=2)
    site.api.claim("web", {"VCPU": 1}).ok()
    paths = ("/claims/web", "/claims", "/nodes", "/resource_providers")
    before, asked, load = [site.api.get(path).ok() for path in paths], [], dumps.load

    def load_and_ask(*arguments):
        load(*arguments)
        asked.extend(clients.submit(site.api.get, path) for path in paths)
        wait(asked, timeout=1)

    monkeypatch.setattr(dumps, "load", load_and_ask)
    database = Database(site.settings["database"])
    with ThreadPoolExecutor(len(paths)) as clients:
        backups.restore(database, backups.back_up(database), replace=True)
    assert [answer.result().ok() for answer in asked] == before


@pytest.mark.both_databases
def test_a_backup_taken_amid_writes_is_consistent(site, new_database, tmp_path, clock):
    site.api.add_provider("pve", VCPU=10_000)
    done = threading.Event()

    def churn():
        number = 0
        while not done.is_set():
            site.api.claim(f"c{(number := number + 1)}", {"VCPU": 1}).ok()

    writer = threading.Thread(target=churn)
    writer.start()
    try:
        taken = [backups.back_up(Database(site.settings["database"])) for _ in range(3)]
    finally:
        done.set()
        writer.join()
    assert len(taken[0].tables["claims"]) < len(taken[-1].tables["claims"])
    for dump in taken:
        backups.restore(site.books.database, dump, replace=True)
        assert audit.faults(site.books) == []
        assert sum(site.api.usage(site.api.providers()["pve"]).values()) == len(
            dump.tables["claims"]
        )


def test_a_move_to_postgresql_keeps_every_row_and_pauses_nothing(lab, run, postgres, tmp_path):
    lab.cluster.add_guest(100, "pve1", name="wéb")
    lab.sync()
    team = lab.site.as_role("claimer")
    claim = team.claim("café ☕", SMALL).ok()
    target, config = postgres.new_database(), ("--config", lab.site.config_file)

    assert "Stop it first" in run("db", "move", target, *config).err
    lab.site.term.resign()
    assert run("db", "move", target, *config).status == 0

    assert backups.back_up(Database(target)) == backups.back_up(lab.site.books.database)
    (folder := tmp_path / "moved").mkdir()
    moved = Site(folder, target, {"cluster": [lab.settings]}, lab.clock)
    assert moved.api.with_token(team.token).get("/claims/café ☕").ok() == claim
    assert moved.api.claim("next", SMALL).status == 201
    moved.close()
    assert "holds books already" in run("db", "move", target, *config).err


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda raw: gzip.compress(raw)[:-20], "damaged"),
        (lambda raw: b"[1, 2]", "damaged"),
        (lambda raw: raw.replace(b'"version":"', b'"version":"9', 1), "from a newer release"),
        (lambda raw: raw.replace(b'"tokens":', b'"other":'), "does not match its format"),
        (lambda raw: raw.replace(b'"name":"old"', b'"name":null'), "Cannot use"),
    ],
)
def test_a_bad_backup_changes_nothing(site, run, backup, spoil, cause):
    site.api.add_provider("old")
    backups.back_up(site.books.database).save(backup)
    backup.write_bytes(spoil(gzip.decompress(backup.read_bytes())))
    site.api.add_provider("new")

    refused = run("db", "restore", backup, "--replace", "--config", site.config_file)

    assert (refused.status, cause in refused.err) == (1, True), refused.err
    assert set(site.api.providers()) == {"old", "new"}


def test_a_backup_invents_no_database(run, backup, tmp_path):
    absent = tmp_path / "typo.db"
    assert "holds no books" in run("db", "backup", backup, "--database", f"sqlite:///{absent}").err
    assert not absent.exists()
    assert not backup.exists()


def test_an_empty_postgresql_database_is_not_backed_up(run, backup, postgres):
    refused = run("db", "backup", backup, "--database", postgres.new_database())
    assert "holds no books" in refused.err


def test_a_read_that_could_not_begin_leaves_its_connection_usable(postgres):
    with closing(Database(postgres.new_database())) as database:
        with pytest.raises(ProgrammingError, match="revision"), database.read():
            pass
        with database.connection() as connection:
            assert connection.exec_driver_sql("SELECT 1").scalar() == 1


def test_a_backup_replaces_only_a_backup(site, run, backup, tmp_path):
    archive = tmp_path / "logs.gz"
    archive.write_bytes(gzip.compress(b"other things"))
    for other in (site.books.database.backend.path, site.config_file, archive):
        assert "is not a backup" in run("db", "backup", other, "--config", site.config_file).err
    assert gzip.decompress(archive.read_bytes()) == b"other things"

    backup.touch()
    for count in (1, 2):
        site.api.add_provider(f"pve{count}")
        run("db", "backup", backup, "--config", site.config_file)
        assert len(Dump.open(backup).tables["providers"]) == count


def test_a_dump_of_an_older_format_is_upgraded_on_the_way_in(site):
    site.api.add_provider("pve", VCPU=4)
    first = (
        "revision",
        "providers",
        "custom_names",
        "consumers",
        "allocations",
        "tokens",
        "leader",
    )
    tables = backups.back_up(site.books.database).tables
    backups.restore(
        site.books.database, Dump("0001", {name: tables[name] for name in first}), replace=True
    )
    assert site.api.claim("a", {"VCPU": 4}).status == 201
