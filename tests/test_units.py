from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement.units import GIB, MIB, counted, format_duration, parse_duration, parse_size
from tests.support import source

JUNK = st.text(
    st.characters() | st.sampled_from("0123456789.. kmgtibsdhw-+e\0\ud800٣"), max_size=60
)


@pytest.mark.parametrize(
    ("text", "unit", "count"),
    [
        ("8G", MIB, 8192),
        (" 512 mib", MIB, 512),
        ("1.5T", GIB, 1536),
        ("100M", GIB, 1),
        ("40", GIB, 40),
        ("2Gi", MIB, 2048),
        (".5gb", MIB, 512),
    ],
)
def test_sizes(text, unit, count):
    assert parse_size(text, unit) == count


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90m", 5400),
        ("1H 30min", 5400),
        ("2 days", 172800),
        ("45", 45),
        ("0.5h", 1800),
        ("250ms", 0.25),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "1e3", "1,5", "1x", "1h30", "٣", "9" * 5000, "G"])
def test_what_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(text, MIB)
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


@given(JUNK)
def test_any_text_gives_a_sane_number_or_a_value_error(text):
    with suppress(ValueError):
        assert parse_size(text, MIB) >= 0
    with suppress(ValueError):
        assert 0 <= parse_duration(text) < 4e9


@given(st.integers(0, 3599))
def test_a_formatted_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


def test_counts_agree_with_their_words():
    assert [counted(n, "guest") for n in (0, 1, 1200)] == ["0 guests", "1 guest", "1,200 guests"]
    assert [counted(n, "rule is", "rules are") for n in (1, 2)] == ["1 rule is", "2 rules are"]
    assert source.bracketed_plurals() == set()
