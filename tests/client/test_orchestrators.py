"""`claim_resources` and `move_allocations`, with rivals that act between their requests."""

import json
from uuid import uuid4

import pytest
from werkzeug import Response

from placement.client import (
    AllocationMoveFailed,
    Client,
    Conflict,
    InvalidRequest,
    NotEnoughResources,
    QuotaExceeded,
    ServiceUnavailable,
)
from tests.support.api import ADMIN_TOKEN, at_once

SOURCE, TARGET = str(uuid4()), str(uuid4())
WHOSE = {"project_id": "tests", "user_id": "tester"}
WHOLE = {"VCPU": 8}


def provider_conflict(_):
    """This service queues writers instead, so the refusal has to be staged."""
    error = {"code": "placement.concurrent_update", "detail": "The provider has changed."}
    return Response(json.dumps({"errors": [error]}), 409)


def fill_it_first(api):
    return lambda request: api.allocate(dict.fromkeys(request.json["allocations"], WHOLE)).ok()


class TestClaimResources:
    def test_it_takes_the_best_candidate(self, client, api, nodes):
        api.allocate({nodes["c"]: {"VCPU": 4}}).ok()
        taken = client.claim_resources(SOURCE, {"VCPU": 2}, strategy="pack", **WHOSE)
        assert taken.allocations == api.held_by(SOURCE) == {nodes["c"]: {"VCPU": 2}}

    def test_it_falls_through_when_a_candidate_has_filled(self, client, wire, api, nodes):
        wire.before("PUT", fill_it_first(api), times=2)
        client.claim_resources(SOURCE, WHOLE, **WHOSE)
        assert api.held_by(SOURCE) == {nodes["c"]: WHOLE}
        assert (len(wire.sent("GET")), len(wire.sent("PUT"))) == (1, 3)

    def test_it_stops_at_max_attempts(self, client, wire, api, nodes):
        wire.before("PUT", fill_it_first(api), times=2)
        with pytest.raises(NotEnoughResources, match="max_attempts is 2"):
            client.claim_resources(SOURCE, WHOLE, max_attempts=2, **WHOSE)
        assert (len(wire.sent("PUT")), api.held_by(SOURCE)) == (2, {})

    def test_when_all_have_filled_it_explains(self, client, wire, api, nodes):
        wire.before("PUT", fill_it_first(api), times=3)
        with pytest.raises(NotEnoughResources) as refused:
            client.claim_resources(SOURCE, WHOLE, max_attempts=9, **WHOSE)
        assert [(r.rule, r.nodes) for r in refused.value.explanation.removed] == [("capacity", 3)]

    def test_a_refusal_that_no_other_node_would_mend_is_not_retried(self, client, wire, nodes):
        client.claim_resources(SOURCE, {"VCPU": 1}, **WHOSE)
        with pytest.raises(Conflict, match="consumer generation conflict"):
            client.claim_resources(SOURCE, {"VCPU": 2}, **WHOSE)
        with pytest.raises(QuotaExceeded):
            client.claim_resources(TARGET, WHOLE, project_id="small", user_id="tester")
        assert len(wire.sent("PUT")) == 3

    def test_a_generation_lets_it_replace(self, client, api, nodes):
        client.claim_resources(SOURCE, {"VCPU": 1}, **WHOSE)
        client.claim_resources(SOURCE, WHOLE, consumer_generation=1, **WHOSE)
        assert api.held_by(SOURCE) == {nodes["b"]: WHOLE}


