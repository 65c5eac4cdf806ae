"""`map`, `filter`, `iter`, `itemgetter`, `isocalendar`, `"".format`, a computed `continues=`, and starred calls."""

import ast
from string import Formatter

from spectre.scripts.names import dotted, given_in
from spectre.scripts.shorthands.scope import Scope
from spectre.scripts.syntax import binding, copied, nodes_of, written
from spectre.values.meter import charge

_CHARACTER_COST, _FIELD_COST = 200, 60_000
_OF_A_WEEK = ("year", "week", "weekday")


def rewrite_calls(scope: Scope) -> None:
    if any(getattr(call.func, "attr", "") == "isocalendar" for call in scope.calls):
        scope.replace(dict(filter(None, map(_week, scope.nodes))))
    for rewrite in (_getter, _iterating, _mapping, _formatting, _continuing, _spreading):
        scope.replace({call: new for call in scope.calls if (new := rewrite(call, scope))})


def _week(node: ast.AST) -> tuple[ast.AST, ast.expr] | None:
    """`isocalendar()` is taken apart at once, since a script has no named tuples."""
    whole = getattr(node, "value", None)
    match whole, node:
        case ast.Call(ast.Attribute(day, "isocalendar"), [], []), ast.Attribute(_, name) if name in _OF_A_WEEK:
            return node, written(f"F(DAY)[{_OF_A_WEEK.index(name)}]", node, F="$week", DAY=day)
        case ast.Call(ast.Attribute(day, "isocalendar"), [], []) as call, ast.Subscript() | ast.Assign([ast.Tuple()]):
            return call, written("F(DAY)", call, F="$week", DAY=day)
    return None


def _iterating(call: ast.Call, scope: Scope) -> ast.expr | None:
    """A generator for `iter`."""
    if scope.builtin(call.func) != "iter" or call.keywords or len(call.args) != 1 or type(call.args[0]) is ast.Starred:
        return None
    return written("(ITEM for ITEM in ITEMS)", call, ITEM=scope.fresh("item"), ITEMS=call.args[0])


def _getter(call: ast.Call, scope: Scope) -> ast.expr | None:
    """A lambda for `itemgetter("a", "b")`."""
    if scope.builtin(call.func) != "itemgetter" or call.keywords or not call.args:
        return None
    if not all(isinstance(key, ast.Constant | ast.Name | ast.UnaryOp) for key in call.args):
        return None
    item = scope.fresh("item")
    parts = [written("ITEM[KEY]", key, ITEM=item, KEY=key) for key in call.args]
    body = parts[0] if len(parts) == 1 else ast.copy_location(ast.Tuple(parts, ast.Load()), call)
    return written("lambda ITEM: BODY", call, ITEM=item, BODY=body)


def _mapping(call: ast.Call, scope: Scope) -> ast.expr | None:
    """A generator for `map` or `filter`."""
    name = scope.builtin(call.func)
    if name not in ("map", "filter") or call.keywords or len(call.args) != 2 or type(call.args[1]) is ast.Starred:
        return None
    function, items = call.args
    match function:
        case ast.Lambda(ast.arguments([], [ast.arg(item)], None, [], [], None, []), body) if ast.NamedExpr not in map(
            type, nodes_of(body)
        ):
            result = body
        case ast.Constant(None) if name == "filter":
            result = written("ITEM", function, ITEM=(item := scope.fresh("item")))
        case _ if dotted(function) or isinstance(getattr(function, "value", None), ast.Constant):
            result = written("F(ITEM)", function, F=function, ITEM=(item := scope.fresh("item")))
        case _:
            return None
    template = "(RESULT for ITEM in ITEMS)" if name == "map" else "(ITEM for ITEM in ITEMS if RESULT)"
    return written(template, call, RESULT=result, ITEM=item, ITEMS=items)


