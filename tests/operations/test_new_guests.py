"""A build that is accepted ends with a guest that runs. One that cannot is refused beforehand."""

import math
from dataclasses import replace

from placement.store.claim_rows import CLAIMS
from tests.operations.support import CONTAINER, DEBIAN, VM, sized

REREAD = 3600  # By then sync has read each node's bridges and CPU again.
GPU = "CUSTOM_PCI_GPU_A"
POOLS = {
    "ip_pools": {
        "dmz": {"network": "192.0.2.128/25", "bridge": "dmz", "vlan": 30},
        "flat": {"network": "198.51.100.0/24", "bridge": "dmz"},
        "any": {"network": "203.0.113.0/24"},
    }
}


def clone(vmid, **more):
    return {"type": "qemu", "clone": vmid, **more}


def template(lab, vmid, storage="ceph", node="pve1", type="qemu", name=None, **config):
    lab.cluster.add_guest(vmid, node, type, name, storage=storage, template=True, config=config)


def with_ceph(lab, **options):
    lab.cluster.add_storage("ceph", 10_000, shared=True, **options)
    return lab


def nodes_for(lab, **request):
    """The nodes that would take the claim."""
    asked = sized() | request
    answers = {
        node: lab.api.put("/claims/probe?dry_run=true", asked | {"nodes": node})
        for node in lab.cluster.nodes
    }
    assert {each.status for each in answers.values()} <= {201, 409}
    return {node for node, each in answers.items() if each.status == 201}


def built(lab, name, memory_gb=1, **request):
    lab.put(name, memory_gb, **request).ok()
    lab.finish()
    assert lab.state(name) == "bound", lab.status(name)["message"]
    assert lab.guest_of(name).running
    return lab.guest_of(name)


def options(text):
    return set(text.split(","))


def test_a_guest_lands_only_where_its_bridges_are(make_job_lab):
    lab = with_ceph(make_job_lab(3, top=POOLS))
    lab.cluster.nodes["pve2"].bridges = ["vmbr0", "dmz"]
    lab.cluster.nodes["pve3"].bridges = []
    lab.cluster.nodes["pve3"].vnets["dmz"] = "simple"
    template(lab, 910, net0="virtio,bridge=vmbr0,tag=5", ide2="ceph:cloudinit")
    template(lab, 911, net1="virtio,bridge=dmz")
    lab.sync(after=REREAD)

    assert nodes_for(lab, create=clone(910)) == {"pve1", "pve2"}
    assert nodes_for(lab, template=911) == {"pve2"}
    assert nodes_for(lab, create=clone(911, net0="bridge=dmz")) == {"pve2", "pve3"}
    assert nodes_for(lab, create=clone(910), ip_pool="dmz") == {"pve2", "pve3"}
    assert nodes_for(lab, ip_pool="dmz") == {"pve2", "pve3"}
    assert nodes_for(lab, create=CONTAINER) == {"pve1", "pve2", "pve3"}
    assert nodes_for(lab, create=CONTAINER, ip_pool="any") == {"pve1", "pve2"}
    typo = lab.put("x", create=CONTAINER | {"net0": "bridge=VMBR0"})
    assert "3 without the bridge VMBR0" in typo.detail
    clash = lab.put("x", create=CONTAINER | {"net0": "tag=7"}, ip_pool="dmz")
    assert (clash.status, "dmz has the tag 30" in clash.detail) == (400, True)

    for name, create in (("vm", clone(910)), ("ct", CONTAINER)):
        nic = built(lab, name, create=create, ip_pool="dmz").config["net0"]
        assert {"bridge=dmz", "tag=30"} <= options(nic)
    assert "tag" not in built(lab, "flat", create=clone(910), ip_pool="flat").config["net0"]
    place = lab.lab.claimed("vm")["placement"]
    assert (place["bridge"], place["vlan"]) == ("dmz", 30)

    lab.put("held", ip_pool="dmz", nodes="pve1,pve2").ok()
    assert "without the bridge dmz" in lab.api.post("/claims/held/move", {"target": "pve1"}).detail
    lab.put("late", nodes="pve1", template=910).ok()
    assert "pve1 lacks" in lab.put("late", nodes="pve1", template=910, ip_pool="dmz").detail
    assert lab.put("late", nodes="pve1", create=clone(910, net0="bridge=dmz")).status == 409


