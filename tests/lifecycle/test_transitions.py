import pytest

from placement.model.claim import Claim, State
from placement.upkeep import audit


@pytest.mark.both_databases
def test_a_lapsed_claim_holds_nothing_while_it_is_destroyed(yard):
    apart = {"name": "web", "policy": "anti-affinity"}
    yard.put("late", 40, hold="1s", group=apart).ok()
    yard.sync(after=10)
    going = yard.api.delete("/claims/late?destroy=true").ok()
    assert (going["status"]["state"], going["held"]) == ("destroying", False)
    yard.put("next", 40, group=apart).ok()
    yard.sync()
    assert (yard.lab.claimed("late")["held"], yard.overfilled()) == (False, [])
    assert audit.faults(yard.site.books) == []


def test_a_claim_that_holds_goes_on_holding_while_it_is_destroyed(yard):
    yard.run_guest("web")
    assert yard.api.delete("/claims/web?destroy=true").ok()["held"] is True


def test_a_change_that_is_not_in_the_table_is_refused():
    claim = Claim(uuid="", project="", name="", user="", request={}, marker="", created_at=0)
    with pytest.raises(ValueError, match="from new to lapsed"):
        claim.becoming(State.LAPSED)
