"""From instructions to a Program's document."""

from collections import Counter
from dataclasses import dataclass
from keyword import iskeyword
from typing import Any

from spectre.formulas import tree
from spectre.formulas.storing import to_tokens
from spectre.formulas.tree import Constant, Node, Part, rewritten
from spectre.program.script_names import SCRIPT, key_for
from spectre.scripts.graph import SEPARATOR, Instruction, Read, Routine, Variable, can_raise, unwrapped
from spectre.scripts.kinds import fact_of
from spectre.scripts.source import Place
from spectre.values.canonical import in_key_order
from spectre.values.meter import charge
from spectre.values.portable import Value

_STATE = tree.Root("state")
_SAVE_FIELDS = {"next": "save_as", "body": "save_as", "on_error": "save_error_as"}
_ID_LENGTH = 80
_NODE_COST = 20_000
_MOST_LEVELS = 8
"""Of maps and lists that are written as expressions. Below them comes a formula."""


@dataclass
class Emitted:
    document: dict[str, Value]
    places: dict[str, dict[str, Place]]
    """By node: its own place under the empty key, and those of its parts."""


def emit(routine: Routine, version: Value) -> Emitted:
    instructions = routine.instructions()
    emitter = _Emitter(instructions)
    initial = {
        emitter.key(variable): emitter.first_value(variable, value) for variable, value in routine.parameters.items()
    }
    nodes = [emitter.node(instruction) for instruction in instructions]
    document = {
        "id": routine.id,
        "version": version,
        "entry": emitter.ids[routine.entry],
        "budget": "auto",
        **routine.heading,
        "initial": {"kind": "object", "fields": initial},
        "metadata": {SCRIPT: emitter.layout()},
        "nodes": nodes,
    }
    return Emitted(document, {emitter.ids[each]: each.places | {"": each.place} for each in instructions})


def _stem(instruction: Instruction) -> str:
    """An id says what its node does, and nothing of where it is written."""
    if called := instruction.fields.get("operation_ref") or instruction.fields.get("work"):
        return str(called)
    if instruction.kind == "set":
        variable = instruction.writes["next"]
        return "release" if instruction.releases else "set" if variable.is_temporary else f"set_{variable.name}"
    if instruction.kind == "wait":
        return f"wait_{instruction.fields['signal']}" if "signal" in instruction.fields else "wait"
    return {"decide": "if", "repeat": "loop", "complete": "return", "fail": "raise"}.get(
        instruction.kind, instruction.kind
    )


def _only_counts(repeat: Instruction) -> bool:
    """Whether it goes through a whole `range(5)` and reads no item, so that nothing need be computed for it."""
    match repeat.reads.get("items"):
        case tree.Call("list", [tree.Call("range", [Constant(int(passes))], ())], ()):
            return not repeat.writes and passes == repeat.fields["max_iterations"]
    return False


