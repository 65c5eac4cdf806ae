"""Decoding stored JSON a piece at a time.

No other thread runs during a call of the decoder, and one call for 16 MiB of small lists would take seconds.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from spectre.values.meter import BATCH, pace
from spectre.values.portable import ONE_PIECE_BYTES, Value, decode, decoder, encode

T = TypeVar("T")
_MANY_CONTAINERS = 100_000
_DECODE_BYTE, _SKIP_BYTE = 60, 4  # units of work
_split_list = msgspec.json.Decoder(list[Raw]).decode
_split_map = msgspec.json.Decoder(dict[str, Raw]).decode


def piecewise_decoder(kind: type[T], dec_hook: Callable[[type, Any], Any] | None = None) -> Callable[[bytes], T]:
    at_once = decoder(kind, dec_hook)

    def decode_stored(text: bytes) -> T:
        if len(text) <= ONE_PIECE_BYTES or text.count(b"[") + text.count(b"{") < _MANY_CONTAINERS:
            return at_once(text)
        return msgspec.convert(_in_pieces(memoryview(text)), kind, dec_hook=dec_hook, str_keys=True)

    return decode_stored


def _in_pieces(text: memoryview) -> Value:
    if len(text) <= ONE_PIECE_BYTES or text[0] not in b"[{":
        pace(len(text) * _DECODE_BYTE)
        return decode(text)
    pace(len(text) * _SKIP_BYTE)
    if text[0] == ord("["):
        return list(_members(_split_list(text)))
    entries = _split_map(text)
    return dict(zip(entries, _members(list(entries.values())), strict=True))


def _members(parts: list[Raw]) -> Iterator[Value]:
    remaining = iter(parts)
    while batch := list(islice(remaining, BATCH)):
        if sum(map(len, batch)) <= ONE_PIECE_BYTES // 2:
            yield from _in_pieces(memoryview(encode(batch)))
        else:
            yield from (_in_pieces(memoryview(part)) for part in batch)
