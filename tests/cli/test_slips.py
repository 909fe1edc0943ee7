"""Slips of a newcomer that must not pass for answers."""

from placement.cli.exits import Exit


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
    cli.json("drain pve1")
    assert cli("drain pve1 --stop").out.count("lab/100") == 1


def test_a_claim_that_is_built_is_still_explained(cli, lab, leader):
    template = "local:vztmpl/debian.tar.zst"
    lab.cluster.add_file(template)
    lab.sync(after=61)  # Templates are listed once a minute.
    leader()
    line = f"claim ci --cpus 1 --memory 1G --disk 8G --create lxc --template {template} --explain"
    assert "with room" in cli(line).out


def test_without_a_config_the_database_that_was_used_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    database = str(tmp_path / "pve-placement" / "placement.db")
    assert database in run("tokens", "create", "ci").err
    assert database in run("db", "backup", tmp_path / "backup").out
