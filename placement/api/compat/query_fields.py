"""The syntax of `resources`, `required` and `member_of`, and the request groups they make."""

from collections.abc import Mapping
from typing import Any

from marshmallow import ValidationError, fields

from placement.api.compat.values import canonical_uuid
from placement.api.versions import LATEST
from placement.forms import MAX_INT
from placement.ledger.vocabulary import Kind, Vocabulary
from placement.scheduler.query import Group
from placement.scheduler.trait_terms import ANY_OF, Terms, read_terms

FORBIDDEN_TRAITS = 22
SEVERAL_MEMBER_OF = 24
FORBIDDEN_AGGREGATES = 32
ANY_TRAITS = 39


class QueryText(fields.Field[Any]):
    """A query parameter with a syntax of its own."""

    repeats = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.metadata = {**self.metadata, "repeats": self.repeats}

    def has(self, feature: int) -> bool:
        return bool(self.metadata.get("version", LATEST) >= feature)


class Pairs(QueryText):
    """`NAME:value,NAME:value`, which `inner` then reads as a mapping."""

    def __init__(self, inner: fields.Field[Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.inner = inner

    def _deserialize(self, value: str, *_: Any, **__: Any) -> Any:
        pairs = [item.split(":") for item in value.split(",")]
        if any(len(pair) != 2 for pair in pairs):
            raise ValidationError("Must be like VCPU:2,MEMORY_MB:4096.")
        if self.inner:
            return self.inner.deserialize(dict(pairs))
        return {name.strip(): _amount(name, amount.strip()) for name, amount in pairs}


class Traits(QueryText):
    repeats = True

    def _deserialize(self, value: list[str], *_: Any, **__: Any) -> Terms:
        # Before any-of, only the last of several `required` counts.
        given = value if self.has(ANY_TRAITS) else value[-1:]
        if given[0].startswith(ANY_OF) and not self.has(ANY_TRAITS):
            raise ValidationError("in: is not available.")
        try:
            terms = read_terms(given)
        except ValueError as error:
            raise ValidationError(str(error)) from None
        if terms.forbidden and not self.has(FORBIDDEN_TRAITS):
            raise ValidationError("Forbidden traits are not available.")
        return terms


class Aggregates(QueryText):
    repeats = True

    def _deserialize(self, value: list[str], *_: Any, **__: Any) -> Terms:
        if len(value) > 1 and not self.has(SEVERAL_MEMBER_OF):
            raise ValidationError("May be given only once.")
        clauses, forbidden = [], set[str]()
        for term in value:
            listed = term.removeprefix("!")
            texts = listed[3:].split(",") if listed.startswith("in:") else [listed]
            uuids = frozenset(canonical_uuid(text.strip()) or "" for text in texts)
            if "" in uuids:
                raise ValidationError("Must be UUID, in:UUID,UUID, or either after a !.")
            if listed == term:
                clauses.append(uuids)
            elif self.has(FORBIDDEN_AGGREGATES):
                forbidden |= uuids
            else:
                raise ValidationError("Forbidden aggregates are not available.")
        return Terms(tuple(dict.fromkeys(clauses)), frozenset(forbidden))


class Repeated(QueryText):
    repeats = True

    def _deserialize(self, value: list[str], *_: Any, **__: Any) -> Any:
        return value


def read_group(query: Mapping[str, Any], suffix: str, vocabulary: Vocabulary) -> Group:
    resources = query.get(f"resources{suffix}", {})
    required, forbidden = traits = query.get(f"required{suffix}", Terms())
    member_of, not_member_of = query.get(f"member_of{suffix}", Terms())
    vocabulary.check(Kind.CLASS, resources)
    vocabulary.check_terms(f"required{suffix}", traits)
    in_tree = query.get(f"in_tree{suffix}")
    return Group(suffix, resources, required, forbidden, member_of, not_member_of, in_tree)


def _amount(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and 1 <= int(text) <= MAX_INT):
        raise ValidationError(f"The amount of {name[:80]} must be a whole number, 1 to {MAX_INT}.")
    return int(text)
