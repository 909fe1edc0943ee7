"""Turns scores into an order: penalties first, then the score, then name or chance."""

import numpy as np

from placement.scheduler.provider_index import ProviderIndex, Rows, Vector
from placement.scheduler.query import Preference

_DEMERIT = 4.0  # Outweighs any score, and the lift that `top:N` gives.


def best_first(
    index: ProviderIndex,
    roots: Rows,
    scores: Vector,
    preference: Preference,
    most: int | None = None,
) -> Rows:
    """Return the positions of the best `most` entries, which must come in the order of their roots'
    names.
    """
    shuffle = preference.randomize
    handicap = _handicaps(index, roots, preference)
    if shuffle.kind == "false":
        return _lowest(handicap - scores, most)
    chance = np.random.default_rng(preference.seed)
    if shuffle.kind == "true":
        return _lowest(handicap - chance.random(len(roots)), most)
    if shuffle.kind == "ties":
        mixed = chance.permutation(len(roots))
        return mixed[_lowest((handicap - scores)[mixed], most)]
    order = _lowest(handicap - scores, None)
    _, first_seen = np.unique(roots[order], return_index=True)
    leaders = roots[order[np.sort(first_seen)[: shuffle.top]]]
    lift = np.zeros(index.size)
    lift[leaders] = 1 + chance.random(len(leaders))
    return order[_lowest((handicap - lift[roots])[order], most)]


def _handicaps(index: ProviderIndex, roots: Rows, preference: Preference) -> Vector | float:
    if not preference.penalties:
        return 0.0
    by_root = np.zeros(index.size)
    for uuid, count in preference.penalties.items():
        if uuid in index.row:
            by_root[index.row[uuid]] = count * _DEMERIT
    return by_root[roots]


def _lowest(keys: Vector, most: int | None) -> Rows:
    """Argsort stably, without sorting what will be dropped."""
    if most is None or most >= len(keys):
        return keys.argsort(kind="stable")
    if most == 1:
        return np.array([keys.argmin()])
    contenders: Rows = (keys <= np.partition(keys, most - 1)[most - 1]).nonzero()[0]
    return contenders[keys[contenders].argsort(kind="stable")[:most]]