def test_a_guest_lands_only_where_its_cpu_files_and_mappings_are(make_job_lab):
    lab = with_ceph(make_job_lab(3))
    cluster, old = lab.cluster, "fpu sse sse2 cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3 vmx"
    new = f"{old} aes avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"
    for name, vendor, flags in (
        ("pve1", "GenuineIntel", new),
        ("pve2", "GenuineIntel", old),
        ("pve3", "AuthenticAMD", new.replace("vmx", "svm")),
    ):
        cluster.nodes[name].cpu_vendor, cluster.nodes[name].cpu_flags = vendor, flags
    cluster.add_storage("isos", shared=True, type="nfs", content="iso", nodes=["pve1", "pve3"])
    cluster.add_usb_mapping("dongle", ["pve2"])
    template(lab, 910, cpu="x86-64-v3")
    template(lab, 911, cpu="host")
    template(lab, 912, usb0="mapping=dongle")
    template(lab, 913, ide2=f"{cluster.add_file('isos:iso/a.iso')},media=cdrom")
    template(lab, 914, ide2=f"{cluster.add_file('local:iso/b.iso')},media=cdrom")
    template(lab, 915, ide2="local:iso/gone.iso,media=cdrom")
    template(lab, 916, hookscript="local:snippets/hook.sh")
    template(lab, 917, serial0="/dev/ttyS0")
    lab.sync(after=REREAD)

    everywhere = set(cluster.nodes)
    for create, nodes in (
        (clone(910), {"pve1", "pve3"}),
        (clone(910, cpu="kvm64"), everywhere),
        (clone(911), everywhere),
        (clone(911, cpu="x86-64-v3"), {"pve1", "pve3"}),
        (clone(911, cpu="EPYC"), {"pve3"}),
        (clone(911, cpu="Haswell"), {"pve1"}),
        (clone(912), {"pve2"}),
        (clone(913), {"pve1", "pve3"}),
        (clone(914), {"pve1"}),
        (clone(915), set()),
        (clone(916), {"pve1"}),
        (clone(917), {"pve1"}),
    ):
        assert nodes_for(lab, create=create) == nodes, create
    assert built(lab, "usb", create=clone(912)).node == "pve2"

    cluster.kill_node("pve1")
    lab.sync()
    assert "whose node is offline" in lab.put("x", create=clone(911)).detail
    assert lab.put("x", create=clone(911), wait=True).status == 202


def test_claimed_devices_are_attached_and_a_templates_are_held(make_job_lab):
    lab = with_ceph(make_job_lab(2))
    lab.cluster.add_pci_mapping("gpu-a", {"pve2": 4})
    lab.cluster.add_pci_mapping("vgpu", {"pve2": 1}, mdev=True)
    template(lab, 910)
    template(lab, 911, hostpci0="mapping=gpu-a,pcie=1")
    template(lab, 912, hostpci0="mapping=vgpu,mdev=nvidia-63")
    lab.sync()

    def asking(**devices):
        return {"resources": sized()["resources"] | devices}

    def attached(guest):
        return [value for key, value in sorted(guest.config.items()) if "hostpci" in key]

    assert attached(built(lab, "one", create=clone(910), **asking(**{GPU: 1}))) == ["mapping=gpu-a"]
    two = built(lab, "two", create=clone(911), **asking(**{GPU: 2}))
    assert attached(two) == ["mapping=gpu-a,pcie=1", "mapping=gpu-a"]
    lab.put("inherits", create=clone(911)).ok()
    assert lab.lab.used("pve2")[GPU] == 4
    lab.work(10)  # It is built, and sync has yet to read it.
    assert lab.put("inherits", 2, create=clone(911)).ok()["status"]["state"] == "bound"
    assert lab.lab.used("pve2")[GPU] == 4
    assert f"short of {GPU}" in lab.put("x", create=clone(911)).detail

    assert "mdev type" in lab.put("x", create=clone(910), **asking(CUSTOM_PCI_VGPU=1)).detail
    typed = built(lab, "typed", create=clone(912), **asking(CUSTOM_PCI_VGPU=1))
    assert attached(typed) == ["mapping=vgpu,mdev=nvidia-63"]
    assert lab.guest_of("inherits").running
    assert "container a device" in lab.put("x", create=CONTAINER, **asking(**{GPU: 1})).detail


