import math

import pytest

from placement.leader import Term
from placement.simulator import Simulator
from tests.lifecycle.support import sized
from tests.support.lab import with_nodes


@pytest.mark.both_databases
def test_the_room_is_free_only_once_the_guest_is_gone(yard):
    yard.cluster.guests[yard.run_guest("big", 64)].ignores_shutdown = True
    yard.sync()
    yard.cluster.task_seconds = math.inf
    for _ in range(2):  # The shutdown, then the destroy.
        answer = yard.api.delete("/claims/big?destroy=true")
        assert (answer.status, answer.json["status"]["state"]) == (202, "destroying")
        yard.work()
        yard.sync()
        assert yard.put("next").status == 409
        yard.cluster.finish_tasks()
    yard.work()
    assert yard.api.delete("/claims/big?destroy=true").status == 204
    assert (yard.guests(), yard.usage(), len(yard.writes())) == (set(), yard.at_start, 2)
    assert yard.actions("big")[-3:] == ["destroying", "destroyed", "released"]


def test_a_guest_under_ha_is_watched_until_it_has_stopped(yard):
    yard.cluster.add_ha_resource(yard.run_guest("db"))
    yard.api.delete("/claims/db?destroy=true").ok()
    yard.finish()
    assert (yard.state("db"), yard.guests()) == (None, set())


def test_a_guest_that_moved_since_the_last_sync_is_found(make_yard):
    yard = make_yard(2)
    vmid = yard.run_guest("db", nodes="pve1")
    yard.sync()
    yard.cluster.move_guest(vmid, "pve2")
    yard.api.delete("/claims/db?destroy=true").ok()
    yard.work()
    assert (yard.state("db"), yard.guests()) == (None, set())


def test_a_backup_is_waited_for(yard):
    vmid = yard.run_guest("db")
    yard.cluster.configure_guest(vmid, lock="backup")
    yard.api.delete("/claims/db?destroy=true").ok()
    yard.work()
    assert "locked (backup)" in yard.jobs()[0]["message"]
    assert yard.writes() == []
    yard.cluster.configure_guest(vmid, lock=None)
    yard.work()
    assert yard.guests() == set()


def recycle(cluster, vmid):
    name = cluster.remove_guest(vmid).name
    cluster.add_guest(vmid, "pve1", name=name, memory_mb=65536)


def protect(cluster, vmid):
    cluster.configure_guest(vmid, protection=1)


def make_template(cluster, vmid):
    cluster.configure_guest(vmid, template=1)


def expire(yard):
    yard.clock.advance(3600)


def preempt(yard):
    yard.put("urgent", 64, priority=5, preempt=True)


def destroy(yard):
    assert yard.api.delete("/claims/web?destroy=true").status == 202


@pytest.mark.parametrize("threat", [expire, preempt, destroy])
@pytest.mark.parametrize(
    ("change", "cause"), [(recycle, "marker"), (protect, "protected"), (make_template, "template")]
)
def test_a_strangers_guest_survives_and_so_does_a_protected_one(yard, threat, change, cause):
    vmid = yard.run_guest("web", 64, max_age="1h", preemptible=True)
    yard.sync()
    change(yard.cluster, vmid)
    for _ in range(2):
        threat(yard)
        yard.work()
        assert cause in yard.status("web")["message"]
        yard.sync()
    assert yard.cluster.guests[vmid].running
    assert yard.writes() == []
    assert yard.state("web") == "bound"


def test_a_repeated_destroy_spares_whoever_has_the_vmid_now(yard):
    vmid = yard.run_guest("web")
    yard.api.delete("/claims/web?destroy=true").ok()
    yard.sim.drop("DELETE", "*", after=True)
    yard.work(1)
    yard.cluster.add_guest(vmid, "pve1", name="web", running=False)
    yard.api.delete("/claims/web?destroy=true").ok()
    yard.finish()
    assert vmid in yard.cluster.guests
    assert [method for method, _ in yard.writes()] == ["POST", "DELETE"]


def test_a_copy_that_has_the_marker_on_another_vmid_survives(yard):
    vmid = yard.run_guest("web")
    marker = yard.cluster.guests[vmid].config["description"]
    yard.cluster.add_guest(100, "pve1", name="copy", config={"description": marker})
    yard.sync()
    yard.api.delete("/claims/web?destroy=true").ok()
    yard.work()
    assert yard.guests() == {"copy"}


