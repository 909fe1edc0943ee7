"""Pages, replies and refusals say what will really happen, in people's words."""

import pytest

from placement.simulator import Simulator
from placement.store import pausing
from placement.units import format_time
from tests.dashboard.conftest import cells
from tests.dashboard.test_pages import words
from tests.operations.support import JobLab, sized
from tests.support.lab import cluster_settings, with_nodes
from tests.sync.conftest import SMALL, add_small


@pytest.fixture
def jobs(make_lab):
    return JobLab(make_lab(2, allow_create=True, allow_destroy=True))


def row_of(lab, name):
    [row] = cells(lab.api.get(f"/ui/claims?q={name}"), "claims")
    return row


@pytest.mark.both_databases
def test_a_claim_expires_with_its_reservation_even_if_it_is_kept(jobs):
    jobs.api.put("/nodes/pve1/set-aside").ok()
    jobs.api.put("/reservations/r", sized(4, count=2, start="now", duration="46s")).ok()
    end = jobs.api.get("/reservations/r").ok()["end"]
    jobs.run_guest("ci", max_age="1d", reservation="r")
    assert jobs.put("stays", 2, reservation="r").ok()["status"]["expires_at"] is None
    jobs.sync()

    assert jobs.put("ci", max_age="1d", reservation="r").ok()["status"]["expires_at"] == end
    assert row_of(jobs, "ci").endswith("expires in 45s with its reservation")
    assert jobs.api.post("/claims/ci/extend", {"keep": True}).ok()["status"]["expires_at"] == end
    [booked] = cells(jobs.api.get("/ui/reservations"), "reservations")
    assert "2 of 2 vCPU, 3 GiB of 8 GiB memory, 20 GiB of 20 GiB disk." in booked
    for seconds, state in ((44, "bound"), (1, "destroying")):
        jobs.sync(after=seconds)
        jobs.site.run("reservations")
        assert jobs.state("ci") == state


@pytest.mark.both_databases
def test_the_next_deadline_is_shown_whichever_it_is(jobs):
    jobs.put("aged", max_age="5m", hold="1h").ok()
    jobs.put("held", max_age="1d", hold="1h").ok()
    assert row_of(jobs, "aged").endswith("expires in 5m")
    assert row_of(jobs, "held").endswith("lapses in 1h")

    vmid = jobs.run_guest("idle", expire_when_stopped="10m")
    jobs.sync()
    assert row_of(jobs, "idle").endswith("expires once stopped for 10m")
    jobs.cluster.stop_guest(vmid)
    jobs.sync()
    assert jobs.status("idle")["expires_at"] == format_time(jobs.clock() + 600)
    assert row_of(jobs, "idle").endswith("expires in 10m as its guest is stopped")
    kept = jobs.api.post("/claims/idle/extend", {"keep": "2h"}).ok()["status"]
    assert kept["expires_at"] == kept["kept_until"]

    queued = jobs.put("late", 64, wait="20m").ok()["status"]
    assert queued["wait_until"] == format_time(jobs.clock() + 1200)
    assert row_of(jobs, "late").endswith("gives up in 20m")


def test_a_job_is_not_shown_as_running_while_jobs_are_paused(make_lab):
    lab = make_lab(1, allow_create=True)
    template = lab.cluster.add_file("local:vztmpl/debian.tar.zst")
    lab.sync()
    lab.api.claim("a", SMALL, create={"type": "lxc", "ostemplate": template}).ok()
    assert " build a running make " in cells(lab.api.get("/ui/events"), "jobs")[0]
    with lab.site.ledger.write() as tx:
        pausing.pause(tx, "Upgrade.")
    page = lab.api.get("/ui/events")
    assert " build a paused make " in cells(page, "jobs")[0]
    assert b'data-label="Step">make' in page.content


def test_a_claim_shows_what_it_really_holds(lab):
    add_small(lab, 100, "pve1")
    lab.sync()
    lab.api.claim("extra", SMALL, disks=[{"size": 100}]).ok()
    lab.api.put("/claims/old", {"adopt": 100}).ok()
    lab.cluster.configure_guest(100, memory="8192", cores=4)
    lab.sync(after=3600 - 1)
    assert " 2 4 GiB 120 GiB " in row_of(lab, "extra")
    assert " 4 8 GiB 20 GiB " in row_of(lab, "old")


