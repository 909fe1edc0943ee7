"""Dry runs and the choice of victims hold up no writer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from placement.ledger.transactions import Transaction
from placement.operations import preemption
from tests.operations.support import CONTAINER, POOL, sized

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