def test_free_devices_break_ties_and_nothing_more(lab):
    lab.cluster.add_pci_mapping("gpu-a", {"pve1": 1})
    lab.sync()

    def node(name, **more):
        return lab.api.claim(name, {"MEMORY_MB": 1024}, **more).ok()["placement"]["node"]

    assert [node(name) for name in "abc"] == ["pve2", "pve3", "pve1"]
    lab.api.claim("gpu", {GPU: 1}).ok()
    assert node("d") == "pve1"


def test_the_default_storage_serves_new_disks_that_name_none(make_job_lab):
    lab = with_ceph(make_job_lab(2))
    lab.sync()

    def storages(name, memory_gb=1, **request):
        place = lab.put(name, memory_gb, **request).ok()["placement"]
        return [place["storage"], *(disk["storage"] for disk in place["disks"])]

    assert storages("old", required="CUSTOM_STORAGE_LOCAL_LVM") == ["local-lvm"]
    lab.lab.configure(default_storage="Ceph")
    disks = [{"size": 5}, {"size": 5, "storage": "local-lvm"}]
    for number in range(4):
        assert storages(f"db{number}", disks=disks) == ["ceph", "ceph", "local-lvm"]
    assert storages("old", 2, disks=disks[:1]) == ["local-lvm", "ceph"]
    assert storages("named", storage="local-lvm") == ["local-lvm"]
    assert storages("required", required="CUSTOM_STORAGE_LOCAL_LVM") == ["local-lvm"]
    assert storages("forbidden", required="!CUSTOM_STORAGE_CEPH") == ["local-lvm"]
    assert storages("full", create=VM) == ["ceph"]
    assert storages("linked", create=VM | {"full": False}, disks=disks[:1]) == ["local-lvm", "ceph"]
    lab.finish()
    assert lab.guest_of("linked").config["scsi0"].startswith("local-lvm:")

    lab.lab.configure(default_storage="local-lvm")
    assert lab.api.claim("large", {"DISK_GB": 2000}).code == "placement.not_enough_resources"
    lab.lab.configure(default_storage="gone")
    assert "without the storage gone (default_storage)" in lab.put("x").detail


def test_a_booking_keeps_its_promise_under_a_default_storage(make_lab):
    lab = make_lab(1, default_storage="fast")
    lab.cluster.add_storage("fast", 100)
    lab.cluster.add_storage("ceph", 50, shared=True)
    lab.sync()
    lab.api.put(f"/nodes/{lab.uuid('pve1')}/set-aside", {}).ok()
    size = {"VCPU": 1, "DISK_GB": 40}
    booking = {"resources": size, "start": "now", "duration": "1h"}
    assert lab.api.put("/reservations/r", booking | {"count": 3}).status == 409
    lab.configure(default_storage="ceph")
    lab.api.put("/reservations/r", booking | {"count": 3}).ok()
    drawn = [lab.api.claim(name, size, reservation="r").ok()["placement"] for name in "abc"]
    assert [each["storage"] == "ceph" for each in drawn] == [True, False, False]


