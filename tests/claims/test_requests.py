"""What a claim takes in, and what it answers."""

import codecs
import json

import pytest

from tests.claims.conftest import NO_CAPACITY, SMALL, names, placed, refusal, used

pytestmark = pytest.mark.usefixtures("nodes")


@pytest.mark.both_databases
def test_the_reply_is_the_request_as_sent_and_four_keys_more(api, nodes):
    sent = {"Strategy": "PACK", "resources": {"vcpu": "2", "MEMORY_MB": "1G"}, "hold": None}
    answer = api.put("/claims/web", sent | {"name": "other", "held": False})

    reply = answer.ok()
    assert (answer.status, answer.headers["location"][-11:]) == (201, "/claims/web")
    assert reply == api.get("/claims/web").ok() == api.get("/claims").ok()["claims"][0]
    assert api.put("/claims/web", reply).ok() == reply
    place, status = reply.pop("placement"), reply.pop("status")
    assert reply == sent | {"name": "web", "held": True}
    assert (place["node"], place["provider_uuid"], status["state"]) == ("a", nodes["a"], "held")
    assert [place[key] for key in ("storage", "vmid", "ip_cidr")] == [None] * 3


def test_a_class_that_it_holds_cannot_be_renamed_under_it(api):
    node = api.add_provider("gpu-node", VCPU=4, CUSTOM_GPU=1)
    api.claim("web", {"CUSTOM_GPU": 1}).ok()

    def rename():
        return api.put("/resource_classes/CUSTOM_GPU", {"name": "CUSTOM_CARD"}, version="1.6")

    assert rename().status == 409
    assert api.usage(node) == {"VCPU": 0, "CUSTOM_GPU": 1}
    api.delete("/claims/web").ok()
    assert rename().status == 200


def test_it_shows_on_the_ledger_where_it_is_read_only(api, nodes):
    consumer = placed(api.claim("web", SMALL), "consumer_uuid")
    assert api.held_by(consumer) == {nodes["a"]: SMALL}
    assert refusal(api.delete(f"/allocations/{consumer}")) == "placement.consumer.managed"


def test_a_repeat_is_200_and_writes_nothing(api):
    first, again = api.claim("web", SMALL), api.claim("web", SMALL)
    respelled = api.claim("web", {"vcpu": "1"}, strategy="pack")

    assert (first.status, again.status, respelled.status) == (201, 200, 200)
    assert first.json == again.json
    assert respelled.json["placement"] == first.json["placement"]
    assert (used(api), len(api.get("/events").json["events"])) == ({"a": 1}, 1)


def test_delete_frees_it_and_can_be_repeated(api):
    api.claim("web", SMALL).ok()
    assert [api.delete("/claims/web").status for _ in "12"] == [204, 204]
    assert (api.get("/claims/web").status, used(api)) == (404, {})


def test_names_belong_to_the_project_of_the_token(site, api):
    red, blue = site.as_role("claimer", "red"), site.as_role("claimer", "blue")
    assert (red.claim("web", SMALL).status, blue.claim("web", SMALL).status) == (201, 201)

    blue.delete("/claims/web").ok()
    assert (names(red), names(blue), names(api)) == (["web"], [], [])
    assert blue.get("/claims/web").status == blue.post("/claims/web/move").status == 404
    assert {event["project"] for event in blue.get("/events").json["events"]} == {"blue"}
    for path in ("/claims/web?project=red", "/claims?project=*", "/events?project=red"):
        assert blue.get(path).status == 403
    assert blue.delete("/claims/web?project=red").status == 403
    assert site.as_role("reader", "red").delete("/claims/web").status == 403
    assert names(api, "project=red") == names(api, "project=*") == ["web"]


def test_the_star_is_for_listings_only(api):
    assert api.put("/claims/web?project=*", {"resources": SMALL}).status == 400
    assert names(api, "project=*") == []


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_content_type_and_a_bom_will_do(api, content_type, encoding):
    body = codecs.encode(json.dumps({"resources": SMALL}) + "\r\n", encoding)
    answer = api.put("/claims/web", body, version=None, headers={"Content-Type": content_type})
    assert answer.status == 201


def test_case_spaces_strings_and_nulls_are_forgiven(api, nodes):
    group = {"Name": 7, "POLICY": "Anti_Affinity"}
    body = {" Resources": {"memory_mb ": " 2GiB", "Vcpu": 2.0}, "nodes": "B, c", "group": group}
    body |= {"ip_pool": "PROD", "hold": "90", "numa": "False", "required": None, "disks": None}

    reply = api.put("/claims/web", body).ok()

    held = api.held_by(reply["placement"]["consumer_uuid"])
    assert held == {nodes["b"]: {"MEMORY_MB": 2048, "VCPU": 2}}
    assert (reply["placement"]["ip"], names(api, "group=7")) == ("192.0.2.10", ["web"])


