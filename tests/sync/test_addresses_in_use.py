"""A pool gives no address that Proxmox knows to be in use, and none while it has not looked."""

import pytest
from sqlalchemy import select

from placement.config.load import parse_settings
from placement.db.tables.claims import identifiers
from placement.errors import SetupError
from placement.simulator import PROVISIONER, Simulator
from placement.upkeep import audit
from tests.support.lab import cluster_settings, with_nodes
from tests.sync.conftest import SMALL, add_small, build

STALE = "placement.cluster_stale"
POOL = {"network": "192.0.2.0/28"}


@pytest.fixture
def make_pooled(make_lab):
    """Two nodes, on .1 and .2, and a pool of .1 to .14."""
    return lambda **more: make_lab(2, top={"ip_pools": {"lan": POOL}}, **more)


@pytest.fixture
def lab(make_pooled):
    return make_pooled()


def claim(lab, name="web", **more):
    return lab.api.claim(name, SMALL, **{"ip_pool": "lan"} | more)


def all_given(lab):
    """The last part of each address that the pool still has."""
    given = []
    while (answer := claim(lab, f"c{len(given)}")).status == 201:
        given.append(int(answer.json["placement"]["ip"].rpartition(".")[2]))
    assert answer.code == "placement.no_available_ip"
    return given


def skipped(lab):
    return sorted(set(range(1, 15)).difference(all_given(lab)))


def add_inside(lab, vmid, last, node="pve1", **options):
    add_small(
        lab, vmid, node, **{"config": {"agent": "1"} if "type" not in options else {}} | options
    )
    lab.cluster.guests[vmid].addresses = [f"192.0.2.{last}/28"]


@pytest.mark.both_databases
def test_the_nodes_addresses_and_gateways_are_skipped_also_outside_nodes(lab):
    lab.configure(nodes=["pve1"])
    lab.cluster.nodes["pve2"].gateway = "192.0.2.14"
    lab.sync()
    assert skipped(lab) == [1, 2, 14]


def test_the_sdn_keeps_its_gateways_dhcp_ranges_and_ipam_entries(lab):
    lab.cluster.add_subnet("lan", "192.0.2.0/28", "192.0.2.3", dhcp=("192.0.2.5", "192.0.2.8"))
    add_small(lab, 100, "pve1")
    for last, vmid in ((10, None), (11, 100), (12, 555)):
        lab.cluster.add_ipam_entry("lan", f"192.0.2.{last}", vmid)
    lab.sync()
    assert skipped(lab) == [1, 2, 3, 5, 6, 7, 8, 10, 11, 12]


def test_a_pool_that_lies_wholly_in_a_dhcp_range_is_used_up(lab):
    lab.cluster.add_subnet("lan", "192.0.2.0/24", dhcp=("192.0.2.0", "192.0.2.200"))
    lab.sync()
    assert all_given(lab) == []


@pytest.mark.parametrize(("version", "known"), [(9, [1, 2, 5, 6]), (8, [1, 2, 5])])
def test_containers_and_agents_are_asked_where_an_auditor_may(make_pooled, version, known):
    lab = make_pooled(version=version)
    lab.cluster.revoke("/", *PROVISIONER)
    add_inside(lab, 100, 5, type="lxc")
    add_inside(lab, 101, 6)
    assert lab.sync().warnings == []
    assert skipped(lab) == known
    assert [call.path for call in lab.sim.requests if call.status == 403] == []


def test_a_reported_address_is_kept_while_its_guest_is_silent_and_freed_when_it_changes(lab):
    add_inside(lab, 100, 5)
    add_inside(lab, 101, 6, type="lxc")
    add_inside(lab, 102, 7)
    lab.sync()
    lab.site.restart()
    lab.cluster.guests[100].agent_runs = False
    lab.cluster.stop_guest(101)
    lab.cluster.guests[102].addresses = ["192.0.2.8/28"]
    lab.sync(after=70)
    assert skipped(lab) == [1, 2, 5, 6, 8]


def test_hanging_agents_block_nothing_and_disable_no_node(make_pooled):
    lab = make_pooled(node_timeout=1.5)
    for vmid in (100, 101, 102):
        add_inside(lab, vmid, vmid - 95)
    for vmid in (100, 101):
        lab.sim.hang("GET", f"*/{vmid}/agent/*", times=None)
    assert lab.sync().warnings == []
    assert [node["state"] for node in lab.api.get("/nodes").ok()["nodes"]] == ["enabled"] * 2
    assert skipped(lab) == [1, 2, 7]


