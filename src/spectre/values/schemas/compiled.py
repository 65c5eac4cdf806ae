"""Compiling with jsonschema-rs, and the bounded cache of what was compiled."""

from collections import OrderedDict
from typing import Any

from spectre.errors import Invalid, join
from spectre.values.meter import charge, charge_once, pace
from spectre.values.portable import MIB, Value

CACHE_BYTES = 128 * MIB
SMALL_AUTOMATON_BYTES = 128 * 1024
"""The room that a pattern gets for the states that it builds while matching, unless it is known to need more."""
MATCHING_BYTES = 4 * SMALL_AUTOMATON_BYTES
"""All that such a pattern may keep from matching, for both directions and for backtracking."""

_cache: OrderedDict[bytes, tuple[Any, int]] = OrderedDict()


def compile_schema(schema: Value, at: str, automaton_bytes: int | None = None) -> Any:
    import jsonschema_rs  # only a Program with a schema pays for the import

    options = jsonschema_rs.RegexOptions(dfa_size_limit=automaton_bytes)
    try:
        return jsonschema_rs.Draft202012Validator(schema, offline=True, mask="the value", pattern_options=options)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        reason = str(getattr(error, "message", error))[:300]
        if "regex" in reason:
            reason += " (patterns run in linear time, so they have no lookaround or back-references)"
        raise Invalid.at(join(at, *getattr(error, "instance_path", ())), "invalid_schema", reason) from None


def cached_validator(
    key: bytes, schema: Value, units: int, size: int, at: str = "", automaton_bytes: int = SMALL_AUTOMATON_BYTES
) -> Any:
    """A Meter is charged for compiling it whether or not it is at hand. Threads share the cache without a lock."""
    charge_once(key, units, size)
    if found := _cache.pop(key, None):
        _cache[key] = found
        return found[0]
    pace(units)
    try:
        validator = compile_schema(schema, at, automaton_bytes)
    except Invalid:
        charge(units)  # nothing is kept, so the same schema would take this work again
        raise
    entries = _cache.copy()
    held = size + sum(kept for _, kept in entries.values())
    for oldest, (_, kept) in entries.items():
        if held <= CACHE_BYTES:
            break
        _cache.pop(oldest, None)
        held -= kept
    _cache[key] = (validator, size)
    return validator