class _Emitter:
    def __init__(self, instructions: list[Instruction]) -> None:
        self._keys: dict[Variable, str] = {}
        self._counts = Counter[str]()
        self.ids: dict[Instruction, str] = {}
        taken, counts = set[str](), Counter[str]()
        for instruction in instructions:
            stem = name = _stem(instruction)[:_ID_LENGTH]
            while name in taken:
                counts[stem] += 1
                name = f"{stem}_{counts[stem] + 1}"
            taken.add(name)
            self.ids[instruction] = name

    def key(self, variable: Variable) -> str:
        if variable not in self._keys:
            self._counts[variable.name] += 1
            self._keys[variable] = key_for(variable.name, variable.owner, self._counts[variable.name])
        return self._keys[variable]

    def layout(self) -> dict[str, Value]:
        return {
            "lambdas": {name: each.item_name for each, name in self.ids.items() if each.item_name},
            "tagged": sorted(key for variable, key in self._keys.items() if variable.is_tagged),
            "items": sorted(key for variable, key in self._keys.items() if variable.is_item),
        }

    def first_value(self, variable: Variable, value: Node) -> Value:
        match value:
            case tree.Conditional(_, tree.Attribute(tree.Root(), name), Constant(default)):
                if type(default) is not float and not variable.is_tagged:
                    return {"kind": "source", "source": "input", "path": [name], "default": default}
        return self._expression(_kept_in(variable, value), is_checked=True)

    def node(self, instruction: Instruction) -> dict[str, Value]:
        charge(_NODE_COST)
        parts: dict[str, Value] = {"id": self.ids[instruction], "kind": instruction.kind, **instruction.fields}
        parts |= {edge: self.ids[target] for edge, target in instruction.edges.items()}
        for edge, variable in instruction.writes.items():
            before, separator, name = edge.rpartition(SEPARATOR)
            path = instruction.path if edge == "next" else ()
            parts[before + separator + _SAVE_FIELDS[name]] = [self.key(variable), *path]
        is_caught = "on_error" in instruction.edges
        for field, value in _as_kept(instruction).items():
            parts[field] = self._expression(value, is_caught=is_caught)
        if instruction.kind == "fail" and isinstance(code := instruction.reads.get("code"), Constant):
            parts["reason"] = code.value
            del parts["code"]
        if instruction.kind == "repeat" and _only_counts(instruction):
            del parts["items"]
        return _nested(parts)

    def _stored(self, part: Part) -> Node | None:
        match part:
            case Read(variable=variable):
                key = self.key(variable)
                is_name = key.isidentifier() and not iskeyword(key)
                path: Node = tree.Attribute(_STATE, key) if is_name else tree.Index(_STATE, Constant(key))
                path = tree.Attribute(path, "item") if variable.is_item else path
                return tree.Unpack(path) if variable.is_tagged else path
            case tree.Call("$constant" | "$json", [inner]):
                return unwrapped(rewritten(inner, self._stored))
            case tree.Call("$keywords", (), keywords):
                return tree.Call("dict", (), rewritten(keywords, self._stored))
            case tree.Pack(inner):
                stored = rewritten(inner, self._stored)
                if isinstance(stored, tree.Unpack):
                    return stored.value
                return unwrapped(stored) if _is_own_packing(inner) else tree.Pack(stored)
        return None

    def _expression(self, value: Node, is_caught: bool = False, is_checked: bool = False, level: int = 0) -> Value:
        """Paths and literals where they mean the same as a formula, since those need no entry in the journal."""

        def inner(part: Node) -> Value:
            return self._expression(part, is_caught, is_checked, level + 1)

        while isinstance(value, tree.Call) and value.function in ("$constant", "$json"):
            value = unwrapped(value.arguments[0])
        if isinstance(value, tree.Pack) and _is_own_packing(value.value):
            value = value.value
        if level < _MOST_LEVELS and (fields := _fields(value, is_caught)) is not None:
            return {"kind": "object", "fields": {name: inner(part) for name, part in fields.items()}}
        match value:
            case tree.Items("list", items) if level < _MOST_LEVELS and tree.Star not in map(type, items):
                return {"kind": "list", "items": [inner(unwrapped(item)) for item in items]}
        if isinstance(value, Constant) and type(value.value) is not float:
            return {"kind": "fixed", "value": value.value}
        stored = rewritten(value, self._stored)
        if (is_checked or not can_raise(value)) and (found := tree.static_path(stored)) and found[0] != "loop":
            return {"kind": "source", "source": found[0], "path": list(found[1])}
        return {"kind": "formula", "tree": list(to_tokens(stored))}


def _is_own_packing(value: Node) -> bool:
    """Whether the tagged form is the same as the value."""
    return value in (tree.Items("list", ()), tree.Map(())) or fact_of(value) in (("text", 0), ("scalar", 0))


def _kept_in(variable: Variable, value: Node) -> Node:
    return tree.Pack(value) if variable.is_tagged else value


def _as_kept(instruction: Instruction) -> dict[str, Node]:
    """Its expressions, with what goes into a variable in that variable's form."""
    reads = dict(instruction.reads)
    if instruction.kind == "set" and not instruction.releases:
        reads["value"] = _kept_in(instruction.writes["next"], reads["value"])
    elif instruction.kind == "repeat" and "items" in reads:
        item = instruction.writes.get("body")
        if item.is_tagged if item else fact_of(reads["items"]).json_below:
            reads["items"] = tree.Pack(reads["items"])
    elif instruction.kind == "each" and fact_of(reads["items"]).json_below:
        reads["items"] = tree.Pack(reads["items"])
        reads["input"] = rewritten(reads["input"], lambda part: tree.Unpack(part) if _is_item(part) else None)
    return reads


def _is_item(part: Part) -> bool:
    return type(part) is tree.Root and part.name == "item"


def _fields(value: Node, is_caught: bool) -> dict[str, Node] | None:
    """Of a map that may be an expression. Those have their keys sorted, and compute their values in that order."""
    match value:
        case tree.Map(entries):
            fields = {e.key.value: e.value for e in entries if isinstance(e, tree.Pair) and isinstance(e.key, Constant)}
            names = [name for name in fields if isinstance(name, str)]
            is_sorted = len(names) == len(entries) and names == in_key_order(names)
            return {name: fields[name] for name in names} if is_sorted else None
        case tree.Call("$keywords", (), keywords):
            given = {k.name: unwrapped(k.value) for k in keywords if isinstance(k, tree.Keyword)}
            failing = [name for name, part in given.items() if can_raise(part)]
            keeps_its_error = not is_caught or failing == in_key_order(failing)
            return given if len(given) == len(keywords) and keeps_its_error else None
    return None


def _nested(parts: dict[str, Value]) -> dict[str, Value]:
    node: dict[str, Any] = {}
    for field, value in parts.items():
        *outer, last = field.split(SEPARATOR)
        holder = node
        for key in outer:
            holder = holder.setdefault(key, {})
        holder[last] = value
    return node
