"""Who uses what, what a project may use, its tokens, and giving it guests."""

import pytest

from placement import tokens
from placement.config.load import parse_settings
from placement.errors import SetupError
from tests.support.api import holding
from tests.support.metrics import Scrape

SMALL = {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 8}
CONSUMER = "/allocations/44444444-0000-4000-8000-444444444444"
POOLS = {name: {"network": f"192.0.{n}.0/24"} for n, name in enumerate(("prod", "ci"), 2)}


@pytest.fixture
def populated(racks):
    racks.tagged(100, "pve1", "web;Prod", 4, name="web-1", pool="shop", cores=2)
    racks.tagged(101, "pve2", "web", 8, name="web-2")
    racks.add(102, "pve2", 1, name="web-2", config={"scsi1": "local-lvm:20"})
    racks.tagged(900, "pve1", "web", name="web-base", template=True)
    racks.sync()
    return racks


def sums(api, by):
    found = api.get(f"/reports/usage?by={by}").ok()
    rows = found["usage"] | ({None: found["others"]} if found["others"] else {})
    return {name: (each["guests"], each["resources"]["MEMORY_MB"]) for name, each in rows.items()}


@pytest.mark.both_databases
def test_usage_is_summed_by_project_tag_and_pool(populated):
    api, team = populated.api, populated.site.as_role("claimer", "team")
    team.claim("a", SMALL).ok()
    team.post("/claims/a/move").ok()
    assert sums(api, "project") == {"proxmox": (3, 13 * 1024), "team": (1, 1024)}
    assert sums(team, "Project") == {"team": (1, 1024)}
    assert sums(team, "tag") == {"prod": (1, 4096), "web": (2, 12 * 1024), None: (1, 1024)}
    assert sums(api, "proxmox-pool") == {"shop": (1, 4096), None: (2, 9 * 1024)}
    assert api.get("/reports/usage?by=node").status == 400


def test_guests_are_shown_and_filtered_by_tag_and_pool(populated):
    def listed(query):
        return populated.api.get(f"/guests?{query}").ok()

    [guest] = listed("tag=prod&proxmox_pool=SHOP")["guests"]
    assert (sorted(map(str.lower, guest["tags"])), guest["proxmox_pool"]) == (
        ["prod", "web"],
        "shop",
    )
    first = listed("tag=web,none&limit=2")
    assert [each["vmid"] for each in first["guests"]] == [100, 101]
    assert [each["vmid"] for each in listed(f"tag=web&after={first['next']}")["guests"]] == [900]


def test_a_team_sees_its_own_limits_beside_its_use(racks):
    quotas = {"ci": {"claims": 5, "resources": {"MEMORY_MB": "8G"}, "pools": "win"}, "other": {}}
    racks.site.configure(quotas=quotas)
    team = racks.site.as_role("claimer", "ci")
    team.claim("a", {"VCPU": 2, "MEMORY_MB": 1024}).ok()
    racks.claim("unlimited", 1).ok()
    [(name, own)] = team.get("/quotas").ok()["quotas"].items()
    assert (name, own["claims"], own["pools"]) == ("ci", {"limit": 5, "used": 1}, ["win"])
    assert own["resources"] == {
        "MEMORY_MB": {"limit": 8192, "used": 1024},
        "VCPU": {"limit": None, "used": 2},
    }
    assert list(racks.api.get("/quotas").ok()["quotas"]) == ["ci", "other"]
    scrape = Scrape(racks.api)
    assert scrape.values("project_limit", project="ci") == [5, 8192]
    assert scrape.values("project_used", resource_class="claims") == [1, 0]


