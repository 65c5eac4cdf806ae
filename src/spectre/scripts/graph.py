"""The compiler's working form of a Program: instructions, whose expressions are formulas' trees over variables.

Three calls in those trees are marks, which are taken out when the Program is written:

    $constant(x)     x is shared by all who use it
    $json(x)         x is saved as it would leave a formula
    $keywords(...)   the input of an operation, whose keys may come in any order
"""

from dataclasses import dataclass, field
from operator import is_
from typing import Literal, TypeAlias

from spectre.formulas import tree
from spectre.formulas.retelling import as_written
from spectre.formulas.tree import Node, Part
from spectre.scripts.source import Place
from spectre.values.meter import charge
from spectre.values.portable import Value

Kind: TypeAlias = Literal["text", "scalar", "list", "dict", "set", "unknown"]
"""What sort of value something is. A `scalar` is any other that holds nothing, such as a number or a time."""
NEVER_JSON = 4
SEPARATOR = "\n"
"""Between the keys of a field that lies in a map, such as a branch's input. No name holds one."""
REFUSED = tree.Call("json.loads", (tree.Constant("null"),))
"""Stands for what was refused. It may be any value, so the rest of the script can still be checked."""
_PART_COST, _ORDER_COST, _READ_COST = 2_000, 1_200, 600


@dataclass(eq=False)
class Variable:
    name: str
    """As messages give it. For a temporary, it is the expression that it holds."""
    owner: str | None = None
    """None for a Work's own variable, the `def`'s name for one that is compiled in line, and empty for a temporary."""
    kind: Kind | None = None
    json_below: int = 0
    """How many keys or indexes lead from it to nothing but JSON. Unless that is none, it is kept in tagged form."""
    is_item: bool = False
    """A `repeat` saves it, so it lies beside its index."""

    @property
    def is_temporary(self) -> bool:
        return self.owner == ""

    @property
    def is_tagged(self) -> bool:
        return self.json_below > 0


class Read(tree.Root, frozen=True):
    variable: Variable
    place: Place


def read(variable: Variable, place: Place) -> Read:
    return Read(variable.name, variable, place)


InstructionKind: TypeAlias = (
    Literal["set", "decide", "step", "infer", "each", "parallel", "wait", "repeat", "complete", "fail"]
    | Literal["label", "unbind", "probe", "change", "iterate"]
)
CALLS = ("step", "infer", "each", "parallel", "wait")


@dataclass(eq=False, slots=True)
class Instruction:
    """A node of the Program, or one of these, which later passes turn into nodes or drop.

    label     only leads on
    unbind    leaves a variable with no value
    probe     computes its `value` for the error that it may raise
    change    its `value` is a method's call that changes a variable in place
    iterate   takes the items for the `repeat` that follows

    Fields, edges and expressions have the names that the node gives them.
    """

    kind: InstructionKind
    place: Place
    reads: dict[str, Node] = field(default_factory=dict)
    edges: dict[str, "Instruction"] = field(default_factory=dict)
    writes: dict[str, Variable] = field(default_factory=dict)
    """By the edge on which each is written."""
    fields: dict[str, Value] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)
    """Of the parts that are written somewhere else than the whole, such as `input.amount`."""
    path: tuple[str, ...] = ()
    """For a `set`, where it saves under its variable."""
    augments: bool = False
    """What it saves is the `a + b` of an `a += b`."""
    is_shared: bool = False
    """Another name could see that `a`."""
    again: "Instruction | None" = None
    """For a `repeat`, the label through which every pass comes back."""
    always_enters: bool = False
    """For a `repeat`, that it has a first pass."""
    item_name: str = ""
    """For an `each`, the parameter of its lambda."""
    needs_last_result: bool = False
    """It reads `last_result`, or is a test on the way to what does."""
    releases: bool = False
    """It is a `set` that empties a temporary."""
    _walked: tuple[tuple[Node, ...], list[Read]] = ((), [])

    def variables_read(self) -> list[Read]:
        """Many passes ask, so the answer is kept for as long as the expressions are the same."""
        expressions, found = self._walked
        if len(expressions) != len(self.reads) or not all(map(is_, expressions, self.reads.values())):
            found = [part for each in self.reads.values() for part in walk(each) if isinstance(part, Read)]
            self._walked = tuple(self.reads.values()), found
        charge(len(found) * _READ_COST)
        return found


