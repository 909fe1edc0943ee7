import pytest

from tests.claims.conftest import NO_CAPACITY, SMALL, names, refusal, used

pytestmark = pytest.mark.usefixtures("nodes")
TOO_MANY, OVER_QUOTA = "placement.exceeded_number_of_vms", "placement.quota_exceeded"


def batch(members, size=8, **more):
    return {"claims": [{"name": name, "resources": {"VCPU": size}, **more} for name in members]}


def places(answer):
    return [(c["placement"]["node"], c["placement"]["ip"]) for c in answer.ok()["claims"]]


def test_a_batch_that_keeps_other_writers_waiting_too_long_holds_nothing(api, monkeypatch):
    monkeypatch.setattr("placement.operations.batches.SECONDS", 0)
    refused = api.post("/claims", batch("xy", 1))

    assert (refused.status, refused.code) == (400, "placement.search_too_large")
    assert "placing 1 of these" in refused.detail
    assert names(api) == []
    assert api.post("/claims", batch("x", 1)).status == 201


def test_the_members_of_a_batch_see_each_other_and_it_can_be_repeated(api):
    group = {"name": "web", "policy": "anti-affinity"}
    body = batch("zyx", 1, ip_pool="prod", strategy="pack", group=group)
    first, again = api.post("/claims", body), api.post("/claims", body)

    assert (first.status, again.status, first.json) == (201, 200, again.json)
    assert places(first) == [("a", "192.0.2.10"), ("b", "192.0.2.11"), ("c", "192.0.2.12")]


@pytest.mark.both_databases
def test_one_refusal_undoes_the_batch_and_its_resizes(api):
    api.claim("w", SMALL).ok()
    answer = api.post("/claims", batch("wxyz"))
    assert (refusal(answer), answer.error["claim"]) == (NO_CAPACITY, "z")
    assert (names(api), used(api), len(api.get("/events").json["events"])) == (["w"], {"a": 1}, 1)


def test_each_member_needs_a_name_of_its_own(api):
    for members in ([], "xx", [None], ["a/b"], [["x"]]):
        assert api.post("/claims", batch(members, 1)).status == 400
    assert names(api) == []


@pytest.mark.both_databases
def test_a_dry_run_foretells_and_changes_nothing(api, nodes):
    def ledger():
        paths = ("/claims", "/events", "/resource_providers")
        return [api.get(path).ok() for path in paths], used(api)

    api.claim("old", SMALL).ok()
    before, body = ledger(), batch("xy", ip_pool="prod")

    tried = api.post("/claims?dry_run=true", body)
    for path, request in [("/claims/new", SMALL), ("/claims/old", {"VCPU": 5})]:
        assert api.put(f"{path}?DRY_RUN=True", {"resources": request}).json["status"]["dry_run"]
    api.post("/claims/old/move?dry_run=1").ok()

    assert refusal(api.post("/claims?dry_run=true", batch("xyz"))) == NO_CAPACITY
    assert ledger() == before
    assert places(api.post("/claims", body)) == places(tried)


@pytest.fixture
def team(site):
    site.configure(quotas={"team": {"claims": 2, "resources": {"VCPU": 6}}})
    return site.as_role("claimer", "team")


def test_a_quota_limits_the_count(api, team):
    assert refusal(team.post("/claims", batch("xyz", 1))) == TOO_MANY
    team.post("/claims", batch("xy", 1)).ok()
    assert refusal(team.claim("z", SMALL)) == TOO_MANY
    assert (team.claim("y", SMALL).status, api.claim("z", SMALL).status) == (200, 201)


@pytest.mark.both_databases
def test_a_quota_limits_resources_in_claims_and_resizes(team):
    team.claim("x", {"VCPU": 4}).ok()
    assert refusal(team.claim("y", {"VCPU": 3})) == OVER_QUOTA
    assert refusal(team.claim("x", {"VCPU": 7})) == OVER_QUOTA
    team.claim("y", {"VCPU": 2}).ok()


@pytest.mark.parametrize("kind", ["INSTANCE", "MIGRATION"])
def test_a_plain_allocation_counts_whatever_it_calls_itself(team, nodes, kind):
    assert (
        refusal(team.allocate({nodes["a"]: {"VCPU": 7}}, project="team", type=kind)) == OVER_QUOTA
    )
    team.allocate({nodes["a"]: {"VCPU": 6}}, project="team", type=kind).ok()
    assert refusal(team.claim("x", SMALL)) == OVER_QUOTA


def test_a_moving_claim_counts_once(team):
    team.claim("x", {"VCPU": 5}).ok()
    team.post("/claims/x/move").ok()
    team.claim("y", SMALL).ok()


def test_a_project_over_its_quota_may_repeat_and_shrink(site, team):
    team.claim("x", {"VCPU": 6}).ok()
    site.configure(quotas={"team": {"claims": 0, "resources": {"VCPU": 1}}})
    assert [team.claim("x", {"VCPU": size}).status for size in (6, 4, 5)] == [200, 200, 409]


def test_a_lapsed_claim_counts_only_when_it_is_taken_again(site, team):
    team.claim("x", {"VCPU": 6}, hold=1).ok()
    site.clock.advance(2)
    site.run("leases")
    team.claim("y", SMALL).ok()
    assert refusal(team.claim("x", {"VCPU": 6}, hold=1)) == OVER_QUOTA
