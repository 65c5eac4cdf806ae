"""Generators and other iterators where no formula can hold one: in a variable, and in a `for` statement."""

import ast
from itertools import pairwise

from spectre.formulas.functions import LAZY
from spectre.scripts.shorthands.scope import Scope
from spectre.scripts.syntax import binding, nodes_of


def move_iterators(scope: Scope) -> None:
    """From its variable to the next statement, if that is its only reader and reads it before all else."""
    replacements: dict[ast.AST, ast.AST] = {}
    blocks = [getattr(node, field, None) for node in [scope.root, *scope.nodes] for field in ("body", "orelse")]
    for statement, following in (pair for block in blocks if isinstance(block, list) for pair in pairwise(block)):
        match statement:
            case ast.Assign([ast.Name(name)], value) if _is_lazy(value, scope) and scope.bindings[name] == 1:
                if scope.reads.get(name) == [first := _computed_first(following)]:
                    replacements |= {first: value, statement: ast.copy_location(ast.Pass(), statement)}
    scope.replace(replacements)


def unfold_loops(scope: Scope) -> None:
    """A loop over a generator goes through the generator's own items, and computes each element in its turn."""
    for loop in scope.nodes:
        while isinstance(loop, ast.For) and isinstance(items := loop.iter, ast.GeneratorExp):
            clause, *others = items.generators
            if others or clause.is_async:
                break
            names = {name: scope.fresh(name) for name in filter(None, map(binding, nodes_of(clause.target)))}
            for node in (node for part in [clause.target, *clause.ifs, items.elt] for node in nodes_of(part)):
                if isinstance(node, ast.Name):
                    node.id = names.get(node.id, node.id)
                elif isinstance(node, ast.arg):
                    node.arg = names.get(node.arg, node.arg)
            steps: list[ast.stmt] = [ast.If(test, [ast.Pass()], [ast.Continue()]) for test in clause.ifs]
            steps.append(ast.Assign([loop.target], items.elt))
            loop.body[:0] = [ast.fix_missing_locations(ast.copy_location(step, items)) for step in steps]
            loop.target, loop.iter = clause.target, clause.iter


def _is_lazy(value: ast.expr, scope: Scope) -> bool:
    match value:
        case ast.Call(ast.Attribute(_, "items" | "keys" | "values"), [], []) if not scope.builtin(value.func):
            return True
        case ast.Call(function):
            return scope.builtin(function) in LAZY
    return isinstance(value, ast.GeneratorExp)


def _computed_first(node: ast.AST) -> ast.AST:
    match node:
        case ast.Assign(value=inner) | ast.Return(ast.expr() as inner) | ast.Expr(inner) | ast.For(iter=inner):
            return _computed_first(inner)
        case ast.If(inner) | ast.BinOp(inner) | ast.Compare(inner) | ast.Subscript(inner) | ast.UnaryOp(_, inner):
            return _computed_first(inner)
        case ast.Call(ast.Name("at_most"), [ast.Constant() | ast.Name(), inner]):
            return _computed_first(inner)
        case ast.Call(ast.Name() | ast.Attribute(ast.Constant() | ast.Name()), [inner, *_]):
            return _computed_first(inner)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _computed_first(node.generators[0].iter)
    return node
