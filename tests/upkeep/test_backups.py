import gzip
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from sqlalchemy.exc import ProgrammingError

from placement.db import dumps
from placement.db.database import Database
from placement.leader import Deposed
from placement.store import pausing
from placement.upkeep import audit, backups
from tests.support.dumps import in_format, tables_in, tables_of
from tests.support.site import Site

SMALL = {"VCPU": 1, "MEMORY_MB": 1024}


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "placement.backup"


@pytest.mark.both_databases
def test_after_a_restore_claims_wait_for_sync_and_jobs_for_the_operator(lab, run, backup):
    config = ("--config", lab.site.config_file)
    lab.sync()
    kept = lab.api.claim("kept", SMALL).ok()
    assert "3 providers, 1 consumer, 1 claim from" in run("db", "backup", backup, *config).out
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
    with lab.site.ledger.database.read() as connection:
        assert pausing.paused(connection).why == backups.RESTORED
    assert run("db", "check", *config).out == "The database is consistent.\n"


@pytest.mark.both_databases
def test_a_request_that_arrives_during_a_restore_sees_whole_books(site, backup, monkeypatch):
    site.api.add_provider("pve", VCPU=2)
    site.api.claim("web", {"VCPU": 1}).ok()
    paths = ("/claims/web", "/claims", "/nodes", "/resource_providers")
    before, asked, load = [site.api.get(path).ok() for path in paths], [], dumps.load

    def load_and_ask(*arguments):
        counts = load(*arguments)
        asked.extend(clients.submit(site.api.get, path) for path in paths)
        wait(asked, timeout=1)
        return counts

    monkeypatch.setattr(dumps, "load", load_and_ask)
    database = Database(site.settings["database"])
    backups.back_up(database, backup)
    with ThreadPoolExecutor(len(paths)) as clients:
        backups.restore(database, backup, replace=True)
    assert [answer.result().ok() for answer in asked] == before


@pytest.mark.both_databases
def test_a_backup_taken_amid_writes_is_consistent(site, new_database, tmp_path, clock):
    site.api.add_provider("pve", VCPU=10_000)
    done = threading.Event()

    def churn():
        number = 0
        while not done.is_set():
            site.api.claim(f"c{(number := number + 1)}", {"VCPU": 1}).ok()

    taken = [tmp_path / f"{number}.backup" for number in range(3)]
    writer = threading.Thread(target=churn)
    writer.start()
    try:
        for path in taken:
            backups.back_up(Database(site.settings["database"]), path)
    finally:
        done.set()
        writer.join()
    assert len(tables_in(taken[0])["claims"]) < len(tables_in(taken[-1])["claims"])
    for path in taken:
        backups.restore(site.ledger.database, path, replace=True)
        assert audit.faults(site.ledger) == []
        assert sum(site.api.usage(site.api.providers()["pve"]).values()) == len(
            tables_in(path)["claims"]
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

    assert tables_of(Database(target)) == tables_of(lab.site.ledger.database)
    (folder := tmp_path / "moved").mkdir()
    moved = Site(folder, target, {"cluster": [lab.settings]}, lab.clock)
    assert moved.api.with_token(team.token).get("/claims/café ☕").ok() == claim
    assert moved.api.claim("next", SMALL).status == 201
    moved.close()
    assert "holds data already" in run("db", "move", target, *config).err


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda raw: gzip.compress(raw)[:-20], "damaged"),
        (lambda raw: gzip.compress(raw)[:-8] + bytes(8), "damaged"),
        (lambda raw: raw[:-1], "damaged"),
        (lambda raw: raw + raw, "damaged"),
        (lambda raw: b"", "damaged"),
        (lambda raw: b"[1, 2]", "damaged"),
        (lambda raw: raw.replace(b'"tokens":[]', b'"tokens":7'), "damaged"),
        (lambda raw: raw.replace(b'"tokens":[]', b'"tokens":[7]'), "damaged"),
        (lambda raw: raw.replace(b'"owner":', b'"other":'), "does not match its format"),
        (lambda raw: raw.replace(b'"version":"', b'"version":"9', 1), "from a newer release"),
        (lambda raw: raw.replace(b'"tokens":', b'"other":'), "does not match its format"),
        (lambda raw: raw.replace(b'"name":"old"', b'"name":null'), "Cannot use"),
    ],
)
def test_a_bad_backup_changes_nothing(site, run, backup, spoil, cause):
    site.api.add_provider("old")
    backups.back_up(site.ledger.database, backup)
    backup.write_bytes(spoil(gzip.decompress(backup.read_bytes())))
    site.api.add_provider("new")

    refused = run("db", "restore", backup, "--replace", "--config", site.config_file)

    assert (refused.status, cause in refused.err) == (1, True), refused.err
    assert set(site.api.providers()) == {"old", "new"}


