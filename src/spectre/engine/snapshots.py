"""A loop's state as bytes. A snapshot is only a cache: one that does not match is rebuilt from the journal."""

from typing import Any

import msgspec
from msgspec.structs import replace

from spectre.engine.state import Chain, Loop
from spectre.values.paths import Tree
from spectre.values.piecewise import piecewise_decoder
from spectre.values.portable import Value

VERSION = 3
"""Raise it whenever a field of the state is added, renamed or given another meaning."""
_HEADING = f"{VERSION}\n".encode()


def _plain(value: Tree | Chain) -> Value:
    return value.value if isinstance(value, Tree) else value.items()


def _rebuilt(kind: type[Any], value: Value) -> Any:
    return kind(value)


_encoder = msgspec.json.Encoder(enc_hook=_plain)
_decode = piecewise_decoder(Loop, _rebuilt)


def to_snapshot(loop: Loop) -> bytes:
    """The input is left out, because the journal's first entry has it."""
    return _HEADING + _encoder.encode(replace(loop, input=None, visits=dict(loop.visits)))


def from_snapshot(snapshot: bytes) -> Loop | None:
    """The loop without its input, or None if the snapshot is damaged or of another version."""
    if not snapshot.startswith(_HEADING):
        return None
    try:
        return _decode(snapshot[len(_HEADING) :])
    except (msgspec.MsgspecError, ValueError):
        return None