def test_a_project_keeps_to_its_pools_storages_and_addresses_by_every_route(racks):
    limits = {"pools": ["WIN"], "storages": ["local-lvm"], "ip_pools": ["ci"]}
    racks.site.configure(quotas={"ci": limits}, ip_pools=POOLS)
    racks.sync(after=1)
    team = racks.site.as_role("claimer", "ci")
    place = team.claim("a", SMALL).ok()["placement"]
    assert (place["node"], place["storage"]) == ("pve1", "local-lvm")
    for name, more, key in (
        ("b", {"nodes": ["pve6"]}, "pools"),
        ("b", {"required": ["!CUSTOM_POOL_WIN"]}, "pools"),
        ("b", {"storage": "ceph"}, "storages"),
        ("b", {"ip_pool": "Prod"}, "ip_pools"),
        ("a", {"ip_pool": "prod"}, "ip_pools"),
        ("a", {"disks": [{"size": 1, "storage": "ceph"}]}, "storages"),
    ):
        assert f"quotas.ci.{key}" in team.claim(name, SMALL, **more).detail, more
    assert "quotas.ci.storages" in team.claim("b", {"DISK_GB": 5000}).detail
    assert team.claim("a", SMALL, ip_pool="ci").ok()["placement"]["ip"]
    assert "quotas.ci.pools" in team.post("/claims/a/move", {"target": "pve6"}).detail
    assert team.post("/claims/a/move", {}).ok()["status"]["move"]["target"] == "pve5"

    uuid = racks.lab.uuid
    found = team.get("/allocation_candidates?resources=VCPU:1,DISK_GB:1").ok()
    offered = [set(each["allocations"]) for each in found["allocation_requests"]]
    assert offered == [{uuid("pve1")}, {uuid("pve5")}]
    for held, key in (
        ({uuid("pve6"): {"VCPU": 1}}, "pools"),
        ({uuid("ceph"): {"DISK_GB": 1}}, "storages"),
    ):
        refusal = team.put(CONSUMER, holding(held, project="ci"))
        assert (refusal.code, f"quotas.ci.{key}" in refusal.detail) == (
            "placement.not_allowed",
            True,
        )
    racks.api.put("/nodes/pve6/set-aside").ok()
    booking = {"resources": {"VCPU": 1}, "start": "now", "duration": "1h"}
    assert "quotas.ci.pools" in team.put("/reservations/r", booking).detail
    counted = team.post("/clusters/lab/capacity", {"shape": {"resources": {"MEMORY_MB": "30G"}}})
    assert counted.ok()["fits"] == 3


def test_a_project_keeps_to_its_clusters_and_a_slip_in_a_limit_is_refused(racks):
    racks.site.configure(quotas={"ci": {"clusters": []}})
    team = racks.site.as_role("claimer", "ci")
    assert "quotas.ci.clusters" in team.claim("a", SMALL).detail
    assert team.claim("a", SMALL, cluster="lab").code == "placement.not_allowed"
    for key, typed, meant in (("clusters", "labb", "lab"), ("pools", "wind", "win")):
        with pytest.raises(SetupError, match=f"quotas.ci.{key}: .* Did you mean {meant}"):
            parse_settings(racks.site.settings | {"quotas": {"ci": {key: typed}}})


def test_a_quota_bounds_the_sum_of_reservations_that_overlap(racks):
    racks.site.configure(quotas={"ci": {"resources": {"VCPU": 10}}})
    racks.api.put("/nodes/pve6/set-aside").ok()
    team = racks.site.as_role("claimer", "ci")

    def book(name, cpus, first, last):
        times = {"start": f"2027-02-0{first}T00:00Z", "end": f"2027-02-0{last}T00:00Z"}
        return team.put(f"/reservations/{name}", {"resources": {"VCPU": 1}, "count": cpus, **times})

    book("early", 6, 1, 3).ok()
    book("late", 6, 3, 5).ok()
    refusal = book("long", 5, 1, 5)
    assert refusal.code == "placement.quota_exceeded"
    assert "5 vCPUs, beside 6 of its other reservations (early, late)" in refusal.detail
    book("long", 4, 1, 5).ok()
    book("long", 3, 1, 5).ok()
    assert team.post("/reservations/early/extend", {"by": "1h"}).code == refusal.code


def test_a_token_expires_and_its_use_is_noted_only_now_and_then(racks):
    site, start = racks.site, racks.clock()
    with site.ledger.write() as tx:
        api = site.api.with_token(tokens.create(tx, "ci", tokens.Role.READER, "ci", start + 1000))

    def last_use_after(seconds):
        racks.clock.advance(seconds)
        api.get("/nodes").ok()
        site.service.close()  # Which waits for the note.
        with site.ledger.database.read() as connection:
            return tokens.list_all(connection)[0].last_used_at - start

    assert [last_use_after(seconds) for seconds in (1, 100, 100, 100)] == [1, 1, 1, 301]
    racks.clock.advance(699)
    refusal = api.get("/nodes")
    assert (refusal.status, "This token expired at" in refusal.detail) == (401, True)
    assert api.get("/healthz").status == 200


