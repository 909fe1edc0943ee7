import logging
import math

import pytest

from placement.jobs.engine import JOBS
from placement.operations.waiters import WAITERS
from tests.lifecycle.support import CONTAINER, DEBIAN, POOL, VM, sized


@pytest.mark.both_databases
def test_a_container_is_built_with_what_the_claim_holds(make_yard):
    yard = make_yard(top=POOL)
    create = {"Type": "LXC", "ostemplate": DEBIAN, "hostname": "ci-1", "description": "For CI"}
    made = yard.put("ci-1", 2, create=create, ip_pool="ci", disks=[{"size": 5}])
    assert (made.status, made.json["status"]["state"], yard.writes()) == (201, "creating", [])
    yard.work()

    guest, place = yard.guest_of("ci-1"), made.json["placement"]
    assert (guest.name, guest.node, guest.running) == ("ci-1", place["node"], True)
    assert (guest.config["cores"], guest.config["memory"]) == (1, 2048)
    assert guest.config["rootfs"].startswith("local-lvm:")
    assert "size=10G" in guest.config["rootfs"]
    assert "size=5G" in guest.config["mp0"]
    assert {"ip=192.0.2.10/24", "gw=192.0.2.1"} <= set(guest.config["net0"].split(","))
    assert guest.config["description"].split() == ["For", "CI", place["marker"]]
    assert yard.state("ci-1") == "bound"
    yard.sync()
    assert yard.lab.used("pve1")["MEMORY_MB"] == 2048
    assert yard.actions("ci-1") == ["claimed", "created"]


def test_a_vm_is_cloned_onto_another_node_resized_and_started(make_yard):
    yard = make_yard(2, top=POOL)
    yard.cluster.add_storage("ceph", shared=True)
    config = {"sockets": 2, "protection": 1}
    yard.cluster.add_guest(902, "pve1", name="big", storage="ceph", template=True, config=config)
    yard.sync()
    create = {"type": "qemu", "clone": 902, "name": "web", "net0": "tag=7", "tags": "a b"}
    yard.put("web", 4, create=create, nodes="pve2", ip_pool="ci", disks=[{"size": 3}]).ok()
    yard.work()

    guest = yard.guest_of("web")
    assert (guest.name, guest.node, guest.running) == ("web", "pve2", True)
    assert (guest.topology_cpus, int(guest.config["memory"])) == (1, 4096)
    assert guest.config["scsi0"].startswith("ceph:")
    assert "size=10G" in guest.config["scsi0"]
    assert "size=3G" in guest.config["scsi1"]
    assert guest.config["ipconfig0"] == "ip=192.0.2.10/24,gw=192.0.2.1"
    assert {"bridge=vmbr0", "tag=7"} <= set(guest.config["net0"].split(","))
    assert not guest.config.get("protection")


def test_a_linked_clone_of_a_container_can_be_left_stopped(yard):
    create = {"type": "lxc", "full": "no", "start": False}
    yard.put("ct", create=create, template="golden-ct").ok()
    yard.work()
    assert (yard.state("ct"), yard.guest_of("ct").running) == ("bound", False)


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"force": 1}, "force"),
        ({"restore": 1}, "restore"),
        ({"hookscript": "local:snippets/x.sh"}, "hookscript"),
        ({"memory": 65536}, "The claim decides"),
        ({"VMID": 100}, "The claim decides"),
        ({"rootfs": "local-lvm:vm-100-disk-0"}, "The claim decides"),
        ({"mp0": "/etc,mp=/mnt"}, "The claim decides"),
        ({"ostemplate": "local:backup/vzdump-lxc-100.tar"}, "ostemplate"),
        ({"ostemplate": "local:vztmpl/../../x.tar"}, "ostemplate"),
        ({"unprivileged": 0}, "unprivileged"),
        ({"features": "mount=nfs"}, "mount"),
        ({"net0": "bridge=vmbr0,ip=192.0.2.10/24"}, "IP pool ci"),
        ({"net0": "bridge=vmbr0,ip=999.0.2.10/24"}, "not an IP address"),
        ({"cipassword": "hunter2"}, "Not for the type lxc"),
        ({"hostname": "a_b"}, "hostname"),
        ({"clone": 901}, "not both"),
    ],
)
def test_create_takes_only_what_is_on_its_list(make_site, more, named):
    api = make_site(**POOL).api
    refused = api.put("/claims/x", sized(create=CONTAINER | more))
    assert refused.status == 400
    assert named in refused.detail
    assert "hunter2" not in refused.detail