@dataclass(eq=False)
class Routine:
    """A `def` on its way to being a Program."""

    id: str
    entry: Instruction
    parameters: dict[Variable, Node] = field(default_factory=dict)
    """Each with the expression over `input` that gives its first value."""
    declared_kinds: dict[Variable, Kind] = field(default_factory=dict)
    """Of the parameters whose annotations say."""
    is_child: bool = False
    heading: dict[str, Value] = field(default_factory=dict)

    def instructions(self) -> list[Instruction]:
        """Those that can be reached, in reverse postorder."""
        order, seen = [], {self.entry}
        stack = [(self.entry, reversed(self.entry.edges.values()))]
        while stack:
            for target in stack[-1][1]:
                if target not in seen:
                    seen.add(target)
                    stack.append((target, reversed(target.edges.values())))
                    break
            else:
                order.append(stack.pop()[0])
        charge(len(order) * _ORDER_COST)
        return order[::-1]


def arrivals(instructions: list[Instruction]) -> dict[Instruction, list[tuple[Instruction, str]]]:
    """For each instruction, those that lead to it, with their edges."""
    found: dict[Instruction, list[tuple[Instruction, str]]] = {instruction: [] for instruction in instructions}
    for instruction in instructions:
        for edge, target in instruction.edges.items():
            found[target].append((instruction, edge))
    return found


def walk(root: Part) -> list[Part]:
    parts = [root]
    for part in parts:
        charge(_PART_COST)
        parts += tree.children(part)
    return parts


def without_marks(value: Node) -> Part:
    """For a message or a temporary's name."""
    return as_written(value, str, (), {})


def unwrapped(part: Node | tree.Star | tree.Lambda) -> Node:
    """For an argument that is known to be a value."""
    assert not isinstance(part, tree.Star | tree.Lambda)
    return part


def call(function: str, *arguments: Node | tree.Star) -> tree.Call:
    return tree.Call(function, arguments)


def record(**fields: Node) -> tree.Map:
    return tree.Map(tuple(tree.Pair(tree.Constant(name), value) for name, value in fields.items()))


def compare(left: Node, operator: str, right: Node) -> tree.Compare:
    return tree.Compare((operator,), (left, right))


def steps_of(target: Node) -> tuple[Node, list[Node]]:
    """What `a.b[c]` begins with, and its keys."""
    keys: list[Node] = []
    while isinstance(target, tree.Attribute | tree.Index):
        keys.insert(0, tree.Constant(target.name) if isinstance(target, tree.Attribute) else target.index)
        target = target.value
    return target, keys


def can_raise(expression: Node) -> bool:
    """Whether it can raise anything that a script could catch."""
    match expression:
        case tree.Constant() | tree.Root() | tree.Named():
            return False
        case tree.Unary("not", inner) | tree.Unary("-", tree.Constant(int() | float()) as inner):
            return can_raise(inner)
        case tree.Call("dict" | "set" | "$keywords", (), keywords):
            return any(
                not isinstance(k, tree.Keyword) or isinstance(k.value, tree.Lambda) or can_raise(k.value)
                for k in keywords
            )
        case tree.Call("bool" | "$constant" | "$json", [inner], ()) | tree.Pack(inner) | tree.Unpack(inner):
            return isinstance(inner, tree.Star) or can_raise(inner)
        case tree.Items("list" | "tuple", items):
            return any(isinstance(item, tree.Star) or can_raise(item) for item in items)
        case tree.Map(entries):
            return not all(
                isinstance(entry, tree.Pair) and isinstance(entry.key, tree.Constant) and not can_raise(entry.value)
                for entry in entries
            )
        case tree.Logical(_, operands):
            return any(map(can_raise, operands))
        case tree.Compare(operators, operands) if {"is", "is not", "==", "!="}.issuperset(operators):
            return any(map(can_raise, operands))
    return True


def varies(expression: Part) -> bool:
    """Whether it can give another value the next time."""
    unsteady = ("uuid4", "datetime.now", "datetime.today", "datetime.utcnow", "date.today")
    return any(isinstance(part, tree.Call) and part.function in unsteady for part in walk(expression))
