"""Where Proxmox 8 and 9 differ, and on the way from one to the other."""

import pytest

from tests.operations.support import CONTAINER, VM, JobLab
from tests.sync.conftest import add_small


@pytest.mark.parametrize("create", [CONTAINER, VM], ids=["lxc", "qemu"])
def test_on_8_a_guest_is_built_drained_and_destroyed(make_lab, create):
    allowed = {"allow_create": True, "allow_destroy": True, "allow_migrate": True}
    job_lab = JobLab(make_lab(2, version=8, **allowed))
    job_lab.api.put("/nodes/pve2/cordon").ok()
    # There a container is privileged unless it says otherwise, and that needs Sys.Modify.
    job_lab.put("web", create=create).ok()
    job_lab.finish()
    job_lab.sync()
    job_lab.api.delete("/nodes/pve2/cordon").ok()
    job_lab.api.post("/nodes/pve1/drain", {"migrate": True}).ok()
    job_lab.finish()
    guest = job_lab.guest_of("web")
    assert (guest.node, guest.running, job_lab.state("web")) == ("pve2", True, "bound")
    job_lab.api.delete("/claims/web?destroy=true").ok()
    job_lab.finish()
    assert (job_lab.guests(), job_lab.usage()) == (set(), job_lab.at_start)


def test_a_resize_that_starts_no_task_counts_as_done(make_lab):
    job_lab = JobLab(make_lab(1, version=8, allow_create=True))
    hook = job_lab.sim.hook(
        "PUT", "*/resize", lambda call: setattr(call, "reply", None), after=True
    )
    job_lab.put("web", create=VM).ok()
    job_lab.finish()
    assert (hook.hits, job_lab.state("web")) == (1, "bound")
    assert "size=10G" in job_lab.guest_of("web").config["scsi0"]


def test_a_strict_ha_group_holds_all_through_an_upgrade(make_lab):
    lab = make_lab(version=8)
    add_small(lab, 100, "pve1")
    lab.cluster.add_ha_group("db", "pve1,pve3", restricted=1)
    lab.cluster.add_ha_resource(100, "db")

    def holds():
        assert lab.sync().warnings == []
        return "HA rule db" in lab.api.post("/guests/lab/100/move", {"target": "pve2"}).detail

    assert holds()
    lab.cluster.version = 9  # The groups stay until the last node is upgraded.
    assert holds()
    lab.cluster.ha.groups.clear()  # Converted, while the resource still names its group.
    lab.cluster.add_ha_rule("db", [100], nodes="pve1,pve3", strict=1)
    assert holds()


def test_a_move_by_ha_counts_on_its_target_before_any_task_shows(any_lab):
    lab = any_lab
    add_small(lab, 100, "pve1")
    lab.cluster.add_ha_resource(100)

    def moving(call):
        call.reply["manager_status"]["service_status"]["vm:100"].update(
            state="migrate", target="pve3"
        )

    lab.sim.hook("GET", "*/manager_status", moving, after=True)
    lab.sync()
    assert lab.used("pve3") == lab.used("pve1") != {}
    lab.sync()
    assert lab.used("pve3") == {}
