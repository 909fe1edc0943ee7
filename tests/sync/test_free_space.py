"""A disk must fit the ledger, and also the space that Proxmox reports free."""

import math

import pytest

from placement.simulator import PROVISIONER
from placement.upkeep import audit
from tests.operations.support import JobLab
from tests.sync.conftest import SMALL, add_small, build

NO_CAPACITY = "placement.not_enough_resources"


def disk(size):
    return {"VCPU": 1, "DISK_GB": size}


def free_space(lab, name):
    [storage] = [s for s in lab.api.get("/nodes").ok()["storages"] if s["name"] == f"lab/{name}"]
    return storage["resources"]["DISK_GB"]["free"]


@pytest.fixture
def nfs(make_lab):
    """2,000 GiB, of which backups take 1,700."""
    lab = make_lab(2)
    lab.cluster.add_storage("nas", 2000, shared=True, type="nfs", used_gb=1700)
    lab.sync()
    return lab


@pytest.mark.parametrize("strategy", ["spread", "pack"])
def test_a_pool_that_is_full_of_nobodys_volumes_is_passed_over(any_lab, strategy):
    cluster = any_lab.cluster
    cluster.storages["local-lvm"].size_gb_on |= dict.fromkeys(cluster.nodes, 320)
    for node in ("pve1", "pve3"):
        cluster.add_volume("local-lvm:vm-555-disk-0", 311, node)
    any_lab.sync()
    assert any_lab.api.candidates("resources=VCPU:1,DISK_GB:100") == ["lab/pve2"]
    placed = any_lab.api.claim("web", disk(100), strategy=strategy).ok()["placement"]
    assert placed["node"] == "pve2"


@pytest.mark.both_databases
def test_a_share_that_backups_have_filled_refuses_with_both_figures(nfs):
    nfs.cluster.storages["nas"].used_gb = 1990
    nfs.sync()
    refused = nfs.api.claim("big", disk(1500), storage="nas")
    assert (refused.code, refused.error["can_ever_fit"]) == (NO_CAPACITY, True)
    assert "10 GiB of disk space free, of 1.5 TiB needed: 2 TiB are unallocated" in refused.detail
    nearest = refused.error["explanation"]["nearest"]
    assert (nearest["free"], nearest["unallocated"]) == (10, 2000)
    direct = nfs.api.allocate({nfs.uuid("nas"): {"DISK_GB": 1500}})
    assert "0 of 2,000 are in use, but only 10 are really free" in direct.detail
    assert nfs.api.claim("small", disk(10), storage="nas").status == 201


def test_holds_count_against_the_free_space_until_they_are_built(nfs):
    first = nfs.api.claim("first", SMALL | {"DISK_GB": 200}, storage="nas").ok()
    nfs.sync()
    assert free_space(nfs, "nas") == 100
    assert nfs.api.claim("second", disk(101), storage="nas").code == NO_CAPACITY

    vmid = build(nfs, first, storage="nas", disk_gb=200)
    nfs.cluster.guests[vmid].written = 0.25
    nfs.sync()
    assert free_space(nfs, "nas") == 250


def test_a_released_hold_is_free_at_once(nfs):
    for _ in range(3):
        nfs.api.claim("ci", disk(300), storage="nas").ok()
        nfs.api.delete("/claims/ci").ok()
    assert free_space(nfs, "nas") == 300


def test_a_disk_counts_as_built_only_once_a_later_measurement_is_in(nfs):
    claim = nfs.api.claim("web", SMALL | {"DISK_GB": 200}, storage="nas").ok()
    nfs.cluster.cache_statistics(math.inf)
    fault = nfs.sim.fail("GET", "/nodes/*/storage", times=None)
    nfs.cluster.guests[build(nfs, claim, storage="nas", disk_gb=200)].written = 1
    nfs.sync()
    assert (nfs.claimed("web")["status"]["state"], free_space(nfs, "nas")) == ("bound", 100)
    fault.remove()
    nfs.sync()
    assert free_space(nfs, "nas") == 100


