import pytest

from placement.cli.roll import _run


@pytest.fixture
def patching(cli, lab, wire, tmp_path, monkeypatch):
    """Two guests, and a leader that works while the command watches."""

    def work(_):
        lab.sync(after=30)
        lab.site.run("roll", "shutdowns", "jobs", "jobs", "roll")

    lab.cluster.add_guest(100, "pve1")
    lab.cluster.add_guest(101, "pve2")
    lab.cluster.grant("/nodes", "Sys.PowerMgmt")
    lab.configure(allow_reboot=True)
    lab.sync()
    wire.before("GET", work, 500)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("placement.client.waiting._FIRST_PAUSE", 0)
    return lab


def test_roll_runs_the_operators_commands_in_order_and_shows_its_progress(cli, patching, tmp_path):
    assert cli("roll --status").status == 8
    shown = cli("roll --dry-run")
    assert (shown.status, "lab/101" in shown.out, "held" in shown.out) == (0, True, False)
    hooks = [f"--{name}=echo {name} {{node}} >>log" for name in ("before", "run", "after")]
    ended = cli("roll --migrate --reboot --nodes pve2,pve1", *hooks)
    assert (ended.status, "pve1, 2 of 2:" in ended.err) == (0, True)
    assert (tmp_path / "log").read_text().splitlines() == [
        f"{name} {node}" for node in ("pve2", "pve1") for name in ("before", "run", "after")
    ]
    assert [each.node for each in patching.cluster.reboots] == ["pve2", "pve1"]
    assert cli("roll --status").status == 0


def test_a_command_that_fails_leaves_the_roll_waiting(cli, patching, tmp_path):
    failed = cli("roll --migrate --reboot --node pve1 --node pve2 --run", "exit 3")
    assert (failed.status, "--run ended with status 3 on pve1" in failed.err) == (8, True)
    assert (cli("roll --status").status, patching.cluster.reboots) == (10, [])
    assert cli("roll --resume").status == 10
    assert "begun without --before" in cli("roll --resume --before true").err
    for slip in ("--stop --migrate", "--status --run x", "--detach --run x", "--run ''"):
        assert cli(f"roll {slip}").status == 2
    assert cli("roll --continue --run", "echo {node} >>log").status == 0
    assert (tmp_path / "log").read_text() == "pve2\n"


def test_without_migrate_it_prints_the_commands(cli, patching):
    begun = cli("roll --node pve1")
    assert (begun.status, "qm migrate 100 pve3 --online" in begun.out) == (10, True)
    assert "--bring-back" in cli("roll --stop").out
    detached = cli("roll --node pve2 --migrate --detach")
    assert (detached.status, detached.err, "It goes on." in detached.out) == (0, "", True)
    assert cli("roll --status --detach").status == 10


@pytest.mark.parametrize("template", ["echo {node} >log", 'echo "{node}" >log'])
def test_a_nodes_name_reaches_the_shell_as_text(template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "a; touch x $(touch y) 'b\""
    assert _run(template, name, "--run") is None
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("log", f"{name}\n")]


def test_a_drain_is_undone_and_one_guest_is_moved(cli, patching):
    assert cli("drain pve1 --migrate --stopped stay --stuck shutdown --bwlimit 9").status == 0
    assert cli("uncordon pve1 --migrate").status == 2
    assert cli.json("uncordon pve1 --bring-back")["state"] == "returned"
    assert (patching.cluster.guests[100].node, cli("drain pve1 --status").status) == ("pve1", 8)
    assert "  qm migrate 100 pve3 --online" in cli("move begin lab/100 --target pve3").out
    assert cli.json("move begin lab/100 --migrate")["state"] == "confirmed"
    patching.cluster.plan_task("qmigrate", error="no route")
    failed = cli("move begin lab/101 --migrate")
    assert (failed.status, "no route" in failed.err) == (8, True)
