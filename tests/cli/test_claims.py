import dataclasses
import io
import json
import sys
from datetime import datetime

import pytest
from werkzeug import Response

from placement.cli.exits import Exit
from placement.jobs import engine
from placement.model.request import OUR_KEYS, ClaimRequest

DEBIAN = "local:vztmpl/debian.tar.zst"
CONTAINER = f"--cpus 1 --memory 1G --disk 8G --create lxc --template {DEBIAN}"


def test_a_claim_is_made_repeated_extended_moved_and_released(cli, lab):
    line = "claim web --cpus 2 --memory 8G --disk 0.5T --pool Gold --ip-pool prod --hold 90m"
    tried = cli(line, "--dry-run").out
    assert ("dry run" in tried, "would be held" in tried) == (True, True)
    assert cli("claims").out == "There are no claims.\n"
    assert "1 not in pool gold, 2 with enough capacity" in cli(line, "--explain").out
    assert cli.json(line)["placement"]["node"] == "pve2"
    assert lab.used("pve2") == {"VCPU": 2, "MEMORY_MB": 8192, "DISK_GB": 512}
    row = cli("claims").out.splitlines()[1]
    lapses = datetime.fromisoformat(cli.json("show web")["status"]["hold_until"]).astimezone()
    deadline = ["lapses", f"{lapses:%Y-%m-%d}", f"{lapses:%H:%M}"]
    assert row.split() == ["web", "held", "pve2", "10000", "local-lvm", "192.0.2.4", *deadline]

    extended = cli.json("extend web --by '1h 30m' --keep")["status"]
    assert extended["hold_until"] == "2027-01-15T11:00:00Z"
    assert extended["kept_forever"]
    assert "kept_forever" not in cli.json("extend web --no-keep")["status"]

    assert "pve2 to pve3: moving" in cli("move begin web").out
    assert cli.json("move revert web")["placement"]["node"] == "pve2"
    cli.json("move begin web --target pve3")
    assert cli.json("move confirm web")["placement"]["node"] == "pve3"

    assert cli("release web").out == "Released web.\n"
    assert lab.used("pve3") == {}
    again = cli("release web")
    assert (again.status, "no claim web" in again.out) == (0, True)
    assert [each["subject"] for each in cli.json("events --subject web --limit 2")] == ["web"] * 2


def test_every_field_of_a_claim_has_an_option(cli, wire):
    cli(
        "claim all --cpus 1 --memory 4096 --disk 8 --resource custom_pci_gpu=1 --storage s "
        "--extra-disk ceph:1T --extra-disk 5G --numa --pool gold,bulk-1 --required !A --cluster c "
        "--node a,b --node c --group g --ip-pool p --reservation r --strategy pack "
        "--weight vcpu=2 --keep-room-for memory_mb=1G --randomize ties --seed 0 --template t "
        "--create qemu --set net0=bridge=x --adopt 100 --hold 1h --on-lapse forget --max-age 1d "
        "--expire-when-stopped 5m --priority 0 --preemptible --preempt --wait"
    )
    sent = json.loads(wire.sent("PUT")[0].data)
    assert sent.keys() == {field.name for field in dataclasses.fields(ClaimRequest)} - OUR_KEYS
    assert sent["resources"] == {"VCPU": 1, "MEMORY_MB": 4096, "DISK_GB": 8, "CUSTOM_PCI_GPU": 1}
    assert sent["required"] == ["!A", "in:CUSTOM_POOL_GOLD,CUSTOM_POOL_BULK_1"]
    assert sent["disks"] == [{"size": 1024, "storage": "ceph"}, {"size": 5}]
    assert sent["create"] == {"type": "qemu", "net0": "bridge=x"}
    assert (sent["nodes"], sent["seed"], sent["wait"]) == (["a", "b", "c"], 0, True)


