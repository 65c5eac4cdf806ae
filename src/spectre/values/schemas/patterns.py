"""What a pattern costs to compile and to match, and matching it under the meter."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any

from spectre.errors import quote
from spectre.values.caching import cached_property
from spectre.values.meter import REFUSED_PIECE, TooCostly, charge, charge_once, pace
from spectre.values.portable import MIB
from spectre.values.schemas.automata import count_states
from spectre.values.schemas.compiled import MATCHING_BYTES, cached_validator, compile_schema
from spectre.values.schemas.pattern_syntax import (
    Atom,
    Choice,
    Edge,
    Part,
    Repeat,
    is_wide,
    lengths,
    parse,
    properties_in,
)

MAX_PATTERN_BYTES, MAX_DOCUMENT_PATTERN_BYTES = 16 * MIB, 48 * MIB
COMPILE_BYTE, READ_CHARACTER, MATCH_TEXT = 6, 4_000, 400
"""Units of work, as are those that follow."""
_MATCH_BYTE, _MATCH_STATE, _QUICK_BYTE, _COUNT_STATES = 150, 15, 4, 40_000_000
_ENGINE_LIMIT_BYTES = 10 * MIB
_CHARACTER_BYTES, _STATE_BYTES, _WIDE_BYTES, _PROPERTY_BYTES, _FOLDING_BYTES = 800, 80, 1_200, 55_000, 700_000
_MOST_AUTOMATON_STATES, _AUTOMATON_STATE_BYTES = 8_000, 2_048
_ASCII_BYTES, _CONTINUATION_BYTES = 128, 64
_FLAGS = re.compile(r"\(\?[a-zA-Z-]+[:)]")
_FOLDED_RANGES = re.compile(r"\\[pPSWD]|\[\^|-\s*(?:\\[xuU]|[^\x00-\x7f])")


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        self._has_flags = bool(_FLAGS.search(text))
        self._tree = parse(text) if len(text) * _CHARACTER_BYTES <= MAX_PATTERN_BYTES else None
        self._is_anchored = bool(
            self._tree and not self._has_flags and all(branch[:1] == [Edge("^")] for branch in self._tree.branches)
        )
        self._rates: dict[int, int] = {}
        self._states: dict[bool, int | None] = {}

    @cached_property
    def size(self) -> int:
        """An estimate of its compiled size in bytes, raised for syntax that is slow to compile."""
        text = self.text
        if self._tree:
            size = _compiled_bytes(self._tree)
        else:
            size = min((_atom_bytes(text) + len(text) * _STATE_BYTES) * self._copies, _ENGINE_LIMIT_BYTES)
        # The engine reads the whole pattern again for each class such as \d, which it first writes out.
        classes, spaces = len(re.findall(r"\\[dDwWsSc]", text)), len(re.findall(r"\\[sS]", text))
        size += 16 * classes * (len(text) + 3 * classes + 25 * spaces)
        if self._has_flags:
            size += _FOLDING_BYTES * len(_FOLDED_RANGES.findall(text))
        return size + len(text) * _CHARACTER_BYTES + properties_in(text) * _PROPERTY_BYTES

    @cached_property
    def _copies(self) -> int:
        """For a pattern that could not be read: as if each count repeated all of it."""
        numbers = re.findall(r"[0-9]+", re.sub(r"\s|#.*", "", self.text.partition("{")[2]))
        numbers += re.findall(r"[0-9]+", self.text.partition("{")[2]) if "#" in self.text else []
        counts = sorted(int(number.lstrip("0")[:10] or 1) for number in numbers)
        return prod(counts[-30:])

    def units_per_byte(self, length: int = 2**30) -> int:
        """At worst, for a text of up to so many characters."""
        bits = length.bit_length()
        if bits not in self._rates:
            if self._tree is None:
                states = min(len(self.text) * self._copies, _ENGINE_LIMIT_BYTES // 20)
            elif self._is_anchored:
                states = sum(_active_from_start(branch, 2**bits) for branch in self._tree.branches)
            else:
                states = _active(self._tree, 2**bits)
            self._rates[bits] = _MATCH_BYTE + states * _MATCH_STATE
        return self._rates[bits]

    @cached_property
    def _reach(self) -> int:
        """The most characters that the engine reads."""
        most = lengths(self._tree)[1] if self._tree and self._is_anchored else None
        return 2**30 if most is None else most + 1

    def matches(self, texts: Sequence[str]) -> list[bool]:
        charge_once(self, len(self.text) * READ_CHARACTER * 4)
        charge(len(texts) * MATCH_TEXT)
        sizes = [len(text) if text.isascii() else len(text.encode()) for text in texts]
        read = [min(size, 4 * self._reach) for size in sizes]
        longest = max(map(len, texts), default=0)
        rate = self.units_per_byte(longest)
        ascii = all(map(str.isascii, texts))
        states = self._automaton_states(ascii) if sum(read) * rate > _COUNT_STATES // 10 else None
        validator, verdicts = self._validator(states), []
        # In a small automaton, each state meets each kind of byte for the first time only once.
        slow_bytes = sum(read) if states is None else states * (_ASCII_BYTES if ascii else _CONTINUATION_BYTES)
        for text, size, reached in zip(texts, sizes, read, strict=True):
            units = min(reached, slow_bytes) * rate + size * _QUICK_BYTE
            if units > REFUSED_PIECE:
                message = f"matching {quote(self.text)} could take too long on {len(text):,} characters"
                raise TooCostly.at("", "too_costly", f"{message}; use a simpler pattern or a shorter text")
            charge(units)
            slow_bytes -= min(reached, slow_bytes)
            verdicts.append(validator.is_valid(text))
        return verdicts

    def _validator(self, states: int | None) -> Any:
        schema, units = {"pattern": self.text}, self.size * COMPILE_BYTE
        if units > REFUSED_PIECE:
            raise TooCostly.at("", "too_costly", f"the pattern {quote(self.text)} takes too long to compile")
        if states is None:
            return cached_validator(b"pattern " + self.text.encode(), schema, units, self.size + MATCHING_BYTES)
        room = states * _AUTOMATON_STATE_BYTES + self.size + MIB
        key = f"pattern with {room} bytes {self.text}".encode()
        return cached_validator(key, schema, units, self.size + 2 * room, automaton_bytes=room)

    def _automaton_states(self, ascii: bool) -> int | None:
        """How many states its automaton has, if it is known to have few."""
        if self._tree is None or self._has_flags:
            return None
        units = _COUNT_STATES + 2 * self.size * COMPILE_BYTE
        charge_once((self, ascii), units)
        if ascii not in self._states:
            pace(units)
            states = count_states(self._tree, self._is_anchored, ascii, _ascii_taken_by)
            self._states[ascii] = states if states and states <= _MOST_AUTOMATON_STATES else None
        return self._states[ascii]


def _ascii_taken_by(atom: str) -> set[str]:
    return set(filter(compile_schema({"pattern": f"^(?:{atom})$"}, "").is_valid, map(chr, range(128))))


def _atom_bytes(atom: str) -> int:
    if properties := properties_in(atom):
        return _PROPERTY_BYTES + min(properties - 1, 3) * _PROPERTY_BYTES // 5 + len(atom) * _STATE_BYTES
    if is_wide(atom):
        return _WIDE_BYTES * (2 if "\\S" in atom else 1) + len(atom.encode()) * _STATE_BYTES // 2
    return _STATE_BYTES + 8 * len(atom)


def _compiled_bytes(part: Part) -> int:
    match part:
        case Atom(text):
            return _atom_bytes(text)
        case Edge():
            return _STATE_BYTES
        case Choice(branches):
            return sum(_STATE_BYTES + sum(map(_compiled_bytes, branch)) for branch in branches)
        case Repeat():
            return (_STATE_BYTES + _compiled_bytes(part.part)) * max(part.least, part.most or 1)


def _active(part: Part, length: int) -> int:
    """The most states that the engine can be in at once, within a text of this length."""
    match part:
        case Atom() | Edge():
            return 1
        case Choice(branches):
            return 2 + sum(1 + sum(_active(inner, length) for inner in branch) for branch in branches)
        case Repeat():
            copies = max(part.least, part.most or 1)
            if isinstance(part.part, Atom):
                copies = min(copies, length + 1)
            return copies * _active(part.part, length) + max(copies - part.least, 1)


def _active_from_start(parts: list[Part], length: int) -> int:
    """Until the first part whose length varies, and in that part too, a repeat is in only one copy at a time."""
    states, aligned = 1, True
    for part in parts:
        if aligned and isinstance(part, Repeat) and len(set(lengths(part.part))) == 1 and lengths(part.part)[0]:
            states += 2 * _active(part.part, length) + 1
        else:
            states += _active(part, length)
        aligned = aligned and len(set(lengths(part))) == 1
    return states
