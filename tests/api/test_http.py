"""What every route shares: versions, tokens, media types and headers."""

import pytest

from placement.api.openapi import PATH_VARIABLE
from placement.api.routing import ROUTES
from placement.tokens import Role
from tests.support.api import holding

VERSION = "OpenStack-API-Version"
SOME = "11111111-0000-4000-8000-111111111111"
CANDIDATES = "/allocation_candidates?resources=VCPU:1"


def some_path(route):
    return PATH_VARIABLE.sub(SOME, route.path)


def advice(minor):
    return f"Send the header '{VERSION}: placement 1.{minor}'."


@pytest.mark.parametrize(
    ("header", "served"),
    [
        (None, "1.0"),
        ("placement 1.17", "1.17"),
        ("Placement LATEST", "1.39"),
        ("compute 2.1", "1.0"),
        ("compute 2.1, placement 1.4", "1.4"),
    ],
)
def test_the_reply_names_the_version_that_served_it(api, header, served):
    answer = api.get("/resource_providers", headers={VERSION: header})
    assert answer.headers[VERSION.lower()] == f"placement {served}"
    assert answer.headers["vary"] == VERSION.lower()


def test_a_version_that_is_not_served_is_told_from_one_that_is_malformed(api):
    too_new = api.get("/", version="1.40")
    assert too_new.status == 406
    assert (too_new.error["min_version"], too_new.error["max_version"]) == ("1.0", "1.39")
    assert [api.get("/", version=text).status for text in ("1", "1.x", "1.2.3")] == [400] * 3


def test_candidates_need_no_version_header(api, node):
    answer = api.get(CANDIDATES, version=None)
    assert answer.ok()["allocation_requests"][0]["mappings"] == {"": [node]}


def test_every_route_that_a_version_lacks_names_the_header_to_send(api):
    firsts = {}
    for route in sorted(ROUTES, key=lambda route: route.since):
        firsts.setdefault((route.method, some_path(route)), route.since)
    later = {call: first for call, first in firsts.items() if first}
    assert len(later) > 15
    for call, first in later.items():
        answer = api.request(*call, version=f"1.{first - 1}")
        assert answer.status in (404, 405), call
        assert advice(first) in answer.detail, call


@pytest.mark.parametrize(
    ("first", "path"),
    [
        (3, f"/resource_providers?member_of={SOME}"),
        (4, "/resource_providers?resources=VCPU:1"),
        (14, f"/resource_providers?in_tree={SOME}"),
        (18, "/resource_providers?required=HW_CPU_X86_AVX"),
        (16, f"{CANDIDATES}&limit=1"),
        (22, f"{CANDIDATES}&required=!HW_CPU_X86_AVX"),
        (24, f"{CANDIDATES}&member_of={SOME}&member_of={SOME}"),
        (25, f"{CANDIDATES}&resources1=VGPU:1"),
        (31, f"{CANDIDATES}&in_tree={SOME}"),
        (32, f"{CANDIDATES}&member_of=!{SOME}"),
        (33, f"{CANDIDATES}&resources_gpu=VGPU:1"),
        (35, f"{CANDIDATES}&root_required=HW_CPU_X86_AVX"),
        (36, f"{CANDIDATES}&required1=HW_CPU_X86_AVX&same_subtree=1"),
        (38, "/usages?project_id=web&consumer_type=all"),
        (39, f"{CANDIDATES}&required=in:HW_CPU_X86_AVX,HW_CPU_X86_SSE"),
    ],
)
def test_a_query_that_is_too_new_names_the_first_version_that_takes_it(api, first, path):
    refused = api.get(path, version=f"1.{first - 1}")
    assert (refused.status, advice(first) in refused.detail) == (400, True)
    assert api.get(path, version=f"1.{first}").status == 200


def test_a_body_that_is_too_new_names_the_first_version_that_takes_it(api, node):
    provider = f"/resource_providers/{node}"
    child = api.add_provider("child", parent=node)
    aggregates = {"aggregates": [], "resource_provider_generation": 1}
    all_reserved = {"resource_class": "VGPU", "total": 1, "reserved": 1}
    for first, method, path, body in [
        (7, "PUT", "/resource_classes/CUSTOM_NEW", b""),
        (14, "POST", "/resource_providers", {"name": "new", "parent_provider_uuid": node}),
        (19, "PUT", f"{provider}/aggregates", aggregates),
        (26, "POST", f"{provider}/inventories", all_reserved),
        (37, "PUT", f"/resource_providers/{child}", {"name": "c", "parent_provider_uuid": None}),
        (38, "PUT", f"/allocations/{SOME}", holding({node: {"VCPU": 1}})),
    ]:
        refused = api.request(method, path, body, version=f"1.{first - 1}")
        assert (refused.status, advice(first) in refused.detail) == (400, True), refused.detail
        api.request(method, path, body, version=f"1.{first}").ok()