def test_guests_are_asked_in_rotation(lab):
    for vmid in range(100, 220):
        lab.cluster.add_guest(vmid, "pve1", "lxc", memory_mb=16, disk_gb=1)
    rounds = []
    for after in (0, 10, 60, 10):
        lab.sim.requests.clear()
        lab.sync(after)
        rounds.append(sum(call.path.endswith("/interfaces") for call in lab.sim.requests))
    assert rounds == [120, 0, 100, 20]


def test_an_absent_sdn_blocks_nothing(lab):
    lab.sim.fail("GET", "/cluster/sdn/*", 501, times=None)
    assert (lab.sync().warnings, claim(lab).status) == ([], 201)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("*/100/pending", "pve2. The configs of 100 could not be read"),
        ("/nodes/pve2/network", "pve2. Its network could not be read"),
        ("/cluster/sdn/vnets", "the SDN"),
    ],
)
def test_what_was_never_read_holds_up_only_claims_that_need_an_address(lab, path, cause):
    add_small(lab, 100, "pve2", config={"ipconfig0": "ip=192.0.2.3/28"})
    fault = lab.sim.fail("GET", path, times=None)
    lab.sync()
    refused = claim(lab)
    assert (refused.status, refused.code) == (503, STALE)
    assert cause in refused.detail
    assert claim(lab, "plain", ip_pool=None).status == 201
    [problem] = lab.api.get("/healthz").ok()["problems"]
    assert (problem["code"], cause in problem["message"]) == ("placement.addresses_unread", True)
    assert claim(lab, "patient", wait=True).status == 202

    fault.remove()
    lab.sync()
    lab.site.run("queue")
    assert lab.claimed("patient")["placement"]["ip"] == "192.0.2.4"


def test_a_node_that_was_read_and_is_now_down_blocks_nothing(lab):
    add_small(lab, 100, "pve2", config={"ipconfig0": "ip=192.0.2.3/28"})
    lab.sync()
    lab.cluster.kill_node("pve2")
    lab.site.restart()
    lab.sync(after=400)
    assert skipped(lab) == [1, 2, 3]


def test_a_new_guest_whose_config_cannot_be_read_closes_the_pool_again(lab):
    lab.sync()
    add_small(lab, 100, "pve2")
    lab.sim.fail("GET", "*/100/pending")
    lab.sync()
    assert claim(lab).code == STALE
    lab.sync()
    assert claim(lab).status == 201


def test_an_admin_can_go_on_without_a_node_that_cannot_be_read(lab):
    add_small(lab, 100, "pve2")
    lab.cluster.kill_node("pve2")
    lab.sync()
    assert "pve2 is offline. An admin can go on" in claim(lab).detail
    assert lab.api.post("/clusters/LAB/skip-unread").ok() == {"skipped": ["pve2"]}
    lab.sync()
    assert skipped(lab) == [1, 2]  # The cluster lists a node's address even while it is down.
    assert lab.api.get("/events?action=unread_skipped").ok()["events"][0]["who"] == "admin"
    assert lab.api.post("/clusters/nowhere/skip-unread").status == 404

    lab.cluster.revive_node("pve2")
    lab.sync()
    assert lab.api.post("/clusters/lab/skip-unread").ok() == {"skipped": []}


def test_an_admins_word_does_not_cover_a_later_guest(lab):
    lab.sim.fail("GET", "*/pending", times=None)
    add_small(lab, 100, "pve2")
    lab.sync()
    lab.api.post("/clusters/lab/skip-unread").ok()
    lab.sync()
    assert claim(lab).status == 201
    add_small(lab, 101, "pve2")
    lab.sync()
    assert claim(lab, "db").code == STALE


def test_an_address_that_is_released_before_sync_has_looked_waits_for_a_round(lab):
    lab.site.configure(ip_pools={"lan": POOL | {"range": ["192.0.2.5", "192.0.2.6"]}})
    lab.sync()
    build(lab, claim(lab, "built").ok())
    claim(lab, "unbuilt").ok()
    for name in ("built", "unbuilt"):
        lab.api.delete(f"/claims/{name}").ok()
    assert "just released" in claim(lab).detail
    lab.sync()
    assert all_given(lab) == [6]


