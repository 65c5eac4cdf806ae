"""The stored form of a tree: a flat list of tokens in postfix order.

A token is a tag and then the part's own fields. Parts that it holds come before it, and where their number varies the
token has a count. `state.n + 1` is `[["root", "state"], ["attr", "n"], ["const", 1], ["binary", "+"]]`. A float is
stored as text, so that nothing which normalizes JSON can change it.
"""

from collections.abc import Iterator
from math import isfinite
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import astuple

from spectre.errors import Invalid, join
from spectre.formulas import tree
from spectre.formulas.tree import MAX_NESTING, MAX_PARTS, Constant, Node, Part
from spectre.values.meter import charge
from spectre.values.portable import Value, measure

_TOKEN_COST = 8_000


class _Word(Struct):
    """A field that is text: one of `choices`, if there are any."""

    choices: tuple[str, ...] = ()


class _Words(Struct):
    """A field that is several words. It is stored as one text, with commas between them."""


class _One(Struct):
    kinds: tuple[type, ...]


class _Many(Struct):
    kinds: tuple[type, ...]


_NODES = get_args(Node)
_NODE, _NAME = _One(_NODES), _Word()
_ARGUMENTS, _KEYWORDS = _Many((*_NODES, tree.Star)), _Many((tree.Keyword, tree.Spread))
_LAYOUTS: dict[str, tuple[type[Part], tuple[_Word | _Words | _One | _Many, ...]]] = {
    "root": (tree.Root, (_NAME,)),
    "local": (tree.Local, (_NAME,)),
    "named": (tree.Named, (_NAME,)),
    "attr": (tree.Attribute, (_NODE, _NAME)),
    "index": (tree.Index, (_NODE, _NODE)),
    "slice": (tree.Slice, (_NODE, _NODE, _NODE, _NODE)),
    "unary": (tree.Unary, (_Word(tree.UNARY), _NODE)),
    "binary": (tree.Binary, (_Word(tree.BINARY), _NODE, _NODE)),
    "logical": (tree.Logical, (_Word(("and", "or")), _Many(_NODES))),
    "compare": (tree.Compare, (_Words(), _Many(_NODES))),
    "if": (tree.Conditional, (_NODE, _NODE, _NODE)),
    "star": (tree.Star, (_NODE,)),
    "spread": (tree.Spread, (_NODE,)),
    "pair": (tree.Pair, (_NODE, _NODE)),
    "items": (tree.Items, (_Word(("list", "tuple", "set")), _ARGUMENTS)),
    "map": (tree.Map, (_Many((tree.Pair, tree.Spread)),)),
    "targets": (tree.Targets, (_Many((tree.Local, tree.Targets, tree.Star)),)),
    "for": (tree.Clause, (_One((tree.Local, tree.Targets)), _NODE, _Many(_NODES))),
    "comprehension": (
        tree.Comprehension,
        (_Word(("list", "set", "generator", "dict")), _Many((tree.Clause,)), _One((*_NODES, tree.Pair))),
    ),
    "format": (tree.Formatted, (_NODE, _Word(("", "r", "s", "a")), _One((tree.FString,)))),
    "fstring": (tree.FString, (_Many((Constant, tree.Formatted)),)),
    "lambda": (tree.Lambda, (_NAME, _NODE)),
    "keyword": (tree.Keyword, (_NAME, _One((*_NODES, tree.Lambda)))),
    "call": (tree.Call, (_NAME, _ARGUMENTS, _KEYWORDS)),
    "method": (tree.MethodCall, (_NODE, _NAME, _ARGUMENTS, _KEYWORDS)),
    "isinstance": (tree.IsInstance, (_NODE, _Words())),
    "pack": (tree.Pack, (_NODE,)),
    "unpack": (tree.Unpack, (_NODE,)),
}
_TAGS = {kind: tag for tag, (kind, _) in _LAYOUTS.items()}
_FIELD_COUNTS = {tag: sum(type(each) is not _One for each in layouts) for tag, (_, layouts) in _LAYOUTS.items()}
_TEXTS = _Word, _Words


