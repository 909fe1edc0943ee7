"""A booking and an extension search outside the write lock."""

import pytest

from placement.ledger.transactions import Transaction
from placement.operations.reservations import booking
from tests.support.between import before_writes

NODES, NO_FIT = ["pve1", "pve2", "pve3"], "placement.reservation_does_not_fit"


def test_under_the_lock_only_the_chosen_nodes_are_looked_at(make_booking_lab, monkeypatch):
    lab = make_booking_lab(3, aside=NODES)
    lab.book("next", 1, 64, 2, 3).ok()
    sites, looked_at = booking._sites, []

    def spy(tx, found):
        looked_at.append((isinstance(tx, Transaction), len(sites(tx, found))))
        return sites(tx, found)

    monkeypatch.setattr(booking, "_sites", spy)
    lab.book("course", 1, 64, 1, 2).ok()
    lab.api.post("/reservations/course/extend", {"by": "1h"}).ok()
    assert lab.book("huge", 4, 64, 1, 2).code == NO_FIT
    assert looked_at == [(False, 3), (True, 1), (False, 3), (True, 1), (False, 3)]
    assert lab.places("course") == {"pve2": 1}


@pytest.mark.both_databases
def test_both_are_planned_again_when_another_gets_in_between(make_booking_lab):
    lab = make_booking_lab(3, aside=NODES)
    api, ledger = lab.api, lab.site.ledger

    def extend():
        return api.post("/reservations/course/extend", {"by": "1h"})

    with before_writes(ledger, lambda: lab.book("rival", 1, 64, 1, 2).ok()):
        assert lab.book("course", 1, 64, 1, 2).status == 201
    assert (lab.places("rival"), lab.places("course")) == ({"pve1": 1}, {"pve2": 1})
    with before_writes(ledger, lambda: lab.book("next", 2, 64, 2, 3).ok()):
        assert extend().ok()["end"] == lab.at(3)
    assert lab.places("course") == {"pve3": 1}
    with before_writes(ledger, lambda: lab.book("all", 3, 64, 3, 4).ok()):
        assert extend().error["latest_end"] == lab.at(3)
    with before_writes(ledger, lambda: api.delete("/reservations/all").ok()):
        assert api.post("/reservations/all/extend", {"by": "1h"}).status == 409
    lab.book("twice", 1, 1, 8, 9).ok()
    with before_writes(ledger, lambda: api.post("/reservations/twice/extend", {"by": "1h"}).ok()):
        assert api.post("/reservations/twice/extend", {"by": "1h"}).ok()["end"] == lab.at(11)
