"""How far a watcher has read in a tree, as a short text.

Loops commit side by side, so no single number can say it. A cursor has a place in each journal that is still being
read. It needs no ids: a parent's journal, up to its own place, says which of its children are open.
"""

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

from msgspec import DecodeError, Meta, Struct, msgpack

from spectre.errors import Invalid, quote
from spectre.views.history import HistoryEntry

_MOST_BYTES = 256 * 1024
_Count = Annotated[int, Meta(ge=0)]


class WatchedEntry(HistoryEntry, frozen=True, kw_only=True):
    """An entry of one loop of a tree."""

    loop: str
    cursor: str
    """Pass it as `after` to go on with the next entry."""


class Place(Struct, array_like=True):
    """All entries up to `revision` have been given, and `told` of the next revision's."""

    revision: _Count = 0
    told: _Count = 0
    children: list["Place"] = []
    """Of the children whose start has been given and whose end has not, in the order of their starts."""
    late: _Count = 0
    """How many of its late outcomes have been given."""


def write_cursor(id: str, place: Place) -> str:
    packed = zlib.compress(msgpack.encode((zlib.crc32(id.encode()), place)), 1)
    return urlsafe_b64encode(packed).decode().rstrip("=")


def read_cursor(id: str, cursor: str) -> Place:
    if not isinstance(cursor, str) or len(cursor) > _MOST_BYTES:
        raise foreign_cursor(id)
    try:
        unpacker = zlib.decompressobj()
        unpacked = unpacker.decompress(urlsafe_b64decode(cursor + "=="), _MOST_BYTES)
        mark, place = msgpack.decode(unpacked, type=tuple[int, Place])
    except (ValueError, DecodeError, RecursionError, zlib.error):
        raise foreign_cursor(id) from None
    if not unpacker.eof or mark != zlib.crc32(id.encode()):
        raise foreign_cursor(id)
    return place


def foreign_cursor(id: str) -> Invalid:
    return Invalid.at("after", "invalid_cursor", f"must be the `cursor` of an entry that watching {quote(id)} gave")