def test_an_excluded_storage_takes_no_new_disk_and_its_guests_still_move(make_job_lab):
    lab = make_job_lab(2)
    lab.cluster.add_storage("scratch", 100_000)
    lab.cluster.add_guest(100, "pve2", storage="scratch")
    lab.cluster.add_guest(101, "pve2")
    lab.sync()
    lab.put("old", storage="scratch", nodes="pve1").ok()
    lab.lab.configure(excluded_storages=["Scratch"])
    lab.sync()

    assert lab.put("new").ok()["placement"]["storage"] == "local-lvm"
    for request in ({"storage": "scratch"}, {"disks": [{"size": 1, "storage": "scratch"}]}):
        refused = lab.put("x", **request)
        assert (refused.status, "excluded_storages" in refused.detail) == (403, True)
    assert lab.put("old", 2, storage="scratch", nodes="pve1").status == 200
    assert lab.lab.used("pve2/scratch") == {"DISK_GB": 8}
    assert (
        "excluded_storages" in lab.api.post("/guests/lab/101/move", {"storage": "scratch"}).detail
    )
    lab.api.post("/guests/lab/100/move", {}).ok()
    assert lab.lab.used("pve1/scratch") == {"DISK_GB": 18}


def test_a_clone_is_charged_where_it_lands(make_job_lab):
    lab = with_ceph(make_job_lab(3))
    lab.cluster.add_storage("far", 100_000, shared=True, nodes=["pve2", "pve3"])
    lab.cluster.add_storage("near", 50_000, shared=True, nodes=["pve1", "pve2"])
    template(lab, 910)
    template(lab, 911, "near")
    template(lab, 912, "local-lvm", "pve1", "lxc", "copied")
    template(lab, 913, "local-lvm", "pve3", "lxc", "copied")
    lab.sync()

    linked = built(lab, "linked", create=clone(910, full=False), nodes="pve3")
    assert linked.config["scsi0"].startswith("ceph:")
    assert lab.lab.claimed("linked")["placement"]["storage"] == "ceph"
    assert nodes_for(lab, create=clone(910, full=False), storage="near") == set()
    assert nodes_for(lab, create=clone(911, full=False)) == {"pve1", "pve2"}
    assert nodes_for(lab, create=clone(910), storage="far") == set()
    extra = [{"size": 1, "storage": "local-lvm"}]
    full = built(lab, "full", create=clone(911), nodes="pve3", disks=extra)
    assert [full.config[key].partition(":")[0] for key in ("scsi0", "scsi1")] == [
        "ceph",
        "local-lvm",
    ]

    copied = {"type": "lxc", "clone": "copied"}
    assert nodes_for(lab, create=copied | {"full": False}) == {"pve1", "pve3"}
    for storage, vmid in (("near", 912), ("far", 913)):
        assert built(lab, storage, create=copied, nodes="pve2", storage=storage).node == "pve2"
        assert lab.lab.claimed(storage)["placement"]["template_vmid"] == vmid

    lab.put("held", template=910, storage="ceph", disks=extra, nodes="pve2,pve3").ok()
    lab.api.post("/claims/held/move", {}).ok()


def test_a_templates_memory_settings_do_not_break_the_resize(make_job_lab):
    lab = make_job_lab(node={"pve1": {"numa": [{"cpus": 16, "memory_mb": "64G"}]}})
    cells = {f"numa{n}": f"cpus={n},memory=4096" for n in range(2)}
    template(lab, 910, "local-lvm", memory="8192", balloon=4096, cores=2, numa=1, **cells)
    template(lab, 911, "local-lvm", hotplug="disk,memory", numa=1, balloon=0)
    lab.sync()

    small = built(lab, "small", 2, create=clone(910)).config
    assert (int(small["balloon"]), small.keys() & cells.keys()) == (2048, set())
    pinned = built(lab, "pinned", 6, create=clone(910), numa=True).config
    assert ("memory=6144" in pinned["numa0"], pinned.keys() & {"numa1", "balloon"}) == (True, set())
    for name, memory, numa, hotplug in (
        ("whole", 1536, False, "disk,memory"),
        ("tiny", 512, False, "disk"),
        ("odd", 17920, False, "disk"),
        ("cell", 2048, True, "disk"),
    ):
        resources = sized()["resources"] | {"MEMORY_MB": memory}
        config = built(lab, name, create=clone(911), resources=resources, numa=numa).config
        assert (config["hotplug"], int(config["balloon"])) == (hotplug, 0)