def test_create_cannot_replace_the_claims_address(api):
    create = CONTAINER | {"net0": "ip=dhcp"}
    assert "ip_pool decides" in api.put("/claims/x", sized(create=create, ip_pool="ci")).detail


def test_only_a_template_can_be_cloned(yard):
    yard.cluster.add_guest(100, "pve1", name="payroll")
    yard.sync()
    assert "no template 100" in yard.put("x", create={"type": "qemu", "clone": 100}).detail


def test_a_secret_reaches_proxmox_and_nothing_else(yard, caplog):
    caplog.set_level(logging.DEBUG, "placement")
    create = CONTAINER | {" Password": "hunter2"}
    yard.put("full", 64).ok()
    answers = [yard.put("ct", create=create, wait=True)]
    yard.api.delete("/claims/full").ok()
    yard.cluster.task_seconds = math.inf
    yard.work()
    answers += [yard.put("ct", create=create, wait=True), yard.api.get("/jobs")]
    yard.finish()
    answers += [yard.put("ct", create=create, wait=True), yard.api.get("/events")]

    assert [answer.status for answer in answers] == [202, 200, 200, 200, 200]
    assert not [answer for answer in answers if b"hunter2" in answer.content]
    assert "hunter2" not in caplog.text
    assert [each.params["password"] for each in yard.sim.requests if "password" in each.params] == [
        "hunter2"
    ]
    with yard.site.books.database.read() as connection:
        assert [job.secrets for job in JOBS.all(connection)] == [{}]
        assert WAITERS.all(connection) == []


def test_a_secret_that_proxmox_quotes_back_is_masked(yard):
    yard.cluster.plan_task("vzcreate", error="bad password hunter2")
    yard.put("ct", create=CONTAINER | {"password": "hunter2"}).ok()
    yard.finish()
    assert "bad password ***" in yard.status("ct")["message"]


def test_refusals_name_the_setting_that_is_off(make_yard):
    yard = make_yard(allow_create=False, allow_destroy=False)
    yard.run_guest("mine")
    refused = yard.put("x", create=CONTAINER), yard.api.delete("/claims/mine?destroy=true")
    assert [(each.status, each.code) for each in refused] == [(403, "placement.not_allowed")] * 2
    assert "allow_create" in refused[0].detail
    assert "allow_destroy" in refused[1].detail


def test_builds_run_side_by_side_within_the_bound_of_each_storage(make_yard):
    yard = make_yard(2, builds_per_storage=2, builds_per_ostemplate=9)
    yard.cluster.task_seconds = math.inf
    for number in range(6):
        yard.put(f"c{number}", create=CONTAINER, nodes=f"pve{number % 2 + 1}").ok()
    yard.work()
    assert sorted(task.node for task in yard.cluster.tasks.running) == ["pve1"] * 2 + ["pve2"] * 2
    yard.finish()
    assert {yard.state(f"c{number}") for number in range(6)} == {"bound"}


@pytest.mark.parametrize(("source", "bound"), [({"clone": 901}, 1), ({"ostemplate": DEBIAN}, 2)])
def test_builds_from_one_container_template_are_bounded(make_yard, source, bound):
    yard = make_yard(builds_per_ostemplate=2)
    yard.cluster.task_seconds = math.inf
    for name in "abc":
        yard.put(name, create={"type": "lxc", **source}).ok()
    yard.work()
    assert len(yard.writes()) == bound
    yard.finish()
    assert {yard.state(name) for name in "abc"} == {"bound"}


