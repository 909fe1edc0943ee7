"""Lengths are checked before members, and a project's heavy requests run one at a time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from marshmallow import Schema

from placement import turns
from placement.operations import batches
from tests.support.api import holding

MANY = [{}] * 20_000
SMALL = {"resources": {"VCPU": 1}}
UUID = "00000000-0000-4000-8000-{:012}".format


@pytest.mark.parametrize(
    ("method", "path", "body", "told"),
    [
        (
            "POST",
            "/claims",
            {"claims": MANY},
            "claims: Has 20,000 items, and may have at most 500.",
        ),
        (
            "PUT",
            "/claims/a",
            SMALL | {"disks": MANY},
            "disks: Has 20,000 items, and may have at most 32.",
        ),
        ("PUT", "/claims/a", SMALL | {"nodes": "a," * 5000}, "may have at most 1,000."),
        ("PUT", "/claims/a", {"resources": dict.fromkeys(map(str, range(99)))}, "at most 32."),
        ("POST", "/claims", {"claims": MANY[:500]}, "claims[4].resources: Missing"),
        ("POST", "/allocations", {UUID(n): {} for n in range(9000)}, "may have at most 1,000."),
        (
            "PUT",
            f"/allocations/{UUID(0)}",
            holding({UUID(n): {} for n in range(9000)}),
            "resources",
        ),
    ],
)
def test_a_hopeless_body_is_refused_before_its_members_are_read(
    api, monkeypatch, method, path, body, told
):
    loads, load = [], Schema.load
    monkeypatch.setattr(Schema, "load", lambda *a, **k: (loads.append(1), load(*a, **k))[1])
    refused = api.request(method, path, body)
    assert (refused.status, told in refused.error["detail"]) == (400, True), refused.error
    assert len(loads) <= 7


def test_a_projects_batches_wait_for_each_other_and_nobody_else_does(site, monkeypatch):
    site.api.add_provider("pve", VCPU=8)
    hog, other = site.as_role("claimer", "hog"), site.as_role("claimer", "other")
    began, go_on, put = threading.Event(), threading.Event(), batches.put

    def slow(ledger, settings, orders, **options):
        if orders[0].name == "slow":
            began.set()
            go_on.wait()
        return put(ledger, settings, orders, **options)

    def batch(api, name):
        return api.post("/claims?dry_run=true", {"claims": [SMALL | {"name": name}]})

    monkeypatch.setattr(batches, "put", slow)
    monkeypatch.setattr(turns, "LONGEST_WAIT", 0.05)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(batch, hog, "slow")
        began.wait()
        answers = batch(hog, "next"), batch(other, "theirs"), hog.put("/claims/plain", SMALL)
        monkeypatch.setattr(turns, "MOST_LARGE", 0)
        large = hog.post("/claims", {"claims": MANY})
        go_on.set()
    assert (large.status, "waiting already" in large.error["detail"]) == (503, True)
    assert [each.status for each in (first.result(), *answers)] == [201, 503, 201, 201]
    assert answers[0].code == "placement.too_much_at_once"
    assert batch(hog, "next").status == 201
