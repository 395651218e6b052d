import pytest
from hypothesis import given, strategies as st

from sfw_sandbox._config import units

SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("20m", 1200), ("1h30m", 5400), ("1.5s", 1.5), ("300ms", 0.3), (".5s", 0.5), ("1.s", 1)]
    + [("+2s", 2), ("-2s", -2), (" 3s ", 3), ("0", 0), ("45", 45), ("1m1m", 120)],
)
def test_durations(text, seconds):
    assert units.parse_duration(text, bare_seconds=True) == seconds


@pytest.mark.parametrize(
    "text", ["", "s", ".", "1d", "1h30", "1 s", "1e3s", "1S", "٣s", "1..2s", "nan"]
)
def test_bad_durations(text):
    with pytest.raises(ValueError, match="not a duration"):
        units.parse_duration(text, bare_seconds=True)


@given(st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(list(SECONDS))), min_size=1))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = "".join(f"{number}{unit}" for number, unit in parts)
    expected = sum(number * SECONDS[unit] for number, unit in parts)
    assert units.parse_duration(text, bare_seconds=False) == pytest.approx(expected)


@given(st.integers(1, 10**9))
def test_a_formatted_duration_reads_back(milliseconds):
    text = units.format_duration(milliseconds / 1000)
    assert units.parse_duration(text, bare_seconds=False) == pytest.approx(milliseconds / 1000)


@given(st.integers(0, 10**9), st.integers(1, 3), st.sampled_from(["", "b", "ib"]), st.booleans())
def test_sizes_are_powers_of_1024(number, power, suffix, upper):
    text = f"{number}{' kmg'[power]}{suffix}"
    assert units.parse_size(text.upper() if upper else text, bare_unit=7) == number * 1024**power


@given(st.text(alphabet="0123456789.-+ hmsngkbiµ٣e_\0", max_size=12) | st.text())
def test_any_text_gives_a_number_or_a_value_error(reached, text):
    for parse in (
        lambda: units.parse_duration(text, bare_seconds=True),
        lambda: units.parse_size(text, bare_unit=1),
        lambda: units.parse_count(text),
    ):
        try:
            value = parse()
        except ValueError as error:
            assert str(error).startswith("it ")
        else:
            reached("a number")
            assert isinstance(value, int | float)
            assert any(char in "0123456789" for char in text)
