"""The syntax of `required`, for candidates and claims alike: `A,B`, `!C` and `in:D,E`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from placement.scheduler.query import Clauses

ANY_OF = "in:"
_SPACED_NOT = re.compile(r"!\s+")


class Terms(NamedTuple):
    required: Clauses = ()
    forbidden: frozenset[str] = frozenset()

    @property
    def names(self) -> list[str]:
        return sorted(self.forbidden.union(*self.required))

    @property
    def contradiction(self) -> frozenset[str]:
        """The names of a clause that cannot hold, since all of them are forbidden."""
        return next((each for each in self.required if each <= self.forbidden), frozenset())


def read_terms(terms: Iterable[str]) -> Terms:
    """Parse trait terms. Raises `ValueError` with a sentence."""
    clauses, forbidden = [], set[str]()
    for term in terms:
        names = [name.strip() for name in term.removeprefix(ANY_OF).split(",")]
        if not all(name.removeprefix("!") for name in names):
            raise ValueError("Must be names with commas between, none of them empty.")
        negated = {name[1:] for name in names if name.startswith("!")}
        if not term.startswith(ANY_OF):
            forbidden |= negated
            clauses += [frozenset([name]) for name in names if not name.startswith("!")]
        elif negated:
            raise ValueError("in: cannot hold a forbidden trait. Give that apart.")
        else:
            clauses.append(frozenset(names))
    return Terms(tuple(dict.fromkeys(clauses)), frozenset(forbidden))


def read_typed_terms(terms: Iterable[str]) -> Terms:
    """As `read_terms`, in any case and with stray spaces."""
    return read_terms(_SPACED_NOT.sub("!", t.upper()).replace("IN:", ANY_OF, 1) for t in terms)
