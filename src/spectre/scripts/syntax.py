"""Reading and rewriting Python's syntax tree."""

import ast
from collections.abc import Mapping
from copy import copy
from typing import TypeVar, cast

from spectre.values.meter import charge

Syntax = TypeVar("Syntax", bound=ast.AST)
_VISIT, _REWRITE, _COPY = 1_500, 4_000, 20_000
_BINDING_FIELDS: dict[type, str] = {ast.arg: "arg", ast.MatchMapping: "rest"}
_BINDING_FIELDS |= dict.fromkeys([ast.FunctionDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar], "name")


def parts_of(node: ast.AST) -> list[ast.AST]:
    """What is written directly inside it."""
    parts: list[ast.AST] = []
    if type(node) is not ast.Name and type(node) is not ast.Constant:
        for name in node._fields:
            if type(held := getattr(node, name, None)) is list:
                parts += [each for each in held if isinstance(each, ast.AST)]
            elif name != "ctx" and isinstance(held, ast.AST):
                parts.append(held)
    return parts


def nodes_of(*roots: ast.AST) -> list[ast.AST]:
    """Each comes before its parts."""
    nodes = list(roots)
    for node in nodes:
        nodes += parts_of(node)
    charge(len(nodes) * _VISIT)
    return nodes


def binding(node: ast.AST) -> str | None:
    """The name that it gives a value."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, (ast.Store, ast.Del)) else None
    return getattr(node, field) if (field := _BINDING_FIELDS.get(type(node))) else None


def copied(node: Syntax) -> Syntax:
    """Without recursion, since rewritten syntax is deep until it has been measured again."""
    charge(len(nodes := nodes_of(node)) * _COPY)
    copies = {each: copy(each) for each in nodes}
    for each in copies.values():
        _relink(each, copies)
    return cast(Syntax, copies[node])


def _relink(node: ast.AST, parts: Mapping[ast.AST, ast.AST]) -> None:
    for name, held in ast.iter_fields(node):
        if isinstance(held, list):
            setattr(node, name, [parts.get(item, item) for item in held])
        elif isinstance(held, ast.AST):
            setattr(node, name, parts.get(held, held))


def substituted(root: ast.AST, replacements: Mapping[ast.AST, ast.AST | list[ast.stmt]]) -> None:
    """A replacement may hold nodes that are replaced in turn, and the one that it replaces."""
    left, pending = dict(replacements), [root]
    while pending:
        charge(_REWRITE)
        for name, held in ast.iter_fields(node := pending.pop()):
            if isinstance(held, list):
                found = [left.pop(item, item) for item in held]
                held[:] = [each for item in found for each in (item if isinstance(item, list) else [item])]
            elif isinstance(held, ast.AST) and held in left:
                setattr(node, name, left.pop(held))
        pending += parts_of(node)


def written(template: str, at: ast.AST, **parts: ast.expr | str) -> ast.expr:
    """An expression of our own, with these parts or names in place of its capitals."""
    charge(5 * _COPY)
    whole = ast.parse(template, mode="eval")
    replacements: dict[ast.AST, ast.AST] = {}
    for node in nodes_of(whole):
        ast.copy_location(node, at)
        if isinstance(node, ast.arg):
            node.arg = str(parts.get(node.arg, node.arg))
        elif isinstance(node, ast.Name) and isinstance(part := parts.get(node.id, node.id), str):
            node.id = part
        elif isinstance(node, ast.Name) and isinstance(part, ast.expr):
            replacements[node] = part
    for node in nodes_of(whole):
        _relink(node, replacements)
    return whole.body
