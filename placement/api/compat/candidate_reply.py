"""The reply of `GET /allocation_candidates`.

It can hold 50,000 candidates, so it is joined from bytes rather than dumped. The schemas still
say which keys a version has.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import orjson
from marshmallow import Schema, fields
from numpy.typing import NDArray

from placement.api.compat.allocation_bodies import ListedHolding, mappings
from placement.api.compat.candidate_query import NESTED_PROVIDERS
from placement.api.compat.values import ByUuid, Uuid, amounts
from placement.api.explanations import ExplanationView
from placement.api.routing import about, parameters_as_of
from placement.api.versions import since, until
from placement.ledger.vocabulary import standard_first
from placement.scheduler.model import Provider
from placement.scheduler.provider_index import Rows
from placement.scheduler.query import Query
from placement.scheduler.search import Candidates, allocate

ALL_CLASSES_IN_SUMMARIES = 27
_FEW = 50
"""Up to so many candidates, a loop is quicker than arrays."""
_PLACEHOLDER = re.compile(rb"<([0-9]+)>")


class Offer(Schema):
    resources = amounts()


class AllocationRequest(Schema):
    listed = until(11, fields.List(fields.Nested(ListedHolding), data_key="allocations"))
    allocations = since(12, about("By provider UUID.", ByUuid(fields.Nested(Offer))))
    mappings = mappings()


class ResourceSummary(Schema):
    capacity = fields.Integer()
    used = fields.Integer()


class ProviderSummary(Schema):
    resources = about(
        "By class. Before 1.27, only the classes asked for.",
        fields.Dict(fields.String(), fields.Nested(ResourceSummary)),
    )
    traits = since(17, fields.List(fields.String()))
    parent_provider_uuid = since(NESTED_PROVIDERS, Uuid(allow_none=True))
    root_provider_uuid = since(NESTED_PROVIDERS, Uuid())


class AllocationCandidates(Schema):
    allocation_requests = about(
        "Best first. Add the consumer's fields to one, and PUT it to `/allocations/{uuid}`.",
        fields.List(fields.Nested(AllocationRequest)),
    )
    provider_summaries = about(
        "By provider UUID. From 1.29, for the whole tree of each provider used.",
        ByUuid(fields.Nested(ProviderSummary)),
    )
    scores = about("From 0 to 1, one for each candidate, in order.", fields.List(fields.Float()))
    truncated = about("Present, and true, only if the cap left candidates out.", fields.Boolean())
    explanation = about("With `explain=true`.", fields.Nested(ExplanationView))


def render(found: Candidates, version: int, more: Mapping[str, Any]) -> bytes:
    rest = orjson.dumps({"scores": found.scores, **more}, option=orjson.OPT_SERIALIZE_NUMPY)
    # One join, since each copy of a reply of megabytes costs as much as rendering it.
    first, *others = _summaries(found, version) or [b""]
    requests = _requests(found, version)
    head = (b'{"allocation_requests":[', requests, b'],"provider_summaries":{', first[1:])
    return b"".join((*head, *others, b"},", rest[1:]))


def _requests(found: Candidates, version: int) -> bytes | memoryview:
    """Render the allocation requests.

    Candidates whose slots share providers in the same way differ only in their UUIDs.
    """
    choices, uuids = found.choices, found.snapshot.index.uuid_bytes
    if len(choices) > _FEW and (choices == choices[:, :1]).all():
        template = _template(found.query, (0,) * choices.shape[1], version)[0]
        return _filled(template + b",", uuids[choices[:, 0]])[:-1]
    templates: dict[tuple[int, ...], tuple[bytes, list[int]]] = {}
    rendered = []
    for providers in uuids[choices].tolist():
        pattern = tuple(map(providers.index, providers))
        if pattern not in templates:
            templates[pattern] = _template(found.query, pattern, version)
        template, slots = templates[pattern]
        rendered.append(template % tuple(map(providers.__getitem__, slots)))
    return b",".join(rendered)


def _filled(template: bytes, uuids: NDArray[np.bytes_]) -> memoryview:
    """Repeat the template for each UUID, with that in every gap. They all have one length."""
    blank = template.replace(b"%b", bytes(uuids.itemsize))
    lines = np.tile(np.frombuffer(blank, np.uint8), (len(uuids), 1))
    for gap in re.finditer(b"\0+", blank):
        lines[:, gap.start() : gap.end()] = uuids[:, None].view(np.uint8)
    return lines.reshape(-1).data


def _template(query: Query, pattern: tuple[int, ...], version: int) -> tuple[bytes, list[int]]:
    """Build the template of an allocation request.

    `pattern` gives for each slot the first slot with the same provider.
    """
    providers = [f"<{first}>" for first in pattern]
    given = allocate(query, providers)
    served: dict[str, list[str]] = {}
    for slot, provider in zip(query.slots, providers, strict=True):
        if provider not in served.setdefault(slot.group.suffix, []):
            served[slot.group.suffix].append(provider)
    everything = {
        "listed": [{"resource_provider": {"uuid": p}, "resources": r} for p, r in given.items()],
        "allocations": {provider: {"resources": each} for provider, each in given.items()},
        "mappings": served,
    }
    text = orjson.dumps({key: everything[name] for key, name in _keys(version, AllocationRequest)})
    return _PLACEHOLDER.sub(b"%b", text), list(map(int, _PLACEHOLDER.findall(text)))


def _summaries(found: Candidates, version: int) -> list[bytes]:
    snapshot, keys = found.snapshot, _keys(version, ProviderSummary)
    uuids = snapshot.index.uuid_objects[_summarized(found, version)].tolist()
    providers = list(map(snapshot.providers.__getitem__, uuids))
    if version < ALL_CLASSES_IN_SUMMARIES:
        return [_summary(provider, keys, found.query.totals) for provider in providers]
    form = len(keys)  # Versions only ever add keys, and an integer hashes fastest.
    return [
        each.memo.get(form) or each.memo.setdefault(form, _summary(each, keys, each.inventories))
        for each in providers
    ]


def _summarized(found: Candidates, version: int) -> Rows:
    index = found.snapshot.index
    marked = np.zeros(index.size, np.bool_)
    if version < NESTED_PROVIDERS or index.is_flat:
        marked[found.choices] = True
        return marked.nonzero()[0]
    marked[index.root[found.choices]] = True
    return marked[index.root].nonzero()[0]


def _summary(
    provider: Provider, keys: tuple[tuple[str, str], ...], classes: Mapping[str, Any]
) -> bytes:
    """Render one provider's summary, after a comma."""
    everything = {
        "resources": {
            name: {"capacity": inventory.capacity, "used": provider.used.get(name, 0)}
            for name, inventory in provider.inventories.items()
            if name in classes
        },
        "traits": standard_first(provider.traits),
        "parent_provider_uuid": provider.parent_uuid,
        "root_provider_uuid": provider.root_uuid,
    }
    return b"," + orjson.dumps({provider.uuid: {key: everything[name] for key, name in keys}})[1:-1]


@cache
def _keys(version: int, schema: type[Schema]) -> tuple[tuple[str, str], ...]:
    """Return the keys that the schema has in this version, each with its field's name."""
    return tuple((key, str(each.name)) for key, each in parameters_as_of(version, schema).items())
