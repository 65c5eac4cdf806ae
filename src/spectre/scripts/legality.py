"""What Python parses and then refuses to compile, where no later pass would refuse it.

This reads the script as it was written, since rewriting takes comprehensions and inner `def`s apart. Python's own
compiler is not asked: its time doubles with each nested `finally`, and its verdicts change with its version.
"""

import __future__

import ast
from itertools import takewhile
from typing import cast

from spectre.errors import quote
from spectre.scripts.names import Comprehension
from spectre.scripts.source import Source, Written
from spectre.scripts.syntax import binding, nodes_of
from spectre.values.meter import charge

_NODE_COST = 1_500


def refuse_illegal(module: ast.Module, source: Source) -> None:
    charge(len(nodes := nodes_of(module)) * _NODE_COST)
    statements = module.body[ast.get_docstring(module, clean=False) is not None :]
    at_the_start = set(takewhile(_is_from_future, statements))
    has_assignments = ":=" in source.text
    for node in nodes:
        if _name_given(node) == "__debug__":
            source.refuse(cast(Written, node), "Python keeps the name '__debug__' to itself; choose another", "syntax")
        elif isinstance(node, ast.ImportFrom) and _is_from_future(node):
            _check_future(node, node in at_the_start, source)
        elif isinstance(node, ast.arguments):
            _check_parameters(node, source)
        elif isinstance(node, ast.Try):
            _check_handlers(node, source)
        elif isinstance(node, ast.Match):
            _check_cases(node, source)
        elif isinstance(node, ast.MatchValue) and isinstance(node.value, ast.JoinedStr):
            source.refuse(node, "a `case` takes no f-string; compare with `if`", "syntax")
        elif has_assignments and isinstance(node, Comprehension):
            _check_assignments(node, source)


def _name_given(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name
    return node.arg if isinstance(node, ast.keyword) else binding(node)


def _is_from_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _check_future(statement: ast.ImportFrom, is_at_the_start: bool, source: Source) -> None:
    if not is_at_the_start:
        source.refuse(statement, "an import from __future__ must come first; move it up", "syntax")
    for alias in statement.names:
        if alias.name not in __future__.all_feature_names:
            source.refuse(alias, f"__future__ has no {quote(alias.name)}; take it out", "syntax")


def _check_parameters(given: ast.arguments, source: Source) -> None:
    seen = set()
    for parameter in [*given.posonlyargs, *given.args, *given.kwonlyargs]:
        if parameter.arg in seen:
            source.refuse(parameter, f"two parameters are called {quote(parameter.arg)}; rename one", "duplicate_name")
        seen.add(parameter.arg)


def _check_handlers(statement: ast.Try, source: Source) -> None:
    for handler in statement.handlers[:-1]:
        if handler.type is None:
            source.refuse(handler, "a bare `except:` leaves nothing for those below it; move it to the end", "syntax")


def _check_cases(statement: ast.Match, source: Source) -> None:
    for case in statement.cases[:-1]:
        pattern: ast.pattern | None = case.pattern
        while isinstance(pattern, ast.MatchAs):
            pattern = pattern.pattern
        if pattern is None and case.guard is None:
            message = "a name or _ matches every value; move this `case` to the end, or compare with a literal"
            source.refuse(case.pattern, message, "syntax")


def _check_assignments(comprehension: Comprehension, source: Source) -> None:
    own = set(map(binding, nodes_of(*(clause.target for clause in comprehension.generators))))
    in_items = set(nodes_of(*(clause.iter for clause in comprehension.generators)))
    for node in nodes_of(comprehension):
        if isinstance(node, ast.NamedExpr) and node in in_items:
            source.refuse(node, "Python allows no := in a comprehension's items; assign first", "syntax")
        elif isinstance(node, ast.NamedExpr) and (name := node.target.id) in own:
            source.refuse(node, f"{quote(name)} belongs to the comprehension; assign to another name", "syntax")
