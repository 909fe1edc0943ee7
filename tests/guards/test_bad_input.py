"""No request gives a 5xx, and none leaves the ledger inconsistent."""

import copy
import json
import os
import random
import resource
from urllib.parse import quote

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement.api.routing import parameters_as_of
from placement.upkeep import audit
from tests.guards.routes import TABLE, route_of

WORDS = [
    "",
    " ",
    "\0",
    "\ud800",
    "9" * 30,
    "-1",
    "1e999",
    "nan",
    "²",
    "a" * 3000,
    "'\"%s<\n\x1b",
    ":,!",
]
VALUES = [
    *WORDS,
    None,
    True,
    0,
    -1,
    2**31,
    2**63,
    10**40,
    1e308,
    5e-324,
    0.5,
    [],
    [[]],
    {},
    {"": None},
]


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


def with_value(body, path, value, as_key=False):
    changed = {"body": copy.deepcopy(body)}
    *above, last = ("body", *path)
    holder = changed
    for key in above:
        holder = holder[key]
    if as_key:
        holder[value] = holder.pop(last)
    else:
        holder[last] = value
    return json.dumps(changed["body"]).encode()


def spoiled(row, route, some):
    """The row's request with one thing wrong, for every thing: each as a path and a body."""
    path, _, query = row.path.partition("?")
    words = [quote(word, safe="", errors="surrogatepass") for word in WORDS]
    for index, part in enumerate(route.path.split("/")):
        for word in some(words) if part.startswith("<") else ():
            parts = path.split("/")
            yield "/".join([*parts[:index], word, *parts[index + 1 :]]) + f"?{query}", None
    given = dict(pair.split("=") for pair in query.split("&") if pair)
    for key in (*given, *(parameters_as_of(row.version, route.query) if route.query else ())):
        for word in some(words):
            yield f"{path}?{'&'.join(f'{k}={v}' for k, v in (given | {key: word}).items())}", None
    for place in places_in(row.body) if isinstance(row.body, dict | list) else ():
        for value in some(VALUES):
            yield None, with_value(row.body, place, value)
        for word in some(WORDS)[:2] if place and isinstance(place[-1], str) else ():
            yield None, with_value(row.body, place, word, as_key=True)


@pytest.mark.both_databases
def test_every_part_of_every_request_may_be_wrong(busy_lab, backend):
    chance, tried = random.Random(backend), 0
    thorough = os.environ.get("THOROUGH")  # Every value in every place takes minutes.

    def some(values):
        return values if thorough else chance.sample(values, 5)

    api = busy_lab.site.as_role("admin", "owner")
    for row in TABLE:
        for path, body in spoiled(row, route_of(busy_lab.site.app, row), some):
            answer, tried = row.send(api, path, body), tried + 1
            assert answer.status < 500, (row.method, (path or row.path)[:300], body and body[:2000])
    assert tried > 1500
    assert audit.faults(busy_lab.site.ledger) == []


@pytest.mark.both_databases
def test_any_query_is_answered_or_refused(api):
    api.add_provider("gpu", api.add_provider("pve", VCPU=8, traits=["CUSTOM_A"]), VGPU=2)
    stems = ["resources", "required", "member_of", "in_tree", "root_required", "same_subtree"]
    keys = st.builds(
        str.__add__, st.sampled_from(stems), st.sampled_from(["", "", "1", "_a", "0", "é"])
    )
    atoms = [
        "VCPU:1",
        "VGPU:1",
        "CUSTOM_A",
        "!",
        "in:",
        ",",
        ",",
        ":",
        " ",
        "_a",
        "1",
        "9" * 20,
        "\0",
        "\ud800",
    ]
    values = st.lists(st.sampled_from(atoms) | st.text(max_size=2), max_size=4).map("".join)

    @settings(max_examples=150)
    @given(st.lists(st.tuples(keys, values), max_size=3), st.sampled_from([10, 24, 28, 36, 39]))
    def check(pairs, version):
        query = "".join(f"&{quote(k)}={quote(v, errors='surrogatepass')}" for k, v in pairs)
        for path in ("/allocation_candidates", "/resource_providers"):
            answer = api.get(f"{path}?resources=VCPU:1{query}", version=f"1.{version}")
            assert answer.status in (200, 400)

    check()


def test_past_each_limit_the_refusal_names_it_under_a_memory_cap(serve):
    server = serve(workers=1)
    api = server.api
    node = api.add_provider("pve", VCPU=64)
    for number in range(20):
        api.add_provider(f"gpu{number}", node, VGPU=150 + number)
    [worker] = psutil.Process(server.process.pid).children()
    cap = worker.memory_info().data + 300 * 1024**2
    worker.rlimit(resource.RLIMIT_DATA, (cap, cap))

    def groups(amounts):
        wanted = "".join(f"&resources{index + 1}=VGPU:{n}" for index, n in enumerate(amounts))
        return api.get(f"/allocation_candidates?group_policy=none{wanted}")

    claim = {"resources": {"VCPU": 1}}
    refusals = [
        (api.put("/claims/a", b" " * (1024**2 + 1)), 413, "at most 1,048,576 bytes"),
        (api.put("/claims/a", b"[" * 100_000), 400, "not valid JSON"),
        (api.post("/claims", {"claims": [claim | {"name": n} for n in range(501)]}), 400, "500"),
        (groups([1] * 65), 400, "at most 64 groups"),
        (groups([1] * 64), 400, "Ask for fewer groups"),
        (groups(range(100, 121)), 400, "Ask for fewer groups"),
    ]
    for answer, status, cause in refusals:
        assert (answer.status, cause in answer.detail) == (status, True), answer.detail
    assert api.claim("a", {"VCPU": 1}).status == 201
    assert psutil.Process(server.process.pid).children() == [worker]


@pytest.mark.parametrize("depth", [32, 300, 1020])
def test_a_body_that_is_nested_too_deeply_is_refused(api, depth):
    for key in ("hold", "randomize", "status"):
        deep = b'{"resources": {"VCPU": 1}, "%b": %b}' % (key.encode(), b"[" * depth + b"]" * depth)
        refused = api.put("/claims/a", deep)
        assert (refused.status, "at most 32 deep" in refused.detail) == (400, True)


def shouted(value):
    if isinstance(value, dict):
        return {f" {key.upper()} ": shouted(inner) for key, inner in value.items()}
    return list(map(shouted, value)) if isinstance(value, list) else value


def test_every_body_is_read_however_it_was_typed_or_saved(busy_lab):
    api, tried = busy_lab.site.as_role("admin", "owner"), 0
    for row in (row for row in TABLE if isinstance(row.body, dict | list)):
        # Placement's own routes must refuse a key in another case.
        body = shouted(row.body) if route_of(busy_lab.site.app, row).native else row.body
        text = f" {json.dumps(body, indent=2)}\n".replace("\n", "\r\n")
        answer, tried = row.send(api, body=text.encode("utf-8-sig")), tried + 1
        assert answer.status < 400 or answer.status in (404, 409), (row, answer.content)
    assert tried > 20
