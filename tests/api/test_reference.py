"""api-ref/ and /openapi.json describe the service as it is."""

import re
from importlib import import_module
from pathlib import Path

import openapi_spec_validator
import pytest
from jsonschema import Draft202012Validator

from placement.api.openapi import template
from placement.api.routing import ROUTES
from placement.api.versions import LATEST
from tests.support import source
from tests.support.api import holding

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = ROOT / "api-ref"


@pytest.fixture(scope="module")
def generator():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(REFERENCE)
        import_module("generator.pages")
        import_module("generator.tour")
        return import_module("generator")


@pytest.fixture(scope="module")
def examples(generator):
    return generator.tour.take()


@pytest.fixture
def document(site):
    return site.as_role("reader").get("/openapi.json", version=None).ok()


def faults(document, described, value):
    schema = described["content"]["application/json"]["schema"]
    validator = Draft202012Validator(
        schema | {"components": document["components"]},
        format_checker=Draft202012Validator.FORMAT_CHECKER,
    )
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]


def test_every_route_has_an_example(generator, examples):
    assert generator.pages.without_example(examples) == [], "Add to api-ref/generator/tour.py."


def test_the_reference_is_up_to_date(generator, examples):
    written = {path.name: path.read_text() for path in generator.generated_files()}
    fresh = generator.pages.render(examples)
    stale = [name for name in written | fresh if written.get(name) != fresh.get(name)]
    assert stale == [], "Run tox -e api-ref."


def test_the_overview_lists_exactly_the_error_codes_that_exist():
    listed = re.findall(r"^\| `(placement\.[a-z_.]+)`", (REFERENCE / "README.md").read_text(), re.M)
    assert set(listed) == source.error_codes()


def test_the_document_is_valid_openapi_and_has_every_route(document):
    openapi_spec_validator.validate(document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    described = {(m.upper(), path) for path, item in document["paths"].items() for m in item}
    assert described == {(route.method, template(route)) for route in ROUTES}


def test_every_example_conforms_to_the_document(document, examples):
    for example in (each for each in examples if each.version == LATEST):
        operation = document["paths"][template(example.route)][example.route.method.lower()]
        if isinstance(example.body, dict | list):
            assert faults(document, operation["requestBody"], example.body) == [], example.path
        response = operation["responses"][str(example.answer.status)]
        if example.answer.headers.get("content-type") == "application/json":
            assert faults(document, response, example.answer.json) == [], example.path


def test_the_document_takes_the_bodies_that_the_service_takes(document, api, node):
    one = {"VCPU": 1}
    for path, takes, body in [
        ("/claims/{name}", True, {"resources": {"vcpu": "2", "MEMORY_MB": "1G"}, "hold": "1h 30m"}),
        ("/claims/{name}", True, {"resources": one, "nodes": "pve1", "numa": "no", "hold": None}),
        ("/claims/{name}", True, {"resources": one, "randomize": False, "hold": 60, "seed": "7"}),
        ("/claims/{name}", False, {"resources": {}}),
        ("/claims/{name}", False, {"resources": {"VCPU": 1.5}}),
        ("/claims/{name}", False, {"resources": one, "hold": 0}),
        ("/claims/{name}", False, {"resources": one, "strategy": "best"}),
        ("/claims/{name}", False, {"resources": one, "colour": "red"}),
        ("/allocations/{consumer_uuid}", True, holding({node: {"VCPU": 1.0}})),
        ("/allocations/{consumer_uuid}", False, holding({node: {"VCPU": "1"}})),
        ("/allocations/{consumer_uuid}", False, holding({node: {"vcpu": 1}})),
        ("/allocations/{consumer_uuid}", False, holding({node: {}})),
        ("/allocations/{consumer_uuid}", False, holding({"pve1": one})),
    ]:
        described = document["paths"][path]["put"]["requestBody"]
        assert (faults(document, described, body) == []) == takes, body
        sent = path.format(name="web", consumer_uuid=node)
        assert (api.put(sent, body).status < 400) == takes, body
        api.delete(sent)
