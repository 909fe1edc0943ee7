import dataclasses
import json
from datetime import UTC, datetime, timedelta

import pytest
from werkzeug import Response

from placement import client as public
from placement.api.native import claims as claim_routes
from placement.client import Client, reports
from tests.support.api import ADMIN_TOKEN, at_once

pytestmark = pytest.mark.usefixtures("nodes")
SMALL = {"VCPU": 1}


def test_a_claim_is_made_repeated_read_and_released(client, nodes, clock):
    made = client.claim(
        "web",
        {"MEMORY_MB": "2G"},
        nodes={"b"},
        ip_pool="one",
        hold=timedelta(minutes=5),
        max_age=timedelta(days=10),
    )

    assert (made.name, made.held, made.is_new, made.status.state) == ("web", True, True, "held")
    assert (made.placement.node, made.placement.ip_cidr) == ("b", "192.0.2.7/24")
    assert made.status.hold_until == datetime.fromtimestamp(clock.now + 300, UTC)
    assert made.status.expires_at == datetime.fromtimestamp(clock.now + 864000, UTC)
    consumer = client.get_consumer(made.placement.consumer_uuid)
    assert consumer.allocations == {nodes["b"]: {"MEMORY_MB": 2048}}
    again = client.claim("web", {"MEMORY_MB": 2048}, ip_pool="one")
    assert again.is_new is False
    assert again.placement == made.placement == client.get_claim("web").placement
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.placement.node = "c"

    client.release_claim("web")
    client.release_claim("web")
    with pytest.raises(public.NotFound):
        client.get_claim("web")


def test_further_fields_go_to_the_service(client):
    assert client.claim("web", SMALL, on_lapse="forget").raw["on_lapse"] == "forget"
    with pytest.raises(public.InvalidRequest, match="Did you mean strategy"):
        client.claim("web", SMALL, stratgy="pack")


def test_a_dry_run_explains_itself_and_holds_nothing(client):
    tried = client.claim("web", SMALL, nodes=["a"], strategy="pack", dry_run=True, explain=True)

    why = tried.status.explanation
    assert (tried.status.dry_run, why.strategy, why.nodes, why.fit) == (True, "pack", 3, 1)
    assert [(each.rule, each.nodes) for each in why.removed] == [("nodes", 2)]
    assert client.claims() == []


@pytest.mark.parametrize(
    "name", ["a b", "100%", "%2F", "%41", "a?b#c", "é☃", "a+b&c=d", "..a", "\\"]
)
def test_a_name_arrives_as_it_was_given(client, name):
    assert client.claim(name, SMALL).name == client.get_claim(name).name == name
    assert [each.name for each in client.claims(prefix=name)] == [name]
    client.release_claim(name)
    assert client.claims() == []


@pytest.mark.parametrize("name", ["", ".", "..", "web/move", "a\nb"])
def test_a_name_that_would_reach_another_route_is_never_sent(client, wire, name):
    with pytest.raises(public.InvalidRequest, match="is not a name"):
        client.release_claim(name)
    assert wire.seen == []


def test_a_batch_is_all_or_nothing_and_its_refusal_names_the_claim(client):
    batch = [{"name": name, "resources": {"VCPU": 8}} for name in "wxyz"]
    with pytest.raises(public.NotEnoughResources) as refused:
        client.claim_batch(batch)
    assert refused.value.claim == "z"
    assert len(client.claim_batch(batch[:3], dry_run=True)) == 3
    assert client.claims() == []

    assert [each.placement.node for each in client.claim_batch(iter(batch[:3]))] == list("abc")


def test_listings_follow_pages(client, wire, monkeypatch):
    monkeypatch.setattr(claim_routes, "PAGE", 2)
    monkeypatch.setattr(reports, "_LARGEST_PAGE", 2)
    client.claim_batch({"name": name, "resources": SMALL} for name in "vwxyz")

    assert [each.name for each in client.claims()] == list("vwxyz")
    assert len(wire.sent("GET")) == 3
    assert [each.name for each in client.claims(node="a", state="held")] == ["v", "y"]
    assert [each.subject for each in client.events()] == list("zyxwv")
    assert [each.subject for each in client.events(limit=3)] == list("zyx")
    [event] = client.events(subject="w", action="claimed")
    assert (event.who, event.at.year) == ("admin", 2027)


