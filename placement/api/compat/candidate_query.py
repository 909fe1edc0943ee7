"""The query string of `GET /allocation_candidates`, and what it asks of the scheduler."""

import re
from functools import lru_cache
from typing import Any

from marshmallow import Schema, ValidationError, fields
from marshmallow.validate import Length, OneOf

from placement.api.compat.query_fields import (
    Aggregates,
    Pairs,
    Repeated,
    Traits,
    read_group,
)
from placement.api.compat.values import Uuid
from placement.api.parsing import RECENT_QUERIES
from placement.api.routing import Parameters, about
from placement.api.versions import needs, since, until
from placement.config.scheduling import Randomize, Weights
from placement.errors import Invalid, listing
from placement.forms import Amounts, Choice, Count, Flag
from placement.ledger.vocabulary import Vocabulary
from placement.scheduler.names import DISABLED
from placement.scheduler.query import Group, Query
from placement.scheduler.strategies import STRATEGIES
from placement.scheduler.trait_terms import ANY_OF, read_terms

NESTED_PROVIDERS = 29
RESOURCELESS_GROUPS = 36
MAX_GROUPS = 64
MAX_SLOTS = 128
BAD_VALUE = "placement.query.bad_value"

_GROUP_KEY = re.compile("(?:resources|required|member_of|in_tree)(.*)")
_NUMBER, _WORD = re.compile("[1-9][0-9]*"), re.compile("[a-zA-Z0-9_-]{1,64}")


class Limit(Repeated):
    def _deserialize(self, value: list[str], *_: Any, **__: Any) -> int:
        if not _NUMBER.fullmatch(value[0]):
            raise ValidationError("Must be a whole number, 1 or more.")
        return int(value[0][:18])


class First(Repeated):
    def _deserialize(self, value: list[str], *_: Any, **__: Any) -> str:
        return value[0]


class Subtrees(Repeated):
    def _deserialize(self, value: list[str], *_: Any, **__: Any) -> set[frozenset[str]]:
        return {frozenset(map(str.strip, text.split(","))) for text in value}


def _numbered(name: str, first: int, field: fields.Field[Any]) -> fields.Field[Any]:
    return since(first, until(32, _suffixed(name, _NUMBER, "a number", field)))


def _named(name: str, field: fields.Field[Any]) -> fields.Field[Any]:
    return since(33, _suffixed(name, _WORD, "up to 64 letters, digits, `_` and `-`", field))


def _suffixed(
    name: str, pattern: re.Pattern[str], spelling: str, field: fields.Field[Any]
) -> fields.Field[Any]:
    field.data_key = name + "{suffix}"
    field.metadata = {**field.metadata, "suffix": pattern}
    return about(f"`{name}` of a group that one provider serves. The suffix is {spelling}.", field)


class CandidateQuery(Schema):
    resources = about("Amounts, as in `VCPU:2,MEMORY_MB:4096,DISK_GB:20`.", Pairs())
    limit = since(16, about("How many of the best to return.", Limit()))
    required = since(17, about("Traits: `A,B`; from 1.22 `!C`; from 1.39 `in:D,E`.", Traits()))
    member_of = since(
        21, about("`UUID`, `in:UUID,UUID`; from 1.32 either after `!`.", Aggregates())
    )
    in_tree = since(31, about("Only from the tree of this provider.", Uuid()))
    numbered_resources = _numbered("resources", 25, Pairs())
    numbered_required = _numbered("required", 25, Traits())
    numbered_member_of = _numbered("member_of", 25, Aggregates())
    numbered_in_tree = _numbered("in_tree", 31, Uuid())
    named_resources = _named("resources", Pairs())
    named_required = _named("required", Traits())
    named_member_of = _named("member_of", Aggregates())
    named_in_tree = _named("in_tree", Uuid())
    group_policy = since(
        25,
        about(
            "Whether suffixed groups may share a provider. Required with two or more.",
            First(validate=OneOf(["none", "isolate"])),
        ),
    )
    root_required = since(35, about("Traits of the root: `A,!B`.", Repeated()))
    same_subtree = since(
        36, about("Suffixes of groups whose providers must lie under one of them.", Subtrees())
    )
    strategy = about("How to score. The config sets the default.", Choice(STRATEGIES))
    randomize = about("`false`, `ties`, `top:N` or `true`.", Randomize())
    seed = about("Repeats a random order.", Count(0, 2**63 - 1))
    weights = about("For `weighted`, as in `MEMORY_MB:2,DISK_GB:1`.", Pairs(Weights()))
    keep_room_for = about(
        "For `keep_room`: the large shape, as in `VCPU:14,MEMORY_MB:49152`.",
        Pairs(Amounts(validate=Length(1))),
    )
    explain = about("Adds `explanation`.", Flag())


