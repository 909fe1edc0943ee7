"""The fault harness's short run, and proof that its checks can fail."""

import pytest

from chaos.errands import ERRANDS
from chaos.faults import possible_on
from chaos.journal import Broken, Outcome
from chaos.rig import SETUPS
from chaos.run import Plan, run
from tests.support.api import at_once


@pytest.fixture(scope="module")
def journals(tmp_path_factory):
    """Side by side, since a run mostly waits for leases and timeouts."""
    plan = Plan(rounds=1, writes=60, pause=0.3)
    folders = {setup: tmp_path_factory.mktemp(setup) for setup in SETUPS}
    runs = at_once(lambda setup: run(setup, plan, folders[setup]), SETUPS)
    return dict(zip(SETUPS, runs, strict=True))


@pytest.mark.parametrize("setup", SETUPS)
def test_every_fault_is_survived(setup, journals):
    journal = journals[setup]

    assert dict(journal.violations) == {}
    assert journal.survived == dict.fromkeys(possible_on(setup), 1)
    acknowledged = {name for name, outcome in journal.operations if outcome == Outcome.ACKNOWLEDGED}
    assert acknowledged >= {"claim", "resize claim", "confirm move", "delete claim", "allocate"}
    assert set(journal.completed) >= set(ERRANDS)
    assert journal.total(Outcome.REFUSED), "The cluster never filled."
    assert journal.total(Outcome.IN_DOUBT), "No fault met a write."


def test_a_broken_capacity_check_is_caught(tmp_path):
    plan = Plan(rounds=1, writes=300, faults=["kill-worker"], errands=[], defects=["capacity"])
    assert set(run("sqlite", plan, tmp_path).violations) == {Broken.OVERFILLED}


def test_dropped_commits_and_stale_snapshots_are_caught(tmp_path):
    plan = Plan(
        rounds=1, writes=60, faults=["kill-worker"], errands=[], defects=["commits", "snapshot"]
    )
    assert set(run("sqlite", plan, tmp_path).violations) >= {Broken.LOST, Broken.SNAPSHOT}


def test_a_woken_leader_that_writes_is_caught(tmp_path):
    plan = Plan(
        rounds=1, writes=2, clients=2, faults=["freeze-leader"], errands=[], defects=["fence"]
    )
    assert set(run("sqlite", plan, tmp_path).violations) == {Broken.DEPOSED}


def test_a_group_commit_that_answers_early_is_caught(tmp_path):
    """With no pause, writers share their commits, and the full disk fails those."""
    plan = Plan(
        rounds=1, writes=100, pause=0, faults=["fill-disk"], errands=[], defects=["early-answers"]
    )
    assert Broken.LOST in run("sqlite", plan, tmp_path).violations


def test_wrong_destroys_orphans_and_used_addresses_are_caught(tmp_path):
    errands, defects = ["release", "expire"], ["consent", "orphans", "addresses"]
    plan = Plan(clients=1, faults=[], errands=errands, defects=defects)
    found = set(run("sqlite", plan, tmp_path).violations)
    assert found >= {Broken.CONSENT, Broken.ORPHAN, Broken.ADDRESS}
