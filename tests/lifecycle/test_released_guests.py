"""A guest whose claim is released goes on counting for its project."""

import pytest

from placement.upkeep import audit
from tests.lifecycle.support import CONTAINER, sized

OVER = "placement.exceeded_number_of_vms"


@pytest.fixture
def team(make_yard):
    """With a quota of one claim, spent on a guest that it has built and released."""
    yard = make_yard(2, top={"quotas": {"team": {"claims": 1}}})
    yard.team = yard.site.as_role("claimer")
    yard.vmid = yard.team.put("/claims/first", sized(create=CONTAINER)).ok()["placement"]["vmid"]
    yard.finish()
    yard.team.delete("/claims/first").ok()
    return yard


def another(yard):
    return yard.team.put("/claims/next?dry_run=true", sized(create=CONTAINER))


@pytest.mark.both_databases
def test_releasing_is_no_way_around_the_quota(team):
    for _ in range(2):
        refused = another(team)
        assert (refused.code, refused.detail.endswith(f"lab/{team.vmid}.")) == (OVER, True)
        team.sync(after=400)
    assert team.team.get("/usages?project_id=team").ok()["usages"]["INSTANCE"]["MEMORY_MB"] == 1024


def test_a_guest_that_sync_had_not_seen_yet_counts_too(make_yard):
    yard = make_yard(top={"quotas": {"admin": {"claims": 1}}})
    yard.run_guest("quick")
    yard.api.delete("/claims/quick").ok()
    yard.sync()
    assert yard.put("next").code == OVER


def test_it_still_counts_once_it_has_moved(team):
    team.sync()
    team.api.post(f"/guests/lab/{team.vmid}/move").ok()
    assert another(team).code == OVER
    team.cluster.move_guest(team.vmid, "pve2")
    team.sync()
    assert another(team).code == OVER


def test_it_stops_counting_at_the_first_healthy_round_that_misses_it(team):
    team.sync()
    usage = team.usage()
    team.cluster.remove_guest(team.vmid)
    team.cluster.quorate = False
    team.sync()
    assert another(team).code == OVER
    team.cluster.quorate = True
    team.sync()
    assert (another(team).status, team.usage()) == (201, usage)  # Its room waits out the grace.


def test_an_admin_can_take_it_over(team):
    team.sync()
    team.put("kept", adopt=team.vmid).ok()
    team.sync()
    assert (another(team).status, audit.faults(team.site.books)) == (201, [])


def test_a_tag_that_links_it_to_another_projects_consumer_does_not_shed_the_rest(team):
    team.sync()
    consumer = "44444444-0000-4000-8000-444444444444"
    team.api.allocate({team.lab.uuid("pve1"): {"VCPU": 1}}, consumer, project="other").ok()
    team.cluster.configure_guest(team.vmid, tags=consumer)
    team.sync()
    assert another(team).code == OVER
