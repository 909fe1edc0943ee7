"""Slips of a newcomer that must not pass for answers."""

import pytest
from werkzeug import Response

from placement.cli.exits import Exit
from placement.db import schema
from placement.db.database import Database
from placement.store import pausing


def test_a_misspelled_node_or_cluster_does_not_look_empty(cli, lab):
    lab.cluster.add_guest(100, "pve1", name="db")
    lab.sync()
    cli.json("claim web --cpus 1 --node pve1")
    for listing in ("guests", "claims"):
        for place in ("--node PVE1", "--node lab/pve1", "--cluster LAB --node pve1"):
            assert len(cli.json(f"{listing} {place}")) == 1
        assert cli.json(f"{listing} --node pve2") == []
        for place in ("--node pve9", "--cluster lba"):
            ended = cli(f"{listing} {place}")
            assert ended.status == Exit.BAD_INPUT
            assert f"There is no {place[2:]}." in ended.err
    for command in ("failover", "capacity --cpus 1", "rebalance", "skip-unread", "roll"):
        ended = cli(f"{command} pve1")
        assert ended.status == Exit.BAD_INPUT
        assert "There is no cluster pve1. Known: lab." in ended.err
    assert "give --nodes" in cli("roll pve1").err
    assert cli("failover LAB").status == 0


def test_a_duration_without_a_unit_is_not_taken_for_seconds(cli):
    ended = cli("claim web --cpus 1 --max-age 2")
    assert ended.status == Exit.BAD_INPUT
    assert "2 needs a unit" in ended.err
    assert cli.json("claims") == []


def test_cancelling_a_misspelled_reservation_says_that_nothing_was_cancelled(cli):
    ended = cli("reservations cancel corse")
    assert (ended.status, "nothing was cancelled" in ended.out) == (0, True)


def test_a_stopped_drain_shows_each_guest_once(cli, lab):
    lab.cluster.add_guest(100, "pve1", name="db")
    lab.sync()
    assert cli("drain pve1").status == Exit.UNFINISHED
    assert cli("drain pve1 --stop").out.count("lab/100") == 1


def test_a_claim_that_is_built_is_still_explained(cli, lab, leader):
    template = "local:vztmpl/debian.tar.zst"
    lab.cluster.add_file(template)
    lab.sync(after=61)  # Templates are listed once a minute.
    leader()
    line = f"claim ci --cpus 1 --memory 1G --disk 8G --create lxc --template {template} --explain"
    assert "with enough capacity" in cli(line).out


def test_without_a_config_the_database_that_was_used_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    database = str(tmp_path / "pve-placement" / "placement.db")
    assert database in run("tokens", "create", "ci").err
    assert database in run("db", "backup", tmp_path / "backup").out


@pytest.mark.parametrize("line", ["tokens", "tokens revoke ci", "db check", "sync"])
def test_a_command_in_the_wrong_place_makes_no_database(run, tmp_path, line):
    ended = run(*line.split())
    assert ended.status == Exit.FAILED
    assert ("no [[cluster]]" if line == "sync" else "holds no data") in ended.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.both_databases
def test_only_the_first_token_says_that_its_database_is_new(run, database_url):
    database = ("--database", database_url)
    assert "holds no data" in run("tokens", *database).err
    assert "which is new" in run("tokens", "create", "a", *database).err
    assert run("tokens", "create", "b", *database).err == ""


@pytest.mark.parametrize("line", ["tokens", "tokens create ci", "tokens revoke ci"])
def test_tokens_do_not_upgrade_the_database_under_an_older_service(run, database_url, line):
    database = Database(database_url)
    with schema.changing_schema(database) as connection:
        schema.upgrade(connection, "It", to="0001")
    assert "older format" in run(*line.split(), "--database", database_url).err
    assert schema.find_version(database) == "0001"


def test_a_wrong_url_does_not_pass_for_a_release(cli, wire):
    cli.json("claim web --cpus 1")
    for line in ("release web", "release web --destroy", "reservations cancel course"):
        assert cli(line, "--url", f"{wire.url}/v1").status == Exit.NOT_FOUND
        wire.before("GET", lambda _: Response("<h1>Not Found</h1>", 404))
        assert cli(line).status == Exit.FAILED
    assert cli.json("show web")["held"]


def test_a_tls_failure_is_not_blamed_on_a_stopped_service(cli, wire):
    ended = cli("nodes --url", wire.url.replace("http", "https"))
    assert (ended.status, "--ca-file" in ended.err) == (Exit.SERVICE_DOWN, True)


