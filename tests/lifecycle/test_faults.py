import math
from concurrent.futures import wait
from itertools import count

import pytest

from placement.leader import Term
from placement.simulator import ApiError, Simulator
from tests.lifecycle.support import CONTAINER, TEMPLATES, VM, add_templates, sized
from tests.support.lab import cluster_settings, with_nodes
from tests.support.server import wait_until


def crash_at(yard, nth, *, after, reads=False):
    """Run jobs until their nth write or task poll, from which on the leader can commit nothing.

    With `reads`, every call counts. Unless `after`, the call never reaches Proxmox. Gives whether
    there was such a call.
    """
    seen = []

    def die(exchange):
        if reads or exchange.method != "GET" or "/tasks/" in exchange.path:
            seen.append(exchange)
            if len(seen) == nth:
                Term.win(yard.site.books, by_force=True)
                raise ApiError("the leader is dead", 596)

    hook = yard.sim.hook("*", "*", die, after=after, times=None)
    for _ in range(4):
        if len(seen) < nth:
            yard.site.run("jobs")
    hook.remove()
    yard.site.term = None
    return len(seen) >= nth


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(
    ("create", "failing", "calls"), [(CONTAINER, None, 4), (VM, None, 7), (CONTAINER, "vzstart", 6)]
)
def test_killing_the_leader_at_each_step_of_a_build(yard, create, failing, calls, after):
    yard.cluster.plan_task(failing or "none", error="broken", times=None)
    for nth in count(1):
        yard.put(f"g{nth}", create=create, disks=[{"size": 1}]).ok()
        crashed = crash_at(yard, nth, after=after)
        yard.finish()
        built = yard.cluster.guests.keys() - TEMPLATES
        assert (yard.state(f"g{nth}"), len(built)) == (("failed", 0) if failing else ("bound", nth))
        assert failing or yard.guest_of(f"g{nth}").running
        if not crashed:
            break
    assert nth == calls + 1
    yard.sync()
    used, alive = yard.lab.used("pve1"), 0 if failing else nth
    assert used.get("MEMORY_MB", 0) == 1024 * alive
    assert used["DISK_GB"] == yard.at_start["lab/pve1"]["DISK_GB"] + 11 * alive


@pytest.mark.parametrize("after", [False, True])
def test_killing_the_leader_at_each_step_of_an_eviction(yard, after):
    for nth in count(1):
        yard.run_guest("victim", 48, preemptible=True)
        yard.put("urgent", 64, priority=1, preempt=True).ok()
        crashed = crash_at(yard, nth, after=after)
        yard.sync()
        assert (yard.put("thief").status, yard.overfilled()) == (409, [])
        yard.finish()
        assert (yard.guests(), yard.state("victim"), yard.state("urgent")) == (set(), None, "held")
        yard.api.delete("/claims/urgent").ok()
        assert yard.usage() == yard.at_start
        if not crashed:
            break
    assert nth == 5


def test_a_cluster_that_hangs_stalls_no_other(yard):
    with Simulator(with_nodes(1, name="far", clock=yard.clock)) as far:
        add_templates(far.cluster)
        yard.site.configure(cluster=[yard.lab.settings, cluster_settings(far, allow_create=True)])
        yard.sync()
        hang = far.hang("*", "*", times=None)
        for number in range(20):
            yard.put(f"far{number}", create=CONTAINER, cluster="far").ok()
        yard.put("near", create=CONTAINER, cluster="lab").ok()
        turns = []

        def is_built():
            turns.extend(yard.site.duties["jobs"].run(yard.site.term))
            return yard.state("near") == "bound"

        wait_until(is_built, 30)
        assert yard.state("far0") == "creating"
        hang.remove()
        wait(turns)


def test_two_hundred_ci_jobs_end_with_usage_back_at_its_start(make_yard):
    """Of each ten, one is abandoned before its guest is created and one after."""
    yard = make_yard(
        3, top={"default_hold": "10m"}, builds_per_storage=20, builds_per_ostemplate=60
    )
    for number in range(200):
        more = {} if number % 10 == 0 else {"create": CONTAINER}
        yard.put(f"job{number}", 2, wait=True, max_age="1h", **more).ok()
    assert yard.state("job199") == "queued"
    ran, restarted = set(), False
    for _ in range(60):
        yard.work(2)
        assert yard.overfilled() == []
        for claim in yard.api.get("/claims?state=bound").ok()["claims"]:
            ran.add(claim["name"])
            if not claim["name"].endswith("1"):
                yard.api.delete(f"/claims/{claim['name']}?destroy=true").ok()
        if len(ran) > 80 and not restarted:
            yard.site.restart()
            restarted = True
        if len(ran) == 180:
            break
    yard.finish()
    assert (len(ran), len(yard.guests()), restarted) == (180, 20, True)
    yard.sync(after=3601)
    yard.finish()
    assert yard.api.get("/claims").ok()["claims"] == []
    assert (yard.guests(), yard.usage()) == (set(), yard.at_start)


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
def test_a_task_on_a_dead_node_is_waited_for_only_while_the_node_is_synced(make_yard, state):
    yard = make_yard(2)
    yard.cluster.task_seconds = math.inf
    if state == "creating":
        yard.put("db", nodes="pve2", create=CONTAINER).ok()
    else:
        yard.run_guest("db", nodes="pve2")
        yard.api.delete("/claims/db?destroy=true").ok()
    yard.work()
    yard.cluster.kill_node("pve2")
    for _ in range(3):
        yard.work(2, after=3601)
    assert yard.state("db") == state
    yard.lab.configure(nodes=["pve1"])
    for _ in range(3):
        yard.work(2, after=3601)
    assert yard.jobs()[0]["state"] == "failed"
    assert yard.api.delete("/claims/db").status == 204
