import threading

import pytest

from placement.leader import LEASE, Deposed, Leader, PeriodicTask, Term
from placement.ledger import providers
from tests.support.api import at_once
from tests.support.server import wait_until


@pytest.mark.both_databases
def test_of_many_candidates_one_wins(site):
    assert sum(term is not None for term in at_once(lambda _: Term.win(site.ledger), range(8))) == 1


@pytest.mark.both_databases
def test_a_leader_that_slept_through_its_lease_can_write_nothing(site, clock):
    sleeper = Term.win(site.ledger)
    clock.advance(LEASE - 1)
    assert Term.win(site.ledger) is None
    clock.advance(2)
    assert Term.win(site.ledger)

    with pytest.raises(Deposed), sleeper.ledger.write() as tx:
        providers.create(tx, "late", "late")
    with pytest.raises(Deposed):
        sleeper.renew()
    assert site.api.providers() == {}


def test_a_clock_that_was_set_back_does_not_leave_the_service_leaderless(site, clock):
    Term.win(site.ledger)
    clock.advance(-3600)
    assert Term.win(site.ledger)


def test_a_duty_survives_its_own_failure_and_a_stopped_leader_hands_over(site):
    runs = []

    def flaky(term):
        runs.append(threading.current_thread().name)
        raise RuntimeError("A bad round.")

    leader = Leader(site.ledger, [PeriodicTask("flaky", 0.01, flaky)])
    leader.start()
    try:
        wait_until(lambda: len(runs) >= 2)
        assert Term.win(site.ledger) is None
    finally:
        leader.stop()
    assert Term.win(site.ledger)