def to_tokens(part: Part) -> Iterator[list[Value]]:
    if isinstance(part, Constant):
        yield ["float", repr(part.value)] if type(part.value) is float else ["const", part.value]
        return
    token: list[Value] = [_TAGS[type(part)]]
    for layout, field in zip(_LAYOUTS[token[0]][1], astuple(part), strict=True):
        match layout:
            case _Word():
                token.append(field)
            case _Words():
                token.append(",".join(field))
            case _One():
                yield from to_tokens(field)
            case _Many():
                token.append(len(field))
                for item in field:
                    yield from to_tokens(item)
    yield token


class _Malformed(Exception):
    pass


def from_tokens(data: Value, at: str) -> Node:
    """A tree of the right shape and depth. Whether it keeps the language's rules is for `rules.faults` to say."""
    if type(data) is not list or not 0 < len(data) <= MAX_PARTS:
        raise Invalid.at(at, "invalid_formula", f"a stored formula must be a list of 1 to {MAX_PARTS:,} tokens")
    charge(len(data) * _TOKEN_COST)
    charge(measure(data, at) * 20)
    stack: list[tuple[Part, int]] = []
    for position, token in enumerate(data):
        try:
            stack.append(_read_token(token, stack))
        except _Malformed as fault:
            raise Invalid.at(join(at, position), "invalid_formula", f"this token of a stored formula {fault}") from None
    root = stack[0][0]
    if len(stack) > 1 or not isinstance(root, Node):
        raise Invalid.at(at, "invalid_formula", "a stored formula's tokens must make exactly one expression")
    return root


def _read_token(token: Value, stack: list[tuple[Part, int]]) -> tuple[Part, int]:
    """Take what the token holds off the stack, and give its part and that part's depth."""
    if type(token) is not list or not token or type(token[0]) is not str:
        raise _Malformed("must be a list that begins with a tag")
    tag, *stored = token
    if tag in ("const", "float"):
        return _read_constant(tag, stored), 1
    if tag not in _LAYOUTS:
        raise _Malformed("has an unknown tag")
    kind, layouts = _LAYOUTS[tag]
    if len(stored) != _FIELD_COUNTS[tag]:
        raise _Malformed("has the wrong number of fields")
    fields: list[Any] = []
    depth = 0
    for layout in reversed(layouts):
        if isinstance(layout, _TEXTS):
            fields.append(_read_words(layout, stored.pop()))
            continue
        count = 1 if type(layout) is _One else stored.pop()
        if type(count) is not int or not 0 <= count <= len(stack):
            raise _Malformed("holds more parts than come before it")
        held = []
        for _ in range(count):
            part, inner = stack.pop()
            if type(part) not in layout.kinds:
                raise _Malformed("holds a part of the wrong kind")
            held.append(part)
            depth = inner if inner > depth else depth
        fields.append(held[0] if type(layout) is _One else tuple(held[::-1]))
    if depth >= MAX_NESTING:
        raise _Malformed(f"is nested deeper than the limit of {MAX_NESTING}")
    return kind(*reversed(fields)), depth + 1


def _read_words(layout: _Word | _Words, text: Value) -> str | tuple[str, ...]:
    if type(text) is not str:
        raise _Malformed("has a field that must be text")
    if isinstance(layout, _Words):
        charge(len(text) * 200)
        return tuple(text.split(","))
    if layout.choices and text not in layout.choices:
        raise _Malformed(f"must name one of {', '.join(map(repr, layout.choices))}")
    return text


def _read_constant(tag: str, stored: list[Value]) -> Constant:
    match tag, stored:
        case "const", [None | int() | str() as value]:
            return Constant(value)
        case "float", [str(text)]:
            try:
                if isfinite(number := float(text)) and repr(number) == text:
                    return Constant(number)
            except ValueError:
                pass
    raise _Malformed("is not a constant in its normal form")