def test_a_task_with_warnings_has_succeeded(yard):
    yard.cluster.plan_task("vzcreate", warnings=1)
    yard.put("ct", create=CONTAINER).ok()
    yard.work()
    assert yard.state("ct") == "bound"


@pytest.mark.parametrize("happened", [True, False])
def test_after_a_596_it_looks_before_it_asks_again(yard, happened):
    yard.sim.fail("POST", "/nodes/pve1/lxc", 596, after=happened)
    yard.put("ct", create=CONTAINER).ok()
    yard.work()
    assert yard.writes().count(("POST", "/nodes/pve1/lxc")) == 1
    yard.finish()
    assert yard.writes().count(("POST", "/nodes/pve1/lxc")) == (1 if happened else 2)
    assert yard.guest_of("ct").running


def test_a_clone_that_loses_its_vmid_inside_the_task_leaves_the_winner_alone(yard):
    vmid = yard.put("vm", create=VM).ok()["placement"]["vmid"]
    yard.cluster.plan_task(
        "qmclone", before=lambda: yard.cluster.add_guest(vmid, "pve1", name="vm")
    )
    yard.finish()
    assert "has taken the VMID" in yard.status("vm")["message"]
    assert yard.cluster.guests[vmid].running
    assert len(yard.writes()) == 1
    yard.sync()
    assert yard.lab.used("pve1") == {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 16 + 8}


@pytest.mark.parametrize(
    ("create", "task"),
    [(CONTAINER, "vzcreate"), (CONTAINER, "vzstart"), (VM, "qmclone"), (VM, "resize")],
)
def test_a_failed_build_leaves_no_guest_and_no_hold(make_yard, create, task):
    yard = make_yard(top=POOL, allow_destroy=False)
    yard.cluster.task_seconds = math.inf
    yard.cluster.plan_task(task, error="no space left on device")
    yard.put("x", create=create, ip_pool="ci").ok()
    yard.work()
    yard.sync()
    yard.finish()

    failed = yard.lab.claimed("x")
    assert (failed["status"]["state"], failed["held"]) == ("failed", False)
    assert "no space left on device" in failed["status"]["message"]
    assert failed["status"]["code"] == "placement.build_failed"
    assert (yard.guests(), yard.usage()) == (set(), yard.at_start)
    yard.put("other", ip_pool="ci").ok()
    assert yard.put("x", create=create, ip_pool="ci").status == 200
    yard.finish()
    assert yard.guest_of("x").running


def test_a_template_that_is_larger_than_the_claim_is_not_cloned(yard):
    yard.api.claim("vm", {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 4}, create=VM).ok()
    yard.finish()
    assert "cannot shrink" in yard.status("vm")["message"]
    assert yard.writes() == []


@pytest.mark.parametrize("tasks_done", [0, 1, 2])
def test_deleting_a_claim_during_its_build_takes_the_guest_away(make_yard, tasks_done):
    yard = make_yard(allow_destroy=False)
    yard.cluster.task_seconds = math.inf
    yard.put("ct", create=CONTAINER).ok()
    for _ in range(tasks_done):
        yard.work(1)
        yard.cluster.finish_tasks()
    assert yard.api.delete("/claims/ct").status == 202
    yard.finish()
    assert (yard.state("ct"), yard.guests(), yard.usage()) == (None, set(), yard.at_start)


def test_a_build_that_proxmox_never_answers_gives_up(make_yard):
    yard = make_yard(job_timeout="5m")
    yard.sim.fail("POST", "/nodes/pve1/lxc", 595, times=None)
    yard.put("ct", create=CONTAINER).ok()
    yard.finish()
    assert "job_timeout" in yard.status("ct")["message"]
    assert yard.usage() == yard.at_start