def test_each_kind_of_refusal_has_its_status_and_names_its_cause(cli, lab, tmp_path):
    cli.json("claim full --memory 64G --node pve1")
    (reader := tmp_path / "token").write_text(lab.site.as_role("reader").token)
    for line, status, words in [
        ("claim a --memory 1G --node pve1", Exit.NO_ROOM_NOW, "short of memory"),
        ("claim a --memory 1T", Exit.NEVER_FITS, "even if every node were empty"),
        ("claim a --memory 1T --wait", Exit.NEVER_FITS, "even if every node were empty"),
        ("claim a --memory 8", Exit.BAD_INPUT, "write 8G or 8M"),
        ("claim a --memory lots", Exit.BAD_INPUT, "not a size"),
        ("claim a --cpus 1 --hold soon", Exit.BAD_INPUT, "not a duration"),
        ("claim a --cpus 1 --resource VCPU=2", Exit.BAD_INPUT, "given already"),
        ("claim a", Exit.BAD_INPUT, "Say how much"),
        ("claim a/b --cpus 1", Exit.BAD_INPUT, "no slash"),
        ("claim a --cpus 1 --pool glod", Exit.BAD_INPUT, "no pool glod. Known pools: bulk-1, gold"),
        (f"claim a {CONTAINER} --set Password=secret", Exit.BAD_INPUT, "--password-file"),
        (f"claim a {CONTAINER} --ssh-keys-file absent.pub", Exit.BAD_INPUT, "Cannot read"),
        (f"claim a --cpus 1 --token-file {reader}", Exit.NOT_ALLOWED, "Error: "),
        ("claims --prefix \udcff", Exit.BAD_INPUT, "not valid Unicode"),
        ("show a", Exit.NOT_FOUND, "Error: "),
        ("move confirm full", Exit.CONFLICT, "Error: "),
    ]:
        ended = cli(line, "--format", "env")
        assert (ended.status, ended.out) == (status, ""), line
        assert words in ended.err, line
    lab.clock.advance(3600)
    assert cli("claim a --cpus 1").status == Exit.SERVICE_DOWN
    assert "sync of lab is stale" in cli("nodes").err


@pytest.fixture
def debian(lab):
    lab.cluster.add_file(DEBIAN)
    lab.sync(after=61)  # Templates are listed once a minute.


@pytest.mark.usefixtures("debian")
def test_a_container_is_built_and_destroyed_while_the_command_watches(
    cli, lab, wire, leader, monkeypatch
):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"correct horse\r\n")))
    wire.before("GET", lambda _: None, times=2)  # The claim, then its job.
    leader()
    built = cli(f"claim ci {CONTAINER} --password-file - --format json")
    assert json.loads(built.out)["status"]["state"] == "bound"
    assert "ci is being built: creating the guest and its disks\n" in built.err
    assert "horse" not in built.out + built.err
    assert any(each.params.get("password") == "correct horse" for each in lab.sim.requests)
    assert lab.cluster.guests[10000].running

    assert cli("release ci --destroy").out == "Released ci.\n"
    assert not lab.cluster.guests
    assert [job["kind"] for job in cli.json("jobs")["jobs"]] == ["destroy", "build"]


@pytest.mark.usefixtures("debian")
@pytest.mark.parametrize(("option", "starts"), [("", True), ("--set start=false", False)])
def test_a_build_reports_no_step_that_was_not_asked_for(cli, lab, option, starts):
    cli.json(f"claim ci {CONTAINER} --detach {option}")
    with lab.site.ledger.database.read() as connection:
        [job] = engine.active(connection)
    assert ("start" in job.steps, "add_to_ha" in job.steps) == (starts, False)


@pytest.mark.usefixtures("debian")
def test_a_failed_build_and_a_spared_guest_are_failures(cli, lab, leader):
    lab.cluster.plan_task("vzcreate", error="disk on fire")
    leader()
    failed = cli(f"claim ci {CONTAINER}")
    assert (failed.status, "disk on fire" in failed.err) == (Exit.FAILED, True)

    place = cli.json("claim own --cpus 1")["placement"]
    lab.cluster.add_guest(place["vmid"], place["node"], name="own")
    spared = cli("release own --destroy")
    assert (spared.status, "was not destroyed" in spared.err) == (Exit.FAILED, True)
    assert "guest still exists" in cli("release own").out
    assert place["vmid"] in lab.cluster.guests


def test_a_queued_claim_can_be_left_watched_for_a_while_or_waited_out(cli, wire, leader):
    cli.json("claim full --memory 64G --node pve1")
    line = "claim next --memory 1G --node pve1 --wait 8s"
    assert cli.json(line, "--detach")["status"]["state"] == "queued"
    assert cli(line, "--timeout", "0").status == Exit.TIMED_OUT
    wire.before("GET", lambda _: Response(status=502))
    leader()
    assert cli(line).status == Exit.NO_ROOM_NOW


