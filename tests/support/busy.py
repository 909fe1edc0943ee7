"""An installation with something of every kind in it, all of the project `owner`."""

from tests.support.api import holding

PASSWORD = "correct-horse-battery"
CONSUMER = "44444444-0000-4000-8000-444444444444"
SMALL = {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 8}
OSTEMPLATE = "local:vztmpl/debian-13.tar.zst"
CREATE = {"type": "lxc", "ostemplate": OSTEMPLATE, "password": PASSWORD}
WINDOW = {"start": "2027-01-16T09:00:00Z", "end": "2027-01-16T17:00:00Z"}
CLUSTER = {
    "pools": {"gold": ["pve1", "pve2"]},
    "allow_create": True,
    "allow_destroy": True,
    "allow_migrate": True,
}
TOP = {"ip_pools": {"lan": {"network": "192.0.2.0/24", "gateway": "192.0.2.1"}}}


def fill(lab):
    """For a lab of four nodes made with `CLUSTER` and `TOP`. Gives the owner's API."""
    cluster, admin, owner = lab.cluster, lab.api, lab.site.as_role("claimer", "owner")
    cluster.add_storage("ceph", 1000, shared=True)
    cluster.add_file(OSTEMPLATE)
    cluster.add_guest(100, "pve1", name="mail")
    cluster.add_guest(101, "pve1", name="linked")
    cluster.add_guest(
        9000,
        "pve1",
        name="debian",
        storage="ceph",
        template=True,
        disk_gb=4,
        config={"ide2": "ceph:cloudinit"},
    )
    lab.sync()
    admin.put("/nodes/pve4/set-aside").ok()
    owner.put("/reservations/course", {"resources": SMALL, "count": 2, **WINDOW}).ok()
    owner.put(f"/allocations/{CONSUMER}", holding({lab.uuid("pve1"): SMALL}, project="owner")).ok()
    admin.put("/guests/lab/101/consumer", {"consumer_uuid": CONSUMER}).ok()
    group = {"name": "web", "policy": "soft-anti-affinity"}
    web = owner.claim("web", SMALL, ip_pool="lan", group=group, max_age="30d").ok()["placement"]
    cluster.add_guest(web["vmid"], web["node"], name="web", config={"description": web["marker"]})
    owner.claim("late", SMALL, hold="1s").ok()
    owner.claim("gone", SMALL, ip_pool="lan").ok()
    owner.delete("/claims/gone").ok()
    lab.sync(after=10)
    owner.claim("mover", SMALL, nodes=["pve1", "pve2"]).ok()
    owner.post("/claims/mover/move").ok()
    owner.claim("build", SMALL, create=CREATE).ok()
    owner.claim("big", {"MEMORY_MB": "64G"}, nodes=["pve1"], wait=True).ok()
    return owner