def test_a_create_that_lands_after_the_build_gave_up_is_still_undone(make_yard):
    yard = make_yard(job_timeout="1m")
    yard.sim.fail("POST", "/nodes/pve1/lxc", 596, times=None)
    place = yard.put("ct", create=CONTAINER).ok()["placement"]
    yard.work(1)
    yard.work(after=80)
    assert yard.jobs()[0]["state"] == "undoing"
    yard.cluster.add_guest(place["vmid"], "pve1", "lxc", config={"description": place["marker"]})
    yard.finish()
    assert (yard.state("ct"), yard.guests()) == ("failed", set())


def test_the_cap_on_guests_counts_builds(make_yard):
    yard = make_yard(max_guests=1)
    yard.put("a", create=CONTAINER).ok()
    assert yard.put("b", create=CONTAINER).code == "placement.exceeded_number_of_vms"


@pytest.mark.parametrize("create", [CONTAINER, VM])
@pytest.mark.parametrize("deleted", [False, True])
def test_a_marked_guest_that_was_there_before_the_build_is_bound_and_never_undone(
    make_yard, create, deleted
):
    """As when a guest is restored from a backup, and its claim is put again before sync sees it."""
    yard = make_yard(allow_destroy=False)
    vmid = yard.run_guest("db", template=create.get("clone", DEBIAN))
    assert yard.put("db", create=create).ok()["status"]["state"] == "creating"
    if deleted:
        yard.api.delete("/claims/db").ok()
    yard.work()
    assert yard.state("db") == (None if deleted else "bound")
    assert (yard.cluster.guests[vmid].running, yard.writes()) == (True, [])


def test_a_stranger_that_spoils_a_build_does_not_inherit_its_address(make_yard):
    yard = make_yard(top=POOL)
    place = yard.put("ci", create=CONTAINER, ip_pool="ci").ok()["placement"]
    yard.cluster.add_guest(place["vmid"], "pve1", name="stranger")
    yard.sync()
    yard.finish()
    assert yard.state("ci") == "failed"
    assert [yard.put(name, ip_pool="ci").status for name in "ab"] == [201, 201]


def test_no_build_begins_on_a_node_that_the_claim_is_leaving(make_yard):
    yard = make_yard(2)
    yard.put("ci", template=DEBIAN).ok()
    yard.api.post("/claims/ci/move", {}).ok()
    assert yard.put("ci", create=CONTAINER).code == "placement.claim_cannot_change"


def test_a_template_of_the_other_type_is_refused_at_once(yard):
    for kind, template, its_kind in (("lxc", "golden", "qemu"), ("qemu", 901, "lxc")):
        refused = yard.put("x", create={"type": kind, "clone": template})
        assert (refused.status, f"is a {its_kind} template" in refused.detail) == (400, True)


def test_of_two_templates_with_one_name_that_of_the_type_is_cloned(yard):
    yard.cluster.add_guest(902, "pve1", type="lxc", name="golden", template=True)
    yard.sync()
    made = yard.put("x", create={"type": "lxc", "clone": "golden"}).ok()
    yard.finish()
    assert (made["placement"]["template_vmid"], yard.state("x")) == (902, "bound")


def test_a_build_that_cannot_be_undone_keeps_its_room_until_sync_has_looked(make_yard):
    yard = make_yard(top=POOL)
    yard.sim.fail("POST", "*/status/start", 403, times=None)
    yard.sim.fail("DELETE", "*", 403, times=None)
    place = yard.put("web", 40, create=CONTAINER, ip_pool="ci").ok()["placement"]
    yard.work(10)

    assert "could not be undone" in yard.status("web")["message"]
    assert place["vmid"] in yard.cluster.guests
    assert yard.put("next", 40).code == "placement.not_enough_resources"
    del yard.cluster.guests[place["vmid"]]
    yard.sync(after=1)
    yard.sync(after=1000)
    assert yard.usage() == yard.at_start