def _formatting(call: ast.Call, scope: Scope) -> ast.expr | None:
    """An f-string for `format` on a literal or a constant. The arguments are still computed first, and once."""
    if not isinstance(call.func, ast.Attribute) or call.func.attr != "format":
        return None
    owner = call.func.value
    if isinstance(owner, ast.Name) and owner.id not in scope.bindings:
        owner = scope.module.constants.get(owner.id, owner)
    given: dict[str | None, ast.expr] = {str(position): value for position, value in enumerate(call.args)}
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    is_plain = len(given) == len(call.args) + len(call.keywords) and ast.Starred not in map(type, call.args)
    if not (isinstance(owner, ast.Constant) and isinstance(owner.value, str) and given and is_plain):
        return None
    names = {key: scope.fresh("value") for key in given}
    if (pieces := _pieces(owner.value, names, call)) is None:
        return None
    values = list(given.values())
    if None in given:  # `**` takes only a map
        values[list(given).index(None)] = written("{**ENTRIES}", call, ENTRIES=given[None])
    source = values[0] if len(values) == 1 else ast.copy_location(ast.Tuple(values, ast.Load()), call)
    text = ast.fix_missing_locations(ast.copy_location(ast.JoinedStr(pieces), call))
    return given_in(text, list(names.values()), source)


def _pieces(template: str, names: dict[str | None, str], at: ast.Call) -> list[ast.expr] | None:
    """None unless each field is a plain name or position that is given."""
    charge(len(template) * _CHARACTER_COST + template.count("{") * _FIELD_COST)
    try:
        parsed = list(Formatter().parse(template))
    except ValueError:
        return None
    fields = [field for _, field, _, _ in parsed if field is not None]
    if ("" in fields and any(map(str.isdigit, fields))) or (None in names and len(names) > 1):
        return None
    positions = map(str, range(len(fields)))
    pieces: list[ast.expr] = []
    for text, field, spec, conversion in parsed:
        pieces.append(ast.Constant(text))
        if field is None:
            continue
        if "{" in (spec or "") or conversion not in (None, "r", "s", "a"):
            return None
        if (key := field or next(positions)) in names:
            value = written("VALUE", at, VALUE=names[key])
        elif None in names and key.isidentifier():
            value = written("ENTRIES[KEY]", at, ENTRIES=names[None], KEY=ast.Constant(key))
        else:
            return None
        pieces.append(
            ast.FormattedValue(value, ord(conversion) if conversion else -1, ast.JoinedStr([ast.Constant(spec)]))
        )
    return pieces


def _continuing(call: ast.Call, scope: Scope) -> ast.expr | None:
    """A choice between two waits, since each must know beforehand whether it continues."""
    keyword = next((each for each in call.keywords if each.arg == "continues"), None)
    if not keyword or isinstance(keyword.value, ast.Constant) or scope.builtin(call.func) not in ("wait", "wait_any"):
        return None
    if any(isinstance(node, ast.Call) for node in nodes_of(keyword.value)) or ast.NamedExpr in map(
        type, nodes_of(call)
    ):
        return None  # the test moves before the other arguments
    test, keyword.value = keyword.value, written("False", keyword.value)
    other, keyword.value = copied(call), written("True", test)
    return written("YES if TEST else NO", call, YES=call, TEST=test, NO=other)


def _spreading(call: ast.Call, scope: Scope) -> ast.expr | None:
    """`each(lambda x: f(x), items)` for `parallel(*[f(x) for x in items])`, and the same form of `first`."""
    form = {"parallel": "each", "first": "first"}.get(scope.builtin(call.func))
    if not form or scope.is_defined(form) or call.keywords or list(map(type, call.args)) != [ast.Starred]:
        return None
    match getattr(call.args[0], "value", None):
        case ast.ListComp(ast.Call() as body, [clause]) | ast.GeneratorExp(ast.Call() as body, [clause]):
            if (item := binding(clause.target)) and not clause.is_async:
                kept = ast.copy_location(ast.ListComp(written("ITEM", call, ITEM=item), [clause]), clause.iter)
                items = kept if clause.ifs else clause.iter
                return written("F(lambda ITEM: CALL, ITEMS)", call, F=form, ITEM=item, CALL=body, ITEMS=items)
    return None
