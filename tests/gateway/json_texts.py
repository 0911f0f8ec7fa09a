"""A strategy for JSON in many spellings. Each example is (as sent, as it must be stored)."""

import json

from hypothesis import strategies as st

_spaces = st.sampled_from(["", "", " ", "\r\n\t"])
_text = st.text(max_size=8) | st.text('"\\/[]{}:,u& <\u2028\x7f\x08😀', max_size=8)
_numbers = st.one_of(
    st.integers().map(str),
    st.integers(-(10**60), 10**60).map(str),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.from_regex(r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,25})?([eE][+-]?[0-9]{1,2})?", fullmatch=True),
    st.just("7" * 5000),
)


@st.composite
def _string(draw, value):
    plain = json.dumps(value, ensure_ascii=False)
    return draw(st.sampled_from([plain, json.dumps(value), plain.replace("/", "\\/")])), plain


@st.composite
def _joined(draw, brackets, items):
    space = draw(_spaces)
    sent = f"{space},{space}".join(item[0] for item in items)
    return brackets % (space + sent + space), brackets % ",".join(item[1] for item in items)


def _arrays(children):
    return st.lists(children, max_size=4).flatmap(lambda items: _joined("[%s]", items))


@st.composite
def _objects(draw, children):
    members = []
    for name, value in draw(st.dictionaries(_text, children, max_size=4)).items():
        key = draw(_string(name))
        members.append((f"{key[0]}{draw(_spaces)}:{value[0]}", f"{key[1]}:{value[1]}"))
    return draw(_joined("{%s}", members))


_scalars = (_numbers | st.sampled_from(["null", "true", "false"])).map(lambda t: (t, t)) | _text.flatmap(
    _string
)
_values = st.recursive(_scalars, lambda children: _arrays(children) | _objects(children), max_leaves=12)
ARGUMENTS = _arrays(_values).map(lambda pair: (pair[0].encode(), pair[1].encode()))