def test_a_bad_request_names_its_fault_and_holds_nothing(api):
    for more, words in [
        ({"resources": {}}, "resources"),
        ({"resources": None}, "resources"),
        ({"resources": {"VCPU": 1.5}}, "whole number"),
        ({"resources": {"VCPU": True}}, "VCPU"),
        ({"resources": {"VCPU": 1, "vcpu": 1}}, "twice"),
        ({"resources": {"VCPUS": 1}}, "VCPUS"),
        ({"required": ["CUSTOM_NONE"]}, "CUSTOM_NONE"),
        ({"required": ["HW_CPU_X86_AVX", "!HW_CPU_X86_AVX"]}, "forbids HW_CPU_X86_AVX"),
        ({"required": ["in:HW_CPU_X86_AVX,!HW_CPU_X86_SSE"]}, "cannot hold a forbidden"),
        ({"nodes": ["d"]}, "no node d"),
        ({"cluster": "lab"}, "no cluster lab"),
        ({"storage": "a"}, "needs DISK_GB"),
        ({"ip_pool": "prd"}, "Did you mean prod"),
        ({"group": {"name": "web"}}, "group.policy"),
        ({"hold": "soon"}, "not a duration"),
        ({"stratgy": "pack"}, "Did you mean strategy"),
    ]:
        answer = api.put("/claims/web", {"resources": SMALL} | more)
        assert (answer.status, words in answer.detail) == (400, True), answer.content
    assert api.put("/claims/web", []).status == api.claim("x" * 201, SMALL).status == 400
    assert (names(api), used(api)) == ([], {})


def test_it_chooses_and_explains_as_candidates_do(api, nodes):
    api.allocate({nodes["b"]: {"VCPU": 4}}).ok()
    for strategy in ("spread", "pack", "topsis"):
        query = f"resources=VCPU:1&strategy={strategy}&explain=true&limit=1"
        why = api.get(f"/allocation_candidates?{query}").ok()["explanation"]
        body = {"resources": SMALL, "strategy": strategy}
        reply = api.put("/claims/web?dry_run=true&explain=true", body).ok()
        assert reply["status"]["explanation"] == why
        assert reply["placement"]["node"] == ("b" if strategy == "pack" else "a")


@pytest.mark.parametrize(
    ("required", "node"),
    [
        (["hw_cpu_x86_sse"], "b"),
        (["!HW_CPU_X86_MMX", "!HW_CPU_X86_SSE"], "c"),
        ("!HW_CPU_X86_MMX, HW_CPU_X86_AVX", "c"),
        (["in:HW_CPU_X86_AVX,HW_CPU_X86_SSE"], "b"),
        ("in:HW_CPU_X86_AVX,HW_CPU_X86_SSE", "b"),
    ],
)
def test_traits_are_required_forbidden_or_alternatives(api, nodes, required, node):
    for uuid, flag in zip(nodes.values(), ("MMX", "SSE", "AVX"), strict=True):
        api.set_on_provider(uuid, "traits", [f"HW_CPU_X86_{flag}"])
    assert placed(api.claim("web", SMALL, required=required)) == node


def test_a_refusal_explains_itself_and_holds_nothing(api, nodes):
    api.set_on_provider(nodes["a"], "traits", ["COMPUTE_STATUS_DISABLED"])
    api.allocate({nodes["b"]: {"VCPU": 3}, nodes["c"]: {"VCPU": 2}}).ok()

    answer = api.claim("web", {"VCPU": 7}, ip_pool="prod")

    why = answer.error["explanation"]
    assert (refusal(answer), answer.error["can_ever_fit"]) == (NO_CAPACITY, True)
    assert {each["rule"]: each["nodes"] for each in why["removed"]} == {
        "disabled": 1,
        "capacity": 2,
    }
    assert (why["nearest"]["node"], why["nearest"]["free"]) == ("c", 6)
    assert api.claim("web", {"VCPU": 9}).error["can_ever_fit"] is False
    assert (names(api), used(api)) == ([], {"b": 3, "c": 2})
    assert placed(api.claim("db", SMALL, ip_pool="prod"), "ip") == "192.0.2.10"


@pytest.mark.both_databases
def test_listings_filter_and_page(site, api):
    group = {"name": "g", "policy": "affinity"}
    for name in ("w_1", "wx2", "W%3", "db"):
        api.claim(name, SMALL, **({"group": group} if name[0] == "w" else {})).ok()
    site.as_role("claimer", "team").claim("aa", SMALL).ok()

    assert names(api, "group=g") == names(api, "node=a") == names(api, "prefix=w") == ["w_1", "wx2"]
    assert (names(api, "prefix=w_"), names(api, "prefix=%25")) == (["w_1"], [])
    assert (len(names(api, "state=HELD")), names(api, "state=lapsed")) == (4, [])
    first = api.get("/claims?project=*&limit=3").ok()
    api.delete("/claims/w_1").ok()  # The very claim that the page ended on.
    second = api.get(f"/claims?project=*&limit=2&after={first['next']}").ok()
    seen = [claim["name"] for claim in first["claims"] + second["claims"]]
    assert (seen, second["next"]) == (["W%3", "db", "w_1", "wx2", "aa"], None)
    assert api.get("/claims?nod=a").status == api.get("/claims?limit=0").status == 400


def test_pool_is_taken_for_a_node_pool(api):
    refused = api.claim("web", {"VCPU": 1}, pool="gold")
    assert (refused.status, '"required": ["CUSTOM_POOL_' in refused.detail) == (400, True)
