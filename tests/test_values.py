import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import values
from tests.gateway.json_texts import ARGUMENTS

HUGE = b"9" * 5000


@given(ARGUMENTS)
def test_cleaning_changes_only_spaces_and_needless_escapes(texts):
    sent, stored = texts
    assert values.clean(sent, 64)[0] == stored
    assert values.clean(stored, 64)[0] == stored


def depth(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


_bracket_text = st.text('[]{}"\\', max_size=6)


@given(
    st.recursive(
        _bracket_text,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_bracket_text, inner, max_size=3),
    )
)
def test_depth_is_counted_exactly_whatever_the_strings_hold(value):
    text = json.dumps([[value]]).encode()
    levels = depth(value) + 2
    assert values.clean(text, levels)[1] == [[value]]
    with pytest.raises(ValueError, match="levels deep"):
        values.clean(text, levels - 1)


@pytest.mark.parametrize("beside", [b"1", HUGE], ids=["alone", "after a huge integer"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'"\xfc"', "0xFC"),
        (b'"\xed\xa0\x80"', "0xED"),
        (rb'"\ud800"', "lone surrogate"),
        (rb'"\uDC00\uD800"', "lone surrogate"),
        (b"NaN", "NaN"),
        (b"-Infinity", "Infinity"),
        (b"1e400", "too large for a float"),
        (b"-1" + b"0" * 400 + b".0", "too large for a float"),
        (b"1" + b"0" * 30_000 + b"e-29990", "Ruby may misread"),
        (b"0." + b"0" * 30_000 + b"1e30001", "Ruby may misread"),
        (b'{"a":1,"a":2}', "same key twice"),
        (rb'{"a":":","\u0061":2}', "same key twice"),
        (b"1,", "not valid JSON"),
        (b'"a\nb"', "not valid JSON"),
        (b"[[]," * 100_000 + b"1" + b"]" * 100_000, "deep"),
        (b"[[]," * 100_000, "deep|not valid JSON"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_would_break_a_worker_is_refused_with_the_cause(beside, text, cause):
    with pytest.raises(ValueError, match=cause):
        values.clean(b"[%b,%b]" % (beside, text), 64)


def test_an_escaped_backslash_is_not_taken_for_a_surrogate():
    with pytest.raises(ValueError, match="NaN"):
        values.clean(rb'["\\ud800","\ud83d\ude00",NaN]', 64)


def test_long_digits_in_a_string_or_an_integer_are_no_float():
    text = b'["%b.5",%b,1.50]' % (HUGE, HUGE)
    assert values.clean(text, 64)[0] == text


def test_integers_of_any_size_are_loaded_exactly():
    assert values.load(b"[%b,1.5]" % HUGE) == [10**5000 - 1, 1.5]


def test_cut_off_text_full_of_quotes_is_refused_in_one_pass():
    # Scanning again from every quote would take hours.
    with pytest.raises(values.NotJSON, match="truncated"):
        values.clean(b'["' + b'\\"' * 2_000_000, 64)
