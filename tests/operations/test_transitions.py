import re
from pathlib import Path

import pytest

from placement.model.claim import NEW, TRANSITIONS, Claim, State
from placement.upkeep import audit


@pytest.mark.both_databases
def test_a_lapsed_claim_holds_nothing_while_it_is_destroyed(job_lab):
    apart = {"name": "web", "policy": "anti-affinity"}
    job_lab.put("late", 40, hold="1s", group=apart).ok()
    job_lab.sync(after=10)
    going = job_lab.api.delete("/claims/late?destroy=true").ok()
    assert (going["status"]["state"], going["held"]) == ("destroying", False)
    job_lab.put("next", 40, group=apart).ok()
    job_lab.sync()
    assert (job_lab.lab.claimed("late")["held"], job_lab.overfilled()) == (False, [])
    assert audit.faults(job_lab.site.ledger) == []


def test_a_claim_that_holds_goes_on_holding_while_it_is_destroyed(job_lab):
    job_lab.run_guest("web")
    assert job_lab.api.delete("/claims/web?destroy=true").ok()["held"] is True


def test_a_change_that_is_not_in_the_table_is_refused():
    claim = Claim(uuid="", project="", name="", user="", request={}, marker="", created_at=0)
    with pytest.raises(ValueError, match="from new to lapsed"):
        claim.becoming(State.LAPSED)


def test_the_diagram_in_the_docs_is_the_table():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    drawn = set(re.findall(r"^ +(\S+) --> (\w+)", page, re.MULTILINE))
    assert drawn == {("[*]" if old == NEW else old, new) for old, new in TRANSITIONS}