def test_an_adopted_guest_is_never_destroyed(yard):
    yard.cluster.add_guest(100, "pve1", name="old")
    yard.sync()
    assert yard.put("old", adopt=100, max_age="1s").status == 400
    yard.put("old", adopt=100).ok()
    assert "adopted" in yard.api.delete("/claims/old?destroy=true").detail
    yard.api.put("/claims/old", sized(max_age="1s", preemptible=True)).ok()
    yard.work(after=5)
    assert yard.put("urgent", 64, priority=5, preempt=True).status == 409
    assert yard.guests() == {"old"}
    assert yard.writes() == []


@pytest.mark.parametrize(
    "change",
    [
        lambda yard, vmid: yard.lab.configure(allow_destroy=False),
        lambda yard, vmid: protect(yard.cluster, vmid),
        lambda yard, vmid: recycle(yard.cluster, vmid),
    ],
)
def test_consent_and_proof_are_checked_again_before_each_call(yard, change):
    vmid = yard.run_guest("web")
    yard.cluster.task_seconds = math.inf
    yard.api.delete("/claims/web?destroy=true").ok()
    yard.work()
    yard.cluster.finish_tasks()
    change(yard, vmid)
    yard.finish()
    assert yard.cluster.guests[vmid].running, "What was shut down is started again."
    assert "DELETE" not in dict(yard.writes())


def test_a_leader_that_is_deposed_during_its_last_look_sends_nothing(yard):
    yard.run_guest("web")
    yard.api.delete("/claims/web?destroy=true").ok()

    def depose_once_intent_is_recorded(_):
        with yard.site.books.database.read() as connection:
            if connection.exec_driver_sql("SELECT sent_at FROM jobs").scalar():
                Term.win(yard.site.books, by_force=True)

    hook = yard.sim.hook("GET", "*/config", depose_once_intent_is_recorded, times=None)
    yard.site.run("jobs")
    assert yard.writes() == []
    hook.remove()
    yard.site.restart()
    yard.finish()
    assert yard.guests() == set()


def test_a_claim_whose_guest_vanished_during_a_destroy_that_failed_lapses(yard):
    vmid = yard.run_guest("db")
    yard.sync()
    yard.api.delete("/claims/db?destroy=true").ok()
    yard.cluster.remove_guest(vmid)
    yard.sync()
    yard.sync(after=301)
    yard.cluster.revoke("/", "Sys.Audit")
    yard.work()
    assert (yard.state("db"), yard.usage()) == ("lapsed", yard.at_start)
    assert "not destroyed" in yard.status("db")["message"]


def test_a_lapsed_claim_holds_no_room_after_a_destroy_that_failed(yard):
    vmid = yard.put("db").ok()["placement"]["vmid"]
    yard.sync(after=3601)
    yard.api.delete("/claims/db?destroy=true").ok()
    yard.cluster.add_guest(vmid, "pve1", name="stranger")
    yard.sync()
    yard.cluster.remove_guest(vmid)
    yard.sync()
    yard.sync(after=301)
    yard.cluster.revoke("/", "Sys.Audit")
    yard.work()
    assert (yard.state("db"), yard.usage()) == ("lapsed", yard.at_start)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_node_that_was_split_off_does_not_prove_a_guest_gone(make_yard):
    yard = make_yard(2)
    vmid = yard.run_guest("web", nodes="pve1")
    yard.sync()
    yard.cluster.move_guest(vmid, "pve2")
    alone = with_nodes(1, standalone=True, clock=yard.clock)
    alone.access = yard.cluster.access
    with Simulator(alone) as split:
        yard.lab.configure(urls=[split.url], verify_tls=False)
        yard.api.delete("/claims/web?destroy=true").ok()
        yard.work()
        assert (yard.state("web"), yard.lab.used("pve1")["MEMORY_MB"]) == ("destroying", 1024)
        assert "another cluster" in yard.jobs("running")[0]["message"]
    yard.lab.configure(urls=yard.sim.urls)
    yard.finish()
    assert (yard.state("web"), yard.guests()) == (None, set())
