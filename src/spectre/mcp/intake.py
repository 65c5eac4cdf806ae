"""The limits on what a server sends. The SDK parses a message in one piece, so it is measured first, as bytes."""

import asyncio
from time import monotonic

from spectre.values.portable import MAX_VALUE_BYTES, MIB

MAX_MESSAGE_BYTES, MAX_MESSAGE_PARTS = MAX_VALUE_BYTES, 200_000
TOO_LARGE = f"its answer is past the limit of {MAX_MESSAGE_BYTES // MIB} MiB or {MAX_MESSAGE_PARTS:,} parts"
_LINE_SECONDS, _PART_SECONDS, _BYTE_SECONDS = 100e-6, 2e-6, 10e-9
"""About the worst that each takes of the event loop."""
_SHARE, _BURST_SECONDS = 1 / 3, 0.05


class Pace:
    """Spaces out one server's messages, so that they take only a share of the event loop, however many come at once."""

    def __init__(self) -> None:
        self._free_at = 0.0

    async def wait(self, seconds: float) -> None:
        now = monotonic()
        turn = max(self._free_at, now - _BURST_SECONDS)
        self._free_at = turn + seconds / _SHARE
        if turn > now:
            await asyncio.sleep(turn - now)


class Gauge:
    """Counts the bytes of JSON, and its values, as it arrives in pieces."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._bytes = self._parts = 0
        self._unpaid = 0.0
        self._in_string, self._escape = False, b""

    @property
    def is_past_limit(self) -> bool:
        return self._bytes > MAX_MESSAGE_BYTES or self._parts > MAX_MESSAGE_PARTS

    def add(self, piece: bytes) -> None:
        """A piece has no line break but at its end."""
        text = (self._escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        spans = text.split(b'"')
        outside = b"".join(spans[1::2] if self._in_string else spans[::2])
        parts = outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        if piece.endswith((b"\n", b"\r")):  # no string goes past the end of a line
            self._in_string, self._escape = False, b""
            self._parts += 1
        else:
            self._in_string ^= len(spans) % 2 == 0
            self._escape = b"\\" if text.endswith(b"\\") else b""
        self._bytes += len(piece)
        self._parts += parts
        self._unpaid += len(piece) * _BYTE_SECONDS + (parts + 1) * _PART_SECONDS

    async def wait_for_turn(self) -> None:
        """Call it before what has been added is parsed or dropped."""
        seconds, self._unpaid = self._unpaid + _LINE_SECONDS, 0.0
        await self._pace.wait(seconds)