def test_a_group_without_resources_names_the_version_that_allows_one(api):
    path = f"{CANDIDATES}&required1=HW_CPU_X86_AVX"
    assert advice(36) in api.get(path, version="1.35").detail
    assert "header" not in api.get(path).detail


def test_a_plain_mistake_is_not_blamed_on_the_version(api, node):
    for version in ("1.1", "1.19"):
        refused = api.put(f"/resource_providers/{node}/aggregates", ["rack"], version=version)
        assert (refused.status, "header" in refused.detail) == (400, False)
    assert api.get("/resource_providers?nmae=x", version=None).detail.endswith("Did you mean name?")


def test_every_route_asks_for_its_role(site):
    callers = {role: site.as_role(str(role)) for role in (Role.READER, Role.CLAIMER)}
    for route in (route for route in ROUTES if route.role is not None):
        call, version = (route.method, some_path(route)), f"1.{route.until}"
        for token in (None, "wrong"):
            assert site.api.with_token(token).request(*call, version=version).status == 401, call
        for role, caller in callers.items():
            status = caller.request(*call, version=version).status
            assert (status == 403) == (role < route.role), (call, role)


def test_a_token_may_come_as_a_bearer_and_discovery_needs_none(api):
    nobody = api.with_token(None)
    assert nobody.get("/traits", headers={"Authorization": "Bearer admin"}).status == 200
    assert nobody.get("/", headers={"Accept": "text/html"}).ok()["versions"][0]["id"] == "v1.0"


@pytest.mark.parametrize(
    ("accept", "status"),
    [
        ("application/*", 200),
        ("text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2", 200),
        ("text/plain", 406),
        ("application/json;q=0", 406),
    ],
)
def test_replies_are_json_or_nothing(api, accept, status):
    assert api.get("/resource_providers", headers={"Accept": accept}).status == status


def test_a_browser_gets_its_error_as_a_page_with_text_kept_as_text(api):
    page = api.get("/traits/<b>", headers={"Accept": "text/html,*/*;q=0.8"})
    assert (page.status, page.headers["content-type"]) == (404, "text/html; charset=utf-8")
    assert b"&lt;b&gt;" in page.content


@pytest.mark.parametrize(
    ("body", "content_type", "status"),
    [
        (b'{"name": "a"}', "application/json; charset=utf-8", 200),
        (b'\xef\xbb\xbf{"name": "a"}', "application/json", 200),
        (b'{"name": "a"}', "text/plain", 415),
        (b'{"name": "a"}', None, 400),
        (b'{"name": ', "application/json", 400),
        (b"[]", "application/json", 400),
        (b'{"name": "a\\u0000"}', "application/json", 400),
        pytest.param(b" " * 2**21, "application/json", 413, id="huge"),
    ],
)
def test_a_body_must_be_json(api, body, content_type, status):
    answer = api.post("/resource_providers", body, headers={"Content-Type": content_type})
    assert (answer.status, len(api.providers())) == (status, status == 200)


def test_an_error_has_its_request_id_and_from_1_23_a_code(api):
    old, new = (api.get("/nowhere", version=version) for version in ("1.22", "1.23"))
    assert (
        old.error["request_id"] == old.headers["x-openstack-request-id"] != new.error["request_id"]
    )
    assert ("code" in old.error, new.code) == (False, "placement.undefined_code")


def test_a_wrong_method_lists_the_right_ones(api):
    answer = api.delete("/resource_providers")
    assert (answer.status, answer.headers["allow"]) == (405, "GET, POST")


@pytest.mark.parametrize(("host", "root"), [("pve:8778", "http://pve:8778"), ("a_b:80", "")])
def test_a_location_is_a_bare_path_if_the_host_is_no_valid_name(site, host, root):
    headers = {"Host": host, "X-Auth-Token": site.api.token}
    headers["OpenStack-API-Version"] = "placement 1.39"
    made = site.app.test_client().put("/traits/CUSTOM_A", headers=headers)
    assert made.headers["Location"] == f"{root}/traits/CUSTOM_A"


def test_head_and_a_trailing_slash_work(api):
    head = api.request("HEAD", "/resource_providers/")
    assert (head.status, head.content) == (200, b"")
    assert api.request("HEAD", "/traits", version="1.5").status == 404


def test_cache_headers_begin_at_1_15_and_give_the_time_of_the_change(api, node, clock):
    clock.advance(3600)
    path = f"/resource_providers/{node}"
    assert "last-modified" not in api.get(path, version="1.14").headers
    headers = api.get(path, version="1.15").headers
    assert headers["last-modified"] == "Fri, 15 Jan 2027 08:00:00 GMT"
    assert headers["cache-control"] == "no-cache"
