"""Dry runs hold up no writer, nor do the searches for victims and for a batch's places."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import pytest

from placement.claims import selection
from placement.ledger.transactions import Transaction
from placement.operations import preemption
from placement.planning.place import place
from tests.operations.support import CONTAINER, POOL, sized
from tests.support.between import before_writes

URGENT = {"priority": 5, "preempt": True}


def comparable(claim):
    """Without what is random, or says that it was a dry run."""
    for part, key in (
        ("placement", "marker"),
        ("placement", "consumer_uuid"),
        ("status", "dry_run"),
    ):
        claim[part].pop(key, None)
    return claim


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("plain", sized(ip_pool="ci")),
        ("built", sized(create=CONTAINER)),
        ("queued", sized(60, wait=True)),
        ("urgent", sized(60, **URGENT)),
        ("ci", sized(50, preemptible=True)),
        ("adopter", sized(adopt=100)),
    ],
)
def test_a_dry_run_answers_as_the_claim_then_does_while_another_holds_the_lock(
    make_job_lab, name, body
):
    job_lab = make_job_lab(top=POOL)
    job_lab.run_guest("ci", 48, preemptible=True)
    job_lab.cluster.add_guest(100, "pve1", memory_mb=1024, disk_gb=10)
    job_lab.sync()
    with job_lab.site.ledger.write(), ThreadPoolExecutor() as pool:
        dry = pool.submit(job_lab.api.put, f"/claims/{name}?dry_run=true", body).result()
    real = job_lab.api.put(f"/claims/{name}", body)
    assert (dry.status, comparable(dry.ok())) == (real.status, comparable(real.ok()))


@pytest.mark.both_databases
def test_moves_drains_and_batches_are_tried_while_another_holds_the_lock(make_job_lab):
    job_lab = make_job_lab(2)
    vmid = job_lab.run_guest("web", nodes=["pve1", "pve2"])
    job_lab.sync()
    node = job_lab.lab.claimed("web")["placement"]["node"]
    with job_lab.site.ledger.write(), ThreadPoolExecutor() as pool:
        for path in ("/claims/web/move", f"/guests/lab/{vmid}/move", f"/nodes/{node}/drain"):
            assert pool.submit(job_lab.api.post, f"{path}?dry_run=true").result().status == 200
        batch = {"claims": [sized(name="a"), sized(name="b")]}
        assert pool.submit(job_lab.api.post, "/claims?dry_run=true", batch).result().status == 201


@pytest.mark.parametrize("queued", [False, True])
def test_under_the_lock_only_the_chosen_victims_are_looked_at(job_lab, monkeypatch, queued):
    if queued:
        job_lab.run_guest("stays", 64)
        job_lab.put("x", 8, wait=True, **URGENT).ok()
        job_lab.api.put("/claims/stays", sized(32)).ok()
        job_lab.cluster.guests[job_lab.guest_of("stays").vmid].config["memory"] = 32 * 1024
        job_lab.sync(after=120)
    for number in range(8):
        job_lab.run_guest(f"ci{number}", 4 if queued else 8, preemptible=True)
    job_lab.sync()
    candidates, looked_at = preemption.candidates, []

    def spy(tx, *args, **options):
        found = candidates(tx, *args, **options)
        looked_at.append((isinstance(tx, Transaction), len(found)))
        return found

    monkeypatch.setattr(preemption, "candidates", spy)
    job_lab.site.run("queue") if queued else job_lab.put("x", 16, **URGENT).ok()
    assert looked_at == [(False, 8), (True, 2)]
    assert len(job_lab.jobs("running")) == 2


def batch(names, memory_gb=1, **more):
    return {"claims": [sized(memory_gb, name=name, strategy="pack", **more) for name in names]}


def test_under_the_lock_a_batch_is_only_confirmed_on_its_places(make_job_lab, monkeypatch):
    job_lab = make_job_lab(3, top=POOL)
    choose, looked_at = selection.choose, []

    def spy(tx, state, demand, limit):
        looked_at.append((isinstance(tx, Transaction), len(place(state, demand, None).found)))
        return choose(tx, state, demand, limit)

    body = batch("ab", ip_pool="ci", group={"name": "web", "policy": "anti-affinity"})
    dry = job_lab.api.post("/claims?dry_run=true&explain=true", body).ok()["claims"]
    monkeypatch.setattr(selection, "choose", spy)
    real = job_lab.api.post("/claims?explain=true", body).ok()["claims"]
    assert looked_at == [(False, 3), (False, 2), (True, 1), (True, 1)]
    assert list(map(comparable, real)) == list(map(comparable, dry))


@pytest.mark.both_databases
def test_a_member_that_was_planned_to_wait_is_queued_without_a_search(make_job_lab, monkeypatch):
    job_lab = make_job_lab()
    job_lab.put("first", 50).ok()
    body, choose, locked = {"claims": [sized(50, name="a", wait=True)]}, selection.choose, []

    def spy(tx, *more):
        locked.append(isinstance(tx, Transaction))
        return choose(tx, *more)

    dry = job_lab.api.post("/claims?dry_run=true", body).ok()["claims"]
    monkeypatch.setattr(selection, "choose", spy)
    with before_writes(job_lab.site.ledger, lambda: job_lab.api.delete("/claims/first").ok()):
        real = job_lab.api.post("/claims", body).ok()["claims"]
    assert locked == [False]
    assert list(map(comparable, real)) == list(map(comparable, dry))
    assert not real[0]["held"]
    job_lab.work()
    assert job_lab.lab.claimed("a")["held"], "It gets what was freed in between."


@pytest.mark.both_databases
def test_a_batch_keeps_to_a_queue_that_has_filled_since_its_plan(make_job_lab):
    job_lab = make_job_lab(top={"quotas": {"ci": {"claims": 1, "queued": 2}}})
    team = job_lab.site.as_role("claimer", "ci")
    team.put("/claims/first", sized()).ok()
    with before_writes(job_lab.site.ledger, lambda: team.put("/claims/rival", sized(wait=True))):
        refused = team.post("/claims", batch("ab", wait=True))
    assert (refused.code, refused.error["claim"]) == ("placement.queue_full", "b")
    assert [each["name"] for each in team.get("/claims").ok()["claims"]] == ["first", "rival"]


def test_a_batch_that_fills_its_queue_and_then_preempts_is_written_once(make_job_lab):
    job_lab = make_job_lab(top={"quotas": {"ci": {"queued": 1, "max_priority": 5}}})
    job_lab.run_guest("victim", 48, preemptible=True)
    job_lab.sync()
    team, ledger = job_lab.site.as_role("claimer", "ci"), job_lab.site.ledger
    body = {"claims": [sized(50, name="a", wait=True), sized(50, name="b", **URGENT)]}
    with patch.object(ledger, "write", wraps=ledger.write) as write:
        assert (team.post("/claims", body).status, write.call_count) == (202, 1)


@pytest.mark.both_databases
def test_a_batch_is_planned_again_when_another_gets_in_between(make_job_lab):
    job_lab = make_job_lab(5, top=POOL)
    api, ledger = job_lab.api, job_lab.site.ledger

    def placed(body, *rivals):
        """Each rival is a claim on the node with that number."""
        with before_writes(ledger, *(partial(rival, *each) for each in rivals)):
            return api.post("/claims", body)

    def rival(number, memory_gb, more):
        job_lab.put(f"rival{number}", memory_gb, nodes=[f"pve{number}"], **more).ok()

    def nodes_then_clear(answer):
        for claim in api.get("/claims").ok()["claims"]:
            api.delete(f"/claims/{claim['name']}").ok()
        return [each["placement"]["node"] for each in answer.ok()["claims"]]

    # The place still holds, but its VMID and address have gone.
    answer = placed(batch("a", ip_pool="ci"), (5, 1, {"ip_pool": "ci"}))
    ours, theirs = answer.ok()["claims"][0]["placement"], job_lab.lab.claimed("rival5")["placement"]
    assert (ours["vmid"] != theirs["vmid"], ours["ip"] != theirs["ip"]) == (True, True)
    assert nodes_then_clear(answer) == ["pve1"]
    # A member that may wait is not queued while another node has room.
    assert nodes_then_clear(placed(batch("ab", 40, wait=True), (2, 40, {}))) == ["pve1", "pve3"]
    apart = {"group": {"name": "web", "policy": "anti-affinity"}}
    assert nodes_then_clear(placed(batch("ab", **apart), (1, 1, apart))) == ["pve2", "pve3"]
    # The last try plans under the lock.
    rivals = [(number, 40, {}) for number in (1, 2, 3, 4)]
    assert nodes_then_clear(placed(batch("a", 40), *rivals)) == ["pve5"]
    refused = placed(batch("abcde", 40), (5, 40, {}))
    assert (refused.code, refused.error["claim"]) == ("placement.not_enough_resources", "e")
    assert [each["name"] for each in api.get("/claims").ok()["claims"]] == ["rival5"]