@lru_cache(RECENT_QUERIES)
def to_query(given: Parameters, version: int, vocabulary: Vocabulary) -> Query:
    suffixes = dict.fromkeys(key[1] for key in map(_GROUP_KEY.match, given) if key)
    if len(suffixes) > MAX_GROUPS:
        raise Invalid(f"A query may have at most {MAX_GROUPS} groups.")
    groups = tuple(read_group(given, suffix, vocabulary) for suffix in suffixes)
    root_required, root_forbidden = _root_traits(given.get("root_required", []), vocabulary)
    subtrees = given.get("same_subtree", ())
    _check_groups(groups, frozenset().union(*subtrees), version)
    if sum(map(bool, suffixes)) > 1 and "group_policy" not in given:
        raise Invalid("With two or more suffixed groups, give group_policy=none or isolate.")
    named = root_required.union(root_forbidden, *(c for group in groups for c in group.required))
    query = Query(
        groups,
        isolate=given.get("group_policy") == "isolate",
        same_subtree=tuple(subtrees),
        root_required=root_required,
        root_forbidden=root_forbidden,
        one_provider_per_tree=version < NESTED_PROVIDERS,
        skip_disabled="none" if DISABLED in named - root_forbidden else "managed",
        skip_set_aside=True,
    )
    if len(query.slots) > MAX_SLOTS or len(query.totals) > MAX_SLOTS:
        raise Invalid(f"A query may ask for at most {MAX_SLOTS} classes and groups in all.")
    return query


def _root_traits(
    values: list[str], vocabulary: Vocabulary
) -> tuple[frozenset[str], frozenset[str]]:
    if not values:
        return frozenset(), frozenset()
    if len(values) > 1:
        raise Invalid("root_required may be given only once.", code="placement.query.duplicate_key")
    if values[0].startswith(ANY_OF):
        raise Invalid("root_required: in: is not available here.")
    try:
        terms = read_terms(values)
    except ValueError as error:
        raise Invalid(f"root_required: {error}") from None
    vocabulary.check_terms("root_required", terms, BAD_VALUE)
    return frozenset().union(*terms.required), terms.forbidden


def _check_groups(groups: tuple[Group, ...], in_subtrees: frozenset[str], version: int) -> None:
    empty = {group.suffix for group in groups if not group.resources}
    allowed = version >= RESOURCELESS_GROUPS
    if len(empty) == len(groups):
        code = "placement.query.missing_value" if allowed else None
        raise Invalid("Ask for something, as in resources=VCPU:2,MEMORY_MB:4096.", code=code)
    if unknown := in_subtrees - {group.suffix for group in groups if group.suffix}:
        detail = f"same_subtree names {listing(map(repr, unknown))}, which is no group's suffix."
        raise Invalid(detail, code=BAD_VALUE)
    if stray := empty - in_subtrees:
        hint = "" if allowed else f" {needs(RESOURCELESS_GROUPS)}"
        raise Invalid(
            f"{listing(f'resources{suffix}' for suffix in stray)} is missing. "
            f"Only a group named in same_subtree may go without resources.{hint}",
            code=BAD_VALUE if allowed else None,
        )
