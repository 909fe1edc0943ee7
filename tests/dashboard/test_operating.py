"""The pages that an operator opens the dashboard for."""

import pytest

from placement.api.dashboard import layout
from tests.dashboard.conftest import cells
from tests.dashboard.test_pages import words
from tests.sync.conftest import GIB, SMALL, add_small

RULES = {
    "apart": {"match": {"name": "etcd-*"}, "policy": "anti-affinity"},
    "stays": {"match": {"name": "etcd-1"}, "pinned": True},
}
QUOTAS = {"team": {"claims": 4, "resources": {"MEMORY_MB": "16G"}}, "idle": {"claims": 1}}


@pytest.fixture
def lab(make_lab):
    """Three nodes of 64 GiB, with `web` on pve1 and on shared storage."""
    top = {"rules": RULES, "quotas": QUOTAS}
    lab = make_lab(3, top=top, allow_migrate=True, allow_reboot=True)
    lab.cluster.add_storage("ceph", 5000, shared=True)
    add_small(lab, 100, "pve1", name="web", storage="ceph", config={"tags": "prod"})
    return lab


def test_the_front_page_says_what_needs_attention(lab):
    lab.cluster.storages["local-lvm"].used_gb_on["pve3"] = 850
    lab.sync()
    [calm] = cells(lab.api.get("/ui/"), "findings")
    assert calm.startswith("Nothing No failover is at risk")

    for vmid in (1, 2):
        add_small(lab, 200 + vmid, "pve1", name=f"etcd-{vmid}")
    lab.cluster.add_guest(300, "pve2", memory_mb=80 * GIB, storage="ceph")
    lab.cluster.storages["local-lvm"].used_gb_on["pve3"] = 950
    lab.sync(after=3600)

    failover, violation, overfull, storage = cells(lab.api.get("/ui/"), "findings")
    assert "the loss of pve2: 1 guest would stay down for lack of capacity." in failover
    assert violation.startswith("Violation lab/201 (etcd-1) and lab/202 (etcd-2) are on pve1")
    assert "lab/pve2 is over its capacity by 16 GiB of memory." in overfull
    assert "local-lvm on pve3 is 95% full: 50 GiB of 1,000 GiB are free." in storage
    assert b'<rect class="other" x="0.0%" width="95.0%"' in lab.api.get("/ui/storage").content

    lab.api.post("/nodes/pve1/drain").ok()
    *others, drain, under_way = cells(lab.api.get("/ui/"), "findings")
    assert "The drain of lab/pve1 is stuck on etcd-1." in drain
    assert "0 of 2 moves done" in under_way
    assert cells(lab.site.as_role("reader").get("/ui/"), "findings") == others
    assert "52 GiB of that on disabled nodes" in words(lab.api.get("/ui/"))


def test_a_lone_node_whose_sync_is_stale_needs_attention(make_lab):
    lab = make_lab(1)
    lab.sync()
    lab.clock.advance(86400)
    assert cells(lab.api.get("/ui/"), "findings")[0].startswith("Sync The sync of lab is stale")


def test_a_drain_shows_on_its_page_its_node_and_its_target_to_admins_only(lab):
    add_small(lab, 201, "pve1", name="etcd-1")
    lab.sync()
    [move] = lab.api.post("/nodes/pve1/drain", {"reason": "New fans."}).ok()["moves"]
    target = move["target"]

    page = lab.api.get("/ui/plans")
    assert "Drain of lab/pve1 draining" in words(page)
    assert "Reason: New fans." in words(page)
    assert cells(page, "drain-1") == [
        "etcd-1 201 stuck The rule stays pins it to its node.",
        f"web 100 pve1 → {target} held Run on pve1: {move['command']}",
    ]
    nodes = {row.split()[0][4:]: row for row in cells(lab.api.get("/ui/nodes"), "nodes")}
    assert nodes["pve1"].startswith("lab/pve1 draining New fans.")
    assert "+1 incoming" in nodes[target]
    path = f"/ui/nodes/{lab.uuid(target)}"
    assert cells(lab.api.get(path), "incoming") == ["web 100 pve1 2 4 GiB 20 GiB"]

    reader = lab.site.as_role("reader")
    seen = words(reader.get("/ui/nodes")) + words(reader.get(path))
    assert "cordoned" in seen
    assert [word for word in ("fans", "incoming", "web") if word in seen] == []