@pytest.mark.parametrize(("held", "status"), [(True, 0), (False, Exit.FAILED)])
def test_a_state_from_a_later_server_is_judged_by_whether_room_is_held(cli, wire, held, status):
    def from_the_future(request):
        reply = wire.pass_on(request).json
        reply["held"], reply["status"]["state"] = held, "dreaming"
        return Response(json.dumps(reply))

    wire.before("PUT", from_the_future)
    assert cli("claim web --cpus 1").status == status


def test_the_commands_show_the_next_deadline_and_what_is_drawn(cli):
    cli.json("reservations set-aside pve1")
    cli.json("reservations create r --memory 4G --count 2 --start now --duration 2h")
    cli.json("claim a --memory 1G --reservation r --max-age 5m --hold 1h")
    assert " expires 2027-" in cli("claims").out
    assert "1G of 8G memory" in cli("reservations").out
    cli.json("claim full --memory 64G --node pve2")
    assert "waits until" in cli("claim b --memory 1G --node pve2 --wait 20m --detach").out


def test_show_says_what_is_really_held_and_that_a_stopped_guest_expires(cli, lab):
    def said(line):
        return " ".join(cli(line).out.split())

    line = "claim ci --cpus 1 --memory 1G --disk 8 --extra-disk 5G --expire-when-stopped 30m"
    assert "expires when stopped for 30m" in said(line)
    assert "holds 1 vCPU, 1 GiB of memory, 13 GiB of disk space" in said("show ci")
    vmid = cli.json("show ci")["placement"]["vmid"]
    lab.cluster.add_guest(vmid, cli.json("show ci")["placement"]["node"], memory_mb=4096)
    lab.cluster.add_guest(100, "pve1", memory_mb=2048)
    lab.sync()
    assert said("claims").endswith("expires 30m after it stops")
    assert ("4 GiB of memory" in said("show ci"), "stopped for 30m" in said("show ci")) == (
        True,
        True,
    )
    cli.json("claim old --adopt 100 --memory 1G")
    assert "2 GiB of memory" in said("show old")


def test_listings_say_that_a_token_sees_one_project(cli, lab, monkeypatch):
    listings = ("claims", "reservations", "events", "jobs", "usage")
    cli.json("claim web --cpus 1")
    assert [cli(each).err for each in listings] == [""] * 5
    monkeypatch.setenv("PLACEMENT_TOKEN", lab.site.as_role("reader", "ops").token)
    notice = "This token sees only the project ops.\n"
    for each in listings:
        shown = cli(each)
        assert (shown.out.endswith(" in the project ops.\n"), shown.err) == (True, notice), each
    assert (cli("usage --by tag").err, cli("claims --format json").err) == ("", "")
    monkeypatch.setenv("PLACEMENT_TOKEN", lab.site.as_role("claimer", "ops").token)
    cli.json("claim own --cpus 1")
    assert cli("claims").err == notice
    assert cli("show web").err == "Error: The project ops has no claim web.\n"
    assert cli("release web").out == "There is no claim web, so nothing was released.\n"


def test_an_admin_is_told_of_what_other_projects_have(cli, monkeypatch):
    cli.json("claim own --cpus 1 --project ops")
    cli.json("reservations set-aside pve3")
    cli.json("reservations create own --cpus 1 --start now --duration 1h --project ops")
    for what in ("claims", "reservations"):
        notice = f"Other projects have {what}: ops. --project '*' lists all.\n"
        for line in (what, f"{what} --project osp"):
            shown = cli(line)
            assert (shown.out, shown.err) == (f"There are no {what} in this project.\n", notice)
        assert cli(f"{what} --project '*'").err == ""
    for unmatched in ("claims --state queued", "claims --prefix w", "reservations --state ended"):
        assert cli(unmatched).err == ""
    for line in ("show own", "extend own --by 1h", "move begin own", "reservations show own"):
        assert cli(line).err.endswith(" own. There is one in ops.\n"), line
    for line in ("release own", "reservations cancel own"):
        assert cli(line).out.endswith(". There is one in ops: give --project.\n"), line

    cli.json("claim web-1 --cpus 1")
    cli.json("claim web-2 --cpus 1")
    monkeypatch.setattr("placement.api.native.claims.PAGE", 1)
    assert cli("claims").err == "Other projects have claims: ops. --project '*' lists all.\n"
    assert cli("claims --project ops").err == ""
