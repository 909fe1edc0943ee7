"""A guest whose claim is released goes on counting for its project."""

import pytest

from placement.upkeep import audit
from tests.operations.support import CONTAINER, sized

OVER = "placement.exceeded_number_of_vms"


@pytest.fixture
def team(make_job_lab):
    """With a quota of one claim, spent on a guest that it has built and released."""
    job_lab = make_job_lab(2, top={"quotas": {"team": {"claims": 1}}})
    job_lab.team = job_lab.site.as_role("claimer")
    job_lab.vmid = job_lab.team.put("/claims/first", sized(create=CONTAINER)).ok()["placement"][
        "vmid"
    ]
    job_lab.finish()
    job_lab.team.delete("/claims/first").ok()
    return job_lab


def another(job_lab):
    return job_lab.team.put("/claims/next?dry_run=true", sized(create=CONTAINER))


@pytest.mark.both_databases
def test_releasing_is_no_way_around_the_quota(team):
    for _ in range(2):
        refused = another(team)
        assert (refused.code, refused.detail.endswith(f"lab/{team.vmid}.")) == (OVER, True)
        team.sync(after=400)
    assert team.team.get("/usages?project_id=team").ok()["usages"]["INSTANCE"]["MEMORY_MB"] == 1024


def test_a_guest_that_sync_had_not_seen_yet_counts_too(make_job_lab):
    job_lab = make_job_lab(top={"quotas": {"admin": {"claims": 1}}})
    job_lab.run_guest("quick")
    job_lab.api.delete("/claims/quick").ok()
    job_lab.sync()
    assert job_lab.put("next").code == OVER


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
    assert (another(team).status, audit.faults(team.site.ledger)) == (201, [])


def test_a_tag_that_links_it_to_another_projects_consumer_does_not_shed_the_rest(team):
    team.sync()
    consumer = "44444444-0000-4000-8000-444444444444"
    team.api.allocate({team.lab.uuid("pve1"): {"VCPU": 1}}, consumer, project="other").ok()
    team.cluster.configure_guest(team.vmid, tags=consumer)
    team.sync()
    assert another(team).code == OVER
