import math

import pytest

from placement.proxmox import (
    TO_CREATE,
    TO_DESTROY,
    TO_MIGRATE,
    TO_READ,
    GuestRef,
    errors,
    parse_upid,
)
from tests.proxmox.conftest import DEBIAN, both_versions

GIB = 2**30
WEB = GuestRef("pve1", "qemu", 100)
DNS = GuestRef("pve2", "lxc", 101)


def test_a_container_is_built_started_stopped_and_destroyed(cluster, actions):
    cluster.task_seconds = math.inf
    options = {"rootfs": "ceph:8", "unprivileged": True, "description": "marker"}
    task = parse_upid(str(actions.create_container("pve1", 200, DEBIAN, options)))
    assert actions.task_status(task).running
    assert (actions.active_tasks("pve1", 200), actions.active_tasks("pve1", 100)) == ((task,), ())
    cluster.task_seconds = 0
    assert actions.task_status(task).succeeded
    assert actions.task_log(task)[-1] == "TASK OK"

    guest = actions.locate(200).ref
    assert actions.config(guest).description == "marker"
    actions.start(guest)
    assert actions.status(guest).running
    with pytest.raises(errors.AlreadyInState):
        actions.start(guest)
    actions.shutdown(guest, timeout=30)
    actions.destroy(guest)
    assert actions.locate(200) is None
    with pytest.raises(errors.GuestMissing, match=r"200\.conf"):
        actions.config(guest)


def test_a_clone_is_sized_after_it_is_made(cluster, actions):
    cluster.add_guest(900, "pve1", template=True, storage="ceph")
    source = actions.locate(900).ref
    task = actions.clone(source, 201, name="app", target="pve3", storage="ceph")
    assert actions.task_status(task).succeeded
    clone = GuestRef("pve3", "qemu", 201)
    before = actions.config(clone)
    changes = {"cores": 4, "onboot": True, "sshkeys": "ssh-ed25519 AAAA+/= me@host\n"}
    actions.update_config(clone, changes, digest=before.digest)
    with pytest.raises(errors.ConfigChanged):
        actions.update_config(clone, {"cores": 1}, digest=before.digest)
    actions.resize_disk(clone, before.boot_disk, 40)
    after = actions.config(clone)
    assert (after.name, after.cpus, after.disks[0].size_bytes) == ("app", 4, 40 * GIB)


def test_a_config_read_now_includes_what_is_pending(cluster, actions):
    cluster.configure_guest(100, pending=True, memory="1024", cores=8)
    config = actions.config(WEB)
    assert (config.cpus, config.memory_mb) == (8, 4096)


def test_warnings_are_success_and_a_failed_task_gives_a_typed_error(cluster, actions):
    cluster.plan_task("qmstop", warnings=2)
    status = actions.task_status(actions.stop(WEB))
    assert (status.exit_status, status.succeeded, status.error) == ("WARNINGS: 2", True, None)
    cluster.plan_task("qmclone", before=lambda: cluster.add_guest(201, "pve3"))
    status = actions.task_status(actions.clone(WEB, 201))
    assert not status.succeeded
    assert isinstance(status.error, errors.GuestExists)


def test_a_guest_that_ignores_a_shutdown_is_stopped_only_on_request(cluster, actions):
    cluster.guests[100].ignores_shutdown = True
    assert actions.task_status(actions.shutdown(WEB, 1)).error
    assert actions.task_status(actions.shutdown(WEB, 1, then_stop=True)).succeeded
    assert not actions.status(WEB).running


@both_versions  # 8 gives its cause only in the status line.
@pytest.mark.parametrize(
    ("mishap", "error", "words"),
    [
        (lambda c: c.configure_guest(101, lock="backup"), errors.GuestLocked, r"\(backup\)"),
        (lambda c: c.configure_guest(101, protection=1), errors.GuestProtected, "protection"),
        (lambda c: c.revoke("/vms/101", "VM.Allocate"), errors.MissingPrivilege, "VM.Allocate"),
        (lambda c: c.move_guest(101, "pve3"), errors.GuestMissing, "does not exist"),
    ],
)
def test_a_refused_destroy_names_its_cause(cluster, actions, mishap, error, words):
    cluster.stop_guest(101)
    mishap(cluster)
    with pytest.raises(error, match=words):
        actions.destroy(DNS)
    assert 101 in cluster.guests


@both_versions
def test_a_refused_create_names_its_cause(cluster, actions):
    with pytest.raises(errors.GuestExists):
        actions.create_container("pve1", 100, DEBIAN, {"storage": "ceph", "unprivileged": True})
    with pytest.raises(errors.BadRequest, match="colour"):
        actions.create_container("pve1", 200, DEBIAN, {"colour": "red"})
    cluster.quorate = False
    with pytest.raises(errors.NoQuorum):
        actions.create_container("pve1", 200, DEBIAN, {"storage": "ceph"})


@pytest.mark.parametrize(
    "attempt",
    [
        lambda do: do.update_config(WEB, {"skiplock": 1}, digest=None),
        lambda do: do.create_container("pve1", 100, DEBIAN, {"destroy-unreferenced-disks": 1}),
        lambda do: do.create_container("pve2", 101, DEBIAN, {"force": 1}),
        lambda do: do.create_container("pve2", 101, DEBIAN, {"restore": 1}),
        lambda do: do.destroy(GuestRef("pve1/qemu/100?skiplock=1&", "qemu", 100)),
        lambda do: do.destroy(GuestRef("pve1", "qemu/100?skiplock=1&", 100)),
    ],
)
def test_dangerous_parameters_are_never_sent(sim, actions, attempt):
    with pytest.raises(errors.BadRequest):
        attempt(actions)
    assert sim.requests == []


@both_versions
def test_a_guest_is_reported_gone_only_with_proof(cluster, actions):
    cluster.revoke("/vms/100")
    with pytest.raises(errors.MissingPrivilege, match=r"VM\.Audit on /vms/100"):
        actions.locate(100)
    cluster.quorate = False
    with pytest.raises(errors.NoQuorum):
        actions.locate(555)


@pytest.mark.parametrize("guest", [WEB, DNS])
def test_a_running_guest_migrates_with_its_local_disks(cluster, actions, guest):
    task = actions.migrate(
        guest, "pve3", online=True, restart=True, local_disks=True, target_storage="ceph"
    )
    assert actions.task_status(task).succeeded
    moved = actions.locate(guest.vmid)
    assert (moved.ref.node, moved.running) == ("pve3", True)
    assert actions.config(moved.ref).disks[0].storage == "ceph"


def test_migrating_an_ha_guest_only_asks_for_it(cluster, actions):
    cluster.add_ha_resource(100)
    assert actions.status(WEB).ha_managed
    task = actions.migrate(WEB, "pve2", online=True)
    assert (task.only_asks_ha, actions.task_status(task).succeeded) == (True, True)
    assert actions.locate(100).ref.node == "pve1"


def test_doctor_learns_what_is_missing_and_which_ids_proxmox_hands_out(cluster, actions):
    assert actions.permissions().missing(TO_READ + TO_CREATE + TO_DESTROY + TO_MIGRATE) == ()
    cluster.revoke("/vms", "VM.Migrate")
    assert list(map(str, actions.permissions().missing(TO_MIGRATE))) == ["VM.Migrate on /vms"]
    assert actions.next_id_range() == range(100, 1_000_000)
    cluster.next_id_range = (500, 900)
    assert actions.next_id_range() == range(500, 900)
