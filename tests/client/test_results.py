"""A field that the server does not send would read None for ever, and nothing would fail."""

import dataclasses
import typing

import pytest
from marshmallow import fields

from placement import client
from placement.api.native import claim_view, drains, events, guests, health, jobs, nodes
from placement.api.native.reservations import ReservationView

NOT_FROM_THE_REPLY = {"raw", "items", "is_new"}


def results_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
    for inner in typing.get_args(hint):
        yield from results_in(inner)


def unsent(result, schema):
    for name, hint in typing.get_type_hints(result).items():
        if name in NOT_FROM_THE_REPLY:
            continue
        if (field := schema.fields.get(name)) is None:
            yield f"{result.__name__}.{name}"
            continue
        while not isinstance(field, fields.Nested | None):
            field = getattr(field, "inner", None) or getattr(field, "value_field", None)
        for inner in results_in(hint):
            assert getattr(client, inner.__name__) is inner
            yield from unsent(inner, field.schema)


@pytest.mark.parametrize(
    ("result", "view"),
    [
        (client.Claim, claim_view.ClaimView),
        (client.Drain, drains.DrainView),
        (client.Event, events.EventView),
        (client.Guest, guests.GuestView),
        (client.Health, health.Health),
        (client.Job, jobs.JobView),
        (client.Jobs, jobs.Jobs),
        (client.Node, nodes.NodeView),
        (client.Nodes, nodes.Nodes),
        (client.Reservation, ReservationView),
    ],
)
def test_each_field_of_a_result_is_one_that_the_service_sends(result, view):
    assert list(unsent(result, view())) == []
