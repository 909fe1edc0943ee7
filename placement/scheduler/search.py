"""The search for candidates, from a query to an ordered result."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from placement.scheduler.arrange import Arrangement, Arranger, slots_interact
from placement.scheduler.frames import Frames, build_frames
from placement.scheduler.names import SHARES
from placement.scheduler.provider_index import Mask, ProviderIndex, Rows, Vector
from placement.scheduler.query import DEFAULT_CAP, Preference, Query, SearchTooLarge
from placement.scheduler.ranking import best_first
from placement.scheduler.scoring_context import Rating, ScoringContext
from placement.scheduler.snapshot import Snapshot
from placement.scheduler.strategies import STRATEGIES

SCORE_DIGITS = 9  # Scores that differ by rounding noise alone must tie.
_TIE_BREAK = 0.1 ** (SCORE_DIGITS + 1)
MAX_CHOICES = 2_000_000
"""Candidates times slots: what bounds the memory of one reply."""

Found = tuple[int, Arrangement]
"""A frame, and one way to fill it."""


@dataclass(frozen=True)
class Candidates:
    """Best first. Candidates are rows of arrays, so that a thousand cost little more than one."""

    snapshot: Snapshot
    query: Query
    roots: Rows
    choices: Rows
    """A line for each candidate, with a provider's row for each slot."""
    scores: Vector
    rating: Rating
    frames: Rows
    """Each candidate's position in `rating`."""
    truncated: bool = False
    """The cap left some out."""

    def __len__(self) -> int:
        return len(self.roots)

    def only(self, indices: list[int]) -> "Candidates":
        """Keep these candidates."""
        arrays = ("roots", "choices", "scores", "frames")
        return replace(self, **{name: getattr(self, name)[indices] for name in arrays})

    def root_uuid(self, index: int) -> str:
        return self.snapshot.index.uuids[int(self.roots[index])]

    def providers(self, index: int) -> list[str]:
        """Return the UUID that serves each of the query's slots."""
        return [self.snapshot.index.uuids[row] for row in self.choices[index].tolist()]

    def allocations(self, index: int) -> dict[str, dict[str, int]]:
        return allocate(self.query, self.providers(index))

    def score_parts(self) -> list[dict[str, Any]]:
        """Return, for each candidate: its node, its score, and the figures behind that."""
        parts = {n: part[self.frames].round(6).tolist() for n, part in self.rating.parts.items()}
        return [
            {
                "node": self.snapshot.at(root).name,
                "score": float(self.scores[index]),
                "parts": {name: values[index] for name, values in parts.items()},
            }
            for index, root in enumerate(self.roots)
        ]


def allocate(query: Query, providers: Iterable[str]) -> dict[str, dict[str, int]]:
    """Return what each provider gives, if these serve the query's slots."""
    allocations: dict[str, dict[str, int]] = {}
    for slot, provider in zip(query.slots, providers, strict=True):
        for name, amount in slot.resources.items():
            given = allocations.setdefault(provider, {})
            given[name] = given.get(name, 0) + amount
    return allocations


def search(
    snapshot: Snapshot,
    query: Query,
    preference: Preference,
    limit: int | None = None,
    cap: int = DEFAULT_CAP,
) -> Candidates:
    index = snapshot.index
    frames = build_frames(snapshot, query)
    rating = Rating(np.zeros(0), {})
    if len(frames.roots):
        rating = STRATEGIES[preference.strategy](
            ScoringContext(snapshot, query, frames, preference)
        )
    scores = rating.scores.clip(0, 1).round(SCORE_DIGITS)
    merits = _with_ties_broken(snapshot, frames, scores, preference)
    bounded = limit is not None and limit <= cap
    truncated = False
    are_candidates = _are_whole(index, frames, query) and _are_distinct(index, frames)
    if are_candidates and (bounded or len(scores) <= cap):
        order = best_first(index, frames.roots, merits, preference, limit)
        choices = np.array([frames.fixed[slot][order] for slot in range(len(query.slots))]).T
    else:
        filler = _Filler(snapshot, query, frames, preference)
        ranked = best_first(index, frames.roots, merits, preference).tolist()
        if bounded and preference.randomize.kind != "true":
            found = list(islice(filler.depth_first(ranked), limit))
        else:
            # A uniform sample, too, needs the whole to draw from.
            found = list(islice(filler.root_by_root(ranked), cap + 1))
            truncated = len(found) > cap
            found = sorted(filler.in_best_frames(found[:cap], scores), key=lambda entry: entry[0])
            kept = np.array([frame for frame, _ in found], np.intp)
            final = best_first(index, frames.roots[kept], merits[kept], preference, limit)
            found = [found[position] for position in final.tolist()]
        order = np.array([frame for frame, _ in found], np.intp)
        choices = np.array([rows for _, rows in found], np.intp).reshape(-1, len(query.slots))
    roots = frames.roots[order]
    return Candidates(snapshot, query, roots, choices, scores[order], rating, order, truncated)


