"""The fault harness's short run, and proof that its checks can fail."""

import pytest

from chaos.faults import possible_on
from chaos.journal import Broken, Outcome
from chaos.rig import SETUPS
from chaos.run import Plan, run


@pytest.mark.parametrize("setup", SETUPS)
def test_every_fault_is_survived(setup, tmp_path):
    journal = run(setup, Plan(rounds=1, writes=60, pause=0.3), tmp_path)

    assert dict(journal.violations) == {}
    assert journal.survived == dict.fromkeys(possible_on(setup), 1)
    acknowledged = {name for name, outcome in journal.operations if outcome == Outcome.ACKNOWLEDGED}
    assert acknowledged >= {"claim", "resize claim", "confirm move", "delete claim", "allocate"}
    assert journal.total(Outcome.REFUSED), "The cluster never filled."
    assert journal.total(Outcome.IN_DOUBT), "No fault met a write."


def test_a_broken_capacity_check_is_caught(tmp_path):
    plan = Plan(rounds=1, writes=300, faults=["kill-worker"], defects=["capacity"])
    assert set(run("sqlite", plan, tmp_path).violations) == {Broken.OVERFILLED}


def test_dropped_commits_and_stale_snapshots_are_caught(tmp_path):
    plan = Plan(rounds=1, writes=60, faults=["kill-worker"], defects=["commits", "snapshot"])
    assert set(run("sqlite", plan, tmp_path).violations) >= {Broken.LOST, Broken.SNAPSHOT}


def test_a_woken_leader_that_writes_is_caught(tmp_path):
    plan = Plan(rounds=1, writes=2, clients=2, faults=["freeze-leader"], defects=["fence"])
    assert set(run("sqlite", plan, tmp_path).violations) == {Broken.DEPOSED}
