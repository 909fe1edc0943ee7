import math

import pytest

from .support import OSTEMPLATE, outcome, refusal, rows


def create_container(api, node="pve1", **params):
    return api.nodes(node).lxc.post(vmid=200, ostemplate=OSTEMPLATE, storage="ceph", **params)


def test_a_container_is_locked_while_built_and_started_by_a_second_task(cluster, api, clock):
    cluster.task_seconds = 60
    upid = create_container(api, start=1, cores=2, password="secret", description="ours")
    assert outcome(api, upid) is None
    assert api.nodes("pve1").lxc(200).config.get().keys() == {"lock", "digest"}
    clock.now += 60
    assert outcome(api, upid) == "OK"
    config = api.nodes("pve1").lxc(200).config.get()
    assert config["rootfs"] == "ceph:vm-200-disk-0,size=4G"
    assert config["description"] == "ours\n"
    assert not {"lock", "password", "ostemplate"} & config.keys()
    assert not cluster.guests[200].running
    clock.now += 60
    assert rows(api)["lxc/200"]["status"] == "running"


def test_a_missing_ostemplate_fails_in_the_task_and_leaves_no_guest(cluster, api):
    assert outcome(api, create_container(api, "pve2")) == (
        f"unable to create CT 200 - volume '{OSTEMPLATE}' does not exist"
    )
    assert 200 not in cluster.guests


@pytest.mark.parametrize(
    ("params", "status", "cause"),
    [
        ({"rootfs": "local:4"}, 500, "content-type 'rootdir'"),
        ({"mp0": "/srv,mp=/srv"}, 500, "only root"),
        ({"features": "nesting=1,keyctl=1"}, 403, "except nesting"),
        ({"unprivileged": 0}, 403, "Sys.Modify"),
        ({"tags": "claim=abc"}, 400, "verification"),
    ],
)
def test_a_refused_create_takes_no_vmid(cluster, api, params, status, cause):
    error = refusal(create_container, api, **params)
    assert error.status_code == status
    assert cause in error.content
    assert 200 not in cluster.guests


def test_planned_warnings_and_failures_each_strike_once(cluster, api):
    cluster.plan_task("vzcreate", error="no space left")
    cluster.plan_task("vzcreate", warnings=2)
    failed = create_container(api)
    assert outcome(api, failed) == "unable to create CT 200 - no space left"
    assert api.nodes("pve1").tasks(failed).log.get()[-1]["t"].startswith("TASK ERROR: unable")
    assert outcome(api, create_container(api)) == "WARNINGS: 2"
    assert 200 in cluster.guests


def test_a_vm_clone_sits_locked_on_the_source_node_and_moves_at_the_end(cluster, api):
    cluster.task_seconds = math.inf
    cluster.configure_guest(900, description="copied", ide2="ceph:cloudinit")
    upid = api.nodes("pve1").qemu(900).clone.post(newid=200, target="pve3", name="new")
    assert ":qmclone:900:" in upid
    assert 200 not in cluster.guests
    cluster.step_tasks()
    row = rows(api)["qemu/200"]
    assert (row["node"], row["lock"]) == ("pve1", "clone")
    cluster.finish_tasks()
    config = api.nodes("pve3").qemu(200).config.get()
    assert config["scsi0"] == "ceph:base-900-disk-0/vm-200-disk-0,size=8G"
    assert config["ide2"] == "ceph:vm-200-cloudinit,media=cdrom,size=4M"
    assert (config["name"], config["description"]) == ("new", "copied")
    assert config["net0"] != cluster.guests[900].config["net0"]
    assert not {"lock", "template"} & config.keys()


def test_a_vm_clone_can_lose_its_vmid_inside_the_task(cluster, api):
    cluster.plan_task("qmclone", before=lambda: cluster.add_guest(200, "pve2", name="stranger"))
    upid = api.nodes("pve1").qemu(900).clone.post(newid=200)
    assert "config file already exists" in outcome(api, upid)
    assert cluster.guests[200].name == "stranger"


def test_a_container_template_serves_one_clone_at_a_time(cluster, api):
    cluster.task_seconds = math.inf
    cluster.plan_task("vzclone", error="out of space")
    clone = api.nodes("pve1").lxc(901).clone.post
    clone(newid=200)
    assert refusal(clone, newid=201).content == "CT is locked (disk)"
    cluster.finish_tasks()
    clone(newid=201, full=1, storage="ceph", target="pve2")
    cluster.finish_tasks()
    assert 200 not in cluster.guests
    assert api.nodes("pve2").lxc(201).config.get()["rootfs"] == "ceph:vm-201-disk-0,size=8G"


@pytest.mark.parametrize(
    ("source", "params", "cause"),
    [
        (100, {"target": "pve2", "storage": "ceph"}, "VM uses local storage"),
        (900, {"target": "pve2", "storage": "local-lvm", "full": 1}, "non-shared storage"),
        (900, {"storage": "ceph"}, "not allowed for linked clones"),
    ],
)
def test_clones_that_proxmox_refuses(api, source, params, cause):
    assert cause in refusal(api.nodes("pve1").qemu(source).clone.post, newid=200, **params).content


