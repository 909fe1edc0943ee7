import time
from datetime import datetime, timedelta

import pytest

from placement.cli.exits import Exit


def test_nodes_guests_and_candidates_tell_the_truth_in_80_columns(cli, lab, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lab.cluster.add_storage("ceph", 10240, shared=True)
    lab.cluster.add_guest(100, "pve1", name="db", cores=16, memory_mb=70 * 1024, disk_gb=500)
    lab.cluster.add_guest(101, "pve2", name="web", memory_mb=1024, disk_gb=1)
    lab.sync()
    rows = [" ".join(line.split()) for line in cli("nodes").out.splitlines()]
    assert "pve1 ██░░░░ 16/64 ██████ 70G/64G! ███░░░ 500G/1000G 0 bulk-1" in rows
    assert "gold █░░░░░ 1/128 █░░░░░ 1G/128G █░░░░░ 1G/2T 2" in rows
    assert "lab/ceph ░░░░░░ 0/10T" in rows
    assert [node["node"] for node in cli.json("nodes --pool gold")["nodes"]] == ["pve2", "pve3"]
    assert "lab/100 db qemu pve1 running 16 70G 500G" in " ".join(cli("guests").out.split())

    line = "candidates --memory 8G --cluster lab --required '!custom_pool_bulk_1'"
    spread, packed = (cli.json(line, *more)["candidates"] for more in ([], ["--strategy", "pack"]))
    assert [each["node"] for each in spread] == ["lab/pve3", "lab/pve2"]
    assert [each["node"] for each in packed] == ["lab/pve2", "lab/pve3"]
    assert spread[0]["score"] > spread[1]["score"]
    assert "1 not in pool gold, 2 short of memory" in cli("candidates --memory 1T --pool gold").out
    assert "2 not in pool bulk-1," in cli("claim a --memory 1T --pool bulk-1").err


def test_devices_are_listed_and_a_refusal_names_a_node_that_has_one(cli, lab):
    lab.cluster.add_pci_mapping("gpu", {"pve3": 1})
    lab.sync(after=601)
    cli.json("claim a --cpus 1 --resource CUSTOM_PCI_GPU=1")
    rows = [line.split() for line in cli("nodes").out.splitlines() if "PCI" in line]
    assert rows == [["CUSTOM_PCI_GPU", "pve3", "██████", "1/1"]]
    assert "Did you mean CUSTOM_PCI_GPU?" in cli("claim b --cpus 1 --resource gpu=1").err
    assert "nearest is lab/pve3 " in cli("claim b --cpus 1 --resource CUSTOM_PCI_GPU=1").err


def test_nodes_lists_a_storage_that_is_fuller_than_its_allocations(cli, lab):
    lab.cluster.add_storage("nas", 2000, shared=True).used_gb = 1990
    lab.sync()
    assert "nas shared 2T 10G" in " ".join(cli("nodes").out.split())


def test_an_admin_skips_a_node_that_cannot_be_read(cli, lab):
    lab.cluster.add_guest(100, "pve2")
    lab.sim.fail("GET", "*/100/pending", times=None)
    lab.sync()
    assert "pve2" in cli("skip-unread lab").out
    assert cli("skip-unread nowhere").status == Exit.BAD_INPUT


def test_a_node_is_cordoned_planned_for_and_then_drained(cli, lab, leader):
    lab.cluster.add_guest(100, "pve1", name="db")
    lab.sync()
    assert "it is cordoned" in cli("cordon lab/pve1 --reason 'new RAM'").out
    for more in ("--reason 'new disk'", "--reason 'new disk'", ""):
        cli.json(f"cordon pve1 {more}")
    assert [each["why"] for each in cli.json("events --action cordoned")] == ["new disk", "new RAM"]
    assert cli("claim a --cpus 1 --node pve1").status == Exit.NO_ROOM_NOW
    assert "is open" in cli("uncordon pve1").out
    assert cli.json("move begin lab/100 --target pve3")["target"] == "pve3"
    assert cli.json("move revert lab/100")["state"] == "reverted"

    lab.clock.advance(1)
    assert cli("drain pve1 --status").status == Exit.CONFLICT
    assert cli("drain pve1 --dry-run").status == 0
    printed = cli("drain pve1")
    assert (printed.status, "  qm migrate 100 pve2" in printed.out) == (Exit.UNFINISHED, True)
    assert cli("drain pve1 --status").status == Exit.UNFINISHED
    assert cli.json("drain pve1 --stop")["state"] == "stopped"
    assert cli("drain pve1 --status").status == Exit.CONFLICT
    detached = cli("drain pve1 --migrate --detach")
    assert (detached.status, detached.err) == (Exit.UNFINISHED, "pve1 is not empty yet.\n")
    assert cli("drain pve1 --migrate --timeout 0").status == Exit.TIMED_OUT
    leader()
    drained = cli("drain pve1 --migrate")
    assert (drained.status, "pve1: drained" in drained.out) == (0, True)
    assert "1 of 1 guest still to leave" in drained.err
    assert lab.cluster.guests[100].node == "pve2"

    assert cli("drain pve1 --status").status == 0

    cli.json("cordon pve3")
    assert cli("drain pve2 --dry-run").status == Exit.CONFLICT
    stuck = cli("drain pve2")
    assert (stuck.status, "stuck" in stuck.out) == (Exit.CONFLICT, True)
    assert cli.json("uncordon pve1 --bring-back --detach")["state"] == "returning"


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("two_hours_east")
def test_room_is_reserved_in_local_time_drawn_on_and_cancelled(cli):
    book = "reservations create {} --memory 32G --count 2 --duration 2h --start {}"
    assert cli(book.format("now", "now")).status == Exit.NEVER_FITS
    cli.json("reservations set-aside pve3")
    assert "would be active" in cli(book.format("now", "now"), "--dry-run").out
    assert cli.json(book.format("later", "'2027-02-01 09:00'"))["start"] == "2027-02-01T07:00:00Z"
    assert cli(book.format("rival", "2027-02-01T08:00Z")).status == Exit.NO_ROOM_NOW
    assert cli.json("reservations extend later --by 1h")["end"] == "2027-02-01T10:00:00Z"
    assert "2027-02-01 12:00" in cli("reservations show later").out

    cli.json(book.format("now", "now"))
    assert cli.json("claim a --memory 32G --reservation now")["placement"]["node"] == "pve3"
    assert "1 of 2" in cli("reservations").out
    assert cli("reservations take-back pve3").status == Exit.CONFLICT
    for name in ("now", "later"):
        cli.json("reservations cancel", name)
    cli.json("reservations take-back pve3")
    assert not any(node["set_aside"] for node in cli.json("nodes")["nodes"])


@pytest.mark.usefixtures("two_hours_east")
def test_tokens_are_listed_in_local_time(cli, lab):
    config = ("--config", lab.site.config_file)
    cli.json("tokens create ci", *config)
    made = datetime.fromisoformat(cli.json("tokens", *config)[0]["created_at"])
    assert f"{made + timedelta(hours=2):%Y-%m-%d %H:%M}" in cli("tokens", *config).out


def test_jobs_say_that_they_are_paused_until_they_are_resumed(cli, lab, tmp_path):
    config = ("--config", lab.site.config_file)
    assert cli("db backup", tmp_path / "backup", *config).status == 0
    assert "jobs resume" in cli("db restore --replace", tmp_path / "backup", *config).out
    assert "paused" in cli("jobs --limit 5").err
    assert cli("jobs resume").status == 0
    assert cli.json("jobs")["paused"] is None


def test_a_cluster_is_forgotten_once_it_has_left_the_config(cli, lab):
    assert "is in the config" in cli("forget-cluster lab").err
    lab.site.configure(cluster=[])
    assert cli.json("forget-cluster lab") == {"name": "lab", "forgotten": True}
    assert cli.json("nodes")["nodes"] == []


def test_a_drain_is_not_called_finished_while_sync_is_blind(cli, lab):
    assert cli("drain pve2").status == 0
    lab.clock.advance(3600)
    assert cli("drain pve2 --status").status == Exit.SERVICE_DOWN


def test_failover_and_capacity_answer_in_words_and_by_status(cli, lab, tmp_path):
    lab.cluster.add_storage("nas", shared=True)
    lab.cluster.add_guest(100, "pve1", name="db", memory_mb=40 * 1024, storage="nas")
    lab.sync(after=61)
    assert "to pve2" in cli("failover --plan").out
    assert cli.json("capacity lab --memory 20G --tolerate 1 --add-node pve1=2")["fits"] == 10
    (mix := tmp_path / "mix.json").write_text('[{"shape": {"resources": {"MEMORY_MB": "20G"}}}]')
    counted = cli(f"capacity --mix {mix} --remove-node pve3").out
    assert "Limited by memory. The next is refused: No node can take" in counted
    assert cli("capacity --cpus 1 --limit 1").out.startswith("At least 1 more fits in lab.")

    lab.configure(tolerate_node_failures=1)
    cli.json("cordon pve3")
    assert cli("claim a --memory 30G").status == Exit.NO_ROOM_NOW
    cli.json("cordon pve2")
    ended = cli("failover")
    assert (ended.status, "2 nodes cordoned" in ended.out) == (Exit.CONFLICT, True)
    assert "does not survive the loss of pve1" in ended.err
