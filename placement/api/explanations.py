"""The `explanation` of candidates."""

from marshmallow import Schema, fields

from placement.api.routing import about


class RemovalView(Schema):
    rule = about("A stable name, such as `required`, `disabled` or `capacity`.", fields.String())
    reason = fields.String()
    nodes = about("How many it removed, of those that earlier rules left.", fields.Integer())


class NearestMiss(Schema):
    node = fields.String()
    resource_class = fields.String()
    asked = fields.Integer()
    free = fields.Integer()
    capacity = fields.Integer()
    used = fields.Integer()
    unallocated = about(
        "More than `free` where a storage holds data that no allocation stands for.",
        fields.Integer(),
    )


class ScoreParts(Schema):
    node = fields.String()
    score = fields.Float()
    parts = about(
        "The figures that the strategy used.", fields.Dict(fields.String(), fields.Float())
    )


class ExplanationView(Schema):
    summary = about("The rest, as one sentence.", fields.String())
    nodes = about("How many nodes there are.", fields.Integer())
    fit = about("How many of them have a candidate.", fields.Integer())
    removed = fields.List(fields.Nested(RemovalView))
    nearest = about(
        "Of the nodes that lack only capacity, the one that lacks least. A node that has none of "
        "a class, such as a GPU, comes last.",
        fields.Nested(NearestMiss, allow_none=True),
    )
    strategy = fields.String()
    scores = about("One for each candidate, in order.", fields.List(fields.Nested(ScoreParts)))
