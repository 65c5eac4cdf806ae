"""`infer`, and the fragment that its prompt becomes."""

import ast
import re
from hashlib import sha256

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Node
from spectre.program.nodes import Constraints
from spectre.program.script_names import PROMPT_PREFIX
from spectre.scripts.graph import REFUSED, record
from spectre.scripts.lowering import calls, expressions
from spectre.scripts.lowering.builder import Builder
from spectre.values.meter import charge

_PLACEHOLDER = re.compile(r"\{\{ *+[^\W\d][\w.-]*+ *+\}\}")
_CHARACTER_COST = 60


def lower(build: Builder, expression: ast.Call) -> Node:
    ordered, options = ["operation", "prompt", "input"], list(Constraints.__struct_fields__)
    if (given := calls.matched(build, expression, "infer", ordered, options, ordered[:2])) is None:
        return REFUSED
    naming, written = given.pop("operation"), given.pop("prompt")
    name = calls.operation_named(build, naming)
    prompt = _prompt(build, expressions.value(build, written), written)
    if prompt and not build.script.names.acting.isdisjoint(given.values()):
        prompt = prompt[0], {key: build.saved(value) for key, value in prompt[1].items()}
    parts = dict(zip(given, expressions.values(build, list(given.values())), strict=True))
    constraints = {}
    for option in filter(parts.__contains__, options):
        if isinstance(setting := parts[option], Constant):
            constraints[option] = setting.value
        elif setting is not REFUSED:
            build.refuse(given[option], "a constraint must be known before the script runs; write it out")
    if name is None or prompt is None:
        return REFUSED
    reference, named = prompt
    input = record(**named, **({"input": parts["input"]} if "input" in parts else {})) if named else parts.get("input")
    fields = {"operation_ref": name, "prompt_ref": reference, "constraints": constraints}
    places = {f"constraints.{option}": build.source.place(given[option]) for option in constraints}
    places["operation_ref"] = build.source.place(naming)
    node = build.add("infer", reads={"input": input or NONE}, fields=fields, places=places)
    return calls.result_of(build, node, f"infer({name}, ...)")


def _prompt(build: Builder, prompt: Node, where: ast.expr) -> tuple[str, dict[str, Node]] | None:
    """The fragment's name, and the values that go beside it. The text names each of them in braces."""
    if prompt is REFUSED:
        return None
    text, named = "", dict[str, Node]()
    for piece in _pieces(prompt):
        if isinstance(piece, Constant) and isinstance(piece.value, str):
            text += piece.value
        elif isinstance(piece, tree.Formatted):
            is_bare = not piece.conversion and not piece.spec.pieces
            name = _name_for(piece.value)
            name = name if name and name not in named and name != "input" else f"value_{len(named) + 1}_"
            named[name], text = piece.value if is_bare else tree.FString((piece,)), f"{text}{{{name}}}"
        else:
            build.refuse(where, "a prompt is written out, as a string or an f-string; put what varies in its braces")
            return None
    charge(len(text) * _CHARACTER_COST)
    if not named and text in build.script.declared_prompts:
        return text, {}
    if found := _PLACEHOLDER.search(text):
        build.refuse(where, f"{quote(found[0])} would not be filled in; write an f-string, with single braces")
        return None
    encoded = text.encode(errors="replace")
    reference = PROMPT_PREFIX + sha256(encoded).hexdigest()[:16]
    build.script.prompts[reference] = {"template": text, "token_cap": len(encoded) // 4 + 1}
    return reference, named


def _pieces(prompt: Node) -> list[Node | tree.Formatted]:
    match prompt:
        case tree.FString(pieces):
            return list(pieces)
        case tree.Binary("+", left, right):
            return _pieces(left) + _pieces(right)
    return [prompt]


def _name_for(value: Node) -> str | None:
    match value:
        case tree.Root(name) if name.isidentifier():
            return name
        case tree.Attribute(owner, key) | tree.Index(owner, Constant(str(key))) if key.isidentifier():
            return f"{before}_{key}" if (before := _name_for(owner)) else key
    return None