def test_cached_figures_stand_in_while_the_live_ones_cannot_be_read(lab):
    lab.cluster.add_storage("thick", type="lvm")
    add_small(lab, 100, "pve1", storage="thick", disk_gb=300)
    lab.sim.fail("GET", "/nodes/*/storage", times=None)
    lab.sync()
    assert free_space(lab, "pve1/thick") == 700
    add_small(lab, 101, "pve1", storage="thick", disk_gb=200)
    lab.sync(after=10)
    assert (
        free_space(lab, "pve1/thick") == 300
    )  # They may be five minutes old, and lack the new disk.
    lab.sync(after=300)
    assert free_space(lab, "pve1/thick") == 500


def test_a_guest_on_a_full_storage_can_still_change_its_memory_and_be_adopted(nfs):
    claim = nfs.api.claim("web", SMALL, storage="nas").ok()
    build(nfs, claim, storage="nas")
    add_small(nfs, 100, "pve1", storage="nas")
    nfs.cluster.storages["nas"].used_gb = 2000
    nfs.sync()
    assert nfs.api.claim("web", SMALL | {"MEMORY_MB": 8192}, storage="nas").status == 200
    assert nfs.api.claim("web", SMALL | {"DISK_GB": 21}, storage="nas").code == NO_CAPACITY
    assert nfs.api.claim("old", SMALL, adopt=100).status == 201


def test_max_disk_percent_bounds_real_use_too(nfs):
    nfs.configure(max_disk_percent=90)
    nfs.sync()
    assert free_space(nfs, "nas") == 100


def test_overcommitting_never_gives_one_disk_more_than_is_free(make_lab):
    lab = make_lab(1, disk_ratio=3)
    lab.sync()
    assert lab.api.claim("huge", disk(1500)).code == NO_CAPACITY
    for name in ("a", "b", "c"):
        build(lab, lab.api.claim(name, SMALL | {"DISK_GB": 900}).ok(), disk_gb=900)
        lab.sync()
    assert free_space(lab, "pve1") == 300


def test_blocks_that_the_filesystem_reserves_are_not_free(nfs):
    def reserve(call):
        for row in call.reply:
            row["avail"] = max(0, row["avail"] - 100 * 2**30)

    nfs.sim.hook("GET", "/nodes/*/storage", reserve, after=True, times=None)
    nfs.sync()
    assert free_space(nfs, "nas") == 200


def test_changing_use_moves_no_generation(nfs):
    before = nfs.provider("nas").generation
    for used in (1750, 1600, 1999):
        nfs.cluster.storages["nas"].used_gb = used
        nfs.sync()
        assert (free_space(nfs, "nas"), nfs.provider("nas").generation) == (2000 - used, before)


def test_a_dead_backup_server_is_not_probed(nfs):
    asked = {c.params.get("content") for c in nfs.sim.requests if c.path == "/nodes/pve1/storage"}
    assert asked == {"images,rootdir", "vztmpl,iso"}


@pytest.fixture
def make_crowded(make_lab):
    """A storage of 1,000 GiB: 700 of nobody's, and two preemptible guests of 150."""

    def make(type, written):
        job_lab = JobLab(make_lab(1, allow_destroy=True))
        job_lab.cluster.add_storage("data", type=type, used_gb=700)
        job_lab.sync()
        for name in ("older", "newer"):
            asked = SMALL | {"DISK_GB": 150}
            claim = job_lab.api.claim(name, asked, storage="data", preemptible=True).ok()
            marked = {"description": claim["placement"]["marker"]}
            vmid = build(job_lab.lab, claim, storage="data", disk_gb=150, config=marked)
            job_lab.cluster.guests[vmid].written = written
            job_lab.sync(after=1)
        return job_lab

    return make


def test_a_destroyed_thin_disk_frees_only_what_is_then_measured(make_crowded):
    job_lab = make_crowded("lvmthin", written=0.2)
    job_lab.api.delete("/claims/older?destroy=true").ok()
    job_lab.work()
    assert (job_lab.guests(), free_space(job_lab.lab, "pve1/data")) == ({"newer"}, 240)
    job_lab.sync()
    assert free_space(job_lab.lab, "pve1/data") == 270


@pytest.mark.parametrize(("type", "left"), [("lvm", {"older"}), ("lvmthin", {"older", "newer"})])
def test_nobody_is_evicted_for_space_that_may_not_come_free(make_crowded, type, left):
    job_lab = make_crowded(type, written=0.7)
    urgent = job_lab.api.claim("urgent", disk(150), storage="data", priority=1, preempt=True)
    job_lab.work()
    assert job_lab.guests() == left
    assert (urgent.status, job_lab.state("urgent")) == (
        (202, "held") if type == "lvm" else (409, None)
    )


