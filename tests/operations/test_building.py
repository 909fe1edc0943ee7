import logging
import math

import pytest

from placement.jobs.engine import JOBS
from placement.operations.waiters import WAITERS
from tests.operations.support import CONTAINER, DEBIAN, POOL, VM, sized


@pytest.mark.both_databases
def test_a_container_is_built_with_what_the_claim_holds(make_job_lab):
    job_lab = make_job_lab(top=POOL)
    create = {"Type": "LXC", "ostemplate": DEBIAN, "hostname": "ci-1", "description": "For CI"}
    made = job_lab.put("ci-1", 2, create=create, ip_pool="ci", disks=[{"size": 5}])
    assert (made.status, made.json["status"]["state"], job_lab.writes()) == (201, "creating", [])
    job_lab.work()

    guest, place = job_lab.guest_of("ci-1"), made.json["placement"]
    assert (guest.name, guest.node, guest.running) == ("ci-1", place["node"], True)
    assert (guest.config["cores"], guest.config["memory"]) == (1, 2048)
    assert guest.config["rootfs"].startswith("local-lvm:")
    assert "size=10G" in guest.config["rootfs"]
    assert "size=5G" in guest.config["mp0"]
    assert {"ip=192.0.2.10/24", "gw=192.0.2.1"} <= set(guest.config["net0"].split(","))
    assert guest.config["description"].split() == ["For", "CI", place["marker"]]
    assert job_lab.state("ci-1") == "bound"
    job_lab.sync()
    assert job_lab.lab.used("pve1")["MEMORY_MB"] == 2048
    assert job_lab.actions("ci-1") == ["claimed", "created"]


def test_a_vm_is_cloned_onto_another_node_resized_and_started(make_job_lab):
    job_lab = make_job_lab(2, top=POOL)
    job_lab.cluster.add_storage("ceph", shared=True)
    config = {"sockets": 2, "protection": 1, "ide2": "ceph:cloudinit"}
    job_lab.cluster.add_guest(902, "pve1", name="big", storage="ceph", template=True, config=config)
    job_lab.sync()
    create = {"type": "qemu", "clone": 902, "name": "web", "net0": "tag=7", "tags": "a b"}
    job_lab.put("web", 4, create=create, nodes="pve2", ip_pool="ci", disks=[{"size": 3}]).ok()
    job_lab.work()

    guest = job_lab.guest_of("web")
    assert (guest.name, guest.node, guest.running) == ("web", "pve2", True)
    assert (guest.topology_cpus, int(guest.config["memory"])) == (1, 4096)
    assert guest.config["scsi0"].startswith("ceph:")
    assert "size=10G" in guest.config["scsi0"]
    assert "size=3G" in guest.config["scsi1"]
    assert guest.config["ipconfig0"] == "ip=192.0.2.10/24,gw=192.0.2.1"
    assert {"bridge=vmbr0", "tag=7"} <= set(guest.config["net0"].split(","))
    assert not guest.config.get("protection")


def test_a_linked_clone_of_a_container_can_be_left_stopped(job_lab):
    create = {"type": "lxc", "full": "no", "start": False}
    job_lab.put("ct", create=create, template="golden-ct").ok()
    job_lab.work()
    assert (job_lab.state("ct"), job_lab.guest_of("ct").running) == ("bound", False)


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


def test_only_a_template_can_be_cloned(job_lab):
    job_lab.cluster.add_guest(100, "pve1", name="payroll")
    job_lab.sync()
    assert "no template 100" in job_lab.put("x", create={"type": "qemu", "clone": 100}).detail


def test_a_secret_reaches_proxmox_and_nothing_else(job_lab, caplog):
    caplog.set_level(logging.DEBUG, "placement")
    create = CONTAINER | {" Password": "hunter2"}
    job_lab.put("full", 64).ok()
    answers = [job_lab.put("ct", create=create, wait=True)]
    job_lab.api.delete("/claims/full").ok()
    job_lab.cluster.task_seconds = math.inf
    job_lab.work()
    answers += [job_lab.put("ct", create=create, wait=True), job_lab.api.get("/jobs")]
    job_lab.finish()
    answers += [job_lab.put("ct", create=create, wait=True), job_lab.api.get("/events")]

    assert [answer.status for answer in answers] == [202, 200, 200, 200, 200]
    assert not [answer for answer in answers if b"hunter2" in answer.content]
    assert "hunter2" not in caplog.text
    assert [
        each.params["password"] for each in job_lab.sim.requests if "password" in each.params
    ] == ["hunter2"]
    with job_lab.site.ledger.database.read() as connection:
        assert [job.secrets for job in JOBS.all(connection)] == [{}]
        assert WAITERS.all(connection) == []


def test_a_secret_that_proxmox_quotes_back_is_masked(job_lab):
    job_lab.cluster.plan_task("vzcreate", error="bad password hunter2")
    job_lab.put("ct", create=CONTAINER | {"password": "hunter2"}).ok()
    job_lab.finish()
    assert "bad password ***" in job_lab.status("ct")["message"]


