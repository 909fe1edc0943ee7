"""Bookings count on real disk space, and evict only where that is sure to free some."""

import math

import pytest

from tests.lifecycle.support import VM, Yard
from tests.sync.conftest import build


def disk(size):
    return {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": size}


@pytest.fixture
def make_backfilled(make_lab):
    """One set-aside node with 1,000 GiB, of which a preemptible guest has 400."""

    def make(type, foreign):
        yard = Yard(make_lab(1, allow_create=True, allow_destroy=True))
        yard.cluster.storages["local-lvm"].type = type
        for template in (900, 901):
            yard.cluster.configure_guest(template, scsi0=None, rootfs=None)
        yard.cluster.configure_guest(900, scsi0="local-lvm:1")
        yard.sync(after=70)
        yard.api.put("/nodes/pve1/set-aside").ok()
        claim = yard.api.claim("backfill", disk(400), preemptible=True).ok()
        build(yard.lab, claim, disk_gb=400, config={"description": claim["placement"]["marker"]})
        yard.cluster.storages["local-lvm"].used_gb = foreign
        yard.sync(after=70)
        return yard

    return make


def book(yard, size):
    return yard.api.put(
        "/reservations/r", {"resources": disk(size), "start": "now", "duration": "1d"}
    )


def keep(yard):
    yard.site.run("reservations")
    yard.work()


def test_a_thin_guests_size_is_not_taken_for_real_space(make_backfilled):
    yard = make_backfilled("lvmthin", foreign=700)
    assert (book(yard, 301).status, book(yard, 300).status) == (409, 201)
    yard.cluster.storages["local-lvm"].used_gb = 900
    yard.sync()
    keep(yard)
    assert yard.guests() == {"backfill"}
    assert "It lacks 200 DISK_GB" in yard.api.get("/reservations/r").ok()["message"]


def test_a_thick_guest_is_evicted_for_the_real_space_that_was_booked(make_backfilled):
    yard = make_backfilled("lvm", foreign=300)
    assert (book(yard, 700).status, book(yard, 500).status) == (409, 201)
    keep(yard)
    assert yard.guests() == set()
    assert yard.api.claim("student", disk(500), reservation="r").status == 201


def test_a_disk_that_is_being_built_evicts_nobody(make_backfilled):
    yard = make_backfilled("lvm", foreign=0)
    book(yard, 500).ok()
    yard.cluster.task_seconds = math.inf
    yard.api.claim("student", disk(500), reservation="r", create=VM).ok()
    yard.work(1)
    yard.cluster.storages["local-lvm"].used_gb = 500  # The clone's volume, in no config yet.
    yard.sync()
    yard.site.run("reservations")
    assert yard.state("backfill") == "bound"