def test_a_rebalancing_and_a_roll_show_each_guest(lab):
    for vmid in (101, 102):
        lab.cluster.add_guest(vmid, "pve1", name=f"db-{vmid}", memory_mb=24 * GIB, storage="ceph")
    lab.sync()
    moves = lab.api.post("/clusters/lab/rebalance").ok()["moves"]
    shown = cells(lab.api.get("/ui/plans"), "rebalancing-1")
    assert len(shown) == len(moves) > 0
    assert "Reason:" not in words(lab.api.get("/ui/plans"))
    for row, m in zip(shown, moves, strict=True):
        assert row.startswith(f"{m['name']} {m['vmid']} pve1 → {m['target']} held {m['reason']}")
    assert "The plan takes the fullest node from" in words(lab.api.get("/ui/plans"))
    lab.api.delete("/clusters/lab/rebalance").ok()
    stopped = words(lab.api.get("/ui/plans"))
    assert "Had it finished, the plan would have taken the fullest node from" in stopped

    step = lab.api.post("/clusters/lab/roll", {"nodes": ["pve1", "pve2"]}).ok()["steps"][0]
    page = lab.api.get("/ui/plans")
    assert ("Roll of lab running" in words(page), b'"refresh"' in page.content) == (True, True)
    first = step["moves"][0]
    assert cells(page, "roll-1")[0].startswith(
        f"{first['name']} {first['vmid']} pve1 → {first['target']}"
    )
    assert cells(page, "roll-1")[-1].endswith("→ pve1 planned Its way back.")
    assert "No guest has to leave pve2." not in words(page)
    later = lab.api.get("/ui/plans?node=lab/pve2")
    assert cells(later, "roll-1") == ["No guest has to leave pve2."]


def test_a_drain_shows_its_own_reason_and_else_its_cordons(lab):
    lab.sync()
    lab.api.put("/nodes/pve1/cordon", {"reason": "It is noisy."}).ok()
    for given, shown in ((None, "It is noisy."), ("New fans.", "New fans."), (None, "New fans.")):
        lab.api.post("/nodes/pve1/drain", {"reason": given} if given else {}).ok()
        assert f"Reason: {shown}" in words(lab.api.get("/ui/plans"))


@pytest.mark.both_databases
def test_a_cordons_reason_outlasts_the_pruning_of_events(lab):
    lab.site.run("pruning")
    assert cells(lab.api.get("/ui/guests"), "guests") == ["Sync has seen no guests."]
    lab.sync()
    for node in ("pve1", "pve2"):
        lab.api.put(f"/nodes/{node}/cordon", {"reason": "Dust."}).ok()
        lab.api.delete(f"/nodes/{node}/cordon").ok()
    lab.api.put("/nodes/pve1/cordon", {"reason": "It is noisy."}).ok()
    lab.site.configure(event_retention="1m")
    for _ in range(3):
        lab.sync(after=30)
    lab.site.run("pruning")
    assert cells(lab.api.get("/ui/nodes"), "nodes")[0].startswith("lab/pve1 cordoned It is noisy.")
    assert [each["why"] for each in lab.api.get("/events").ok()["events"]] == ["It is noisy."]


def test_a_guest_that_a_roll_shuts_down_is_not_shown_as_stuck_or_left_stopped(lab):
    add_small(lab, 201, "pve2", name="etcd-1")
    lab.cluster.grant("/nodes", "Sys.PowerMgmt")
    lab.sync()
    asked = {"nodes": ["pve2"], "stuck": "shutdown", "migrate": True, "reboot": True}
    lab.api.post("/clusters/lab/roll", asked | {"reason": "New kernel."}).ok()
    [row] = cells(lab.api.get("/ui/plans"), "roll-1")
    assert row.startswith("etcd-1 201 shutdown planned ")
    for _ in range(30):
        lab.sync(after=30)
        lab.site.run("roll", "jobs", "jobs", "roll")
        if lab.api.get("/clusters/lab/roll").ok()["state"] == "done":
            break
    lab.sync(after=100 * 86400)
    lab.site.run("pruning")
    page = lab.api.get("/ui/plans")
    assert cells(page, "roll-1")[0].startswith("etcd-1 201 shutdown done ")
    assert "Reason: New kernel." in words(page)