def test_refusals_name_the_setting_that_is_off(make_job_lab):
    job_lab = make_job_lab(allow_create=False, allow_destroy=False)
    job_lab.run_guest("mine")
    refused = job_lab.put("x", create=CONTAINER), job_lab.api.delete("/claims/mine?destroy=true")
    assert [(each.status, each.code) for each in refused] == [(403, "placement.not_allowed")] * 2
    assert "allow_create" in refused[0].detail
    assert "allow_destroy" in refused[1].detail


def test_builds_run_side_by_side_within_the_bound_of_each_storage(make_job_lab):
    job_lab = make_job_lab(2, builds_per_storage=2, builds_per_ostemplate=9)
    job_lab.cluster.task_seconds = math.inf
    for number in range(6):
        job_lab.put(f"c{number}", create=CONTAINER, nodes=f"pve{number % 2 + 1}").ok()
    job_lab.work()
    assert (
        sorted(task.node for task in job_lab.cluster.tasks.running) == ["pve1"] * 2 + ["pve2"] * 2
    )
    job_lab.finish()
    assert {job_lab.state(f"c{number}") for number in range(6)} == {"bound"}


@pytest.mark.parametrize(("source", "bound"), [({"clone": 901}, 1), ({"ostemplate": DEBIAN}, 2)])
def test_builds_from_one_container_template_are_bounded(make_job_lab, source, bound):
    job_lab = make_job_lab(builds_per_ostemplate=2)
    job_lab.cluster.task_seconds = math.inf
    for name in "abc":
        job_lab.put(name, create={"type": "lxc", **source}).ok()
    job_lab.work()
    assert len(job_lab.writes()) == bound
    job_lab.finish()
    assert {job_lab.state(name) for name in "abc"} == {"bound"}


def test_a_task_with_warnings_has_succeeded(job_lab):
    job_lab.cluster.plan_task("vzcreate", warnings=1)
    job_lab.put("ct", create=CONTAINER).ok()
    job_lab.work()
    assert job_lab.state("ct") == "bound"


@pytest.mark.parametrize("happened", [True, False])
def test_after_a_596_it_looks_before_it_asks_again(job_lab, happened):
    job_lab.sim.fail("POST", "/nodes/pve1/lxc", 596, after=happened)
    job_lab.put("ct", create=CONTAINER).ok()
    job_lab.work()
    assert job_lab.writes().count(("POST", "/nodes/pve1/lxc")) == 1
    job_lab.finish()
    assert job_lab.writes().count(("POST", "/nodes/pve1/lxc")) == (1 if happened else 2)
    assert job_lab.guest_of("ct").running


def test_a_clone_that_loses_its_vmid_inside_the_task_leaves_the_winner_alone(job_lab):
    vmid = job_lab.put("vm", create=VM).ok()["placement"]["vmid"]
    job_lab.cluster.plan_task(
        "qmclone", before=lambda: job_lab.cluster.add_guest(vmid, "pve1", name="vm")
    )
    job_lab.finish()
    assert "has taken the VMID" in job_lab.status("vm")["message"]
    assert job_lab.cluster.guests[vmid].running
    assert len(job_lab.writes()) == 1
    job_lab.sync()
    assert job_lab.lab.used("pve1") == {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 16 + 8}


@pytest.mark.parametrize(
    ("create", "task"),
    [(CONTAINER, "vzcreate"), (CONTAINER, "vzstart"), (VM, "qmclone"), (VM, "resize")],
)
def test_a_failed_build_leaves_no_guest_and_no_hold(make_job_lab, create, task):
    job_lab = make_job_lab(top=POOL, allow_destroy=False)
    job_lab.cluster.task_seconds = math.inf
    job_lab.cluster.plan_task(task, error="no space left on device")
    job_lab.put("x", create=create, ip_pool="ci").ok()
    job_lab.work()
    job_lab.sync()
    job_lab.finish()

    failed = job_lab.lab.claimed("x")
    assert (failed["status"]["state"], failed["held"]) == ("failed", False)
    assert "no space left on device" in failed["status"]["message"]
    assert failed["status"]["code"] == "placement.build_failed"
    assert (job_lab.guests(), job_lab.usage()) == (set(), job_lab.at_start)
    job_lab.put("other", ip_pool="ci").ok()
    assert job_lab.put("x", create=create, ip_pool="ci").status == 200
    job_lab.finish()
    assert job_lab.guest_of("x").running


def test_a_template_that_has_outgrown_the_claim_since_sync_is_not_cloned(job_lab):
    job_lab.put("vm", create=VM).ok()
    job_lab.cluster.configure_guest(900, scsi1="local-lvm:8")
    job_lab.finish()
    assert "cannot shrink" in job_lab.status("vm")["message"]
    assert job_lab.writes() == []