def test_the_form_gives_the_true_reason_and_refuses_as_the_command_does(make_lab):
    lab = make_lab(2, pools={"Gold-1": ["pve1"]})
    lab.sync()

    def verdict(query):
        return next(r for r in cells(lab.api.get(f"/ui/fit?{query}"), "verdicts") if "pve1" in r)

    assert verdict("cpus=2&required=!CUSTOM_POOL_GOLD_1").startswith("lab/pve1 is in pool Gold-1 ")
    assert verdict("cpus=48").startswith("lab/pve1 has only 16 threads ")
    told = lab.api.claim("a", {"VCPU": 48}, required="!CUSTOM_POOL_GOLD_1").detail
    assert "2 nodes: 1 in pool Gold-1, 1 with only 16 threads." in told
    for query, problem in (
        ("memory=8", "Memory: 8 needs a unit: write 8G or 8M."),
        ("memory=0G", "Memory: Must be at least 1 MiB."),
        ("cpus=1&storage=ceph", "Storage: Give the disk's size too."),
        ("cpus=9999999999", "vCPUs: Is far too large."),
    ):
        page = lab.api.get(f"/ui/fit?{query}")
        assert (page.status, problem in words(page)) == (400, True), query
    assert "512 MiB memory" in words(lab.api.get("/ui/fit?memory=512"))
    lab.api.claim("bare", {"MEMORY_MB": 8}).ok()


@pytest.mark.both_databases
def test_events_are_found_by_node_guest_name_and_vmid(lab):
    add_small(lab, 100, "pve1", name="mail")
    lab.cluster.add_node("pve30")
    lab.sync()
    team = lab.site.as_role("claimer", "team")
    vmid = team.claim("web", SMALL, nodes="pve3").ok()["placement"]["vmid"]
    lab.api.claim("web", SMALL, nodes="pve30").ok()
    lab.api.put("/nodes/pve3/cordon").ok()
    lab.api.post("/guests/lab/100/move", {"target": "pve2"}).ok()

    def found(api, typed):
        events = api.get(f"/events?subject={typed}").ok()["events"]
        shown = cells(api.get(f"/ui/events?subject={typed}"), "events")
        assert [row.split()[2] for row in shown] == [e["subject"] for e in events] or not events
        return [(each["subject"], each["action"]) for each in events]

    assert found(lab.api, "PVE3") == [("lab/pve3", "cordoned"), ("web", "claimed")]
    assert found(lab.api, "mail")[0] == ("lab/100", "move_begun")
    assert found(lab.api, "mail") == found(lab.api, 100) == found(lab.api, "lab/100")
    assert found(lab.api, vmid) == found(team, "pve3") == [("web", "claimed")]
    assert found(team, "mail") == found(team, vmid + 1) == found(lab.api, "%25") == []
    assert " lab/100 mail move begun " in cells(lab.api.get("/ui/events?subject=100"), "events")[0]


def test_a_token_of_one_project_is_told_so(lab):
    lab.sync()
    lab.api.claim("web", SMALL).ok()
    reader = lab.site.as_role("reader", "team")
    for path in ("claims", "reservations", "events", "teams"):
        assert "of one project, team." in words(reader.get(f"/ui/{path}"))
        assert "of one project" not in words(lab.api.get(f"/ui/{path}"))
    assert cells(reader.get("/ui/claims"), "claims") == ["No claims in team."]


def test_a_node_is_named_with_its_cluster_once_there_are_several(lab):
    lab.sync()
    lab.api.claim("web", SMALL, nodes="pve1").ok()
    lab.api.put("/nodes/pve2/set-aside").ok()
    booking = {"resources": SMALL, "count": 1, "start": format_time(lab.clock() + 7200)}
    lab.api.put("/reservations/class", booking | {"duration": "2h"}).ok()
    assert " pve1 " in row_of(lab, "web")
    assert "On pve2" in words(lab.api.get("/ui/reservations"))
    with Simulator(with_nodes(2, name="edge", clock=lab.clock)) as edge:
        lab.site.configure(cluster=[lab.settings, cluster_settings(edge)])
        lab.sync()
        assert " lab/pve1 " in row_of(lab, "web")
        assert "On lab/pve2" in words(lab.api.get("/ui/reservations"))


def test_addresses_that_people_reopen_work(site):
    tab = site.app.test_client()
    form = tab.get("/ui/sign-in")
    assert (form.status_code, 'name="token"' in form.text) == (200, True)
    assert 'name="next" value="/ui/nodes"' in tab.get("/ui/nodes").text
    tab.post("/ui/sign-in", data={"token": site.api.token})
    assert 'id="nodes"' in tab.get("/ui/nodes").text
    assert tab.get("/ui/?pool=gold").location == "/ui/nodes?pool=gold"