def test_a_running_vms_new_size_is_pending_until_it_restarts(cluster, api):
    vm = api.nodes("pve1").qemu(100)
    vm.config.put(cores=8, description="note \n", tags="b;A,b")
    now = vm.config.get(current=1)
    assert (now["cores"], now["description"], now["tags"]) == (2, "note", "a;b")
    assert vm.config.get()["cores"] == 8
    assert rows(api)["qemu/100"]["maxcpu"] == 2
    vm.status.stop.post()
    assert rows(api)["qemu/100"]["maxcpu"] == 8


def test_an_update_is_refused_on_an_old_digest_or_a_lock(cluster, api):
    config = api.nodes("pve1").qemu(100).config
    digest = config.get()["digest"]
    cluster.configure_guest(100, lock="backup")
    assert "checksum mismatch" in refusal(config.put, name="x", digest=digest).content
    assert refusal(config.put, name="x").content == "VM is locked (backup)"


def test_disks_grow_but_never_shrink_and_a_detached_one_stays(cluster, api):
    vm = api.nodes("pve1").qemu(100)
    assert outcome(api, vm.resize.put(disk="scsi0", size="+512M")) == "OK"
    assert "shrinking" in outcome(api, vm.resize.put(disk="scsi0", size="20G"))
    assert vm.config.get()["scsi0"] == "local-lvm:vm-100-disk-0,size=20992M"
    vm.config.put(delete="scsi0")
    assert vm.config.get()["unused0"] == "local-lvm:vm-100-disk-0"


def test_vms_and_containers_object_differently_to_a_repeated_start_or_stop(cluster, api):
    vm, container = api.nodes("pve1").qemu(100).status, api.nodes("pve2").lxc(101).status
    assert outcome(api, vm.start.post()) == "VM 100 already running"
    assert refusal(container.start.post).content == "CT 101 already running"
    vm.stop.post()
    container.stop.post()
    assert outcome(api, vm.stop.post()) == "OK"
    assert refusal(container.stop.post).content == "CT 101 not running"
    cluster.configure_guest(100, cores=17)
    assert "MAX 16 vcpus" in outcome(api, vm.start.post())


def test_a_guest_that_ignores_a_shutdown_needs_force(cluster, api):
    cluster.guests[100].ignores_shutdown = True
    status = api.nodes("pve1").qemu(100).status
    assert "timeout" in outcome(api, status.shutdown.post(timeout=5))
    status.shutdown.post(forceStop=1)
    assert status.current.get()["status"] == "stopped"


def test_a_guest_is_destroyed_only_once_nothing_protects_it(cluster, api):
    delete = api.nodes("pve1").qemu(100).delete
    assert "running" in refusal(delete).content
    cluster.stop_guest(100)
    cluster.configure_guest(100, protection=1, lock="backup")
    cluster.add_ha_resource(100)
    assert "protection" in refusal(delete).content
    cluster.configure_guest(100, protection=None)
    assert "HA" in refusal(delete).content
    assert refusal(delete, purge=1, skiplock=1).status_code == 400
    assert outcome(api, delete(purge=1)) == "VM is locked (backup)"
    cluster.configure_guest(100, lock=None)
    assert outcome(api, delete(purge=1)) == "OK"
    assert 100 not in cluster.guests
    assert api.cluster.ha.resources.get() == []


def test_a_task_dies_with_its_node_and_leaves_its_lock(cluster, api):
    cluster.task_seconds = math.inf
    upid = create_container(api)
    tasks = api.nodes("pve1").tasks
    assert tasks.get() == []
    assert [task["upid"] for task in tasks.get(source="active")] == [upid]
    assert tasks(upid).log.get() == [{"n": 1, "t": "no content"}]
    assert refusal(api.nodes("pve2").tasks(upid).status.get).status_code == 400
    cluster.kill_node("pve1")
    cluster.revive_node("pve1")
    assert outcome(api, upid) == "unexpected status"
    assert cluster.guests[200].config == {"lock": "create"}


def test_only_some_storages_link_clones_and_a_full_one_needs_its_storage_on_both_nodes(
    cluster, api
):
    cluster.add_storage("thick", type="lvm")
    cluster.add_storage("far", shared=True, nodes=["pve2"])
    cluster.add_guest(902, "pve1", storage="thick", template=True)
    node = api.nodes("pve1")
    assert "Linked clone feature" in refusal(node.qemu(902).clone.post, newid=200).content
    error = refusal(node.qemu(900).clone.post, newid=200, full=1, storage="far", target="pve2")
    assert error.content == "storage 'far' is not available on node 'pve1'"


def test_memory_stays_above_the_present_balloon_and_other_features_as_they_are(cluster, api):
    cluster.configure_guest(100, balloon=2048)
    put = api.nodes("pve1").qemu(100).config.put
    assert "balloon value too large" in refusal(put, memory=1024, delete="balloon").content
    put(memory=1024, balloon=1024)
    cluster.configure_guest(101, features="keyctl=1")
    put = api.nodes("pve2").lxc(101).config.put
    assert refusal(put, features="nesting=1").status_code == 403
    put(features="nesting=1,keyctl=1")
    assert cluster.guests[101].config["features"] == "nesting=1,keyctl=1"