def test_addresses_outside_every_pool_leave_no_rows_behind(lab):
    add_inside(lab, 100, 5, type="lxc")
    for number in range(3):
        lab.cluster.guests[100].addresses = [
            f"2001:db8::{number + 1}/64",
            f"192.0.2.{5 + number}/28",
        ]
        lab.sync(after=70)
    lab.site.run("pruning")
    with lab.site.ledger.database.read() as connection:
        freed = connection.scalars(select(identifiers.c.space).filter_by(holder="")).all()
    assert (freed, skipped(lab)) == (["ipv4"] * 2, [1, 2, 7])


@pytest.fixture
def far(lab):
    """A second cluster, with a guest on .3, that has never answered."""
    cluster = with_nodes(1, name="far", clock=lab.clock)
    cluster.add_guest(100, "pve1", config={"ipconfig0": "ip=192.0.2.3/28"})
    with Simulator(cluster) as sim:
        sim.outage = sim.fail("GET", "*", 503, times=None)
        lab.site.configure(cluster=[lab.settings, cluster_settings(sim)])
        lab.sync()
        yield sim


def test_a_pool_waits_for_every_cluster_that_shares_it(lab, far):
    refused = claim(lab, cluster="lab")
    assert (refused.code, "yet to read the cluster far" in refused.detail) == (STALE, True)
    assert claim(lab, "plain", ip_pool=None).status == 201
    far.outage.remove()
    lab.sync()
    far.fail("GET", "*", 503, times=None)
    lab.sync(after=400)
    assert skipped(lab) == [1, 2, 3]


def test_an_admin_can_go_on_without_a_whole_cluster(lab, far):
    assert lab.api.post("/clusters/far/skip-unread").ok() == {"skipped": ["*"]}
    lab.sync()
    assert claim(lab).status == 201


def test_a_pool_that_is_tied_to_clusters_waits_only_for_those_and_serves_only_those(lab, far):
    lab.site.configure(ip_pools={"lan": POOL | {"clusters": ["LAB"]}})
    assert claim(lab).ok()["placement"]["ip"] == "192.0.2.3"
    far.outage.remove()
    lab.sync()
    assert lab.claimed("web")["status"]["message"] is None  # That .3 is on another network.
    assert "outside the clusters of the IP pool lan" in claim(lab, "db", cluster="far").detail
    claim(lab, "db", cluster="far", ip_pool=None).ok()
    assert "only for LAB" in claim(lab, "db", cluster="far").detail


def test_a_pool_that_names_no_such_cluster_is_refused(lab):
    values = {"cluster": [lab.settings], "ip_pools": {"lan": POOL | {"clusters": "labb"}}}
    with pytest.raises(SetupError, match=r"ip_pools\.lan\.clusters: .* Did you mean lab\?"):
        parse_settings(values)


def test_a_forgotten_cluster_gives_up_its_nodes_addresses(lab, far):
    far.cluster.nodes["pve1"].address = "192.0.2.9/28"
    far.outage.remove()
    lab.sync()
    lab.site.configure(cluster=[lab.settings])
    lab.api.delete("/clusters/far").ok()
    assert skipped(lab) == [1, 2]


@pytest.mark.both_databases
def test_an_address_that_turns_up_on_two_holders_is_flagged_until_one_lets_go(lab):
    lab.sync()
    vmid = build(lab, claim(lab).ok(), config={"ipconfig0": "ip=192.0.2.3/28", "agent": "1"})
    lab.cluster.guests[vmid].addresses = ["192.0.2.3/28"]
    lab.sync()
    assert lab.api.get("/healthz").ok()["status"] == "ok"

    add_inside(lab, 100, 3, type="lxc")
    lab.sync()
    lab.sync()
    told = "Its address 192.0.2.3 is also used by the guest lab/100."
    assert lab.claimed("web")["status"]["message"] == told
    assert [each["why"] for each in lab.api.get("/events?action=flagged").ok()["events"]] == [told]
    assert audit.faults(lab.site.ledger) == [f"The claim admin/web is in conflict. {told}"]
    health = lab.api.get("/healthz").ok()
    [problem] = health["problems"]
    assert (health["status"], problem["code"]) == ("degraded", "placement.claims_in_conflict")
    assert "admin/web" in problem["message"]

    lab.cluster.guests[100].addresses = []
    lab.sync(after=70)
    assert (lab.claimed("web")["status"]["message"], audit.faults(lab.site.ledger)) == (None, [])


def test_an_adopted_guest_keeps_the_address_that_it_reports(lab):
    add_inside(lab, 100, 9)
    lab.sync()
    assert claim(lab, adopt=100).ok()["placement"]["ip"] == "192.0.2.9"
