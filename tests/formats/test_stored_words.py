"""Stored rows are read with the running release's schemas and names, so these may only grow."""

import pytest

from placement.config.section import schema_of
from placement.model import request
from placement.model.guest_spec import SECRETS, Create
from placement.operations.reservations.request import BookingRequest
from placement.operations.tasks import KINDS
from placement.scheduler.strategies import STRATEGIES
from placement.upkeep import audit
from tests.guards.routes import TABLE
from tests.support import busy

SIZE = {"resources": {"VCPU": "2", " memory_mb": "8G", "DISK_GB": 40.0}}
EITHER = {
    "full": "no",
    "start": False,
    "ha": True,
    "description": "Any\ntext",
    "tags": "a;b c",
    "pool": "ci/night",
    "onboot": 1,
    "cpuunits": 100,
    "nameserver": "192.0.2.53 2001:db8::53",
    "searchdomain": "example.org example.net",
    **{f"net{n}": "virtio,bridge=vmbr0,tag=7,mtu=1500,rate=1.5,firewall=1" for n in range(4)},
}
CONTAINER = {
    "type": "lxc",
    "ostemplate": busy.OSTEMPLATE,
    "ssh-public-keys": "ssh-ed25519 AAAA",
    "unprivileged": True,
    "hostname": "web-1.example.org",
    "features": "nesting=1,keyctl=1",
    "swap": "512M",
    "ostype": "debian",
    "timezone": "Europe/Vienna",
    "net0": "name=eth0,type=veth,ip=192.0.2.5/24,gw=192.0.2.1,ip6=auto,gw6=2001:db8::1",
}
VM = {
    "type": "QEMU",
    "clone": 9000,
    "name": "web-1",
    "agent": True,
    "cpu": "x86-64-v3",
    "ciuser": "debian",
    "ciupgrade": False,
    "sshkeys": "ssh-ed25519 AAAA",
    **{f"ipconfig{n}": "ip=dhcp,ip6=2001:db8::5/64" for n in range(4)},
}
POLICIES = ["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]
WAYS = ["spread", "pack", "topsis", "weighted", "keep_room"]
CLAIMS = [
    {"required": "a, !b", "cluster": "lab", "nodes": "pve1,pve2", "template": 9000, "numa": "yes"},
    {"required": ["in:C,D"], "storage": "ceph", "disks": [{"size": "1T", "storage": "ceph"}]},
    {"ip_pool": "lan", "hold": 90, "on_lapse": "forget", "wait": True, "reservation": "course"},
    {"hold": "1h 30m", "on_lapse": "keep", "wait": "10m", "cluster": None},
    {"max_age": "2 days", "expire_when_stopped": "1.5h"},
    {"priority": -5, "preemptible": True, "preempt": "true"},
    {"seed": 7, "weights": {"vcpu": 0.5}, "keep_room_for": {"MEMORY_MB": "48G"}},
    {"adopt": 100},
    {"group": {"name": "web", "policy": "affinity", "across": "Rack"}},
    {"create": EITHER | CONTAINER},
    {"create": EITHER | VM},
    *({"strategy": each} for each in WAYS),
    *({"randomize": each} for each in (False, True, "ties", "top:3")),
    *({"group": {"name": "web", "policy": each}} for each in POLICIES),
]
BOOKINGS = [
    {"start": "now", "duration": "4h", "count": "3", "required": "A", "cluster": "lab"},
    {"start": "2027-01-16t09:00:00z", "end": "2027-01-16 17:00+01:00"},
]
STEPS = {
    "build": {"make", "unprotect", "configure", "resize", "start", "stop", "destroy"}
    | {"add_to_ha", "remove_from_ha"},
    "destroy": {"check", "shutdown", "restart", "destroy"},
    "migrate": {"migrate", "look", "arrive"},
    "shutdown": {"shutdown"},
    "start": {"start"},
    "node": {"healthy", "quorum", "empty", "reboot", "restarted", "seen"},
}


@pytest.mark.parametrize(
    ("kind", "stored"), [(request.ClaimRequest, CLAIMS), (BookingRequest, BOOKINGS)]
)
def test_every_key_of_a_stored_request_is_still_read(kind, stored):
    schema = schema_of(kind)()
    for each in stored:
        assert schema.load(SIZE | each).resources == {"VCPU": 2, "MEMORY_MB": 8192, "DISK_GB": 40}
    assert set(SIZE).union(*stored) == schema.fields.keys() - request.OUR_KEYS


def test_every_word_that_can_be_stored_is_listed_here():
    assert {*EITHER, *CONTAINER, *VM} == Create().fields.keys() - SECRETS
    assert (set(WAYS), set(POLICIES)) == (set(STRATEGIES), set(request.POLICIES))
    assert {
        kind.name: {each.name for step in kind.steps for each in (step, *step.undo)}
        for kind in KINDS
    } == STEPS


def lose_the_pools(lab):
    lab.site.configure(ip_pools={})
    lab.configure(pools=None)
    lab.sync()
    lab.api.delete("/traits/CUSTOM_POOL_GOLD").ok()


def lose_the_nodes(lab):
    lab.configure(nodes=["pve3"])


def lose_the_cluster(lab):
    lab.site.configure(cluster=[])


@pytest.mark.parametrize("lose", [lose_the_pools, lose_the_nodes, lose_the_cluster])
def test_rows_that_name_what_is_gone_stop_no_duty_and_no_route(make_lab, lose, caplog):
    lab = make_lab(4, top=busy.TOP, **busy.CLUSTER)
    owner, gold = busy.fill(lab), {"required": ["CUSTOM_POOL_GOLD"], "ip_pool": "lan"}
    owner.claim("golden", busy.SMALL, **gold).ok()
    assert (
        owner.claim("next", {"MEMORY_MB": "60G"}, nodes=["pve1"], wait="30d", **gold).status == 202
    )
    admin = lab.site.as_role("admin", "owner")
    lose(lab)

    for hours in (0, 25, 24 * 200):
        lab.clock.advance(hours * 3600)
        lab.site.run(*(name for name in lab.site.tasks if name != "sync"))
        lab.site.service.syncer.run_once(lab.site.term)
        for row in (row for row in TABLE if row.method == "GET" or hours == 25):
            answer = row.send(admin)
            assert answer.status < 500 or answer.code == "placement.cluster_stale", row
    assert owner.get("/claims/next").status == 404, "It has failed, and been pruned."
    assert [each.message for each in caplog.records if each.exc_info] == []
    assert audit.faults(lab.site.ledger) == []
