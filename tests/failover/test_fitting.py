"""The packing behind every answer, against brute force."""

import random
from itertools import product

import numpy as np

from placement.planning.failover.fitting import Kind, Problem


def random_problem(chance):
    nodes = chance.randint(2, 4)
    kinds = [
        (
            Kind(
                (chance.randint(1, 9), chance.randint(0, 5)),
                tuple(n for n in range(nodes) if chance.random() < 0.9),
                frozenset(["g"] if chance.random() < 0.15 else []),
            ),
            chance.randint(1, 2),
        )
        for _ in range(chance.randint(1, 4))
    ]
    roomy = chance.choice([1, 1, 4])
    free = np.array([[chance.randint(2, most * roomy) for _ in range(nodes)] for most in (18, 10)])
    return kinds, free.astype(float)


def is_valid(items, nodes, free):
    left, apart = free.copy(), [node for kind, node in zip(items, nodes, strict=True) if kind.apart]
    for kind, node in zip(items, nodes, strict=True):
        left[:, node] -= kind.needs
    allowed = all(node in kind.hosts for kind, node in zip(items, nodes, strict=True))
    return allowed and left.min() >= 0 and len(apart) == len(set(apart))


def test_small_problems_are_solved_exactly_and_the_bound_never_lies():
    chance, seen = random.Random(1), set()
    for _ in range(400):
        kinds, free = random_problem(chance)
        problem = Problem(kinds, free.shape[1], 2)
        quick = problem.quick(free)
        fit = problem.thorough(free, quick)
        rows, nodes = np.nonzero(fit.placed)
        pairs = [
            (kinds[r][0], n)
            for r, n in zip(rows, nodes, strict=True)
            for _ in range(fit.placed[r, n])
        ]
        items = [kind for kind, count in kinds for _ in range(count)]
        assert is_valid([kind for kind, _ in pairs], [node for _, node in pairs], free)
        assert fit.left == len(items) - len(pairs) <= quick.left
        if fit.left:
            ways = product(*(kind.hosts for kind in items))
            assert not any(is_valid(items, way, free) for way in ways), (kinds, free)
        [is_easy] = Problem.are_easy([problem], free)
        assert not (is_easy and quick.left)
        seen.add((is_easy, bool(quick.left), bool(fit.left)))
    # The bound, the greedy pass and the search each had cases of their own, and so had failure.
    assert len(seen) == 4
