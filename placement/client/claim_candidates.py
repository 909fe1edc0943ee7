"""Where a new claim could go."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from placement.client.connection import Connection, given
from placement.client.reading import Result


@dataclass(frozen=True, kw_only=True)
class ClaimCandidate(Result):
    node: str
    score: float
    parts: Mapping[str, float]
    """The figures that the strategy used."""
    allocations: Mapping[str, Mapping[str, int]]
    storage: str | None = None


@dataclass(frozen=True, kw_only=True)
class ClaimCandidates(Result):
    candidates: tuple[ClaimCandidate, ...]
    explanation: Mapping[str, Any]


class ClaimCandidateCalls(Connection):
    def claim_candidates(
        self,
        resources: Mapping[str, int | str],
        *,
        name: str | None = None,
        limit: int | None = None,
        **fields: Any,
    ) -> ClaimCandidates:
        """List the places that a new claim with these `fields` could get, best first."""
        query, body = self._scoped(name=name, limit=limit), given(resources=resources, **fields)
        return self._call("POST", "candidates", query=query, body=body).one(ClaimCandidates)