def test_a_roll_that_is_stuck_or_waits_needs_attention(lab):
    def first_finding():
        for _ in range(3):
            lab.sync(after=5)
            lab.site.run("roll", "jobs", "jobs", "roll")
        return cells(lab.api.get("/ui/"), "findings")[0]

    lab.sync()
    lab.api.claim("unbuilt", {"VCPU": 1}, nodes="pve2").ok()
    lab.api.post("/clusters/lab/roll", {"nodes": ["pve2"]}).ok()
    assert first_finding().startswith("Roll The roll of lab is stuck at pve2, on unbuilt.")
    lab.api.delete("/claims/unbuilt").ok()
    assert first_finding().startswith("Roll The roll of lab waits at pve2. pve2 is empty.")
    assert "Drain of" not in words(lab.api.get("/ui/plans"))


def test_failover_shows_where_each_guest_would_go(lab):
    add_small(lab, 101, "pve1", name="local")
    lab.cluster.add_guest(102, "pve1", name="huge", memory_mb=50 * GIB, storage="ceph")
    for vmid, node in ((103, "pve2"), (104, "pve3")):
        lab.cluster.add_guest(vmid, node, memory_mb=(20 if node == "pve2" else 62) * GIB)
    lab.sync()
    page = lab.site.as_role("reader").get("/ui/failover")
    assert "lab does not survive the loss of pve1." in words(page)
    huge, web, local = cells(page, "losses")
    assert huge.startswith("huge 102 no capacity No node can take it: 2 nodes short of memory.")
    assert web == "web 100 → pve2"
    assert local.startswith("local 101 tied It can restart nowhere")
    assert (
        "pve1 not survived 1 tied guest down 1 guest would restart on pve2; "
        "1 would stay down for lack of capacity; 1 would stay down, tied to this node."
    ) in words(page)
    assert "pve2 survived 1 tied guest down 0 guests would restart;" in words(page)
    assert " 103 " not in words(page)
    [tied] = cells(lab.api.get("/ui/failover?lost=pve2"), "losses")
    assert " 103 tied " in tied
    pair = lab.api.get("/ui/failover?tolerate_node_failures=2&lost=pve1,pve2")
    assert "pve1 and pve2 not survived" in words(pair)
    assert cells(pair, "pairs")[0].startswith("web 100 no capacity")
    assert lab.api.get("/ui/failover?cluster=nope").status == 404
    lab.clock.advance(86400)
    assert "The last healthy sync" in words(lab.api.get("/ui/failover"))


def test_failover_marks_a_moving_guest_on_both_of_its_nodes(lab):
    lab.sync()
    target = lab.api.post("/nodes/pve1/drain").ok()["moves"][0]["target"]
    for lost, mark in ((target, "incoming from pve1"), ("pve1", f"moving to {target}")):
        [row] = cells(lab.api.get(f"/ui/failover?lost={lost}"), "losses")
        assert row.startswith(f"web 100 {mark} ")
    assert "incoming" not in words(lab.site.as_role("reader").get(f"/ui/failover?lost={target}"))


def test_failover_is_judged_by_as_many_failures_as_are_configured(lab):
    for vmid, node in ((101, "pve1"), (102, "pve2")):
        lab.cluster.add_guest(vmid, node, memory_mb=40 * GIB, storage="ceph")
    lab.sync()
    assert "lab survives the loss of any one node." in words(lab.api.get("/ui/failover"))
    lab.configure(tolerate_node_failures=2)
    [finding] = cells(lab.api.get("/ui/"), "findings")
    assert "lab would not survive the loss of pve1 and pve2." in finding
    assert "lab survives one node, but not every pair." in words(lab.api.get("/ui/failover"))
    assert "any one node" in words(lab.api.get("/ui/failover?tolerate_node_failures=1"))


