"""The tree of a formula: a closed union of nodes, and the parts that only some nodes hold."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from spectre.values.meter import charge
from spectre.values.paths import Path

MAX_NESTING = 64
"""How deep a tree may be. Every walk over one recurses, and this keeps them all shallow."""
MAX_PARTS = 50_000
_REWRITE_COST = 4_000

UNARY = ("not", "-", "+")
BINARY = ("+", "-", "*", "/", "//", "%", "**", "|", "&", "^")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in", "is", "is not")


class Part(Struct, frozen=True):
    """Anything in a tree. Parts compare as Python's values do, so 1 equals 1.0; a `Formula` tells them apart."""


class Constant(Part, frozen=True):
    value: bool | int | float | str | None


class Root(Part, frozen=True):
    """A value from the scope, such as `state`."""

    name: str


class Local(Part, frozen=True):
    """The variable of a comprehension or a lambda."""

    name: str


class Named(Part, frozen=True):
    """One of `functions.CONSTANTS`, such as `ROUND_HALF_UP`."""

    name: str


class Attribute(Part, frozen=True):
    """A map's key, or one of `methods.ATTRIBUTES`."""

    value: "Node"
    name: str


class Index(Part, frozen=True):
    value: "Node"
    index: "Node"


class Slice(Part, frozen=True):
    """A bound that was left out is `NONE`."""

    value: "Node"
    start: "Node"
    stop: "Node"
    step: "Node"


class Unary(Part, frozen=True):
    operator: str
    operand: "Node"


class Binary(Part, frozen=True):
    operator: str
    left: "Node"
    right: "Node"


class Logical(Part, frozen=True):
    """`and` or `or`."""

    operator: str
    operands: "tuple[Node, ...]"


class Compare(Part, frozen=True):
    """A chain of comparisons, with one more operand than operators."""

    operators: tuple[str, ...]
    operands: "tuple[Node, ...]"


class Conditional(Part, frozen=True):
    test: "Node"
    then: "Node"
    otherwise: "Node"


class Star(Part, frozen=True):
    """`*value`, among items or arguments."""

    value: "Node"


class Spread(Part, frozen=True):
    """`**value`, among entries or keywords."""

    value: "Node"


class Pair(Part, frozen=True):
    key: "Node"
    value: "Node"


class Items(Part, frozen=True):
    """A `list`, `tuple` or `set` that is written out."""

    kind: str
    items: "tuple[Node | Star, ...]"


class Map(Part, frozen=True):
    entries: tuple[Pair | Spread, ...]


class Targets(Part, frozen=True):
    """Variables that a value is unpacked into. One may be a `Star` of a `Local`."""

    targets: "tuple[Local | Targets | Star, ...]"


class Clause(Part, frozen=True):
    """`for target in source if condition`."""

    target: Local | Targets
    source: "Node"
    conditions: "tuple[Node, ...]"


class Comprehension(Part, frozen=True):
    """A `list`, `set`, `generator` or `dict`. Only the last has a `Pair` as its element."""

    kind: str
    clauses: tuple[Clause, ...]
    element: "Node | Pair"


class Formatted(Part, frozen=True):
    """A field of an f-string. The conversion is `r`, `s`, `a` or empty."""

    value: "Node"
    conversion: str
    spec: "FString"


class FString(Part, frozen=True):
    pieces: tuple[Constant | Formatted, ...]


class Lambda(Part, frozen=True):
    parameter: str
    body: "Node"


class Keyword(Part, frozen=True):
    name: str
    value: "Node | Lambda"


class Call(Part, frozen=True):
    """A call of one of `functions.FUNCTIONS`."""

    function: str
    arguments: "tuple[Node | Star, ...]" = ()
    keywords: tuple[Keyword | Spread, ...] = ()


class MethodCall(Part, frozen=True):
    """A call of one of `methods.METHODS`."""

    value: "Node"
    method: str
    arguments: "tuple[Node | Star, ...]" = ()
    keywords: tuple[Keyword | Spread, ...] = ()


class IsInstance(Part, frozen=True):
    """The classes are among `functions.CLASSES`."""

    value: "Node"
    classes: tuple[str, ...]


class Pack(Part, frozen=True):
    """A value in the form in which a script keeps a variable. Formulas have no syntax for this or for `Unpack`."""

    value: "Node"


class Unpack(Part, frozen=True):
    value: "Node"


Node: TypeAlias = (
    Constant
    | Root
    | Local
    | Named
    | Attribute
    | Index
    | Slice
    | Unary
    | Binary
    | Logical
    | Compare
    | Conditional
    | Items
    | Map
    | Comprehension
    | FString
    | Call
    | MethodCall
    | IsInstance
    | Pack
    | Unpack
)
NONE = Constant(None)
_LEAVES = Constant, Root, Local


def children(part: Part) -> list[Part]:
    found: list[Part] = []
    if not isinstance(part, _LEAVES):
        for field in astuple(part):
            if type(field) is tuple:
                found += field if field and type(field[0]) is not str else ()
            elif type(field) is not str:
                found.append(field)
    return found


def rewritten(part: Any, replace: Callable[[Any], Part | None]) -> Any:
    """A tree with some parts replaced. What `replace` gives is not looked into."""
    if type(part) is tuple:
        return tuple([rewritten(item, replace) for item in part])
    if not isinstance(part, Part):
        return part
    charge(_REWRITE_COST)
    if (replacement := replace(part)) is not None:
        return replacement
    if isinstance(part, _LEAVES):
        return part
    return type(part)(*[rewritten(each, replace) for each in astuple(part)])


def variables(target: Part) -> list[str]:
    """The names that a clause's target binds."""
    if isinstance(target, Local):
        return [target.name]
    return [name for inner in children(target) for name in variables(inner)]


def static_path(part: Part) -> tuple[str, Path] | None:
    """The root and keys of `state.a["b"]`. Numbers are no part of one, since a path cannot tell `[0]` from `["0"]`."""
    keys: list[str] = []
    while True:
        match part:
            case Root(name):
                return name, tuple(reversed(keys))
            case Attribute(inner, key) | Index(inner, Constant(str(key))) if not key.isdigit():
                keys.append(key)
                part = inner
            case _:
                return None


def reads(part: Part) -> Iterator[tuple[str, Path]]:
    if found := static_path(part):
        yield found
    else:
        for inner in children(part):
            yield from reads(inner)