def test_an_admin_works_in_another_project(client, wire):
    theirs = Client(wire.url, ADMIN_TOKEN, project="team")
    theirs.claim("web", SMALL)
    theirs.begin_claim_move("web")
    theirs.revert_claim_move("web")

    assert client.claims() == []
    assert client.claims(project="*") == theirs.claims() == [theirs.get_claim("web")]
    theirs.release_claim("web")
    assert client.claims(project="*") == []


def test_a_claim_moves(client):
    client.claim("web", SMALL)
    assert client.begin_claim_move("web", dry_run=True).status.move.target == "b"
    assert client.begin_claim_move("web", target="c").status.state == "moving"
    assert client.revert_claim_move("web").placement.node == "a"
    client.begin_claim_move("web")
    assert client.confirm_claim_move("web").placement.node == "b"
    with pytest.raises(public.Conflict) as refused:
        client.revert_claim_move("web")
    assert refused.value.code == "placement.cannot_move"


def test_candidates_come_best_first(client, api, nodes):
    client.claim("web", {"VCPU": 4}, nodes=["b"])
    api.set_on_provider(nodes["c"], "traits", ["HW_CPU_X86_AVX"])

    found = client.candidates({"VCPU": 2}, strategy="pack", required=["!HW_CPU_X86_AVX"])

    assert [each.allocations for each in found] == [{nodes[n]: {"VCPU": 2}} for n in "ba"]
    assert found[0].score > found[1].score
    [grouped] = client.candidates(resources_cpu={"VCPU": 1}, in_tree_cpu=nodes["c"])
    assert grouped.mappings == {"_cpu": (nodes["c"],)}
    nothing = client.candidates({"VCPU": 9}, explain=True)
    assert (bool(nothing), nothing.explanation.fit) == (False, 0)


def test_health_needs_no_token_and_a_stale_cluster_says_when_to_retry(site, wire, client):
    assert Client(wire.url).health().status == "ok"
    site.configure(cluster=[{"name": "lab", "urls": ["127.0.0.1:1"], "token": "a@pve!b=c"}])

    assert client.health().clusters["lab"].state == "stale"
    with pytest.raises(public.ServiceUnavailable) as refused:
        client.claim("web", SMALL, cluster="lab")
    assert (refused.value.code, refused.value.retry_after) == ("placement.cluster_stale", 5)


def test_no_room_says_why_and_whether_waiting_can_help(client):
    client.claim("big", {"VCPU": 6})
    with pytest.raises(public.NotEnoughResources) as now:
        client.claim("web", {"VCPU": 4}, nodes=["a"])
    with pytest.raises(public.NotEnoughResources) as ever:
        client.claim("web", {"VCPU": 9})

    assert (now.value.can_ever_fit, ever.value.can_ever_fit) == (True, False)
    miss = now.value.explanation.nearest
    assert (miss.node, miss.asked, miss.free) == ("a", 4, 2)
    assert (now.value.status, now.value.request_id[:4]) == (409, "req-")


def test_each_refusal_has_its_class(site, wire):
    small = Client(wire.url, site.as_role("claimer", "small").token)
    reader = Client(wire.url, site.as_role("reader").token)
    small.claim("web", SMALL, ip_pool="one")

    for kind, who, name, resources, more in [
        (public.NoAvailableIp, small, "db", SMALL, {"ip_pool": "one"}),
        (public.TooManyGuests, small, "db", SMALL, {}),
        (public.QuotaExceeded, small, "web", {"VCPU": 5}, {"ip_pool": "one"}),
        (public.Conflict, small, "web", SMALL, {}),
        (public.InvalidRequest, small, "db", {"VCPU": 0}, {}),
        (public.Forbidden, reader, "db", SMALL, {}),
        (public.Unauthorized, Client(wire.url, "wrong"), "db", SMALL, {}),
    ]:
        with pytest.raises(public.PlacementError) as refused:
            who.claim(name, resources, **more)
        assert type(refused.value) is kind


def test_what_a_later_server_adds_is_kept_in_raw(client, wire):
    client.claim("web", SMALL)

    def from_the_future(request):
        reply = wire.pass_on(request).json
        reply["placement"]["rack"], reply["status"]["state"], reply["raw"] = "r1", "dreaming", 1
        return Response(json.dumps(reply))

    wire.before("GET", from_the_future)
    claim = client.get_claim("web")
    assert (claim.placement.raw["rack"], claim.status.state) == ("r1", "dreaming")


def test_threads_share_one_client(client):
    made = at_once(lambda n: client.claim(f"vm{n}", SMALL), range(12))

    assert [each.name for each in made] == [f"vm{n}" for n in range(12)]
    assert sorted(each.placement.node for each in made) == sorted("abc" * 4)
