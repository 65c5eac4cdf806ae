"""Strategies for portable values."""

from hypothesis import strategies as st


def portable(integers=None):
    integers = st.integers(-(2**63), 2**64 - 1) if integers is None else integers
    scalars = st.none() | st.booleans() | integers | st.floats(allow_nan=False, allow_infinity=False) | st.text()
    return st.recursive(
        scalars,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
        max_leaves=12,
    )


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value
