"""Trimming a protobuf message must keep every other byte."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillage.engine.host.schema import split


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


others = st.builds(field, st.integers(5, 5000), st.binary(max_size=300) | st.integers(0, 2**64 - 1))


@given(st.dictionaries(st.text("abç", max_size=3), st.binary(max_size=300)), st.lists(others), st.data())
def test_a_trimmed_message_has_the_chosen_entries_and_all_other_fields(types, rest, data):
    entries = {name: field(2, field(1, name.encode()) + field(2, body)) for name, body in types.items()}
    chosen = {name for name in types if data.draw(st.booleans())}
    parts = split(b"".join([*rest[:1], *entries.values(), *rest[1:]]), {2}, 4)
    assert parts.trimmed(chosen | {"absent"}) == b"".join(
        [*rest, *(entries[name] for name in sorted(chosen))]
    )
    assert parts.trimmed(None) == b"".join([*rest, *entries.values()])


@given(st.binary(max_size=40))
def test_other_bytes_are_refused_or_kept_whole(message):
    try:
        parts = split(message, {2}, 4)
    except ValueError:
        return
    assert sorted(parts.trimmed(None)) == sorted(message)


def test_a_reply_with_diagnostics_is_not_remembered():
    with pytest.raises(ValueError, match="diagnostics"):
        split(field(4, b"broken"), {2}, 4)
