"""`each`, `parallel` and `first`, which make calls side by side."""

import ast

from spectre.formulas import tree
from spectre.formulas.tree import Constant, Local, Node, rewritten
from spectre.program.node_forms import DEFAULT_CONCURRENCY, MAX_BRANCHES, MAX_CONCURRENCY
from spectre.scripts.graph import REFUSED, SEPARATOR, Instruction, Read, call, compare, record, walk
from spectre.scripts.lowering import calls, exceptions, loops, waits
from spectre.scripts.lowering.builder import Builder, ready
from spectre.scripts.source import Place
from spectre.scripts.vocabulary import ERROR_CLASSES, OPERATION_ERROR
from spectre.values.meter import charge
from spectre.values.portable import Value

_ITEM = tree.Root("item")
_PART_COST = 10_000
_DEFAULT_RACERS, _MOST_RACERS = 10, 20
"""Of a race over a list, whose size in the Program is the square of its bound."""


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


def each(build: Builder, expression: ast.Call) -> Node:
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
    if (request := _request_for_item(build, given["function"], "each")) is None:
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


def _request_for_item(build: Builder, function: ast.expr, form: str) -> "calls.Request | None":
    advice = f"write {form}(send, items), or {form}(lambda x: send(to=x.email), items), or move the rest into a `def`"
    match function:
        case ast.Lambda(ast.arguments([], [ast.arg(parameter)], None, [], [], None, []), body):
            given = [*body.args, *(each.value for each in body.keywords)] if isinstance(body, ast.Call) else []
            if acting := [argument for argument in given if argument in build.script.names.acting]:
                build.refuse(acting[0], f"each item of {form}() makes one call, and this is another; {advice}")
                return None
            with build.scope({parameter: _ITEM}):
                return _request(build, body, advice)
        case ast.Constant(str()):
            name = calls.operation_named(build, function)
            return None if name is None else calls.Request(name, {"operation_ref": name}, _ITEM, {})
    return _request(build, ast.copy_location(ast.Call(function, [ready(_ITEM, function)], []), function), advice)


def parallel(build: Builder, expression: ast.Call, name: str) -> Node:
    advice = f"write {name}(f(x), g(y)), or {'first' if name == 'first' else 'each'}(f, items) for a list"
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
    node = _add_branches(build, name, requests, [build.source.place(branch) for branch in expression.args])
    result = calls.result_of(build, node, f"{name}(...)", _classes(*requests))
    are_children = {key: "work" in request.target for key, request in _by_name(requests).items()}
    if name == "first":
        return _winner(result, are_children)
    parts = {key: tree.Index(result, Constant(key)) for key in are_children}
    return tree.Items("list", tuple(tree.Unpack(part) if are_children[key] else part for key, part in parts.items()))


def _by_name(requests: "list[calls.Request]") -> "dict[str, calls.Request]":
    """The names of branches are their positions, and sort as those do."""
    return {f"{position:0{len(str(len(requests) - 1))}}": request for position, request in enumerate(requests)}


def _add_branches(build: Builder, form: str, requests: "list[calls.Request]", places: list[Place]) -> Instruction:
    node = build.add("parallel", fields={"join": "all" if form == "parallel" else "first"})
    for (name, request), place in zip(_by_name(requests).items(), places, strict=True):
        prefix = f"branches{SEPARATOR}{name}{SEPARATOR}"
        node.reads[f"{prefix}input"] = request.input
        node.fields |= {prefix + field: target for field, target in request.target.items()}
        node.places[f"branches.{name}"] = place
        node.places |= {f"branches.{name}.{field}": inner for field, inner in request.places.items()}
    return node


def _winner(result: Read, are_children: dict[str, bool]) -> Node:
    name, won = tree.Attribute(result, "name"), tree.Attribute(result, "value")
    children = tuple(Constant(key) for key, is_child in are_children.items() if is_child)
    value: Node = tree.Unpack(won) if children else won
    if 0 < len(children) < len(are_children):
        value = tree.Conditional(compare(name, "in", tree.Items("list", children)), value, won)
    return tree.Items("tuple", (call("int", name), value))


def race(build: Builder, expression: ast.Call) -> Node:
    """A node's branches are fixed, so there is a node for each length that the list can have."""
    given = calls.matched(build, expression, "first", ["function", "items"], ["max_items"], ["function", "items"])
    if given is None:
        return REFUSED
    items, most = _racers(build, expression, given)
    kept = build.saved(items)
    if (request := _request_for_item(build, function := given["function"], "first")) is None:
        return REFUSED
    charge(len(walk(request.input)) * most**2 * _PART_COST)
    name = function.args.args[0].arg if isinstance(function, ast.Lambda) else "the item"
    length, result, end = call("len", kept), build.temporary("first(...)"), build.label()
    requests: list[calls.Request] = []
    for count in range(most + 1):
        if count:
            # The remainder only keeps the check from refusing a position that a short list never reaches.
            item = build.saved(tree.Index(kept, tree.Binary("%", Constant(count - 1), length)), name)
            requests.append(_for_item(request, item))
        exactly, more = build.label(), build.label()
        build.decide(compare(length, "==", Constant(count)), exactly, more)
        build.resume(exactly)
        if count:
            node = _add_branches(build, "first", requests, [build.source.place(function)] * count)
            node.writes["next"] = result
            build.guard(node, OPERATION_ERROR, *_classes(request))
            build.jump(end)
        else:
            exceptions.raise_pythons(build, "ValueError", Constant("first() was given no items"))
        build.resume(more)
    loops.fail_past_bound(build, kept, most)
    build.resume(end)
    return _winner(build.read(result), {"": "work" in request.target})


def _racers(build: Builder, expression: ast.Call, given: dict[str, ast.expr]) -> tuple[Node, int]:
    """The items, and their bound."""
    items, most = loops.items_of(build, given["items"], is_passed_through=False)
    bounds = [most] if most else []
    bounds += [loops.count(build, given["max_items"], _MOST_RACERS)] if "max_items" in given else []
    bounds += [length[1]] if (length := loops.length_of(build, items)) and length[1] <= _MOST_RACERS else []
    if not bounds:
        message = f"this race has no bound of its own, so it fails past {_DEFAULT_RACERS} items"
        build.source.warn(expression, f"{message}; to set one, write at_most(5, items)", "default_bound")
    elif min(bounds) > _MOST_RACERS:
        message = f"a race may have at most {_MOST_RACERS} items; write at_most({_MOST_RACERS}, items), or a slice"
        build.refuse(given["items"], message, "invalid_number")
        return items, 1
    return items, max(min(bounds, default=_DEFAULT_RACERS), 1)


def _for_item(request: "calls.Request", item: Node) -> "calls.Request":
    return request._replace(input=rewritten(request.input, lambda part: item if part is _ITEM else None))
