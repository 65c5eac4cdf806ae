"""The functions that only scripts have, but for the waits."""

import ast
import re
from hashlib import sha256

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Local, Node
from spectre.program.node_forms import DEFAULT_CONCURRENCY, MAX_BRANCHES, MAX_CONCURRENCY
from spectre.program.nodes import Constraints
from spectre.program.script_names import PROMPT_PREFIX
from spectre.scripts.graph import REFUSED, SEPARATOR, call, compare, record
from spectre.scripts.lowering import calls, expressions, loops, waits
from spectre.scripts.lowering.builder import Builder, ready
from spectre.scripts.vocabulary import ERROR_CLASSES
from spectre.values.meter import charge
from spectre.values.portable import Value

_PLACEHOLDER = re.compile(r"\{\{ *+[^\W\d][\w.-]*+ *+\}\}")
_ITEM = tree.Root("item")
_CHARACTER_COST = 60


def lower(build: Builder, expression: ast.Call, name: str) -> Node:
    match name:
        case "each":
            return _each(build, expression)
        case "parallel" | "first":
            return _parallel(build, expression, name)
        case "infer":
            return _infer(build, expression)
        case "at_most":
            return loops.checked_items(build, expression)
    return waits.lower(build, expression, name)


def _request(build: Builder, expression: ast.expr, advice: str) -> "calls.Request | None":
    """The one call that an item or a branch makes."""
    callee = build.script.names.callees.get(expression.func) if isinstance(expression, ast.Call) else None
    if isinstance(expression, ast.Call) and callee:
        if callee.kind == "def":
            return calls.child_request(build, expression, build.script.module.functions[callee.name])
        if callee.kind == "operation" or callee == ("form", "call"):
            return calls.operation_request(build, expression, callee)
        if callee.kind == "refused":
            calls.lower(build, expression, callee)
            return None
    build.refuse(expression, f"this must be one call of an operation or of a `def`; {advice}")
    return None


def _classes(*requests: "calls.Request") -> tuple[str, ...]:
    return ERROR_CLASSES if any("work" in request.target for request in requests) else ()


def _each(build: Builder, expression: ast.Call) -> Node:
    options = ["max_items", "concurrency", "collect"]
    given = calls.matched(build, expression, "each", ["function", "items"], options, ["function", "items"])
    if given is None:
        return REFUSED
    items, most = loops.items_of(build, given["items"], is_passed_through=False)
    if "max_items" in given:
        most = min(loops.count(build, given["max_items"], loops.MAX_BOUND), most or loops.MAX_BOUND)
    most = most or loops.bound(build, items, expression, "to set one, give max_items=50")
    fields: dict[str, Value] = {"max_items": most, "concurrency": DEFAULT_CONCURRENCY}
    if "concurrency" in given:
        fields["concurrency"] = loops.count(build, given["concurrency"], MAX_CONCURRENCY)
    if collects := "collect" in given and waits.flag(build, given["collect"]):
        fields["on_item_error"] = "collect"
    if (request := _request_for_item(build, given["function"])) is None:
        return REFUSED
    reads = {"items": items, "input": request.input}
    each = build.add("each", reads=reads, fields=fields | request.target, places=request.places)
    if isinstance(function := given["function"], ast.Lambda):
        each.item_name = function.args.args[0].arg
    results = calls.result_of(build, each, f"each({request.name}, ...)", _classes(request))
    build.lengths[results.variable] = most
    if "work" not in request.target:
        return results
    if not collects:
        return tree.Unpack(results)
    outcome = Local("outcome")
    success = record(ok=Constant(True), value=tree.Unpack(tree.Attribute(outcome, "value")))
    element = tree.Conditional(tree.Attribute(outcome, "ok"), success, outcome)
    return tree.Comprehension("list", (tree.Clause(outcome, results, ()),), element)


def _request_for_item(build: Builder, function: ast.expr) -> "calls.Request | None":
    advice = "write each(send, items), or each(lambda item: send(to=item.email), items), or move the rest into a `def`"
    match function:
        case ast.Lambda(ast.arguments([], [ast.arg(parameter)], None, [], [], None, []), body):
            given = [*body.args, *(each.value for each in body.keywords)] if isinstance(body, ast.Call) else []
            if acting := [argument for argument in given if argument in build.script.names.acting]:
                build.refuse(acting[0], f"the lambda of each() makes one call, and this is another; {advice}")
                return None
            with build.scope({parameter: _ITEM}):
                return _request(build, body, advice)
        case ast.Constant(str()):
            name = calls.operation_named(build, function)
            return None if name is None else calls.Request(name, {"operation_ref": name}, _ITEM, {})
    return _request(build, ast.copy_location(ast.Call(function, [ready(_ITEM, function)], []), function), advice)


def _parallel(build: Builder, expression: ast.Call, name: str) -> Node:
    for_a_list = "since there is no race over a list" if name == "first" else "or each(f, items) for a list"
    advice = f"write {name}(f(x), g(y)), {for_a_list}"
    if expression.keywords or not 1 <= len(expression.args) <= MAX_BRANCHES:
        return build.refuse(expression, f"{name}() takes 1 to {MAX_BRANCHES} calls and nothing else; {advice}")
    acting = build.script.names.acting
    needs_steps = [
        isinstance(branch, ast.Call) and not acting.isdisjoint([*branch.args, *branch.keywords])
        for branch in expression.args
    ]
    requests = []
    for position, branch in enumerate(expression.args):
        if (request := _request(build, branch, advice)) is None:
            continue
        if any(needs_steps[position + 1 :]):
            request = request._replace(input=build.saved(call("$json", request.input)))
        requests.append(request)
    if len(requests) < len(expression.args):
        return REFUSED
    names = [f"{position:0{len(str(len(requests) - 1))}}" for position in range(len(requests))]
    node = build.add("parallel", fields={"join": "all" if name == "parallel" else "first"})
    for branch_name, request, branch in zip(names, requests, expression.args, strict=True):
        prefix = f"branches{SEPARATOR}{branch_name}{SEPARATOR}"
        node.reads[f"{prefix}input"] = request.input
        node.fields |= {prefix + field: target for field, target in request.target.items()}
        node.places[f"branches.{branch_name}"] = build.source.place(branch)
        node.places |= {f"branches.{branch_name}.{field}": place for field, place in request.places.items()}
    result = calls.result_of(build, node, f"{name}(...)", _classes(*requests))
    children = [branch_name for branch_name, request in zip(names, requests, strict=True) if "work" in request.target]
    if name == "parallel":
        parts = {branch_name: tree.Index(result, Constant(branch_name)) for branch_name in names}
        return tree.Items("list", tuple(tree.Unpack(part) if key in children else part for key, part in parts.items()))
    winner, won = tree.Attribute(result, "name"), tree.Attribute(result, "value")
    is_child = compare(winner, "in", tree.Items("list", tuple(map(Constant, children))))
    value = tree.Conditional(is_child, tree.Unpack(won), won) if children else won
    return tree.Items("tuple", (call("int", winner), value))


def _infer(build: Builder, expression: ast.Call) -> Node:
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