def test_the_capacity_form_counts_with_added_and_removed_nodes(lab):
    lab.sync()

    def ask(query):
        return lab.api.get(f"/ui/capacity?cluster=lab&cpus=1&memory=32G&{query}")

    assert "5 more guests of 1 vCPU, 32 GiB memory would fit." in words(ask("add=&like=&tolerate="))
    page = ask("add=2&like=pve2&remove=pve3")
    assert "7 more guests" in words(page)
    assert sorted(cells(page, "counts")) == ["new-1 added 2", "new-2 added 2", "pve1 1", "pve2 2"]
    for query, problem in (
        ("add=2", "Choose the node that the added ones are like."),
        ("add=101&like=pve1", "Add nodes: Must be at most 100."),
        ("like=pve9", "There is no node pve9."),
        ("memory=8", "Memory: 8 needs a unit: write 8G or 8M."),
    ):
        assert (ask(query).status, problem in words(ask(query))) == (400, True), query


def test_the_nearest_miss_is_said_to_be_of_the_nodes_ruled_out(lab):
    lab.sync()
    told = words(lab.api.get("/ui/fit?memory=62G"))
    assert "It would go to" in told
    assert (
        "2 with enough capacity. Of the nodes ruled out, the nearest to fitting is lab/pve1 "
        "with 60 GiB of memory free, of 62 GiB needed."
    ) in told
    assert "ruled out" not in words(lab.api.get("/ui/fit?memory=1G"))


def test_the_forms_explain_traits_by_an_example_that_they_take(lab):
    lab.sync()
    for name in ("CUSTOM_SSD", "CUSTOM_OLD"):
        lab.api.put(f"/traits/{name}")
    for path in ("fit", "capacity"):
        page = lab.api.get(f"/ui/{path}?cpus=1&required=CUSTOM_SSD,+!CUSTOM_OLD")
        assert page.status == 200
        assert "asks for a node that has the first and lacks the second." in words(page)


def test_teams_show_use_beside_quotas(lab, monkeypatch):
    lab.sync()
    team = lab.site.as_role("claimer", "team")
    team.claim("a", SMALL).ok()
    own = "team 1 of 4 2 4 GiB of 16 GiB 20 GiB"
    rows = ["idle 0 of 1 0 0 0", "proxmox Guests without a claim No quota 1 2 4 GiB 20 GiB", own]
    assert cells(lab.api.get("/ui/teams"), "teams") == rows
    assert cells(team.get("/ui/teams"), "teams") == [own]
    assert cells(team.get("/ui/teams?by=tag"), "teams") == ["prod 1 2 4 GiB 20 GiB"]
    monkeypatch.setattr(layout, "ROWS", 2)
    assert cells(lab.api.get("/ui/teams?page=2"), "teams") == [own]


@pytest.mark.both_databases
def test_guests_are_found_by_name_vmid_node_and_tag(lab, monkeypatch):
    add_small(lab, 101, "pve2", name="web-old", running=False)
    add_small(lab, 1010, "pve2", name="mail")
    lab.sync()
    lab.api.put("/claims/secret", {"adopt": 100}).ok()
    for query, vmids in {
        "q=": [100, 101, 1010],
        "q=WEB": [100, 101],
        "q=101": [101],
        "q=web+pve2": [101],
        "q=prod,mail": [100, 1010],
        "state=stopped": [101],
    }.items():
        found = cells(lab.api.get(f"/ui/guests?{query}"), "guests")
        assert [int(row.split()[0]) for row in found] == vmids, query
    assert "secret" in words(lab.api.get("/ui/guests"))
    assert "secret" not in words(lab.site.as_role("reader").get("/ui/guests"))
    monkeypatch.setattr(layout, "ROWS", 2)
    for query in ("page=2", "page=9", "page=2&q=lab"):
        page = lab.api.get(f"/ui/guests?{query}")
        assert [row.split()[0] for row in cells(page, "guests")] == ["1010"]
        assert "3 guests, page 2 of 2" in words(page)
