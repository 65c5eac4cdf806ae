"""The pinned file: what the host has agreed that each tool is."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import msgspec

from spectre.errors import Invalid
from spectre.values.portable import Value

_is_pinning = ContextVar("is_pinning", default=False)
is_pinning = _is_pinning.get


class Pin(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    description: str
    input_schema: dict[str, Value]
    output_schema: dict[str, Value] | None = None

    def differences(self, other: "Pin") -> list[str]:
        """The fields that differ. They are compared as JSON, in which `1` is not `true`."""
        return [
            field
            for field in self.__struct_fields__
            if json.dumps(getattr(self, field), sort_keys=True) != json.dumps(getattr(other, field), sort_keys=True)
        ]


class _File(msgspec.Struct):
    tools: dict[str, Pin]


@contextmanager
def pinning() -> Iterator[None]:
    """While an Agent is imported in order to pin its tools, it may name some that have no pin yet."""
    token = _is_pinning.set(True)
    try:
        yield
    finally:
        _is_pinning.reset(token)


def read_pins(path: Path) -> dict[str, Pin]:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), _File).tools
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, msgspec.ValidationError, RecursionError) as error:
        reason = getattr(error, "strerror", error)
        message = f"cannot read {str(path)!r} ({reason}); restore it, or delete it and run `spectre mcp pin`"
        raise Invalid.at("pinned", "unreadable", message) from None


def text_of(pins: Mapping[str, Pin]) -> str:
    """In ASCII, so that whoever reviews it sees every character that a model will."""
    return json.dumps({"tools": msgspec.to_builtins(dict(sorted(pins.items())))}, indent=2) + "\n"
