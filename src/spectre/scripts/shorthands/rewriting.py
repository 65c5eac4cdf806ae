"""The order in which the shorthands are rewritten."""

import ast

from spectre.scripts.module import Module
from spectre.scripts.shorthands.calls import rewrite_calls
from spectre.scripts.shorthands.closures import lift_closures
from spectre.scripts.shorthands.iterators import move_iterators, unfold_loops
from spectre.scripts.shorthands.scope import Scope
from spectre.scripts.shorthands.tallies import rewrite_tallies
from spectre.scripts.shorthands.types import write_out_types
from spectre.scripts.source import Source


def rewrite_shorthands(module: Module, source: Source) -> bool:
    """False if that has nested the script too deeply to go on."""
    write_out_types(module)
    constants = ast.List(list(module.constants.values()), ast.Load())
    rewrite_calls(top := Scope(constants, module))
    module.constants = dict(zip(module.constants, constants.elts, strict=True))
    scopes = [Scope(function.syntax, module) for function in module.functions.values()]
    used = {name for scope in scopes for name in scope.reads}
    for scope in scopes:  # it grows by the `def`s that are lifted
        scopes += [Scope(function.syntax, module) for function in lift_closures(scope)]
        rewrite_calls(scope)
        rewrite_tallies(scope, source, used)
        move_iterators(scope)
        unfold_loops(scope)
        module.functions[getattr(scope.root, "name", "")].made_up = scope.made_up
    roots = [scope.root for scope in scopes if scope.is_rewritten]
    return all(map(source.is_shallow, [*roots, *(constants.elts if top.is_rewritten else [])]))