def test_containers_get_nesting_and_their_disks_are_backed_up(job_lab):
    lab = job_lab
    template(lab, 910, "local-lvm", type="lxc", features="keyctl=1,mount=nfs;cifs")
    template(lab, 911, "local-lvm", type="lxc", unprivileged=None)
    template(lab, 912, "local-lvm", type="lxc", features="nesting=0")
    lab.sync()

    for number, (create, features) in enumerate(
        (
            (CONTAINER, "nesting=1"),
            (CONTAINER | {"features": "nesting=0,keyctl=0"}, "nesting=0"),
            ({"clone": 901}, "nesting=1"),
            ({"clone": 910, "features": "keyctl=1"}, "keyctl=1,mount=nfs;cifs,nesting=1"),
            ({"clone": 911}, ""),
            ({"clone": 912}, "nesting=0"),
        )
    ):
        guest = built(lab, f"c{number}", create={"type": "lxc"} | create, disks=[{"size": 1}])
        assert options(guest.config.get("features", "")) == options(features)
        assert "backup=1" in options(guest.config["mp0"])


def test_what_cannot_work_is_refused_before_anything_is_cloned(make_job_lab):
    lab = make_job_lab(top=POOLS)
    lab.cluster.add_storage("thick", type="lvm")
    template(lab, 910, "thick")
    template(lab, 911, "local-lvm", hostpci0="0000:01:00.0")
    template(lab, 912, "local-lvm", type="lxc", mp0="/srv,mp=/srv")
    template(lab, 913, "local-lvm", type="lxc", unprivileged=None)
    template(lab, 914, "local-lvm", scsi1="local-lvm:8")
    template(lab, 915, "local-lvm", hugepages="1024", numa=1)
    lab.sync()
    uneven = sized()["resources"] | {"MEMORY_MB": 1536}

    for request, words in (
        ({"create": CONTAINER | {"features": "keyctl=1"}}, "feature keyctl"),
        ({"create": {"type": "lxc", "clone": 901, "features": "keyctl=1"}}, "feature keyctl"),
        ({"create": {"type": "lxc", "clone": 913, "features": "nesting=1"}}, "is privileged"),
        ({"create": CONTAINER | {"net0": "virtio"}}, "model is not for the type lxc"),
        ({"create": VM | {"net1": "name=eth1"}}, "name is not for the type qemu"),
        ({"create": VM | {"net0": "tag=4095"}}, "from 1 to 4094"),
        ({"create": VM | {"ipconfig1": "ip=10.0.0.5/8"}}, "has no net1"),
        ({"create": VM, "disks": [{"size": 1}] * 31}, "31 SCSI drives"),
        ({"create": clone(910), "ip_pool": "any"}, "never get its address"),
        ({"create": clone(910, ipconfig0="ip=10.0.0.5/8")}, "never get its address"),
        ({"create": clone(910, sshkeys="ssh-ed25519 AAAA")}, "never get the SSH keys"),
        ({"create": clone(910, full=False)}, "thick (lvm), which cannot link"),
        ({"create": clone(911)}, "hostpci0 is a host device"),
        ({"create": {"type": "lxc", "clone": 912}}, "mp0 is the host path /srv"),
        ({"create": clone(914)}, "take 16 GiB, and cannot shrink"),
        ({"create": clone(915), "resources": uneven}, "multiple of 1,024"),
        ({"create": VM | {"cpu": "x86-64-v2-aes"}}, "mean x86-64-v2-AES?"),
    ):
        refused = lab.put("x", wait=True, **request)
        assert (refused.status, words in refused.detail) == (400, True), refused.detail
    assert (lab.writes(), lab.jobs()) == ([], [])
    assert lab.put("own", template=910, ip_pool="any").status == 201
    built(lab, "dhcp", create=clone(910, ipconfig0="ip=dhcp", cpu="host"))
    built(lab, "huge", 2, create=clone(915))


def test_a_stored_create_that_is_now_refused_can_be_repeated_and_resized(job_lab):
    built(job_lab, "ct", create=CONTAINER)
    create = CONTAINER | {"features": "keyctl=1", "net0": "virtio"}
    with job_lab.site.ledger.write() as tx:
        claim = CLAIMS.one(tx.connection, name="ct")
        CLAIMS.save(tx.connection, replace(claim, request=sized(create=create)))
    assert [job_lab.put("ct", size, create=create).status for size in (1, 2)] == [200, 200]


