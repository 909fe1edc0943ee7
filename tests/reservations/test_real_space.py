"""Bookings count on real disk space, and evict only where that is sure to free some."""

import math

import pytest

from tests.operations.support import VM, JobLab
from tests.sync.conftest import build


def disk(size):
    return {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": size}


@pytest.fixture
def make_backfilled(make_lab):
    """One set-aside node with 1,000 GiB, of which a preemptible guest has 400."""

    def make(type, foreign):
        job_lab = JobLab(make_lab(1, allow_create=True, allow_destroy=True))
        job_lab.cluster.storages["local-lvm"].type = type
        for template in (900, 901):
            job_lab.cluster.configure_guest(template, scsi0=None, rootfs=None)
        job_lab.cluster.configure_guest(900, scsi0="local-lvm:1")
        job_lab.sync(after=70)
        job_lab.api.put("/nodes/pve1/set-aside").ok()
        claim = job_lab.api.claim("backfill", disk(400), preemptible=True).ok()
        build(job_lab.lab, claim, disk_gb=400, config={"description": claim["placement"]["marker"]})
        job_lab.cluster.storages["local-lvm"].used_gb = foreign
        job_lab.sync(after=70)
        return job_lab

    return make


def book(job_lab, size):
    return job_lab.api.put(
        "/reservations/r", {"resources": disk(size), "start": "now", "duration": "1d"}
    )


def keep(job_lab):
    job_lab.site.run("reservations")
    job_lab.work()


def test_a_thin_guests_size_is_not_taken_for_real_space(make_backfilled):
    job_lab = make_backfilled("lvmthin", foreign=700)
    assert (book(job_lab, 301).status, book(job_lab, 300).status) == (409, 201)
    job_lab.cluster.storages["local-lvm"].used_gb = 900
    job_lab.sync()
    keep(job_lab)
    assert job_lab.guests() == {"backfill"}
    assert "It lacks 200 GiB of disk space" in job_lab.api.get("/reservations/r").ok()["message"]


def test_a_thick_guest_is_evicted_for_the_real_space_that_was_booked(make_backfilled):
    job_lab = make_backfilled("lvm", foreign=300)
    assert (book(job_lab, 700).status, book(job_lab, 500).status) == (409, 201)
    keep(job_lab)
    assert job_lab.guests() == set()
    assert job_lab.api.claim("student", disk(500), reservation="r").status == 201


def test_a_disk_that_is_being_built_evicts_nobody(make_backfilled):
    job_lab = make_backfilled("lvm", foreign=0)
    book(job_lab, 500).ok()
    job_lab.cluster.task_seconds = math.inf
    job_lab.api.claim("student", disk(500), reservation="r", create=VM).ok()
    job_lab.work(1)
    job_lab.cluster.storages["local-lvm"].used_gb = 500  # The clone's volume, in no config yet.
    job_lab.sync()
    job_lab.site.run("reservations")
    assert job_lab.state("backfill") == "bound"