def test_a_drain_that_another_calls_off_does_not_look_finished(cli, lab, wire):
    lab.cluster.add_guest(100, "pve1", name="db")
    lab.sync()
    wire.before("GET", lambda _: lab.api.delete("/nodes/pve1/cordon").ok())
    ended = cli("drain pve1 --migrate")
    assert (ended.status, "pve1 may not be empty" in ended.err) == (Exit.CONFLICT, True)


def test_whoever_waits_for_a_paused_job_is_told(cli, lab):
    cli.json("claim web --cpus 1")
    with lab.site.ledger.write() as tx:
        pausing.pause(tx, "For a test.")
    ended = cli("release web --destroy --timeout 0")
    assert (ended.status, "jobs resume" in ended.err) == (Exit.TIMED_OUT, True)


def test_a_drain_is_watched_through_a_restart_of_the_service(cli, lab, wire, leader):
    lab.cluster.add_guest(100, "pve1", name="db")
    lab.sync()
    wire.before("GET", lambda _: None)
    wire.before("GET", lambda _: Response("Bad Gateway", 502), times=2)  # Jobs, then the drain.
    leader()
    ended = cli("drain pve1 --migrate")
    assert (ended.status, "pve1: drained" in ended.out) == (0, True)


def test_a_dry_run_of_a_drain_does_not_ask_for_migrations(cli, lab):
    lab.cluster.add_guest(100, "pve1", name="db")
    lab.sync()
    shown = cli("drain pve1 --dry-run").out
    assert ("qm migrate 100" in shown, "do not run these" in shown) == (True, True)
    assert ("Run these" in shown, "draining" in shown) == (False, False)
    for more, state in (("", "held"), ("--migrate", "queued")):
        row = cli(f"drain pve1 --dry-run {more}").out.splitlines()[2]
        assert row.split()[:4] == ["lab/100", "db", "planned", "pve2"]
        assert cli.json(f"drain pve1 --dry-run {more}")["moves"][0]["state"] == state
    cli.json("claim web --cpus 1")
    assert cli("move begin lab/100 --dry-run").out.count("would be moving") == 1
    assert cli("move begin web --dry-run").out.count("would be moving") == 2


def test_candidates_name_a_misspelled_cluster_as_it_was_typed(cli):
    ended = cli("candidates --cpus 1 --cluster lba")
    assert (ended.status, "There is no cluster lba." in ended.err) == (Exit.BAD_INPUT, True)
    assert len(cli.json("candidates --cpus 1 --cluster ' LAB'")["candidates"]) == 3


def test_a_wrong_token_is_traced_to_its_source(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PLACEMENT_TOKEN", "stale-secret")
    file = tmp_path / "token"
    file.write_text("stale-secret")
    for more, source in [([], "PLACEMENT_TOKEN"), (["--token-file", file], file)]:
        ended = cli("nodes", *more)
        assert (ended.status, f"It came from {source}." in ended.err) == (Exit.NOT_ALLOWED, True)
        assert "stale-secret" not in ended.err


@pytest.mark.parametrize(
    ("line", "verb"), [("move web", "begin"), ("reservations course", "show"), ("db x", "backup")]
)
def test_whoever_leaves_a_verb_out_is_offered_them(run, line, verb):
    ended = run(*line.split())
    assert (ended.status, verb in ended.err) == (Exit.BAD_INPUT, True)


def test_a_config_that_lies_here_unread_is_pointed_out(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "not read" not in run("doctor").err
    (tmp_path / "placement.toml").write_text("workers = 1")
    assert "not read without --config placement.toml" in run("doctor").err
    assert "not read" not in run("doctor", "--config", "placement.toml").err


@pytest.mark.parametrize("command", ["sync", "tokens list", "db check"])
def test_an_unread_config_is_pointed_out_beside_a_database_too(run, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "placement.toml").write_text("workers = 1")
    ended = run(*command.split(), "--database", f"sqlite:///{tmp_path}/other.db")
    assert ended.err.count("not read without --config placement.toml") == 1


def test_init_names_the_option_that_is_wrong(run, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("secret")
    line = ("init", "--proxmox-token-file", secret, "--config", tmp_path / "new", "--proxmox-url")
    assert "Error: --proxmox-url: Must be an https URL" in run(*line, "http://127.0.0.1:1").err
    ended = run(*line, "127.0.0.1:1", "--proxmox-ca-file", tmp_path / "none")
    assert "Error: --proxmox-ca-file: Cannot read" in ended.err