def test_a_thick_disk_is_not_given_back_twice_when_sync_sees_it_go(make_crowded):
    job_lab = make_crowded("lvm", written=0)
    job_lab.cluster.task_seconds = math.inf
    job_lab.api.delete("/claims/older?destroy=true").ok()
    while not any(method == "DELETE" for method, _ in job_lab.writes()):
        job_lab.cluster.finish_tasks()
        job_lab.work(1)
    job_lab.sim.hook("GET", "/nodes/pve1/storage", lambda _: job_lab.cluster.finish_tasks())
    job_lab.sync()
    job_lab.work()
    assert (job_lab.state("older"), free_space(job_lab.lab, "pve1/data")) == (None, 150)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"type": "zfspool"}, {"type": "zfspool"}),
        ({"type": "zfspool"}, {"type": "dir"}),
        ({"type": "dir"}, {"type": "dir"}),
        ({"type": "lvm"}, {"type": "lvm"}),
        ({"type": "lvmthin"}, {"type": "lvmthin"}),
        ({"type": "nfs", "shared": True}, {"type": "nfs", "shared": True}),
        ({"shared": True}, {"shared": True}),
        ({"shared": True, "options": {"monhost": "a b"}},) * 2,
    ],
    ids=lambda each: "-".join(map(str, each.values())),
)
@pytest.mark.parametrize("written", [0, 1])
def test_two_storages_on_one_space_give_it_once(make_lab, first, second, written):
    lab = make_lab(1)
    lab.cluster.add_storage("one", 800, **first)
    lab.cluster.add_storage("two", on="one", **second)
    lab.sync()
    claim = lab.api.claim("a", SMALL | {"DISK_GB": 500}, storage="one").ok()
    assert lab.api.claim("b", disk(301), storage="two").code == NO_CAPACITY

    lab.cluster.guests[build(lab, claim, storage="one", disk_gb=500)].written = written
    lab.sync()
    assert lab.api.claim("b", disk(301), storage="two").code == NO_CAPACITY
    assert lab.api.claim("b", disk(300), storage="two").status == 201
    assert lab.api.claim("c", disk(1), storage="one").code == NO_CAPACITY


@pytest.mark.parametrize("options", [{}, {"monhost": "192.0.2.250"}], ids=["own", "external"])
def test_ceph_pools_share_their_disks_by_their_numbers_of_copies(make_lab, options):
    lab = make_lab(1)
    lab.cluster.add_storage("three", 1000, shared=True, options=options)
    lab.cluster.add_storage("two", shared=True, on="three", copies=2, options=options)
    lab.sync()
    assert (free_space(lab, "three"), free_space(lab, "two")) == (1000, 1500)
    lab.api.claim("a", disk(600), storage="three").ok()
    assert (free_space(lab, "three"), free_space(lab, "two")) == (400, 600)


@pytest.mark.parametrize("kind", [{"type": "zfspool"}, {"type": "lvmthin"}, {"shared": True}])
def test_like_storages_on_disks_of_their_own_stay_apart(make_lab, kind):
    lab = make_lab(1)
    for name in ("one", "two"):
        lab.cluster.add_storage(name, 800, **kind)
    lab.sync()
    for name in ("one", "two"):
        assert lab.api.claim(name, disk(800), storage=name).status == 201


@pytest.fixture
def one_pool(make_lab):
    """On pve1 `one` and `two` share 800 GiB. On pve2 they share 1,200."""
    lab = make_lab(2)
    lab.cluster.add_storage("one", 800, type="zfspool", size_gb_on={"pve2": 1200})
    lab.cluster.add_storage("two", type="zfspool", on="one")
    lab.sync()
    return lab


def test_one_claims_disks_on_one_space_count_together(one_pool):
    both = {"storage": "one", "disks": [{"size": 500, "storage": "two"}], "strategy": "pack"}
    assert one_pool.api.claim("a", disk(500), **both).ok()["placement"]["node"] == "pve2"
    assert one_pool.api.claim("b", disk(500), **both).code == NO_CAPACITY
    direct = {one_pool.uuid(f"pve1/{name}"): {"DISK_GB": 500} for name in ("one", "two")}
    assert "draw on the same space" in one_pool.api.allocate(direct).detail


