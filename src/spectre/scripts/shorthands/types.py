"""Writes out the constants that hold a type, where a type stands: in annotations, `wait` and `wait_any`."""

import ast

from spectre.scripts.module import Module
from spectre.scripts.names import dotted
from spectre.scripts.shorthands.scope import Scope
from spectre.scripts.syntax import copied, nodes_of, substituted

_NAMES = {"str", "int", "float", "bool", "list", "dict", "set", "tuple", "Decimal", "datetime", "date", "time", "Any"}
_GENERICS = {"list", "dict", "set", "tuple", "List", "Dict", "Literal", "Optional", "Union"}
_DEEPEST = 40
"""Of a type that is made of other constants."""


def write_out_types(module: Module) -> None:
    types: dict[str, ast.expr] = {}
    for name, value in module.constants.items():
        if _is_type(value, module, types):
            inner = {node: node.id for node in nodes_of(value) if isinstance(node, ast.Name) and node.id in types}
            substituted(holder := ast.Expr(value), {node: copied(types[each]) for node, each in inner.items()})
            if _depth(holder) <= _DEEPEST:
                types[name] = holder.value
    if not types:
        return
    read = {
        getattr(node, "id", "") for name in module.constants.keys() - types for node in nodes_of(module.constants[name])
    }
    for function in module.functions.values():
        scope = Scope(function.syntax, module)
        places = [place for node in [scope.root, *scope.nodes] for place in _types_in(node, scope) if place]
        names = [node for place in places for node in nodes_of(place) if isinstance(node, ast.Name)]
        scope.replace(
            {node: copied(types[node.id]) for node in names if node.id in types and node.id not in scope.bindings}
        )
        read |= scope.reads.keys() - scope.bindings
    for name in types.keys() - read:
        del module.constants[name]


def _depth(node: ast.AST) -> int:
    return 1 + max(map(_depth, ast.iter_child_nodes(node)), default=0)


def _is_type(value: ast.expr, module: Module, types: dict[str, ast.expr]) -> bool:
    match value:
        case ast.Dict(_, [_, *_] as entries):
            return any(_is_type(entry, module, types) for entry in entries)
        case ast.BinOp(left, ast.BitOr(), right):
            return _is_type(left, module, types) or _is_type(right, module, types)
        case ast.Subscript(owner):
            return (name := dotted(owner) or "") not in module.constants and name.rpartition(".")[2] in _GENERICS
        case ast.Name(name):
            return name in types or (name in _NAMES and name not in module.constants)
    return False


def _types_in(node: ast.AST, scope: Scope) -> list[ast.expr | None]:
    match node:
        case (
            ast.arg(annotation=annotation) | ast.AnnAssign(annotation=annotation) | ast.FunctionDef(returns=annotation)
        ):
            return [annotation]
        case ast.Call(function, given, keywords) if (name := scope.builtin(function)) in ("wait", "wait_any"):
            named = [keyword.value for keyword in keywords if keyword.arg in ("type", "signals")]
            return [*(given[1:2] if name == "wait" else given[:1]), *named]
    return []