class TestMoveAllocations:
    @pytest.fixture(autouse=True)
    def held(self, api, nodes):
        held = {nodes["a"]: WHOLE}
        api.allocate(held, SOURCE).ok()
        return held

    def test_it_is_one_post_that_empties_the_source(self, client, wire, api, held):
        client.move_allocations(SOURCE, TARGET, consumer_type="MIGRATION")

        [post] = [request for request in wire.seen if request.method != "GET"]
        assert (post.method, post.path) == ("POST", "/allocations")
        assert post.json[SOURCE]["allocations"] == api.held_by(SOURCE) == {}
        target = client.get_consumer(TARGET)
        assert target.allocations == held
        assert (target.consumer_type, target.project_id) == ("MIGRATION", "tests")

    def test_it_replaces_what_the_target_held_even_on_an_overfull_node(
        self, client, api, nodes, held
    ):
        api.allocate({nodes["b"]: WHOLE}, TARGET, type="OTHER").ok()
        api.set_on_provider(nodes["a"], "inventories", {"VCPU": {"total": 4}})
        client.move_allocations(SOURCE, TARGET)
        assert (api.held_by(TARGET), api.usage(nodes["b"])["VCPU"]) == (held, 0)
        assert client.get_consumer(TARGET).consumer_type == "OTHER"

    def test_a_consumer_without_a_type_moves(self, client, api, nodes):
        old, holdings = uuid4(), {nodes["b"]: {"resources": WHOLE}}
        api.put(f"/allocations/{old}", {"allocations": holdings, **WHOSE}, version="1.12").ok()
        client.move_allocations(old, TARGET)
        assert client.get_consumer(TARGET).consumer_type == "unknown"

    def test_a_provider_conflict_is_retried(self, client, wire, api, held):
        wire.before("POST", provider_conflict, times=2)
        client.move_allocations(SOURCE, TARGET)
        assert (len(wire.sent("POST")), api.held_by(TARGET)) == (3, held)

    def test_but_not_for_ever(self, client, wire, api, held):
        wire.before("POST", provider_conflict, times=2)
        with pytest.raises(Conflict) as refused:
            client.move_allocations(SOURCE, TARGET, max_attempts=2)
        assert (type(refused.value), api.held_by(SOURCE)) == (Conflict, held)

    @pytest.mark.parametrize(("changed", "generation"), [(SOURCE, 1), (TARGET, None)], ids="st")
    def test_a_consumer_conflict_is_never_retried(
        self, client, wire, api, nodes, changed, generation
    ):
        rival = {nodes["b"]: WHOLE}
        wire.before("POST", lambda _: api.allocate(rival, changed, generation=generation).ok())
        with pytest.raises(AllocationMoveFailed, match="changed"):
            client.move_allocations(SOURCE, TARGET)
        assert (len(wire.sent("POST")), api.held_by(changed)) == (1, rival)

    def test_a_source_that_vanishes_is_not_brought_back(self, client, wire, api):
        wire.before("POST", lambda _: api.delete(f"/allocations/{SOURCE}").ok())
        for _ in ("during the call", "before the call"):
            with pytest.raises(AllocationMoveFailed):
                client.move_allocations(SOURCE, TARGET)
        assert (len(wire.sent("POST")), api.held_by(TARGET)) == (1, {})

    def test_a_target_that_holds_something_else_is_no_proof(self, client, api, nodes):
        earlier = client.get_consumer(SOURCE), client.get_consumer(TARGET)
        api.delete(f"/allocations/{SOURCE}").ok()
        api.allocate({nodes["b"]: WHOLE}, TARGET).ok()
        for pair in (earlier, (SOURCE, TARGET)):
            with pytest.raises(AllocationMoveFailed, match="holds nothing"):
                client.move_allocations(*pair)

    def test_repeating_a_move_that_went_through_succeeds(self, client, wire, api, held):
        earlier = client.get_consumer(SOURCE), client.get_consumer(TARGET)
        client.move_allocations(*earlier)
        client.move_allocations(*earlier)
        client.move_allocations(earlier[0], TARGET)
        assert (len(wire.sent("POST")), api.held_by(TARGET)) == (1, held)

    def test_a_request_that_a_proxy_sent_twice_succeeds(self, client, wire, api, held):
        wire.before("POST", lambda request: wire.pass_on(request).status_code)
        client.move_allocations(SOURCE, TARGET)
        assert api.held_by(TARGET) == held

    def test_a_lost_reply_is_told_from_a_lost_request(self, client, wire, api, held):
        wire.before("POST", lambda _: Response("", 504))
        with pytest.raises(ServiceUnavailable):
            client.move_allocations(SOURCE, TARGET)

        wire.before("POST", lambda request: wire.pass_on(request) and Response("", 504))
        client.move_allocations(SOURCE, TARGET)
        assert api.held_by(TARGET) == held

    @pytest.mark.parametrize("change", ["rewritten", "made again", "target"])
    def test_a_change_since_an_earlier_read_is_caught(self, client, api, nodes, held, change):
        earlier = client.get_consumer(SOURCE), client.get_consumer(TARGET)
        if change == "rewritten":
            api.allocate(held, SOURCE, generation=1).ok()
        elif change == "made again":
            api.delete(f"/allocations/{SOURCE}").ok()
            api.allocate({nodes["b"]: WHOLE}, SOURCE).ok()
        else:
            api.allocate({nodes["b"]: WHOLE}, TARGET).ok()
        with pytest.raises(AllocationMoveFailed, match="changed"):
            client.move_allocations(*earlier)
        assert api.held_by(SOURCE)

    def test_nonsense_is_refused(self, client):
        with pytest.raises(InvalidRequest, match="same consumer"):
            client.move_allocations(SOURCE, SOURCE.upper())
        with pytest.raises(InvalidRequest, match="max_attempts"):
            client.move_allocations(SOURCE, TARGET, max_attempts=0)


@pytest.mark.both_databases
def test_racing_orchestrators_neither_overfill_nor_copy(serve):
    server = serve()
    nodes = [server.api.add_provider(name, **WHOLE) for name in "abc"]
    client = Client(server.url, ADMIN_TOKEN)

    def winners(work, loss):
        def attempt(consumer):
            try:
                work(consumer)
            except loss:
                return None
            return consumer

        return list(filter(None, at_once(attempt, [uuid4() for _ in range(9)])))

    placed = winners(lambda c: client.claim_resources(c, {"VCPU": 4}, **WHOSE), NotEnoughResources)
    moved = winners(lambda c: client.move_allocations(placed[0], c), AllocationMoveFailed)

    assert (len(placed), len(moved)) == (6, 1)
    assert [server.api.usage(node) for node in nodes] == [WHOLE] * 3