def test_a_node_shows_one_space_once(one_pool):
    one_pool.api.claim("a", disk(500), storage="two", nodes=["pve1"]).ok()
    listed = one_pool.api.get("/nodes").ok()
    total = listed["nodes"][0]["resources"]["DISK_GB"]
    assert (total["capacity"], total["used"], total["free"]) == (1800, 500, 1300)
    shared = {each["name"]: each["same_space_as"] for each in listed["storages"]}
    assert (shared["lab/pve1/one"], shared["lab/pve1"]) == (["lab/pve1/two"], [])


def test_one_space_is_promised_to_reservations_once(one_pool):
    one_pool.api.put("/nodes/pve1/set-aside").ok()
    for name, status in (("one", 201), ("two", 409)):
        asked = {"resources": disk(500), "required": [f"CUSTOM_STORAGE_{name.upper()}"]}
        booking = asked | {"start": "now", "duration": "1h"}
        assert one_pool.api.put(f"/reservations/{name}", booking).status == status
    assert one_pool.api.claim("a", disk(500), storage="one", reservation="one").status == 201


def test_a_volume_that_is_attached_three_times_is_charged_once(lab):
    lab.cluster.add_storage("ceph", shared=True)
    volume = "ceph:vm-101-disk-7,size=60G"
    add_small(lab, 100, "pve1", config={"scsi1": volume})
    add_small(lab, 101, "pve2", config={"scsi1": volume, "scsi2": volume, "virtio0": volume})
    add_small(lab, 102, "pve3", config={"scsi1": volume})
    lab.sync()
    assert lab.used("ceph") == {"DISK_GB": 60}
    charged = [each["resources"]["DISK_GB"] for each in lab.api.get("/guests").ok()["guests"]]
    assert charged == [20, 80, 20]
    lab.cluster.remove_guest(101)
    lab.sync()
    lab.sync(after=400)
    assert lab.used("ceph") == {"DISK_GB": 60}


def test_an_unused_disk_that_an_auditor_cannot_size_counts_through_the_use(make_lab):
    lab = make_lab(1)
    lab.cluster.revoke("/", *PROVISIONER)
    add_small(lab, 100, "pve1", config={"unused0": "local-lvm:250"})
    lab.cluster.guests[100].written = 1
    assert lab.sync().warnings == []
    assert lab.sim.client().nodes("pve1").storage("local-lvm").content.get() == []
    assert (lab.used("pve1")["DISK_GB"], free_space(lab, "pve1")) == (20, 730)
    assert lab.api.claim("web", disk(730)).status == 201


def test_a_volume_of_approximate_size_is_charged_by_that(lab):
    def approximate(call):
        for row in call.reply:
            row["approximate-size"] = row.pop("size")

    add_small(lab, 100, "pve1", config={"unused0": "local-lvm:250"})
    lab.sim.hook("GET", "*/local-lvm/content", approximate, after=True, times=None)
    lab.sync()
    assert lab.used("pve1")["DISK_GB"] == 270


def test_cloud_init_efi_and_tpm_volumes_do_not_round_a_guest_up(lab):
    lab.cluster.revoke("/", *PROVISIONER)
    tiny = {
        "ide2": "local-lvm:vm-100-cloudinit,media=cdrom",
        "efidisk0": "local-lvm:vm-100-disk-8,size=4M",
        "tpmstate0": "local-lvm:vm-100-disk-9,size=4M",
    }
    add_small(lab, 100, "pve1", disk_gb=5, config=tiny)
    assert (lab.sync().warnings, lab.used("pve1")["DISK_GB"]) == ([], 5)


def test_a_clone_of_five_gib_with_a_cloud_init_drive_is_charged_five(make_lab):
    lab = make_lab(1, allow_create=True)
    drive = {"ide2": "local-lvm:cloudinit"}
    lab.cluster.add_guest(950, "pve1", name="cloud", disk_gb=5, template=True, config=drive)
    job_lab = JobLab(lab)
    claim = lab.api.claim("web", SMALL | {"DISK_GB": 5}, create={"type": "qemu", "clone": "cloud"})
    job_lab.finish()
    job_lab.sync()
    held = lab.api.held_by(claim.ok()["placement"]["consumer_uuid"])
    assert (held[lab.uuid("pve1")]["DISK_GB"], audit.faults(lab.site.ledger)) == (5, [])
