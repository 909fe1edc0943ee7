from collections import Counter

import pytest

from placement.scheduler.query import Shuffle
from tests.scheduler.clusters import asking, device_groups, order, provider, with_devices

NODES = [
    provider(name, VCPU=(used, 16)) for name, used in zip("abcde", (0, 0, 0, 4, 8), strict=True)
]
DRAWS = 1200


def firsts(providers, query, mode, **more):
    shuffle = Shuffle.parse(mode)
    return Counter(
        order(providers, query, 1, randomize=shuffle, seed=n, **more)[0] for n in range(DRAWS)
    )


def assert_uniform(counts, expected):
    assert set(counts) == set(expected)
    mean = DRAWS / len(counts)
    chi_square = sum((count - mean) ** 2 / mean for count in counts.values())
    assert chi_square < 20.5  # One run in a thousand exceeds this with five degrees of freedom.


@pytest.mark.parametrize(
    ("mode", "among"),
    [("false", "a"), ("ties", "abc"), ("top:4", "abcd"), ("top:99", "abcde"), ("true", "abcde")],
)
def test_the_first_candidate_is_drawn_evenly_from_those_that_the_mode_allows(mode, among):
    assert_uniform(firsts(NODES, asking(VCPU=1), mode), among)


@pytest.mark.parametrize(
    ("mode", "rest"), [("ties", ["d", "e"]), ("top:3", ["d", "e"]), ("top:2", ["c", "d", "e"])]
)
def test_what_is_not_shuffled_stays_in_order(mode, rest):
    for seed in range(20):
        assert (
            order(NODES, asking(VCPU=1), randomize=Shuffle.parse(mode), seed=seed)[-len(rest) :]
            == rest
        )


def test_true_is_uniform_over_candidates_not_over_nodes():
    providers = [*with_devices(1, 3), provider("lone", VCPU=8, VGPU=1)]
    expected = ["lone", *(f"pve0+pve0-gpu{number}" for number in range(3))]
    assert_uniform(firsts(providers, device_groups(1), "true"), expected)


def test_top_counts_nodes_not_candidates():
    providers = [provider("a", VCPU=9, DISK_GB=9), provider("a1", "a", DISK_GB=9)]
    providers += [provider("b", VCPU=8, DISK_GB=8), provider("c", VCPU=7, DISK_GB=7)]
    assert_uniform(firsts(providers, asking(VCPU=1, DISK_GB=1), "top:2"), "ab")


@pytest.mark.parametrize("mode", ["ties", "top:5", "true"])
def test_chance_never_overrules_a_demerit(mode):
    assert set(firsts(NODES, asking(VCPU=1), mode, penalties={"a": 1, "c": 2})) <= set("bde")


def test_a_seed_repeats_an_order_and_no_seed_does_not():
    many = [provider(f"pve{number}", VCPU=8) for number in range(30)]
    first, again, unseeded, unseeded_again = (
        order(many, asking(VCPU=1), randomize=Shuffle("true"), seed=seed)
        for seed in (7, 7, None, None)
    )
    assert first == again
    assert unseeded != unseeded_again


@pytest.mark.parametrize("text", ["", "top", "top:0", "top:-1", "top:x", "ties:2", "maybe"])
def test_a_bad_mode_lists_the_good_ones(text):
    with pytest.raises(ValueError, match="false, ties, top:N or true"):
        Shuffle.parse(text)