def roots_that_fit(snapshot: Snapshot, query: Query) -> Mask:
    frames = build_frames(snapshot, query)
    fits = np.zeros(snapshot.index.size, np.bool_)
    if _are_whole(snapshot.index, frames, query):
        fits[frames.roots] = True
        return fits
    arranger = Arranger(snapshot, query)
    for frame, root in enumerate(frames.roots):
        fits[root] = fits[root] or any(arranger.arrangements(frames.options_in(frame)))
    return fits


def _with_ties_broken(
    snapshot: Snapshot, frames: Frames, scores: Vector, preference: Preference
) -> Vector:
    """Lower the scores of roots with something to spare, by less than two scores can differ."""
    if not preference.spare:
        return scores
    index = snapshot.index
    offering = np.logical_or.reduce([snapshot.free(name) > 0 for name in preference.spare])
    return scores - _TIE_BREAK * index.roots_with(offering[index.link_provider])[frames.roots]


def _are_whole(index: ProviderIndex, frames: Frames, query: Query) -> bool:
    """Whether every frame is already one valid candidate: the usual case."""
    if len(frames.fixed) < len(query.slots) or slots_interact(query):
        return False
    return not query.one_provider_per_tree or index.parents == {None}


def _are_distinct(index: ProviderIndex, frames: Frames) -> bool:
    # Sharing providers alone are the same candidate for every root that reaches them.
    fixed = frames.fixed.values()
    return not (index.has_trait(SHARES) and all(index.sharing[each].any() for each in fixed))


class _Filler:
    """Streams of candidates from frames, each candidate once."""

    def __init__(
        self, snapshot: Snapshot, query: Query, frames: Frames, preference: Preference
    ) -> None:
        self._frames, self._arranger = frames, Arranger(snapshot, query)
        self._sharing = frozenset(snapshot.index.sharing.nonzero()[0].tolist())
        self._shared_only: dict[Arrangement, list[int]] = {}
        self._choices = 0
        shuffles = preference.randomize.kind != "false"
        self._chance = np.random.default_rng(preference.seed) if shuffles else None

    def depth_first(self, frames: Iterable[int]) -> Iterator[Found]:
        for frame in frames:
            options = self._frames.options_in(frame)
            if self._chance:
                for rows in options:
                    self._chance.shuffle(rows)
            for arrangement in self._arranger.arrangements(options):
                self._choices += len(arrangement)
                if self._choices > MAX_CHOICES:
                    raise SearchTooLarge
                if self._sharing.issuperset(arrangement):
                    self._shared_only.setdefault(arrangement, []).append(frame)
                    if len(self._shared_only[arrangement]) > 1:
                        continue
                yield frame, arrangement

    def root_by_root(self, frames: Iterable[int]) -> Iterator[Found]:
        """Interleave the roots' candidates.

        The roots take turns, so that wherever the stream is cut, each had its share.
        """
        by_root: dict[int, list[int]] = {}
        for frame in frames:
            by_root.setdefault(self._frames.roots[frame], []).append(frame)
        turns = deque(map(self.depth_first, by_root.values()))
        while turns:
            stream = turns.popleft()
            if found := next(stream, None):
                yield found
                turns.append(stream)

    def in_best_frames(self, found: list[Found], scores: Vector) -> Iterator[Found]:
        """Put each candidate in its best frame.

        A candidate that several roots reach scores as the best of them, whoever came first.
        """
        for frame, arrangement in found:
            several = self._shared_only.get(arrangement)
            yield max(several, key=scores.__getitem__) if several else frame, arrangement
