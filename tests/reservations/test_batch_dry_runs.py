"""A batch's dry run keeps in memory what the real one writes, so the two must never differ."""

import random
from collections import Counter
from string import ascii_lowercase

import pytest

from tests.operations.support import CONTAINER, sized

TOP = {
    "ip_pools": {"ci": {"network": "192.0.2.0/24", "range": ["192.0.2.10", "192.0.2.15"]}},
    "quotas": {"admin": {"resources": {"MEMORY_MB": 200 * 1024}}},
}
URGENT = {"preempt": True, "priority": 5}
KINDS = (
    *[{"preemptible": True}] * 3,
    URGENT,
    URGENT | {"wait": True},
    {"wait": True},
    {"reservation": "course", "wait": True},
)
EXTRAS = (
    *[{}] * 3,
    {"ip_pool": "ci"},
    {"create": CONTAINER},
    {"group": {"name": "db", "policy": "anti-affinity"}},
    {"group": {"name": "app", "policy": "affinity"}},
    {"group": {"name": "app", "policy": "soft-anti-affinity"}},
)


def member(rng, name):
    if rng.random() < 0.05:
        return sized(name=name, adopt=100)
    return sized(rng.choice([1, 20, 20, 40]), name=name, **rng.choice(KINDS) | rng.choice(EXTRAS))


def comparable(answer):
    """Without what is random, or says that it was a dry run."""
    if answer.status >= 400:
        return answer.status, answer.code, answer.detail
    for claim in (claims := answer.json["claims"]):
        del claim["placement"]["marker"], claim["placement"]["consumer_uuid"]
        claim["status"].pop("dry_run", None)
    return answer.status, claims


@pytest.mark.parametrize("limit", [{}, {"max_guests": 7}, {"vmid_range": [10000, 10006]}], ids=str)
def test_a_dry_run_answers_as_the_batch_then_does(make_booking_lab, limit):
    lab = make_booking_lab(3, aside=["pve3"], top=TOP, vmid_cooldown=0, **limit)
    lab.cluster.add_guest(100, "pve1", memory_mb=1024, disk_gb=10)
    lab.book("course", 2, 20, 0, 5).ok()
    lab.sync()
    rng, seen = random.Random(str(limit)), Counter()
    for turn in range(60):
        names = rng.sample(ascii_lowercase, rng.randint(2, 5))
        body = {"claims": [member(rng, name) for name in names]}
        revision = lab.site.ledger.current().revision
        dry = lab.api.post("/claims?dry_run=true", body)
        assert lab.site.ledger.current().revision == revision
        real = lab.api.post("/claims", body)
        assert comparable(dry) == comparable(real), turn
        seen[real.status] += 1
        seen["evictions"] += b'"victims"' in real.content
        if turn % 4 == 3:
            for claim in lab.api.get("/claims").ok()["claims"]:
                lab.api.delete(f"/claims/{claim['name']}").ok()
            lab.finish()
            lab.sync()
            for number in range(rng.choice([0, 3, 3])):
                lab.put(f"filler{number}", 30, preemptible=True)
    assert min(seen[201], seen[202], seen[409], seen["evictions"]) > 0, seen