def test_a_backup_invents_no_database(run, backup, tmp_path):
    absent = tmp_path / "typo.db"
    assert "holds no data" in run("db", "backup", backup, "--database", f"sqlite:///{absent}").err
    assert not absent.exists()
    assert not backup.exists()


def test_an_empty_postgresql_database_is_not_backed_up(run, backup, postgres):
    refused = run("db", "backup", backup, "--database", postgres.new_database())
    assert "holds no data" in refused.err


def test_a_read_that_could_not_begin_leaves_its_connection_usable(postgres):
    with closing(Database(postgres.new_database())) as database:
        with pytest.raises(ProgrammingError, match="revision"), database.read():
            pass
        with database.connection() as connection:
            assert connection.exec_driver_sql("SELECT 1").scalar() == 1


def test_a_backup_replaces_only_a_backup(site, run, backup, tmp_path):
    archive = tmp_path / "logs.gz"
    archive.write_bytes(gzip.compress(b"other things"))
    for other in (site.ledger.database.backend.path, site.config_file, archive):
        assert "is not a backup" in run("db", "backup", other, "--config", site.config_file).err
    assert gzip.decompress(archive.read_bytes()) == b"other things"

    backup.touch()
    for count in (1, 2):
        site.api.add_provider(f"pve{count}")
        run("db", "backup", backup, "--config", site.config_file)
        assert len(tables_in(backup)["providers"]) == count


def test_a_backup_replaces_a_backup_that_is_unzipped_or_cut_off(site, run, backup):
    command = ("db", "backup", backup, "--config", site.config_file)
    run(*command)
    for spoil in (gzip.decompress, lambda raw: raw[:-20]):
        backup.write_bytes(spoil(backup.read_bytes()))
        assert run(*command).status == 0
        assert tables_in(backup) == tables_of(site.ledger.database)


def test_a_cut_off_backup_creates_no_database(site, run, backup, tmp_path):
    backups.back_up(site.ledger.database, backup)
    backup.write_bytes(backup.read_bytes()[:-1])
    absent = tmp_path / "new.db"
    assert "damaged" in run("db", "restore", backup, "--database", f"sqlite:///{absent}").err
    assert not absent.exists()


def test_a_value_of_the_wrong_type_is_explained(site, run, backup):
    site.api.add_provider("pve", VCPU=2)
    site.api.claim("web", {"VCPU": 1}).ok()
    backups.back_up(site.ledger.database, backup)
    raw = gzip.decompress(backup.read_bytes())
    backup.write_bytes(raw.replace(b'"restored":false', b'"restored":"no"'))
    refused = run("db", "restore", backup, "--replace", "--config", site.config_file)
    assert "does not match its format in: claims." in refused.err


def test_a_backup_can_be_restored_from_a_pipe(site, run, backup, tmp_path):
    site.api.add_provider("old")
    backups.back_up(site.ledger.database, backup)
    site.api.add_provider("new")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[backup.read_bytes()], daemon=True).start()
    assert run("db", "restore", pipe, "--replace", "--config", site.config_file).status == 0
    assert set(site.api.providers()) == {"old"}


def test_a_dump_of_an_older_format_is_upgraded_on_the_way_in(site, backup, new_database):
    site.api.add_provider("pve", VCPU=4)
    older = in_format("0001", tables_of(site.ledger.database), new_database())
    backups.back_up(Database(older), backup)
    assert b'"version":"0001"' in gzip.decompress(backup.read_bytes())
    backups.restore(site.ledger.database, backup, replace=True)
    assert site.api.claim("a", {"VCPU": 4}).status == 201
