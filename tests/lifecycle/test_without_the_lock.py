"""Dry runs and the choice of victims hold up no writer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from placement.ledger.books import Transaction
from placement.operations import preemption
from tests.lifecycle.support import CONTAINER, POOL, sized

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
    make_yard, name, body
):
    yard = make_yard(top=POOL)
    yard.run_guest("ci", 48, preemptible=True)
    yard.cluster.add_guest(100, "pve1", memory_mb=1024, disk_gb=10)
    yard.sync()
    with yard.site.books.write(), ThreadPoolExecutor() as pool:
        dry = pool.submit(yard.api.put, f"/claims/{name}?dry_run=true", body).result()
    real = yard.api.put(f"/claims/{name}", body)
    assert (dry.status, comparable(dry.ok())) == (real.status, comparable(real.ok()))


@pytest.mark.both_databases
def test_moves_and_drains_are_tried_while_another_holds_the_lock(make_yard):
    yard = make_yard(2)
    vmid = yard.run_guest("web", nodes=["pve1", "pve2"])
    yard.sync()
    node = yard.lab.claimed("web")["placement"]["node"]
    with yard.site.books.write(), ThreadPoolExecutor() as pool:
        for path in ("/claims/web/move", f"/guests/lab/{vmid}/move", f"/nodes/{node}/drain"):
            assert pool.submit(yard.api.post, f"{path}?dry_run=true").result().status == 200


@pytest.mark.parametrize("queued", [False, True])
def test_under_the_lock_only_the_chosen_victims_are_looked_at(yard, monkeypatch, queued):
    if queued:
        yard.run_guest("stays", 64)
        yard.put("x", 8, wait=True, **URGENT).ok()
        yard.api.put("/claims/stays", sized(32)).ok()
        yard.cluster.guests[yard.guest_of("stays").vmid].config["memory"] = 32 * 1024
        yard.sync(after=120)
    for number in range(8):
        yard.run_guest(f"ci{number}", 4 if queued else 8, preemptible=True)
    yard.sync()
    candidates, looked_at = preemption.candidates, []

    def spy(tx, *args, **options):
        found = candidates(tx, *args, **options)
        looked_at.append((isinstance(tx, Transaction), len(found)))
        return found

    monkeypatch.setattr(preemption, "candidates", spy)
    yard.site.run("queue") if queued else yard.put("x", 16, **URGENT).ok()
    assert looked_at == [(False, 8), (True, 2)]
    assert len(yard.jobs("running")) == 2
