"""One function and one line, and everything that places a guest obeys."""

import pytest

from placement.model import places
from placement.planning import constraints
from placement.scheduler.query import Restriction
from tests.sync.conftest import SMALL, add_small

REASON = "under the leaking roof"


def dry_nodes(state, _demand):
    yield Restriction("roof", REASON, places.nodes_named(state.snapshot, ["pve2"]), keep=False)


@pytest.fixture(autouse=True)
def _listed(lab, monkeypatch):
    """Without it, the empty pve2 would be the best place for anything."""
    monkeypatch.setattr(constraints, "CONSTRAINTS", [*constraints.CONSTRAINTS, dry_nodes])
    add_small(lab, 100, "pve1")
    add_small(lab, 101, "pve3")
    lab.sync()


def test_claims_obey_and_explain_it(lab):
    assert lab.api.claim("web", SMALL).ok()["placement"]["node"] != "pve2"
    assert f"1 {REASON}" in lab.api.claim("wet", SMALL, nodes=["pve2"]).detail


def test_moves_obey_and_explain_it(lab):
    assert f"1 {REASON}" in lab.api.post("/guests/lab/100/move", {"target": "pve2"}).detail
    assert lab.api.post("/guests/lab/100/move").ok()["target"] == "pve3"


def test_drains_obey_and_explain_it(lab):
    assert lab.api.post("/nodes/pve1/drain?dry_run=true").ok()["moves"][0]["target"] == "pve3"
    lab.api.put("/nodes/pve3/cordon").ok()
    assert f"1 {REASON}" in lab.api.post("/nodes/pve1/drain").ok()["stuck"][0]["why"]


def test_adoptions_obey_it(lab):
    add_small(lab, 102, "pve2")
    lab.sync()
    assert f"1 {REASON}" in lab.api.claim("old", SMALL, adopt=102).detail


def test_bookings_obey_it(lab):
    lab.api.put("/nodes/pve2/set-aside").ok()
    booking = {"resources": SMALL, "count": 1, "start": "now", "duration": "1h"}
    assert f"1 {REASON}" in lab.api.put("/reservations/course", booking).detail


def test_the_dashboards_preview_shows_it(lab):
    assert REASON in lab.api.get("/ui/fit?cpus=1").content.decode()