@pytest.mark.parametrize("tasks_done", [0, 1, 2])
def test_deleting_a_claim_during_its_build_takes_the_guest_away(make_job_lab, tasks_done):
    job_lab = make_job_lab(allow_destroy=False)
    job_lab.cluster.task_seconds = math.inf
    job_lab.put("ct", create=CONTAINER).ok()
    for _ in range(tasks_done):
        job_lab.work(1)
        job_lab.cluster.finish_tasks()
    assert job_lab.api.delete("/claims/ct").status == 202
    job_lab.finish()
    assert (job_lab.state("ct"), job_lab.guests(), job_lab.usage()) == (
        None,
        set(),
        job_lab.at_start,
    )


def test_a_build_that_proxmox_never_answers_gives_up(make_job_lab):
    job_lab = make_job_lab(job_timeout="5m")
    job_lab.sim.fail("POST", "/nodes/pve1/lxc", 595, times=None)
    job_lab.put("ct", create=CONTAINER).ok()
    job_lab.finish()
    assert "job_timeout" in job_lab.status("ct")["message"]
    assert job_lab.usage() == job_lab.at_start


def test_a_create_that_lands_after_the_build_gave_up_is_still_undone(make_job_lab):
    job_lab = make_job_lab(job_timeout="1m")
    job_lab.sim.fail("POST", "/nodes/pve1/lxc", 596, times=None)
    place = job_lab.put("ct", create=CONTAINER).ok()["placement"]
    job_lab.work(1)
    job_lab.work(after=80)
    assert job_lab.jobs()[0]["state"] == "undoing"
    job_lab.cluster.add_guest(place["vmid"], "pve1", "lxc", config={"description": place["marker"]})
    job_lab.finish()
    assert (job_lab.state("ct"), job_lab.guests()) == ("failed", set())


def test_the_cap_on_guests_counts_builds(make_job_lab):
    job_lab = make_job_lab(max_guests=1)
    job_lab.put("a", create=CONTAINER).ok()
    assert job_lab.put("b", create=CONTAINER).code == "placement.exceeded_number_of_vms"


@pytest.mark.parametrize("create", [CONTAINER, VM])
@pytest.mark.parametrize("deleted", [False, True])
def test_a_marked_guest_that_was_there_before_the_build_is_bound_and_never_undone(
    make_job_lab, create, deleted
):
    """As when a guest is restored from a backup, and its claim is put again before sync sees it."""
    job_lab = make_job_lab(allow_destroy=False)
    vmid = job_lab.run_guest("db", template=create.get("clone", DEBIAN))
    assert job_lab.put("db", create=create).ok()["status"]["state"] == "creating"
    if deleted:
        job_lab.api.delete("/claims/db").ok()
    job_lab.work()
    assert job_lab.state("db") == (None if deleted else "bound")
    assert (job_lab.cluster.guests[vmid].running, job_lab.writes()) == (True, [])


def test_a_stranger_that_spoils_a_build_does_not_inherit_its_address(make_job_lab):
    job_lab = make_job_lab(top=POOL)
    place = job_lab.put("ci", create=CONTAINER, ip_pool="ci").ok()["placement"]
    job_lab.cluster.add_guest(place["vmid"], "pve1", name="stranger")
    job_lab.sync()
    job_lab.finish()
    assert job_lab.state("ci") == "failed"
    assert [job_lab.put(name, ip_pool="ci").status for name in "ab"] == [201, 201]


def test_no_build_begins_on_a_node_that_the_claim_is_leaving(make_job_lab):
    job_lab = make_job_lab(2)
    job_lab.put("ci", template=DEBIAN).ok()
    job_lab.api.post("/claims/ci/move", {}).ok()
    assert job_lab.put("ci", create=CONTAINER).code == "placement.claim_cannot_change"


def test_a_template_of_the_other_type_is_refused_at_once(job_lab):
    for kind, template, its_kind in (("lxc", "golden", "qemu"), ("qemu", 901, "lxc")):
        refused = job_lab.put("x", create={"type": kind, "clone": template})
        assert (refused.status, f"is a {its_kind} template" in refused.detail) == (400, True)


def test_of_two_templates_with_one_name_that_of_the_type_is_cloned(job_lab):
    job_lab.cluster.add_guest(902, "pve1", type="lxc", name="golden", template=True)
    job_lab.sync()
    made = job_lab.put("x", create={"type": "lxc", "clone": "golden"}).ok()
    job_lab.finish()
    assert (made["placement"]["template_vmid"], job_lab.state("x")) == (902, "bound")


def test_a_build_that_cannot_be_undone_keeps_its_room_until_sync_has_looked(make_job_lab):
    job_lab = make_job_lab(top=POOL)
    job_lab.sim.fail("POST", "*/status/start", 403, times=None)
    job_lab.sim.fail("DELETE", "*", 403, times=None)
    place = job_lab.put("web", 40, create=CONTAINER, ip_pool="ci").ok()["placement"]
    job_lab.work(10)

    assert "could not be undone" in job_lab.status("web")["message"]
    assert place["vmid"] in job_lab.cluster.guests
    assert job_lab.put("next", 40).code == "placement.not_enough_resources"
    del job_lab.cluster.guests[place["vmid"]]
    job_lab.sync(after=1)
    job_lab.sync(after=1000)
    assert job_lab.usage() == job_lab.at_start