def test_an_adoption_needs_no_sizes(populated):
    used = populated.usage()
    made = populated.api.put("/claims/mine", {"adopt": 102}).ok()
    assert made["resources"] == {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 20}
    assert (made["storage"], made["disks"]) == ("local-lvm", [{"size": 8, "storage": "ceph"}])
    populated.sync(after=1)
    assert (populated.api.put("/claims/mine", {"adopt": 102}).status, populated.usage()) == (
        200,
        used,
    )
    assert "resources: Missing" in populated.api.put("/claims/other", {}).detail


@pytest.mark.both_databases
def test_many_guests_are_adopted_at_once(populated):
    def adopt(query=""):
        return populated.api.post(f"/adoptions?project=shop{query}", {"match": {"name": "web-*"}})

    def names(answer):
        return {each["name"]: each["placement"]["vmid"] for each in answer.ok()["claims"]}

    used, expected = populated.usage(), {"web-1": 100, "web-2": 101, "web-2-102": 102}
    populated.site.configure(quotas={"shop": {"claims": 2}})
    assert adopt().code == "placement.exceeded_number_of_vms"
    populated.site.configure(quotas={})
    assert (names(adopt("&dry_run=true")), list(sums(populated.api, "project"))) == (
        expected,
        ["proxmox"],
    )
    assert (names(adopt()), populated.usage()) == (expected, used)
    assert sums(populated.api, "project") == {"shop": (3, 13 * 1024)}
    again = adopt().ok()
    assert (again["claims"], [each["vmid"] for each in again["skipped"]]) == ([], [100, 101, 102])


def test_what_a_project_holds_outside_its_limits_may_shrink_but_not_grow(racks):
    team = racks.site.as_role("claimer", "ci")

    def resize(disk=4, **sizes):
        return team.claim("a", SMALL | sizes, storage="ceph", disks=[{"size": disk}], nodes="pve6")

    resize(VCPU=2).ok()
    racks.site.configure(quotas={"ci": {"pools": "win"}})
    assert "quotas.ci.pools" in resize(VCPU=3).detail
    assert resize(VCPU=1).status == 200
    racks.site.configure(quotas={"ci": {"storages": []}})
    for refusal in (resize(DISK_GB=9), resize(disk=5)):
        assert (refusal.status, "quotas.ci.storages" in refusal.detail) == (409, True)
    assert (resize(VCPU=3).status, resize(DISK_GB=7).status) == (200, 200)


def test_direct_allocations_are_judged_by_what_each_project_gains(racks):
    api, other = racks.api, CONSUMER.replace("0000", "1111")
    there = {racks.lab.uuid("pve6"): {"VCPU": 1}}
    api.put(CONSUMER, holding(there, project="ci")).ok()
    racks.site.configure(quotas={"ci": {"pools": "win"}})
    both = {CONSUMER: api.get(CONSUMER).ok(), other: holding(there, project="other")}
    api.post("/allocations", {path.rpartition("/")[2]: body for path, body in both.items()}).ok()
    assert "quotas.ci.pools" in api.put(other, api.get(other).ok() | {"project_id": "ci"}).detail


def test_a_linked_guest_keeps_to_the_limits_of_its_consumers_project(racks):
    racks.add(100, "pve1", 1)
    racks.site.configure(quotas={"ci": {"pools": "win"}})
    racks.sync(after=1)
    held = {racks.lab.uuid("pve1"): {"VCPU": 1, "MEMORY_MB": 1024}}
    racks.api.put(CONSUMER, holding(held, project="ci")).ok()
    racks.api.put("/guests/lab/100/consumer", {"consumer_uuid": CONSUMER.rpartition("/")[2]}).ok()
    assert (racks.drained("pve1"), racks.broken()) == ({100: "pve5"}, {})
    assert "quotas.ci.pools" in racks.api.post("/guests/lab/100/move", {"target": "pve6"}).detail
    racks.site.configure(quotas={"ci": {"pools": []}})
    assert racks.broken() == {"lab/100": [100]}


def test_adopting_all_takes_a_nameless_guest_and_skips_one_with_an_unfit_name(racks):
    racks.add(100, "pve1", 1)
    racks.add(101, "pve1", 1, name=".".join(["a" * 60] * 4))
    racks.sync()
    found = racks.api.post("/adoptions", {"match": {"name": "*"}}).ok()
    assert [each["name"] for each in found["claims"]] == ["guest-100"]
    [skipped] = found["skipped"]
    assert (skipped["vmid"], "1 to 200" in skipped["reason"]) == (101, True)
