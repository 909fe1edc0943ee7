import math
from concurrent.futures import wait
from itertools import count

import pytest

from placement.leader import Term
from placement.simulator import ApiError, Simulator
from tests.operations.support import CONTAINER, TEMPLATES, VM, add_templates, sized
from tests.support.lab import cluster_settings, with_nodes
from tests.support.server import wait_until


def crash_at(job_lab, nth, *, after, reads=False):
    """Run jobs until their nth write or task poll, from which on the leader can commit nothing.

    With `reads`, every call counts. Unless `after`, the call never reaches Proxmox. Gives whether
    there was such a call.
    """
    seen = []

    def die(exchange):
        if reads or exchange.method != "GET" or "/tasks/" in exchange.path:
            seen.append(exchange)
            if len(seen) == nth:
                Term.win(job_lab.site.ledger, by_force=True)
                raise ApiError("the leader is dead", 596)

    hook = job_lab.sim.hook("*", "*", die, after=after, times=None)
    for _ in range(4):
        if len(seen) < nth:
            job_lab.site.run("jobs")
    hook.remove()
    job_lab.site.term = None
    return len(seen) >= nth


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(
    ("create", "failing", "calls"), [(CONTAINER, None, 4), (VM, None, 7), (CONTAINER, "vzstart", 6)]
)
def test_killing_the_leader_at_each_step_of_a_build(job_lab, create, failing, calls, after):
    job_lab.cluster.plan_task(failing or "none", error="broken", times=None)
    for nth in count(1):
        job_lab.put(f"g{nth}", create=create, disks=[{"size": 1}]).ok()
        crashed = crash_at(job_lab, nth, after=after)
        job_lab.finish()
        built = job_lab.cluster.guests.keys() - TEMPLATES
        assert (job_lab.state(f"g{nth}"), len(built)) == (
            ("failed", 0) if failing else ("bound", nth)
        )
        assert failing or job_lab.guest_of(f"g{nth}").running
        if not crashed:
            break
    assert nth == calls + 1
    job_lab.sync()
    used, alive = job_lab.lab.used("pve1"), 0 if failing else nth
    assert used.get("MEMORY_MB", 0) == 1024 * alive
    assert used["DISK_GB"] == job_lab.at_start["lab/pve1"]["DISK_GB"] + 11 * alive


@pytest.mark.parametrize("after", [False, True])
def test_killing_the_leader_at_each_step_of_an_eviction(job_lab, after):
    for nth in count(1):
        job_lab.run_guest("victim", 48, preemptible=True)
        job_lab.put("urgent", 64, priority=1, preempt=True).ok()
        crashed = crash_at(job_lab, nth, after=after)
        job_lab.sync()
        assert (job_lab.put("thief").status, job_lab.overfilled()) == (409, [])
        job_lab.finish()
        assert (job_lab.guests(), job_lab.state("victim"), job_lab.state("urgent")) == (
            set(),
            None,
            "held",
        )
        job_lab.api.delete("/claims/urgent").ok()
        assert job_lab.usage() == job_lab.at_start
        if not crashed:
            break
    assert nth == 5


def test_a_cluster_that_hangs_stalls_no_other(job_lab):
    with Simulator(with_nodes(1, name="far", clock=job_lab.clock)) as far:
        add_templates(far.cluster)
        job_lab.site.configure(
            cluster=[job_lab.lab.settings, cluster_settings(far, allow_create=True)]
        )
        job_lab.sync()
        hang = far.hang("*", "*", times=None)
        for number in range(20):
            job_lab.put(f"far{number}", create=CONTAINER, cluster="far").ok()
        job_lab.put("near", create=CONTAINER, cluster="lab").ok()
        turns = []

        def is_built():
            turns.extend(job_lab.site.tasks["jobs"].run(job_lab.site.term))
            return job_lab.state("near") == "bound"

        wait_until(is_built, 30)
        assert job_lab.state("far0") == "creating"
        hang.remove()
        wait(turns)


def test_two_hundred_ci_jobs_end_with_usage_back_at_its_start(make_job_lab):
    """Of each ten, one is abandoned before its guest is created and one after."""
    job_lab = make_job_lab(
        3, top={"default_hold": "10m"}, builds_per_storage=20, builds_per_ostemplate=60
    )
    for number in range(200):
        more = {} if number % 10 == 0 else {"create": CONTAINER}
        job_lab.put(f"job{number}", 2, wait=True, max_age="1h", **more).ok()
    assert job_lab.state("job199") == "queued"
    ran, restarted = set(), False
    for _ in range(60):
        job_lab.work(2)
        assert job_lab.overfilled() == []
        for claim in job_lab.api.get("/claims?state=bound").ok()["claims"]:
            ran.add(claim["name"])
            if not claim["name"].endswith("1"):
                job_lab.api.delete(f"/claims/{claim['name']}?destroy=true").ok()
        if len(ran) > 80 and not restarted:
            job_lab.site.restart()
            restarted = True
        if len(ran) == 180:
            break
    job_lab.finish()
    assert (len(ran), len(job_lab.guests()), restarted) == (180, 20, True)
    job_lab.sync(after=3601)
    job_lab.finish()
    assert job_lab.api.get("/claims").ok()["claims"] == []
    assert (job_lab.guests(), job_lab.usage()) == (set(), job_lab.at_start)


@pytest.mark.both_databases
def test_real_workers_create_and_destroy(serve):
    with Simulator(with_nodes(1)) as sim:
        add_templates(sim.cluster)
        server = serve({"cluster": [cluster_settings(sim, allow_create=True, allow_destroy=True)]})
        api, create = server.api, CONTAINER | {"password": "hunter2"}
        wait_until(lambda: api.put("/claims/x?dry_run=true", sized()).status == 201)
        vmid = api.put("/claims/ct", sized(create=create, wait=True)).ok()["placement"]["vmid"]
        wait_until(lambda: api.get("/claims/ct").ok()["status"]["state"] == "bound")
        assert sim.cluster.guests[vmid].running
        wait_until(lambda: api.delete("/claims/ct?destroy=true").status == 204)
        assert sim.cluster.guests.keys() == TEMPLATES
        assert "hunter2" not in server.log
        assert "Traceback" not in server.log
        server.stop()


@pytest.mark.parametrize("state", ["creating", "destroying"])
def test_a_task_on_a_dead_node_is_waited_for_only_while_the_node_is_synced(make_job_lab, state):
    job_lab = make_job_lab(2)
    job_lab.cluster.task_seconds = math.inf
    if state == "creating":
        job_lab.put("db", nodes="pve2", create=CONTAINER).ok()
    else:
        job_lab.run_guest("db", nodes="pve2")
        job_lab.api.delete("/claims/db?destroy=true").ok()
    job_lab.work()
    job_lab.cluster.kill_node("pve2")
    for _ in range(3):
        job_lab.work(2, after=3601)
    assert job_lab.state("db") == state
    job_lab.lab.configure(nodes=["pve1"])
    for _ in range(3):
        job_lab.work(2, after=3601)
    assert job_lab.jobs()[0]["state"] == "failed"
    assert job_lab.api.delete("/claims/db").status == 204