def test_passing_errors_are_retried(job_lab):
    timeout = "cfs-lock 'storage-ceph' error: got lock request timeout"
    job_lab.cluster.plan_task("qmclone", error=f"clone failed: {timeout}", times=2)
    job_lab.cluster.plan_task(
        "vzcreate", error="'storage-ceph'-locked command timed out - aborting"
    )
    job_lab.cluster.plan_task("resize", error="checksum mismatch (file change by other user?)")
    assert "size=10G" in built(job_lab, "vm", create=VM).config["scsi0"]
    built(job_lab, "ct", create={"type": "lxc", "ostemplate": DEBIAN})
    assert "DELETE" not in dict(job_lab.writes())


def test_a_job_waits_for_its_cluster_to_return_to_the_config(make_job_lab):
    lab = make_job_lab(job_timeout="10m")
    lab.cluster.task_seconds = math.inf

    def build_without_the_cluster(name, seconds):
        vmid = lab.put(name, create=CONTAINER).ok()["placement"]["vmid"]
        lab.work(1)
        lab.site.configure(cluster=[])
        lab.cluster.finish_tasks()
        lab.work(1)
        assert "not in the config" in lab.jobs("running")[0]["message"]
        lab.clock.advance(seconds)
        lab.work(1)
        lab.site.configure(cluster=[lab.lab.settings])
        lab.sync()
        lab.finish()
        return lab.cluster.guests[vmid]

    assert (build_without_the_cluster("brief", 590).running, lab.state("brief")) == (True, "bound")
    assert not build_without_the_cluster("long", 610).running
    assert (lab.state("long"), "Nothing was undone" in lab.status("long")["message"]) == (
        "failed",
        True,
    )


def test_ha_needs_consent_and_a_storage_to_restart_from(make_job_lab):
    lab = with_ceph(make_job_lab(3, default_storage="local-lvm"), nodes=["pve1", "pve2"])
    lab.cluster.add_storage("lonely", 100_000, shared=True, nodes=["pve3"])
    lab.cluster.nodes["pve1"].bridges = ["vmbr0", "only1"]
    lab.cluster.grant("/", "Sys.Console")
    lab.sync(after=REREAD)
    ha = {"ha": True}
    refused = lab.put("x", create=VM | ha)
    assert (refused.status, "allow_ha" in refused.detail) == (403, True)
    lab.lab.configure(allow_ha=True)

    assert nodes_for(lab, create=CONTAINER | ha) == {"pve1", "pve2"}
    for request in (
        {"create": VM | ha, "storage": "local-lvm"},
        {"create": VM | ha, "disks": [{"size": 1, "storage": "local-lvm"}]},
        {"create": VM | ha | {"full": False}},
        {"create": VM | ha | {"net0": "bridge=only1"}},
    ):
        assert "HA could restart" in lab.put("x", **request).detail

    vm = built(lab, "vm", create=VM | ha, disks=[{"size": 1}])
    assert {disk.storage for disk in vm.disks.values()} == {"ceph"}
    off = lab.put("off", create=CONTAINER | ha | {"start": False}).ok()["placement"]["vmid"]
    lab.finish()
    states = {vmid: each["state"] for vmid, each in lab.cluster.ha.resources.items()}
    assert states == {vm.vmid: "started", off: "stopped"}
    for name in ("vm", "off"):
        lab.api.delete(f"/claims/{name}?destroy=true").ok()
    lab.finish()
    assert (lab.guests(), lab.cluster.ha.resources) == (set(), {})

    lab.sim.fail("POST", "/cluster/ha/resources", 500, after=True)
    vmid = lab.put("undone", create=CONTAINER | ha).ok()["placement"]["vmid"]
    lab.finish()
    assert ("DELETE", f"/cluster/ha/resources/ct:{vmid}") in lab.writes()
    assert (lab.state("undone"), lab.guests(), lab.cluster.ha.resources) == ("failed", set(), {})
